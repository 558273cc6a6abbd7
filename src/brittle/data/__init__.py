"""Every form of DATA as one list of samples, read a batch at a time."""
