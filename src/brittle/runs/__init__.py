"""What a run stores, and the numbers that follow from it. Nothing here needs torch."""
