"""A batch of graphs as plain tensors: what the layers compute on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._tensors import is_exporting, read_together, to_device
from ..errors import InputError
from ..ops.arguments import as_ids, describe, read_count, read_edges, read_per_node


def under_autocast() -> bool:
    """There an overflow must pass as NaN, so that ``GradScaler`` can skip the step."""
    return torch._C._is_any_autocast_enabled()


def are_weights(values: Tensor) -> Tensor:
    """``[1]``: whether all the floats of a vector are at least 0 and, except under autocast, finite."""
    bad = values < 0 if under_autocast() else values.clamp(0, torch.finfo(values.dtype).max) != values
    return ~bad.any(0, keepdim=True)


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
        if not self.src.shape[0]:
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


class Sources(NamedTuple):
    """Where graphs choose among other nodes than their own: graph b among ``nodes[ptr[b] : ptr[b + 1]]``."""

    ptr: Tensor
    nodes: Tensor


@dataclass(frozen=True)
class Structure:
    """A batch of graphs as plain tensors, which the layers take and return in place of a ``DGLGraph``.

    Build one with :meth:`from_edge_index`, and read it with :meth:`to_edge_index`. Its fields are internal.

    Examples
    --------
    >>> graph = Structure.from_edge_index(torch.tensor([[0], [1]]), num_nodes=5)
    >>> graph, feat, reg_loss = SparseStructureLayer(8, 4, k=2)(graph, torch.randn(5, 8))
    >>> edge_index, edge_weight = graph.to_edge_index()
    >>> edge_index.shape
    torch.Size([2, 11])
    """

    graph_ptr: Tensor
    group: Tensor | None
    static: Edges
    learned: Edges
    largest: int | None = None  # bounds the nodes of any one graph, where the host knows that
    padded: bool = False  # shapes are fixed: nodes after the last graph, and edges (-1, -1), are padding
    choices: tuple[Choice, ...] = ()  # what each selector so far has added to `learned`
    sources: Sources | None = None
    num_nodes: int | None = None  # known only for a user's graph, so only users get the selector's warnings
    senders: int = 0  # the last nodes, which are of a second type and only send
    from_dgl: bool = False

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor | None,
        num_nodes: int,
        batch: Tensor | None = None,
        edge_weight: Tensor | None = None,
        group: Tensor | None = None,
    ) -> "Structure":
        """A graph, or a batch of them, as PyG holds it.

        Parameters
        ----------
        edge_index : Tensor or None
            ``[2, E]``: the source and the destination of each given edge. None if there are none.
        num_nodes : int
        batch : Tensor, optional
            ``[N]``, ascending: each node's graph. Without it all nodes are one graph, and any two may be joined.
        edge_weight : Tensor, optional
            ``[E]`` finite numbers of 0 or more. By default 1.
        group : Tensor, optional
            ``[N]`` integers. Edges are learned only between different groups.
        """
        if torch.compiler.is_dynamo_compiling():  # the checks read values
            return torch.compiler.disable(cls.from_edge_index)(edge_index, num_nodes, batch, edge_weight, group)
        nodes = read_count("num_nodes", num_nodes, "nodes", 0)
        device = next((each.device for each in (edge_index, batch) if isinstance(each, Tensor)), torch.device("cpu"))
        graph_ptr = torch.arange(2, device=device) * nodes
        if isinstance(edge_index, Tensor) and edge_index.shape[:-1] != (2,):
            raise InputError(f"edge_index must have the shape [2, edges], not {list(edge_index.shape)}.")
        src, dst = (as_ids(ids, device) for ids in read_edges(edge_index, graph_ptr))
        weight = torch.ones(src.shape, device=device) if edge_weight is None else edge_weight
        if not isinstance(weight, Tensor) or weight.shape != src.shape:
            raise InputError(f"edge_weight must have one entry for each of {len(src)} edges, not {describe(weight)}.")
        weight = weight.to(device) if weight.is_floating_point() else weight.to(device, torch.float32)
        inside = (src >= 0) & (src < nodes) & (dst >= 0) & (dst < nodes)
        conditions = {
            "edge_index must hold node numbers from 0 to num_nodes - 1.": inside,
            "edge_weight must be finite and 0 or more, since degrees are sums of it.": are_weights(weight),
        }
        if batch is not None:
            batch = as_ids(read_per_node("batch", batch, nodes), device)
            starts = torch.cat([torch.searchsorted(batch, batch), graph_ptr[1:]])  # each repeat is an empty graph
            graph_ptr = starts if is_exporting() else starts.unique_consecutive()
            conditions["batch must be ascending. Sort the nodes by graph."] = batch[1:] >= batch[:-1]
            within = starts[src.clamp(0, nodes)] == starts[dst.clamp(0, nodes)]
            conditions["edge_index joins nodes of different graphs. Number the nodes through the batch."] = within
        _require(conditions)
        group = None if group is None else as_ids(read_per_node("group", group, nodes), device)
        largest = None if is_exporting() or not nodes else int(graph_ptr.diff().max())
        return cls(graph_ptr, group, Edges(src, dst, weight), Edges.none(device), largest, num_nodes=nodes)

    def to_edge_index(self) -> tuple[Tensor, Tensor]:
        """``edge_index`` and ``edge_weight``: the given edges in their order, then the learned ones.

        A selector learns through these weights, and not at all if they go unused.
        """
        src, dst, weight = self.static.extended(self.learned)
        edge_index = torch.stack([src, dst])
        return (edge_index[:, dst >= 0], weight[dst >= 0]) if self.padded else (edge_index, weight)

    def to(self, device: torch.device | str) -> "Structure":
        """The same graph on another device. The layers call this themselves."""
        device = torch.device(device)
        if self.graph_ptr.device == device:
            return self
        return replace(
            self,
            graph_ptr=to_device(self.graph_ptr, device),
            group=None if self.group is None else to_device(self.group, device),
            static=self.static.to(device),
            learned=self.learned.to(device),
            largest=max(self.graph_ptr.diff().tolist(), default=0) if self.graph_ptr.is_cpu else self.largest,
            sources=self.sources and Sources(*(to_device(part, device) for part in self.sources)),
        )

    def ends(self) -> tuple[Tensor, Tensor]:
        """``src`` and ``dst`` of all edges, the static ones first."""
        if not self.learned.src.shape[0]:
            return self.static.src, self.static.dst
        return torch.cat([self.static.src, self.learned.src]), torch.cat([self.static.dst, self.learned.dst])

    def ends_among(self, sources: Sources, nodes: int) -> tuple[Tensor, Tensor]:
        """:meth:`ends` with ``src`` as a place in ``sources.nodes``. Edges that come from elsewhere become padding."""
        src, dst = self.ends()
        places = torch.arange(len(sources.nodes), device=src.device)
        place = src.new_full((nodes + 1,), -1).index_copy(0, sources.nodes, places)[src]
        elsewhere = _owner(place, sources.ptr) != _owner(dst.contiguous(), self.graph_ptr)
        return place.masked_fill(elsewhere, -1), dst.masked_fill(elsewhere, -1)

    def owners(self, nodes: int) -> Tensor:
        """Each node's graph, counted from 1."""
        node = torch.arange(nodes, device=self.graph_ptr.device)
        if self.sources is None or not self.senders:
            return _owner(node, self.graph_ptr)
        return torch.cat(
            [_owner(node[: -self.senders], self.graph_ptr), _owner(node[: self.senders], self.sources.ptr)]
        )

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


def _owner(ids: Tensor, offsets: Tensor) -> Tensor:
    return torch.searchsorted(offsets, ids, right=True)


def _require(conditions: dict[str, Tensor]) -> None:
    """Raise the first message whose booleans are not all true. An exported program checks them each time it runs."""
    if is_exporting():
        for message, holds in conditions.items():
            torch._assert_async(holds.all().cpu(), message)  # on a GPU, a failure would end the process's use of it
        return
    found = read_together({message: holds.all(0, keepdim=True) for message, holds in conditions.items()})
    for message, (value,) in found.items():
        if not value:
            raise InputError(message)


def _mix(x: Tensor) -> Tensor:
    """SplitMix64's finaliser on wrapping int64. The masks turn arithmetic shifts into logical ones."""
    x = (x ^ ((x >> 30) & (2**34 - 1))) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ ((x >> 27) & (2**37 - 1))) * (0x94D049BB133111EB - 2**64)
    return x ^ ((x >> 31) & (2**33 - 1))
