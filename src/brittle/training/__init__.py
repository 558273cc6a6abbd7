"""Training a model to attack: a linear head, a whole network, or a hardened one."""
