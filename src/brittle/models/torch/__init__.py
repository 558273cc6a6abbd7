"""What is particular to PyTorch modules: feeding them, their gradients, and faster copies."""
