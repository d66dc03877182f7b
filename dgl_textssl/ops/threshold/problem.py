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
SAMPLERS = ("auto", "exhaustive", "skip")

Upstream = tuple[Tensor | None, ...]  # the loss's gradients at score, prob and edge_logit; None where it has none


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
    capacity: int | None = None  # the fixed number of new edges, padding included; the input may then be padded too
    raises: bool = True  # False, with a capacity: a refused batch or an overflow shows only as NaN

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
    def empty(cls, batch: Batch, count: int) -> "Picked":
        ids, floats = batch.graph_ptr, batch.query
        return cls(ids.new_empty(count), ids.new_empty(count), floats.new_empty(count), floats.new_empty(count))


def skip_from_for(sampler: str, skip_from: int) -> int:
    """The size of graph from which the skip sampler runs. Only the sampler ``"auto"`` leaves that to ``skip_from``."""
    return {"auto": skip_from, "exhaustive": NEVER_SKIP, "skip": 0}[sampler]


def new_saved(query: Tensor, graphs: int, edges: int) -> Tensor:
    """The bytes that a forward pass leaves for the backward pass.

    Each back end lays them out in its own way, and the first is 0 unless the call failed. A compiler must know the size
    before a back end is chosen, so it is what the CUDA kernel needs at most.
    """
    return query.new_empty(16 * (11 * query.shape[0] + 3 * edges // 2 + 4 * graphs + 192), dtype=torch.uint8)
