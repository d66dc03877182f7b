"""The public call: it checks the arguments' types and shapes, then hands over to a back end."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ..arguments import as_floats, describe, read_backend, read_edges, read_group, read_number, read_offsets, read_seed
from . import library
from .problem import MAX_NOISE, Batch, Settings, TopK


def select_topk(
    query: Tensor,
    key: Tensor,
    graph_ptr: Tensor | Sequence[int],
    k: int,
    *,
    group: Tensor | Sequence[int] | None = None,
    edges: tuple[Tensor, Tensor] | Tensor | None = None,
    noise: float = 0.0,
    seed: int | Tensor | None = None,
    backend: str = "auto",
) -> TopK:
    r"""Give each node the k sources in its graph whose keys best match its query.

    .. math::
        \text{score}_{vj} = \text{query}_v \cdot \text{key}_j, \qquad
        \text{index}_v = \operatorname{topk}_j (\text{score}_{vj} + \text{noise} \cdot \text{Gumbel}_{vj})

    A candidate j is a node of v's graph and another group that is not yet an in-neighbour of v. Ties go to the lower
    index. Nothing of size n x n is stored. The fused kernel never waits for the GPU, so a CUDA graph can capture it.

    Parameters
    ----------
    query, key : Tensor
        ``[N, d]`` floats: each node as a destination and as a source. The result is on their device. The other tensors
        may be on any device.
    graph_ptr : Tensor
        ``[B + 1]`` offsets: graph b holds nodes ``graph_ptr[b]`` to ``graph_ptr[b + 1] - 1``. Any nodes after the last
        graph are padding: they get no sources and no gradient.
    k : int
        The number of sources for each node. The fused kernels take up to 64.
    group : Tensor, optional
        ``[N]`` integers, such as sentence numbers, compared within a graph. By default each node is its own group.
    edges : (Tensor, Tensor), optional
        ``src`` and ``dst`` of the existing edges, in any order. An edge ``(-1, -1)`` is padding.
    noise : float
        The scale of the Gumbel noise. With noise, a row is a sample without replacement from
        ``softmax(score / noise)``.
    seed : int or Tensor, optional
        ``[B]`` integers, one for each graph, or one int from which they are derived. By default they are drawn from
        the default generator of query's device. Without noise nothing is drawn.
    backend : {"auto", "fused", "torch"}
        ``"fused"`` raises where ``"auto"`` would fall back to ``"torch"``.

    Returns
    -------
    TopK
        Three ``[N, k]`` tensors. ``index`` holds each node's sources, best first, then -1 where it has fewer than k
        candidates. ``score`` holds their scores without noise, and ``weight`` the softmax of these. Both are 0 at -1,
        differentiable, and float32 unless the input is float64.

    Raises
    ------
    InputError
        For a wrong argument, or an entry of query or key that is NaN or beyond ±1e15. On a GPU the fused kernel answers
        a wrong value inside a tensor with NaN floats and a device-side assertion.

    Examples
    --------
    >>> points = torch.tensor([[1.0, 0.0], [0.0, 1.0], [2.0, 1.0]])
    >>> top = select_topk(points, points, [0, 3], k=1)
    >>> top.index.tolist(), top.score.tolist()
    ([[2], [2], [0]], [[2.0], [1.0], [2.0]])
    """
    return _select(query, key, graph_ptr, group, edges, seed, _settings(k, noise, backend, raises=True))


def select_topk_unchecked(
    query: Tensor,
    key: Tensor,
    graph_ptr: Tensor,
    k: int,
    *,
    group: Tensor | None = None,
    edges: tuple[Tensor, Tensor] | None = None,
    noise: float = 0.0,
    seed: int | Tensor | None = None,
    backend: str = "auto",
) -> TopK:
    """:func:`select_topk` for a training step that redoes a failed batch by itself.

    It never raises or asserts on the tensors' values. After a value that ``select_topk`` refuses, every float of the
    result and every gradient is NaN, and every node is its own source, so that the NaN reaches the messages.
    """
    return _select(query, key, graph_ptr, group, edges, seed, _settings(k, noise, backend, raises=False))


def _settings(k: Any, noise: float, backend: str, raises: bool) -> Settings:
    if not isinstance(k, (int, numbers.Integral, torch.SymInt)) or isinstance(k, bool) or k < 1:
        raise InputError(f"k must be a whole number of sources for each node, 1 or more, not {k!r}.")
    k = k if isinstance(k, (int, torch.SymInt)) else int(k)
    return Settings(k, read_number("noise", noise, 0, MAX_NOISE), read_backend(backend), raises)


def _select(query: Tensor, key: Tensor, graph_ptr: Any, group: Any, edges: Any, seed: Any, settings: Settings) -> TopK:
    for name, value in ("query", query), ("key", key):
        if not isinstance(value, Tensor) or value.dim() != 2 or not value.is_floating_point() or not value.shape[1]:
            raise InputError(f"{name} must be a tensor of floats with shape [nodes, features], not {describe(value)}.")
    if query.shape != key.shape or query.device != key.device:
        raise InputError(
            f"query is {list(query.shape)} on {query.device} and key is {list(key.shape)} on {key.device}. "
            "Give both for the same nodes, with the same width, on one device."
        )
    query, key = as_floats(query, key)
    graph_ptr = read_offsets(graph_ptr)
    group = None if group is None else read_group(group, query.shape[0])
    if settings.noise or seed is not None:  # a wrong seed is an error even where it is not needed
        seed = read_seed(seed, graph_ptr.shape[0] - 1, query.device if settings.noise else "cpu")
    batch = Batch(query, key, graph_ptr, group, *read_edges(edges, query), seed if settings.noise else None)
    return library.select(batch, settings)
