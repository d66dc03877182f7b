"""What every back end takes and returns. ``csrc/common/topk.h`` holds the same records for C++."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import InputError
from ..arguments import check_edges, check_offsets

MAX_FUSED_K = 64
MAX_VALUE = 1e15  # a dot product of up to 1e8 such entries is finite in float32
MAX_NOISE = 1e30


class TopK(NamedTuple):
    """The result of :func:`select_topk`. Each field is ``[N, k]``."""

    index: Tensor  # type: ignore[assignment]  # hides tuple.index
    score: Tensor
    weight: Tensor

    @classmethod
    def empty(cls, query: Tensor, k: int) -> "TopK":
        score = query.new_empty(query.shape[0], k)
        return cls(torch.empty_like(score, dtype=torch.int64), score, torch.empty_like(score))


class Settings(NamedTuple):
    k: int
    noise: float
    backend: str
    raises: bool  # False: a refused batch shows only as NaN


class Batch(NamedTuple):
    """The graphs and their seeds. A back end gets contiguous tensors on one device, the integers as int64."""

    query: Tensor
    key: Tensor
    graph_ptr: Tensor
    group: Tensor | None  # None: each node is its own group
    src: Tensor
    dst: Tensor
    seed: Tensor | None  # None without noise


class Kept(NamedTuple):
    """What the backward pass reads. A gradient is None where the loss does not use that output."""

    query: Tensor
    key: Tensor
    source: Tensor  # the result's index
    weight: Tensor
    grad_score: Tensor | None
    grad_weight: Tensor | None


def check_values(batch: Batch) -> None:
    """The kernels make these checks themselves and report only that one failed. The words come from here."""
    nodes = check_offsets(batch.graph_ptr, len(batch.query), padded=True)
    for name, values in ("query", batch.query[:nodes]), ("key", batch.key[:nodes]):
        bad = ~(values.abs() <= MAX_VALUE)
        if bad.any():
            node, column = bad.nonzero()[0].tolist()
            raise InputError(
                f"{name}[{node}, {column}] is {float(values[node, column].detach()):g}, but entries must be finite and "
                f"within ±{MAX_VALUE:g}. Check the features for NaN; if training diverged, lower the learning rate."
            )
    check_edges(batch.src, batch.dst, batch.graph_ptr, padded=True)
