"""Between users' DGL graphs, with their own names, and :class:`Structure`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from .._dgl import DGLGraph
from .._tensors import is_exporting, read_together
from ..errors import InputError
from ..ops.arguments import describe
from .structure import Edges, Sources, Structure, are_weights

Graph: TypeAlias = "DGLGraph | Structure"
Features = Tensor | Mapping[str, Tensor]
Relation = tuple[str, str, str]
GROUP_FIELDS = ("sentence", "group")
FORMATS = ["coo", "csr", "csc"]
TRACES_STRUCTURES = torch.__version__ >= "2.10"  # earlier compilers fail on dataclasses or named tuples


def breaks_compile(graph: Graph) -> bool:
    """Whether ``torch.compile`` is tracing and cannot follow this graph, as it can follow no DGL graph."""
    return torch.compiler.is_dynamo_compiling() and not (TRACES_STRUCTURES and isinstance(graph, Structure))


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
    learned_type: str | Relation = "inter"
    group_field: str | None = None
    weight_field: str | None = None

    def __post_init__(self) -> None:
        names = self.learned_type
        if isinstance(names, str):
            return
        if not (isinstance(names, tuple | list) and len(names) == 3 and all(isinstance(name, str) for name in names)):
            raise InputError(f"learned_type must be a name, or the three names (source, name, target); got {names!r}.")
        if self.node_type not in (None, names[2]):
            raise InputError(f"node_type={self.node_type!r} is not the target of learned_type={names}. Leave it out.")
        if self.two_types and self.group_field:
            raise InputError("group_field has no effect between two node types. Leave it out.")

    @property
    def two_types(self) -> bool:
        return not isinstance(self.learned_type, str) and self.learned_type[0] != self.learned_type[2]

    @property
    def weight_fields(self) -> tuple[str, str]:
        """The edge fields that hold the weights in a graph that a layer returns."""
        return "weight", self.weight_field or "weight"

    def locate(self, graph: DGLGraph) -> tuple[str, list[Relation], Relation]:
        """The node type, the static relations and the learned relation, which the graph need not have yet."""
        if not hasattr(graph, "canonical_etypes"):
            raise InputError(
                f"Expected a DGLGraph, got {type(graph).__name__}. Build one with dgl.graph((src, dst)), or give "
                "the layer Structure.from_edge_index(edge_index, num_nodes, batch)."
            )
        if graph.is_block:
            raise InputError(
                "A sampled block has no whole graph to choose neighbours from. Sample subgraphs instead, "
                "with dgl.dataloading.ShaDowKHopSampler, ClusterGCNSampler or dgl.node_subgraph."
            )
        if isinstance(self.learned_type, str):
            source = node = self.node_type or (graph.ntypes[0] if len(graph.ntypes) == 1 else "word")
            name, remedy = self.learned_type, "Name one of them with node_type=."
        else:
            source, name, node = self.learned_type
            remedy = f"Correct learned_type={self.learned_type}."
        if not {source, node} <= set(graph.ntypes):
            raise InputError(f"The graph's node types are {graph.ntypes}. {remedy}")
        learned = (source, name, node)
        given = [r for r in graph.canonical_etypes if r[0] in (source, node) and r[2] == node and r != learned]
        if self.static_types is None:
            return node, given, learned
        names = [self.static_types] if isinstance(self.static_types, str) else self.static_types
        others = [relation[1] for relation in given]
        if not set(names) <= set(others):
            raise InputError(
                f"static_types={list(names)} must be among {others}, the edge types from {source!r} to {node!r} "
                f"other than learned_type={name!r}."
            )
        return node, [relation for each in dict.fromkeys(names) for relation in given if relation[1] == each], learned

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
            {("nodes", name): graph.batch_num_nodes(name) for name in (learned[0], node)}
            | {("edges", relation): graph.batch_num_edges(relation) for relation in counted}
            | {("ids", relation): torch.cat(edge_ends(graph, relation)).clamp(max=0).sum()[None] for relation in used}
            | {("valid", relation): are_weights(weight) for relation, weight in weights.items()}
        )
        if any(value < 0 for values in found.values() for value in values):
            raise InputError("The graph has a negative node id or batch size. Build it again without that.")
        graphs = len(found["nodes", node])
        if any(sum(found["nodes", name]) != graph.num_nodes(name) for name in (learned[0], node)):
            raise InputError("The graph's batch sizes do not add up to its nodes. Batch it again with dgl.batch.")
        for relation in counted:
            counts = found["edges", relation]
            if len(counts) != graphs or sum(counts) != graph.num_edges(relation):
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
        """The edges of those ``relations`` that the graph has. A second node type is numbered after the first."""
        found = []
        for relation in relations:
            if relation in graph.canonical_etypes:
                src, dst = edge_ends(graph, relation)
                src = src.long() if relation[0] == relation[2] else src.long() + graph.num_nodes(relation[2])
                found.append(Edges(src, dst.long(), self.weights(graph, relation)))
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

    def read(self, graph: Graph, feat: Features, width: int, rewritten: bool = False) -> tuple[Structure, Tensor]:
        """The graph's structure on the features' device, and a row of features for each of its nodes."""
        if isinstance(graph, Structure):
            named = self.two_types or self.static_types is not None or self.group_field or self.weight_field
            if named and not graph.from_dgl:
                raise InputError(
                    "A Structure has no named types or fields. Give from_edge_index the groups and the weights, and "
                    "leave out the layer's names; between two node types, use a DGL heterograph or ops.knn."
                )
            rows = _rows(feat, graph.num_nodes, width, "node")
            return graph.to(rows.device), rows
        if is_exporting():
            raise InputError("A DGL graph cannot be exported. Call Structure.from_edge_index in the module's forward.")
        rows = self.features(graph, feat, width)
        self.check(graph, rewritten)
        return self.structure(graph).to(rows.device), rows

    def features(self, graph: DGLGraph, feat: Features, width: int) -> Tensor:
        source, _, node = self.locate(graph)[2]
        if not isinstance(feat, Mapping):
            if source != node:
                raise InputError(f"Give the features of both node types, as {{{source!r}: ..., {node!r}: ...}}.")
            feat = {node: feat}
        rows = _rows(feat.get(node), graph.num_nodes(node), width, f"{node!r} node")
        if source == node:
            return rows
        return torch.cat([rows, _rows(feat.get(source), graph.num_nodes(source), width, f"{source!r} node")])

    def structure(self, graph: DGLGraph) -> Structure:
        node, static, learned = self.locate(graph)
        nodes, graph_ptr = graph.num_nodes(node), node_offsets(graph, node)
        edges = self.edges(graph, static), self.edges(graph, [learned])
        if not self.two_types:
            return Structure(graph_ptr, self._group(graph, node), *edges, num_nodes=nodes, from_dgl=True)
        senders = graph.num_nodes(learned[0])
        sources = Sources(node_offsets(graph, learned[0]), torch.arange(nodes, nodes + senders, device=graph.device))
        return Structure(
            graph_ptr, None, *edges, sources=sources, num_nodes=nodes + senders, senders=senders, from_dgl=True
        )

    def write(self, graph: DGLGraph, structure: Structure) -> DGLGraph:
        """A new graph: all of ``graph``, with the structure's latest edges after each graph's learned edges."""
        node, static, learned = self.locate(graph)
        names = self.weight_fields
        tables = {relation: EdgeTable.of(graph, relation) for relation in graph.canonical_etypes}
        for relation in static:
            for field in names - tables[relation].data.keys():
                tables[relation].data[field] = self.weights(graph, relation)
        src, dst, weight = structure.choices[-1].edges.to(graph.device)
        _refuse_lost_batch(graph, node)
        if self.two_types:
            src = src - graph.num_nodes(node)
        ends, graph_ptr = (src.to(graph.idtype), dst.to(graph.idtype)), structure.graph_ptr.to(graph.device)
        added = [EdgeTable.between(*ends, dict.fromkeys(names, weight), graph_ptr)]
        if learned in tables:
            tables[learned].data.update(dict.fromkeys(names, self.weights(graph, learned)))
            added.insert(0, tables[learned])
        tables[learned] = interleave(added)
        if graph.etypes == ["_E"] and static and self.static_types is None and learned[1] != "intra":
            tables[node, "intra", node] = tables.pop(static[0])
        return _heterograph(graph, tables)


def _refuse_lost_batch(graph: DGLGraph, node: str) -> None:
    """PyG's ``to_dgl`` and many of DGL's transforms make one graph of a batch, and keep its node fields."""
    batch, sizes = graph.nodes[node].data.get("batch"), graph.batch_num_nodes(node)
    if batch is None or batch.numel() != len(batch):
        return
    if (batch != batch[node_offsets(graph, node)[:-1].repeat_interleave(sizes)]).any():
        raise InputError(
            "The node field 'batch' names several graphs where DGL sees one, so learned edges would join them. Call "
            "dgl.batch after any transform, or use Structure.from_edge_index(edge_index, num_nodes, batch). If the "
            "field means something else, rename it."
        )


def _rows(feat: Any, nodes: int | None, width: int, what: str) -> Tensor:
    is_matrix = isinstance(feat, Tensor) and feat.is_floating_point() and feat.dim() == 2
    if is_matrix and feat.shape[1] == width and (nodes is None or feat.shape[0] == nodes):
        return feat
    raise InputError(f"feat must be a float tensor of shape {nodes, width}, a row a {what}; got {describe(feat)}.")


class SchemaModule(nn.Module):
    """A module that holds a :class:`Schema`'s names as plain attributes, so that they can be set at any time."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        vars(self).update(vars(schema))

    @property
    def schema(self) -> Schema:
        return Schema(*[getattr(self, name) for name in Schema.__match_args__])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_schema" in state:  # as the first release pickled the names
            state.update(asdict(state.pop("_schema")))
        super().__setstate__(state)
