"""The training loop, its checkpoints, and training under ``torchrun``."""
