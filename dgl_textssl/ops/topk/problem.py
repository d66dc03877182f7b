"""What every back end takes and returns. ``csrc/common/topk.h`` holds the same records for C++."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import InputError
from ..arguments import check_edges, check_entries, check_offsets, is_capturing

MAX_FUSED_K = 128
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
    noise: float = 0.0
    backend: str = "auto"
    raises: bool = True  # False: a refused batch shows only as NaN
    distance: bool = False  # a score is minus the squared distance, in place of the dot product
    search: str = "exact"
    padded: bool = True  # the offsets may end before the last node
    spare: int = 0  # so many of the last features are 0 in every query, and the GPU's filter need not multiply them


class Batch(NamedTuple):
    """The graphs and their seeds. A back end gets contiguous tensors on one device, the integers as int64."""

    query: Tensor
    key: Tensor
    graph_ptr: Tensor
    group: Tensor | None  # None: each node is its own group
    src: Tensor
    dst: Tensor
    seed: Tensor | None  # None without noise
    key_ptr: Tensor | None = None  # None: the keys belong to the queries' nodes
    key_group: Tensor | None = None  # given where key_ptr and group both are

    @property
    def source_ptr(self) -> Tensor:
        return self.graph_ptr if self.key_ptr is None else self.key_ptr

    def groups(self) -> tuple[Tensor, Tensor]:
        """Of the queries and of the keys, in all cases: a key is no candidate where they are equal."""
        if self.group is not None:
            return self.group, self.group if self.key_group is None else self.key_group
        key_group = torch.arange(len(self.key), device=self.key.device)
        return key_group if self.key_ptr is None else key_group.new_full((len(self.query),), -1), key_group


def check_end(name: str, ptr: Tensor | None, nodes: int) -> None:
    """Refuse offsets that leave nodes out. Those on a GPU are read only if they are as long as a batch vector."""
    if ptr is not None and (ptr.is_cpu or (len(ptr) == nodes > 2 and not is_capturing(ptr))) and ptr[-1] < nodes:
        raise InputError(
            f"{name} ends at {int(ptr[-1])}, but there are {nodes} nodes. Pass padded=True if the others are padding. "
            "In place of PyG's batch vector, pass data.ptr, or 0 followed by batch.bincount().cumsum(0)."
        )


def check_values(batch: Batch, padded: bool) -> None:
    """The kernels make these checks themselves and report only that one failed. The words come from here."""
    nodes = check_offsets(batch.graph_ptr, len(batch.query), padded)
    keys = nodes if batch.key_ptr is None else check_offsets(batch.key_ptr, len(batch.key), padded, "key_ptr")
    check_entries("query", batch.query[:nodes], MAX_VALUE)
    check_entries("key", batch.key[:keys], MAX_VALUE)
    check_edges(batch.src, batch.dst, batch.source_ptr, batch.graph_ptr, padded=True)
