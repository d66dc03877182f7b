"""Nearest neighbours: in a dense batch, and as an ``edge_index`` like that of PyG's functions of the same names."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from .. import backends, operators
from ..arguments import SEARCHES, as_ids, check_entries, describe, is_traced, read_choice, read_count, read_per_node
from ..kernels import CudaKernel
from . import library
from .problem import MAX_VALUE, Batch, Settings, TopK
from .select import read_features


def nearest(
    x: Tensor,
    k: int,
    among: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    among_mask: Tensor | None = None,
    loop: bool = False,
    cosine: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each point's k nearest others in its own graph. The fused kernel never waits, so a CUDA graph can capture it.

    Parameters
    ----------
    x, among : Tensor
        ``[B, n, d]`` or ``[n, d]`` floats, and optionally ``[B, m, d]`` or ``[m, d]`` of other points to choose among.
    mask, among_mask : Tensor, optional
        ``[B, n]`` and ``[B, m]``, True for real points. The others may hold anything, and are no one's neighbours.
    loop, cosine : bool
        Whether a point of x counts among its own neighbours, and whether to rank by cosine.

    Returns
    -------
    index, distance : Tensor
        ``[B, n, k]``, nearest first. ``index`` counts within the graph, and is -1 where there is no neighbour.
        ``distance`` is the squared Euclidean one, or 1 - cosine. It is differentiable, and inf at -1.

    Examples
    --------
    >>> [each.tolist() for each in nearest(torch.tensor([[0.0], [1.0], [3.0]]), k=1)]
    [[[1], [0], [1]], [[1.0], [1.0], [4.0]]]
    """
    query, ptr, order = _real_first("x", x, "mask", mask)
    key, key_ptr, key_order = query, ptr if loop else None, order
    if among is not None or among_mask is not None:
        key, key_ptr, key_order = _real_first("among", among, "among_mask", among_mask)
    keys = x if among is None else among
    if keys.shape[:-2] != x.shape[:-2] or keys.shape[-1] != x.shape[-1]:
        raise InputError(f"x is {describe(x)} and among {describe(keys)}. Give both the same graphs and features.")
    k = read_count("k", k, "neighbours", 1)
    try:
        source, score, _ = select_nearest(*read_features(x=query, among=key), ptr, key_ptr, k, bool(cosine))
    except InputError:  # name a bad value by its place in the caller's tensor
        for name, points, real in ("x", x, mask), ("among", keys, mask if among is None else among_mask):
            check_entries(name, points if real is None else points.where(real.to(x.device)[..., None], 0), MAX_VALUE)
        raise
    if cosine:
        score = score.where(query.any(1, keepdim=True), -1)  # a query of zeros is no unit vector
    if order is not None:
        place = torch.empty_like(order).scatter(0, order, torch.arange(order.shape[0], device=order.device))
        source, score = source.index_select(0, place), score.index_select(0, place)
    index = (source if key_order is None else F.pad(key_order, (0, 1))[source]) % max(keys.shape[-2], 1)
    distance = 0 - score  # never -0
    if order is not None or key_order is not None or is_traced(x) or k >= keys.shape[-2]:
        index, distance = index.masked_fill(source < 0, -1), distance.masked_fill(source < 0, torch.inf)
    return index.view(*x.shape[:-1], k), distance.view(*x.shape[:-1], k)


def select_nearest(query: Tensor, key: Tensor, ptr: Tensor, key_ptr: Any, k: int, cosine: bool, **more: Any) -> TopK:
    """:func:`select_topk` on checked arguments, with the score ``-|query - key|^2``, or with ``cosine``, ``cos - 1``.

    The back ends subtract before they square, so both stay right far from the origin, where dot products lose the
    digits that tell neighbours apart. ``more`` holds other fields of :class:`Settings`.
    """
    spare, no_edges = 0, ptr.new_empty(0)
    if cosine:
        # For unit vectors, cos - 1 is -|query - key|^2 / 2. A key of zeros points along an added axis, for a cos of 0.
        spare = 4 - key.shape[1] % 4  # a GPU reads rows faster in fours
        query, key = [_directions(query)] * 2 if key is query else (_directions(query), _directions(key))
        added = F.pad(~key.any(1, keepdim=True), (0, spare - 1)).to(key.dtype) * 0.5**0.5
        query, key = F.pad(query, (0, spare)), torch.cat([key, added], 1)
    batch = Batch(query, key, ptr, None, no_edges, no_edges, None, key_ptr)
    return library.select(batch, Settings(k, distance=True, spare=spare, **more))


def _directions(rows: Tensor) -> Tensor:
    """Of squared length 1/2, and scaled before any square is taken. A row of zeros stays so, and gets no gradient."""
    largest = rows.detach().abs().amax(1, keepdim=True)
    rows = rows / largest.masked_fill(largest == 0, torch.inf)
    return rows * (0.5**0.5 / torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp(min=0.5))


def _real_first(name: str, points: Any, mask_name: str, mask: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """The points as rows, their graphs' offsets, and with a mask the order that puts all padding last."""
    if not isinstance(points, Tensor) or points.dim() not in (2, 3) or not points.is_floating_point():
        raise InputError(f"{name} must be floats of shape [graphs, points, features], not {describe(points)}.")
    graphs, size, rows = points.shape[0] if points.dim() == 3 else 1, points.shape[-2], points.flatten(0, -2)
    if mask is None:
        return rows, torch.arange(graphs + 1, device=rows.device) * size, None
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != points.shape[:-1]:
        raise InputError(f"{mask_name} must be bools of shape {list(points.shape[:-1])}, not {describe(mask)}.")
    mask = mask.to(rows.device).reshape(graphs, size)
    order = mask.flatten().byte().argsort(stable=True, descending=True)
    rows = rows.masked_fill(~mask.reshape(-1, 1), 0).index_select(0, order)  # or NaN would reach a cosine's gradient
    return rows, F.pad(mask.sum(1).cumsum(0), (1, 0)), order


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
    x = read_features(x=_as_matrix(x), y=_as_matrix(x))[0].detach().contiguous()
    batch = None if batch is None else read_per_node("batch", batch, x.shape[0])
    return _knn(x, x, batch, batch, k, cosine, search, bool(loop), flow == "source_to_target")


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
    batch_x = None if batch_x is None else read_per_node("batch_x", batch_x, x.shape[0])
    batch_y = None if batch_y is None else read_per_node("batch_y", batch_y, y.shape[0])
    return _knn(x.detach(), y.detach(), batch_x, batch_y, k, cosine, search, True, False)


def _as_matrix(points: Any) -> Any:
    return points[:, None] if isinstance(points, Tensor) and points.dim() == 1 else points


def _knn(x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, k: Any, cosine: Any, search: str, *flags: bool) -> Tensor:
    settings = read_count("k", k, "neighbours", 1), bool(cosine), read_choice("search", search, SEARCHES), *flags
    return (torch.ops.dgl_textssl.knn if is_traced(x) else _knn_op)(x, y, batch_x, batch_y, *settings)


def _knn_op(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, *settings: Any) -> Tensor:
    """All that reads values is in here, out of a compiler's sight."""
    k, cosine, search, loop, x_first = settings
    one_set, x, y = x is y and batch_x is batch_y, x.contiguous(), y.contiguous()
    batch_x, batch_y = (None if batch is None else as_ids(batch, x.device) for batch in (batch_x, batch_y))

    def search_within(x_ptr: Tensor, y_ptr: Tensor, largest: int) -> Tensor:
        offsets = x_ptr if one_set else y_ptr, x_ptr if loop else None
        return select_nearest(y, x, *offsets, min(k, largest), cosine, search=search).index

    if isinstance(kernel := backends.choose("auto", x, "select_topk"), CudaKernel):
        # Two kernels and one wait do the work of the lines after this block, unless the input is bad or unusual.
        tables = x.new_empty(4, max(x.shape[0], y.shape[0]) + 4, dtype=torch.int64)
        guard, queue = kernel.queue(x)
        with guard:
            if not (survey := kernel.module.Survey(x, y, batch_x, batch_y, k, loop, tables, queue)).unusual:
                index = search_within(tables[0, : survey.graphs + 1], tables[1, : survey.graphs + 1], survey.largest)
                survey.write(tables, index, x_first, edges := tables.new_empty(2, survey.edges), queue)
                return edges
    check_entries("x", x, MAX_VALUE)
    check_entries("y", y, MAX_VALUE)
    x_ptr, y_ptr = _offsets(x, y, batch_x, batch_y)
    index = search_within(x_ptr, y_ptr, max([1, *x_ptr.diff().tolist()]))
    rows = torch.arange(len(y), device=y.device)[:, None].expand_as(index)
    edges = torch.stack([index, rows] if x_first else [rows, index]).flatten(1)
    return edges if (index[:, -1] >= 0).all() else edges[:, index.flatten() >= 0].contiguous()


def _offsets(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None) -> list[Tensor]:
    batches = [
        points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch
        for points, batch in ((x, batch_x), (y, batch_y))
    ]
    if any((batch[1:] < batch[:-1]).any() for batch in batches):
        raise InputError(
            "A batch vector must be ascending. Sort it, and the rows with it, by batch.argsort(stable=True)."
        )
    graphs = torch.cat([batch.unique_consecutive() for batch in batches]).unique()
    if (batch_x is None) != (batch_y is None) and len(graphs) > 1:
        raise InputError("With several graphs, knn needs both batch_x and batch_y.")
    return [F.pad(torch.searchsorted(batch, graphs, right=True), (1, 0)) for batch in batches]


def _knn_op_shapes(x: Tensor, *_: Any) -> Tensor:
    """Plain ``torch.compile`` refuses ``new_dynamic_size``, and then skips any function with the call in a loop."""
    if torch.__version__ < "2.7" or (shapes := torch.library.get_ctx()._shape_env) is None:
        return x.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(edges := shapes.create_unbacked_symint())
    return x.new_empty(2, edges, dtype=torch.int64)


_SETTINGS = "SymInt k, bool cosine, str search, bool loop, bool x_first"
operators.define(
    f"knn(Tensor x, Tensor y, Tensor? batch_x, Tensor? batch_y, {_SETTINGS}) -> Tensor", _knn_op, _knn_op_shapes
)
