"""Loading models, and the one wrapper that turns any of them into pixels in, logits out."""
