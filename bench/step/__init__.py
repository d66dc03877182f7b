"""A training step of the default classifier against the same network from other parts."""
