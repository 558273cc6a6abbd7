"""`brittle check`: a plan of rows, each of which is an ordinary run on one opened model."""
