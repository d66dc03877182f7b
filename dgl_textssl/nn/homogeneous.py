"""A learned structure in the form that DGL's own convolutions accept."""

from collections.abc import Sequence

import torch

from .._dgl import DGLGraph
from ..errors import InputError
from .checkpointing import in_reentrant_checkpoint, refuse_gradient
from .schema import EdgeTable, Schema, interleave, node_offsets


def to_homogeneous(
    graph: DGLGraph,
    *,
    node_type: str | None = None,
    static_types: str | Sequence[str] | None = None,
    learned_type: str = "inter",
    weight_field: str | None = None,
) -> DGLGraph:
    """Merge static and learned edges into one plain graph, for ``GATConv`` and its kin.

    Parameters
    ----------
    graph : DGLGraph
        Usually what a :class:`SparseStructureLayer` returned.
    node_type, static_types, learned_type, weight_field
        As for :class:`SparseStructureLayer`. Other node and edge types are left out.

    Returns
    -------
    DGLGraph
        The same nodes, node data, id type and batch sizes. Each graph of the batch lists its
        static edges, its learned edges, and a self-loop for each node that had none.
        ``edata["weight"]`` is differentiable, ``edata["learned"]`` marks the learned edges, and
        other edge data is zero on the edges that lacked it.

    Examples
    --------
    >>> flat = to_homogeneous(document_graph("Oil rose. It fell."))
    >>> flat.num_nodes(), flat.num_edges()  # four static edges and four self-loops
    (4, 8)
    """
    import dgl

    schema = Schema(node_type, static_types, learned_type, None, weight_field)
    if schema.two_types:
        raise InputError("to_homogeneous merges one node type. Give a convolution graph[learned_type] instead.")
    node, static, learned = schema.locate(graph)
    schema.check(graph, rewritten=True)
    device = graph.device
    bare = torch.ones(graph.num_nodes(node), dtype=torch.bool, device=device)
    tables = []
    for relation in (*static, learned):
        if relation in graph.canonical_etypes:
            table = EdgeTable.of(graph, relation)
            table.data["weight"] = schema.weights(graph, relation)
            table.data["learned"] = torch.full((len(table.src),), relation == learned, device=device)
            bare[table.dst[table.src == table.dst].long()] = False
            tables.append(table)
    loops = bare.nonzero()[:, 0].to(graph.idtype)
    weight = torch.ones(len(loops), device=device)
    tables.append(
        EdgeTable.between(loops, loops, {"weight": weight, "learned": weight == 0}, node_offsets(graph, node))
    )
    merged = interleave(tables)
    if in_reentrant_checkpoint() and learned in graph.canonical_etypes:
        weight = graph.edges[learned].data.get("weight")
        if weight is not None and weight.requires_grad:
            merged.data["weight"] = refuse_gradient(merged.data["weight"])

    flat = dgl.graph((merged.src, merged.dst), num_nodes=len(bare), idtype=graph.idtype, device=device)
    flat.ndata.update(graph.nodes[node].data)
    flat.edata.update(merged.data)
    flat.set_batch_num_nodes(graph.batch_num_nodes(node))
    flat.set_batch_num_edges(merged.counts)
    return flat
