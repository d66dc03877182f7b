"""Gathers a training step's documents from a packed corpus into a padded batch, on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import backends
from .features import run


def gather_batch(
    plan: Tensor, step: Tensor, corpus: Sequence[Tensor], nodes: int, edges: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """``graph_ptr``, each node's place in the corpus with its word and sentence, the edges' ends, and their weights.

    ``corpus`` holds word, sentence, src, dst and weight. ``csrc/common/features.h`` describes ``plan``.
    """
    if kernel := backends.choose("auto", corpus[-1], "batch"):
        slots = plan.shape[2] - 1
        ids = step.new_empty(slots + 1), step.new_empty(3, nodes), step.new_empty(2, edges)
        batch = *ids, corpus[-1].new_empty(edges)
        run(kernel, "gather_batch", plan, step, slots, nodes, edges, *corpus, *batch)
        return batch
    word, sentence, src, dst, weight = corpus
    graph_ptr, edge_ptr, first_node, first_edge = plan.index_select(0, step)[0]
    node, _, real_node = _places(graph_ptr, first_node, nodes)
    edge, owner, real_edge = _places(edge_ptr, first_edge, edges)
    fields = torch.stack([node, word[node], sentence[node]]) * real_node
    ends = torch.where(real_edge, torch.stack([src[edge], dst[edge]]) + graph_ptr[owner], -1)
    return graph_ptr, fields, ends, weight[edge] * real_edge


def _places(offsets: Tensor, starts: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each item of the batch: its place in the corpus, its document, and whether it is no padding."""
    item = torch.arange(count, device=offsets.device)
    owner = torch.searchsorted(offsets, item, right=True) - 1
    real = item < offsets[-1]
    return (starts[owner] + item - offsets[owner]) * real, owner, real
