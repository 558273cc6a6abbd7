"""A check, and a comparison of checks, for the page and the terminal."""
