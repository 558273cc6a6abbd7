"""A stored check: ordinary runs, one for each row, and a card that says which is which."""
