"""A batch of graphs as plain tensors: what the layers compute on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._tensors import to_device


def are_weights(values: Tensor) -> Tensor:
    """``[1]``: whether all the floats of a vector are finite and at least 0."""
    return (values.clamp(0, torch.finfo(values.dtype).max) == values).all(0, keepdim=True)


class Edges(NamedTuple):
    """Weighted edges ``src -> dst``, with int64 ids that count through the whole batch."""

    src: Tensor
    dst: Tensor
    weight: Tensor

    @classmethod
    def none(cls, device: torch.device | str = "cpu") -> "Edges":
        ids = torch.zeros(0, dtype=torch.int64, device=device)
        return cls(ids, ids, torch.zeros(0, dtype=torch.float32, device=device))

    def to(self, device: torch.device) -> "Edges":
        return Edges(*(to_device(part, device) for part in self))

    def extended(self, other: "Edges") -> "Edges":
        if not len(self.src):
            return other
        return Edges(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class Choice(NamedTuple):
    """The edges that one selector added, and the score of each."""

    edges: Edges
    score: Tensor

    def message(self, feat: Tensor) -> Tensor:
        """Each node's sum of its new sources' ``feat``, weighted by score. After top-k this is a weighted mean."""
        src, dst = self.edges.src.clamp(min=0), self.edges.dst.clamp(min=0)  # padding has a score of 0
        return torch.zeros_like(feat).index_add(0, dst, feat.index_select(0, src) * self.score[:, None].to(feat.dtype))


@dataclass(frozen=True)
class Structure:
    """The nodes of one type in a batch of graphs, with their static and learned edges.

    Every layer takes this in place of a ``DGLGraph`` and then returns one. The training loop does
    so, because making a heterograph for each layer of each step costs more than the selection.

    ``largest`` bounds the nodes of any one graph, where the host knows that. A ``padded`` batch has fixed shapes:
    nodes after the last graph, and edges (-1, -1), are padding. Its learned edges are padded too.
    ``choices`` records what each selector so far has added to ``learned``.
    """

    graph_ptr: Tensor
    group: Tensor | None
    static: Edges
    learned: Edges
    largest: int | None = None
    padded: bool = False
    choices: tuple[Choice, ...] = ()

    def to(self, device: torch.device) -> "Structure":
        if self.graph_ptr.device == device:
            return self
        return replace(
            self,
            graph_ptr=to_device(self.graph_ptr, device),
            group=None if self.group is None else to_device(self.group, device),
            static=self.static.to(device),
            learned=self.learned.to(device),
            largest=max(self.graph_ptr.diff().tolist(), default=0) if self.graph_ptr.is_cpu else self.largest,
        )

    def ends(self) -> tuple[Tensor, Tensor]:
        """``src`` and ``dst`` of all edges, the static ones first."""
        if not len(self.learned.src):
            return self.static.src, self.static.dst
        return torch.cat([self.static.src, self.learned.src]), torch.cat([self.static.dst, self.learned.dst])

    def with_choice(self, choice: Choice) -> "Structure":
        return replace(self, learned=self.learned.extended(choice.edges), choices=(*self.choices, choice))

    def content_seeds(self, nodes: int, salt: Tensor) -> Tensor:
        """One seed a graph from its size, groups and static edges, whatever the batch or the edges' order.

        Word ids stay out of it, since they differ between vocabularies and other graphs have none.
        Saved models depend on these values: a change here changes their predictions.
        """
        sizes = self.graph_ptr.diff()
        owner = torch.repeat_interleave(sizes, output_size=nodes)
        first = self.graph_ptr[owner]
        local = torch.arange(len(owner), device=owner.device) - first
        per_node = local << 32
        if self.group is not None:  # relative, since users may number groups through the batch
            per_node = per_node + self.group - self.group[first]
        src, dst, _ = self.static
        per_node = per_node.index_add(0, dst, _mix(local[src] + 1))
        return _mix(_mix(sizes).index_add(0, owner, _mix(per_node)) ^ salt)


def _mix(x: Tensor) -> Tensor:
    """SplitMix64's finaliser on wrapping int64. The masks turn arithmetic shifts into logical ones."""
    x = (x ^ ((x >> 30) & (2**34 - 1))) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ ((x >> 27) & (2**37 - 1))) * (0x94D049BB133111EB - 2**64)
    return x ^ ((x >> 31) & (2**33 - 1))
