"""Training a head, a new network or the user's own model, and showing what came of it."""
