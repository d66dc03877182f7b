"""The 64-bit salt of the sampler's evaluation noise, in a form that survives what is done to a model's tensors.

Averaging checkpoints and casting a model pass every buffer through floating point, which cannot hold an int64.
The salt is therefore stored as 64 floats whose signs are its bits.
"""

import torch
from torch import Tensor

BITS = 64


def to_signs(salt: Tensor) -> Tensor:
    return ((salt.long() >> torch.arange(BITS, device=salt.device)) & 1) * 2.0 - 1


def from_signs(signs: Tensor) -> Tensor:
    return ((signs > 0).long() << torch.arange(BITS, device=signs.device)).sum()
