"""Running a job: attacks over a data set, and deciding what they have shown."""
