"""The judge that gives verdicts, the guides that suggest where to look, and loading them."""
