"""What every back end takes and returns. ``csrc/common/problem.h`` holds the same records for C++."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..arguments import MAX_NODES

MAX_VALUE = 1e30  # sums and differences of queries and keys, over the temperature, stay finite in float32
MIN_TEMPERATURE = 1e-6
MAX_LOG_CUT = 60.0
NEVER_SKIP = MAX_NODES + 1  # a skip_from that no graph reaches


def selection_cut(temperature: float, threshold: float) -> float:
    """c, for which p-hat > T is ``u c (1 - s) < s (1 - u)``: 0 selects everything and infinity nothing."""
    if threshold in (0, 1):
        return math.inf if threshold else 0.0
    log_cut = temperature * math.log(threshold / (1 - threshold))
    return math.exp(min(max(log_cut, -MAX_LOG_CUT), MAX_LOG_CUT))


class Settings(NamedTuple):
    temperature: float
    threshold: float
    slope: float
    skip_from: int
    backend: str
    capacity: int | None  # the fixed number of new edges, padding included; the input may then be padded too
    raises: bool  # False: a refused batch or an overflow shows only as NaN

    @property
    def cut(self) -> float:
        return selection_cut(self.temperature, self.threshold)


class Batch(NamedTuple):
    """The graphs: contiguous tensors on one device, the integers as int64."""

    query: Tensor
    key: Tensor
    graph_ptr: Tensor
    group: Tensor
    src: Tensor
    dst: Tensor


class Picked(NamedTuple):
    """The new edges, sorted by (dst, src), and then any padding."""

    src: Tensor
    dst: Tensor
    score: Tensor
    prob: Tensor

    @classmethod
    def empty(cls, query: Tensor, count: int) -> "Picked":
        src, score = query.new_empty(count, dtype=torch.int64), query.new_empty(count)
        return cls(src, torch.empty_like(src), score, torch.empty_like(score))


class Saved(NamedTuple):
    """What the backward pass needs. A row is one node's softmax, and has three numbers.

    ``top`` is its largest key, whose logit shifts it; ``total`` its shifted denominator, at least 1; and
    ``share`` the part of its scores where query + key > 0.
    """

    rows: Tensor  # [3, N] top, total and share
    row_ptr: Tensor  # [N + 1] each row's range in the next three
    order: Tensor  # [E] the existing edges, ordered by dst
    score: Tensor  # [E] their scores
    inner: Tensor  # [E] whether the edge adds a term to its row: same group, no self-loop, no repeat
    status: Tensor  # [2] whether the result is valid, and the number of new edges

    @classmethod
    def empty(cls, query: Tensor, edges: int) -> "Saved":
        nodes = query.shape[0]
        return cls(
            query.new_empty(3, nodes),
            query.new_empty(nodes + 1, dtype=torch.int64),
            query.new_empty(edges, dtype=torch.int64),
            query.new_empty(edges),
            query.new_empty(edges, dtype=torch.bool),
            query.new_empty(2, dtype=torch.int64),
        )


class Upstream(NamedTuple):
    """The loss's gradient at each differentiable output, or None where the loss does not use it."""

    score: Tensor | None
    prob: Tensor | None
    edge_logit: Tensor | None
