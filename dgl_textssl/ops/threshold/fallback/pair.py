"""The arithmetic of one pair (v, j), elementwise. ``csrc/common/pair.h`` holds the same for C++."""

import math

import torch
from torch import Tensor

MAX_SCORE = 1 - 2**-20  # the selector holds s below 1, so that its logit is finite
SELF_LOOP_LOGIT = -1e4  # a node is not in its own softmax: p-hat is 0, with a finite logit
NO_KEY = -1e31  # the largest key of no nodes


def leaky_lines(query: Tensor, key: Tensor, top: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """The two lines of ``LeakyReLU(query + key)``, each less ``LeakyReLU(query + top)``: upper, then lower.

    They are written in ``key - top``, so a large query takes no precision from the keys.
    """
    gap, offset = key - top, (1 - slope) * (query + top)
    return gap + offset.clamp(max=0), slope * gap - offset.clamp(min=0)


def shifted_logit(query: Tensor, key: Tensor, top: Tensor, slope: float) -> Tensor:
    """Eq. 8, less its value at the key ``top``."""
    return torch.maximum(*leaky_lines(query, key, top, slope))


def is_selected(score: Tensor, u: Tensor, not_u: Tensor, cut: float) -> Tensor:
    """Whether p-hat exceeds the threshold, without a logarithm."""
    score = score.clamp(max=MAX_SCORE)
    return u * cut * (1 - score) <= score * not_u


def selector_logit(log_score: Tensor, u: Tensor, not_u: Tensor, temperature: float) -> Tensor:
    """The logit of Eq. 10. The difference of two Gumbel draws is logistic: logit(1 - u)."""
    rest = 1 - log_score.exp().clamp(max=MAX_SCORE)
    return (log_score.clamp(max=math.log(MAX_SCORE)) + (not_u / (u * rest)).log()) / temperature


def selector_gain(score: Tensor, temperature: float) -> Tensor:
    """The derivative of :func:`selector_logit` by log s."""
    return torch.where(score < MAX_SCORE, 1 / (temperature * (1 - score)), 0)
