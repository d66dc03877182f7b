"""Between users' DGL graphs, with their own names, and :class:`Structure`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from .._tensors import read_together
from ..errors import InputError
from .structure import Edges, Structure, are_weights

if TYPE_CHECKING:
    from dgl import DGLGraph

Relation = tuple[str, str, str]
GROUP_FIELDS = ("sentence", "group")
FORMATS = ["coo", "csr", "csc"]


def edge_ends(graph: DGLGraph, relation: Relation) -> tuple[Tensor, Tensor]:
    """``src`` and ``dst`` in the order of the edges' ids, also where ``graph.formats`` has ruled that format out."""
    if not any("coo" in formats for formats in graph.formats().values()):
        graph = graph.formats("coo")
    return graph.edges(etype=relation, order="eid")


class EdgeTable(NamedTuple):
    """One edge type of a batched graph: ends, data, and the number of edges in each graph."""

    src: Tensor
    dst: Tensor
    data: dict[str, Tensor]
    counts: Tensor

    @classmethod
    def of(cls, graph: DGLGraph, relation: Relation) -> EdgeTable:
        return cls(*edge_ends(graph, relation), dict(graph.edges[relation].data), graph.batch_num_edges(relation))

    @classmethod
    def between(cls, src: Tensor, dst: Tensor, data: dict[str, Tensor], graph_ptr: Tensor) -> EdgeTable:
        """From edges that are sorted by ``dst``."""
        counts = torch.searchsorted(dst.long().contiguous(), graph_ptr).diff()
        return cls(src, dst, data, counts.to(src.dtype))


def node_offsets(graph: DGLGraph, node: str) -> Tensor:
    return torch.nn.functional.pad(graph.batch_num_nodes(node).cumsum(0, dtype=torch.int64), (1, 0))


def interleave(tables: Sequence[EdgeTable]) -> EdgeTable:
    """Join tables graph by graph, as ``dgl.unbatch`` needs them. Data that a table lacks is filled with zeros."""
    if len(tables) == 1:
        return tables[0]
    owners = [torch.repeat_interleave(table.counts.long(), output_size=len(table.src)) for table in tables]
    order = torch.cat(owners).argsort(stable=True)
    data = {}
    for name, example in {name: value for table in tables for name, value in table.data.items()}.items():
        parts = [table.data.get(name, example.new_zeros(len(table.src), *example.shape[1:])) for table in tables]
        if any(part.shape[1:] != example.shape[1:] for part in parts):
            raise InputError(f"Edge field {name!r} has different shapes on different edge types. Rename one of them.")
        data[name] = torch.cat(parts)[order]
    src, dst = torch.cat([table.src for table in tables]), torch.cat([table.dst for table in tables])
    return EdgeTable(src[order], dst[order], data, reduce(torch.add, (table.counts for table in tables)))


def _heterograph(like: DGLGraph, tables: dict[Relation, EdgeTable]) -> DGLGraph:
    """The nodes of ``like`` with these edges, built as ``dgl.heterograph`` does but without reading every id back."""
    import dgl
    from dgl import heterograph_index as index

    metagraph, ntypes, etypes, relations = index.create_metagraph_index(like.ntypes, tables)
    sizes = {name: like.num_nodes(name) for name in ntypes}
    parts = []
    for source, name, target in relations:
        table, shape = tables[source, name, target], (sizes[source], sizes[target])
        parts.append(index.create_unitgraph_from_coo(len({source, target}), *shape, table.src, table.dst, FORMATS))
    counts = dgl.utils.toindex(list(sizes.values()), "int64")
    graph = dgl.DGLGraph(index.create_heterograph_from_relations(metagraph, parts, counts), ntypes, etypes)
    for name in ntypes:
        graph.nodes[name].data.update(like.nodes[name].data)
    for relation, table in tables.items():
        graph.edges[relation].data.update(table.data)
    graph.set_batch_num_nodes({name: like.batch_num_nodes(name) for name in ntypes})
    graph.set_batch_num_edges({relation: table.counts for relation, table in tables.items()})
    if hasattr(like, "words"):  # as document_graph leaves them
        graph.words = like.words
    return graph


@dataclass(frozen=True)
class Schema:
    """The names under which a graph holds its parts. ``SparseStructureLayer`` documents them."""

    node_type: str | None = None
    static_types: str | Sequence[str] | None = None
    learned_type: str = "inter"
    group_field: str | None = None
    weight_field: str | None = None

    @property
    def weight_fields(self) -> tuple[str, str]:
        """The edge fields that hold the weights in a graph that a layer returns."""
        return "weight", self.weight_field or "weight"

    def locate(self, graph: DGLGraph) -> tuple[str, list[Relation], Relation]:
        """The node type, the static relations and the learned relation, which the graph need not have yet."""
        if not hasattr(graph, "canonical_etypes"):
            raise InputError(f"Expected a DGLGraph, got {type(graph).__name__}. Build one with dgl.graph((src, dst)).")
        if graph.is_block:
            raise InputError(
                "A sampled block has no whole graph to choose neighbours from. Sample subgraphs instead, "
                "with dgl.dataloading.ShaDowKHopSampler, ClusterGCNSampler or dgl.node_subgraph."
            )
        node = self.node_type or (graph.ntypes[0] if len(graph.ntypes) == 1 else "word")
        if node not in graph.ntypes:
            raise InputError(f"The graph's node types are {graph.ntypes}. Name one of them with node_type=.")
        own = [name for source, name, target in graph.canonical_etypes if source == node == target]
        others = [name for name in own if name != self.learned_type]
        names = [self.static_types] if isinstance(self.static_types, str) else self.static_types
        if names is not None and not set(names) <= set(others):
            raise InputError(
                f"static_types={list(names)} must be among {others}, the edge types from {node!r} to {node!r} "
                f"other than learned_type={self.learned_type!r}."
            )
        static = others if names is None else dict.fromkeys(names)
        return node, [(node, name, node) for name in static], (node, self.learned_type, node)

    def check(self, graph: DGLGraph, rewritten: bool) -> None:
        """Check the values in a graph, with one read. Only a graph that is ``rewritten`` needs its edges' counts."""
        node, static, learned = self.locate(graph)
        field = self.weight_field or "weight"
        used = [relation for relation in (*static, learned) if relation in graph.canonical_etypes]
        weighted = [relation for relation in graph.canonical_etypes if field in graph.edges[relation].data]
        if self.weight_field and not weighted and any(map(graph.num_edges, used)):
            raise InputError(f"No edge type has the field {field!r}. Correct weight_field=, or leave it out.")
        weights = {relation: self.weights(graph, relation) for relation in used if relation in weighted}
        counted = graph.canonical_etypes if rewritten else []
        found = read_together(
            {"nodes": graph.batch_num_nodes(node)}
            | {("edges", relation): graph.batch_num_edges(relation) for relation in counted}
            | {("valid", relation): are_weights(weight) for relation, weight in weights.items()}
        )
        if sum(found["nodes"]) != graph.num_nodes(node):
            raise InputError("The graph's batch sizes do not add up to its nodes. Batch it again with dgl.batch.")
        for relation in counted:
            counts = found["edges", relation]
            if len(counts) != len(found["nodes"]) or sum(counts) != graph.num_edges(relation):
                raise InputError("The graph's batch sizes do not fit its edges. Call set_batch_num_edges or dgl.batch.")
        for relation, weight in weights.items():
            if len(weight) != graph.num_edges(relation) or not all(found["valid", relation]):
                raise InputError(
                    f"Field {field!r} of edge type {relation[1]!r} must hold one finite number of 0 or more for each "
                    "edge, since degrees are sums of it. Correct it, or name another with weight_field=."
                )

    def weights(self, graph: DGLGraph, relation: Relation) -> Tensor:
        """A relation's weights as floats of shape ``[E]``: ones where it has none."""
        weight = graph.edges[relation].data.get(self.weight_field or "weight")
        if weight is None:
            return torch.ones(graph.num_edges(relation), device=graph.device)
        return weight.flatten() if weight.is_floating_point() else weight.flatten().float()

    def edges(self, graph: DGLGraph, relations: Sequence[Relation]) -> Edges:
        """The edges of those ``relations`` that the graph has."""
        found = []
        for relation in relations:
            if relation in graph.canonical_etypes:
                src, dst = edge_ends(graph, relation)
                found.append(Edges(src.long(), dst.long(), self.weights(graph, relation)))
        return reduce(Edges.extended, found) if found else Edges.none(graph.device)

    def _group(self, graph: DGLGraph, node: str) -> Tensor | None:
        data = graph.nodes[node].data
        field = self.group_field or next((name for name in GROUP_FIELDS if name in data), None)
        if field is None:
            return None
        if field not in data:
            raise InputError(f"Node type {node!r} has no field {field!r}, only {list(data)}. Correct group_field=.")
        if data[field].is_floating_point() or data[field].numel() != graph.num_nodes(node):
            raise InputError(f"Node field {field!r} must hold one integer a node. Convert it, or set group_field=.")
        return data[field].flatten().long()

    def read(self, graph: DGLGraph | Structure, feat: Tensor, in_feats: int, rewritten: bool = False) -> Structure:
        """The graph's structure on the features' device, once the features are seen to fit it."""
        if isinstance(graph, Structure):
            return graph.to(feat.device)
        node = self.locate(graph)[0]
        shape = (graph.num_nodes(node), in_feats)
        if not isinstance(feat, Tensor) or feat.shape != shape or not feat.is_floating_point():
            got = f"{feat.dtype} {tuple(feat.shape)}" if isinstance(feat, Tensor) else type(feat).__name__
            raise InputError(f"feat must be a float tensor of shape {shape}, a row a {node!r} node; got {got}.")
        self.check(graph, rewritten)
        return self.structure(graph).to(feat.device)

    def structure(self, graph: DGLGraph) -> Structure:
        node, static, learned = self.locate(graph)
        edges = self.edges(graph, static), self.edges(graph, [learned])
        return Structure(node_offsets(graph, node), self._group(graph, node), *edges)

    def write(self, graph: DGLGraph, structure: Structure) -> DGLGraph:
        """A new graph: all of ``graph``, with the structure's latest edges after each graph's learned edges."""
        node, static, learned = self.locate(graph)
        fields = self.weight_fields
        tables = {relation: EdgeTable.of(graph, relation) for relation in graph.canonical_etypes}
        for relation in static:
            for field in fields - tables[relation].data.keys():
                tables[relation].data[field] = self.weights(graph, relation)
        src, dst, weight = structure.choices[-1].edges.to(graph.device)
        ends, graph_ptr = (src.to(graph.idtype), dst.to(graph.idtype)), structure.graph_ptr.to(graph.device)
        added = [EdgeTable.between(*ends, dict.fromkeys(fields, weight), graph_ptr)]
        if learned in tables:
            tables[learned].data.update(dict.fromkeys(fields, self.weights(graph, learned)))
            added.insert(0, tables[learned])
        tables[learned] = interleave(added)
        if graph.etypes == ["_E"] and static and self.static_types is None and self.learned_type != "intra":
            tables[node, "intra", node] = tables.pop(static[0])
        return _heterograph(graph, tables)


class SchemaModule(nn.Module):
    """A module that holds a :class:`Schema`'s names as plain attributes, so that they can be set at any time."""

    def __init__(
        self,
        node_type: str | None,
        static_types: str | Sequence[str] | None,
        learned_type: str,
        group_field: str | None,
        weight_field: str | None,
    ) -> None:
        super().__init__()
        self.node_type, self.static_types, self.learned_type = node_type, static_types, learned_type
        self.group_field, self.weight_field = group_field, weight_field

    @property
    def schema(self) -> Schema:
        return Schema(self.node_type, self.static_types, self.learned_type, self.group_field, self.weight_field)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_schema" in state:  # as the first release pickled the names
            state.update(asdict(state.pop("_schema")))
        super().__setstate__(state)
