"""Nearest neighbours as an ``edge_index``, with the arguments and results of PyG's functions of the same names."""

import warnings
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from .. import operators
from ..arguments import SEARCHES, as_ids, read_choice, read_count, read_integers
from .problem import MAX_FUSED_K, check_entries
from .select import read_features, select_nearest

SLOW_FROM = 10**8  # pairs, which take the fallback seconds


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    *,
    search: str = "exact",
) -> Tensor:
    """Join each row of x to its k nearest rows in the same graph.

    Parameters
    ----------
    x : Tensor
        ``[N, d]`` floats, or ``[N]`` for points on a line.
    k : int
        The number of neighbours. A node of a smaller graph gets all that there are.
    batch : Tensor, optional
        ``[N]`` ascending integers: each node's graph.
    loop : bool
        Whether a node counts among its own neighbours.
    flow : {"source_to_target", "target_to_source"}
        The second exchanges the result's two rows.
    cosine : bool
        Rank by cosine, in place of Euclidean distance.
    search : {"exact", "approximate"}
        As in :func:`select_topk`.

    Returns
    -------
    Tensor
        ``[2, E]`` of neighbour and node, by node and then nearest first.

    Examples
    --------
    >>> knn_graph(torch.tensor([0.0, 1.0, 3.0]), k=1).tolist()
    [[1, 0, 1], [0, 1, 2]]
    """
    read_choice("flow", flow, ("source_to_target", "target_to_source"))
    x, _ = read_features(x=_as_matrix(x), y=_as_matrix(x))
    batch = _read_batch("batch", batch, x)
    settings = *_settings(k, cosine, search), bool(loop), flow == "source_to_target"
    return torch.ops.dgl_textssl.knn(x.detach(), x.detach(), batch, batch, *settings)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    *,
    search: str = "exact",
) -> Tensor:
    """For each row of y, find the k nearest rows of x in the same graph. The arguments are as in :func:`knn_graph`.

    Returns
    -------
    Tensor
        ``[2, E]`` of a row of y and a row of x, by y and then nearest first.

    Examples
    --------
    >>> knn(torch.tensor([0.0, 1.0, 3.0]), torch.tensor([2.5]), k=2).tolist()
    [[0, 0], [2, 1]]
    """
    x, y = read_features(x=_as_matrix(x), y=_as_matrix(y))
    batches = _read_batch("batch_x", batch_x, x), _read_batch("batch_y", batch_y, y)
    return torch.ops.dgl_textssl.knn(x.detach(), y.detach(), *batches, *_settings(k, cosine, search), True, False)


def _as_matrix(points: Any) -> Any:
    return points[:, None] if isinstance(points, Tensor) and points.dim() == 1 else points


def _read_batch(name: str, batch: Any, points: Tensor) -> Tensor | None:
    if batch is not None and (batch := read_integers(name, batch)).shape[0] != points.shape[0]:
        raise InputError(f"{name} has {batch.shape[0]} entries for {points.shape[0]} rows. Give each row's graph.")
    return batch


def _settings(k: Any, cosine: Any, search: str) -> tuple[int, bool, str]:
    return read_count("k", k, "neighbours", 1), bool(cosine), read_choice("search", search, SEARCHES)


def _knn_op(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, *settings: Any) -> Tensor:
    """All that reads values is in here, out of a compiler's sight."""
    k, cosine, search, loop, x_first = settings
    check_entries("x", x)
    check_entries("y", y)
    x_ptr, y_ptr = _offsets(x, y, batch_x, batch_y)
    largest = max([1, *x_ptr.diff().tolist()])
    k = min(k, largest)
    if (x.dtype == torch.float64 or k > MAX_FUSED_K) and len(y) * largest >= SLOW_FROM:
        message = f"Neighbours are found many times faster among float32 points, with k up to {MAX_FUSED_K}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    index = select_nearest(y, x, y_ptr, k, key_ptr=x_ptr if loop else None, cosine=cosine, search=search).index
    rows = torch.arange(len(y), device=y.device)[:, None].expand(-1, k)
    edges = torch.stack([index, rows] if x_first else [rows, index]).flatten(1)
    return edges if (index[:, -1] >= 0).all() else edges[:, index.flatten() >= 0].contiguous()


def _offsets(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None) -> list[Tensor]:
    batches = [
        points.new_zeros(len(points), dtype=torch.int64) if batch is None else as_ids(batch, points.device)
        for points, batch in ((x, batch_x), (y, batch_y))
    ]
    if any((batch[1:] < batch[:-1]).any() for batch in batches):
        raise InputError(
            "A batch vector must be ascending. Sort it, and the rows with it, by batch.argsort(stable=True)."
        )
    graphs = torch.cat([batch.unique_consecutive() for batch in batches]).unique()
    if (batch_x is None) != (batch_y is None) and len(graphs) > 1:
        raise InputError("With several graphs, knn needs both batch_x and batch_y.")
    return [torch.nn.functional.pad(torch.searchsorted(batch, graphs, right=True), (1, 0)) for batch in batches]


def _knn_op_shapes(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_SETTINGS = "SymInt k, bool cosine, str search, bool loop, bool x_first"
operators.define(
    f"knn(Tensor x, Tensor y, Tensor? batch_x, Tensor? batch_y, {_SETTINGS}) -> Tensor", _knn_op, _knn_op_shapes
)
