"""The checks on a call's values and on the size of its result.

The kernels make the value checks themselves and report only that one failed. The words come from here.
"""

from typing import NoReturn

import torch
from torch import Tensor

from ...errors import InputError, LimitError
from ..arguments import check_edges, check_entries, check_offsets, is_capturing, shortage
from .problem import MAX_VALUE, Batch, Settings

BYTES_PER_EDGE = 48  # the result, its gradients and the working copy


def refuse_batch_vector(offsets: Tensor, nodes: int) -> None:
    """Read as offsets, each node's graph number would make most nodes padding. Only a suspect length costs a wait."""
    if offsets.numel() == nodes > 2 and not is_capturing(offsets) and offsets[-1] < nodes:
        raise InputError(
            f"graph_ptr has an entry for each of the {nodes} nodes, as PyG's batch vector has, but it takes B + 1 "
            "offsets for B graphs. Pass data.ptr, or 0 followed by batch.bincount().cumsum(0). If these are padded "
            "offsets, add one more padding node."
        )


def check_values(batch: Batch, settings: Settings) -> None:
    query, key, graph_ptr, _, src, dst = batch
    padded = settings.capacity is not None
    nodes = check_offsets(graph_ptr, len(query), padded)
    check_entries("query", query[:nodes], MAX_VALUE)
    check_entries("key", key[:nodes], MAX_VALUE)
    check_edges(src, dst, graph_ptr, graph_ptr, padded)


def explain_refusal(batch: Batch, settings: Settings) -> NoReturn:
    """Raise the error for a batch that a kernel refused."""
    check_values(batch, settings)
    raise InputError("The inputs changed while select_edges was using them. Leave them alone until after backward.")


def check_capacity(count: int, settings: Settings) -> None:
    if settings.capacity is not None and count > settings.capacity:
        raise LimitError(
            f"select_edges selected {count:,} edges, but its capacity is {settings.capacity:,}. "
            "Raise the capacity or the threshold."
        )


def check_result_fits(batch: Batch, settings: Settings) -> None:
    """Refuse a call whose expected result may be larger than the device's memory.

    A pair's chance is at most s / min(c, 1), so a node expects at most that many edges, and no more
    than there are nodes in other groups.
    """
    if settings.threshold >= 0.5:  # c is then at least 1
        return
    nodes, cut = batch.query.shape[0], settings.cut
    per_node = min(nodes, 1 / cut) if cut else nodes
    if not shortage(nodes * per_node * BYTES_PER_EDGE, batch.query.device):
        return
    check_values(batch, settings)
    sizes = batch.graph_ptr.diff()
    graph = torch.repeat_interleave(sizes)
    label = batch.group[: len(graph)].unique(return_inverse=True)[1]
    groups, members = (graph * nodes + label).unique(return_counts=True)
    edges = (members * (sizes[groups // nodes] - members).clamp(max=int(per_node) + 1)).sum()
    check_edges_fit(int(edges), batch.query.device, settings)


def check_edges_fit(edges: int, device: torch.device, settings: Settings) -> None:
    if memory := shortage(edges * BYTES_PER_EDGE, device):
        raise LimitError(
            f"threshold={settings.threshold:g} at temperature={settings.temperature:g} can select {edges:,} edges, "
            f"which need {memory}. Raise the threshold, or pass fewer or smaller graphs."
        )
