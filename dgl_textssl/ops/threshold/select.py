"""The public call: it checks the arguments' types and shapes, then hands over to a back end."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from .. import arguments
from ..arguments import describe, read_choice, read_count, read_edges, read_number, read_offsets, read_per_node
from ..selection import Selection
from . import library
from .problem import MIN_TEMPERATURE, NEVER_SKIP, SAMPLERS, Settings, selection_cut, skip_from_for

SKIP_FROM = 512
"""Under ``sampler="auto"``, graphs with at least this many nodes use the skip sampler."""


def select_edges(
    query: Tensor,
    key: Tensor,
    graph_ptr: Tensor | Sequence[int],
    *,
    group: Tensor | Sequence[int] | None = None,
    edges: tuple[Tensor, Tensor] | Tensor | None = None,
    temperature: float = 0.5,
    threshold: float = 0.5,
    negative_slope: float = 0.2,
    seed: int | Tensor | None = None,
    backend: str = "auto",
    sampler: str = "auto",
    skip_from: int = SKIP_FROM,
    capacity: int | None = None,
) -> Selection:
    r"""Score all pairs of nodes in each graph and sample new edges from the scores (Eq. 8-11 of TextSSL).

    .. math::
        s_{vj} = \operatorname{softmax}_j \operatorname{LeakyReLU}(\text{query}_v + \text{key}_j), \qquad
        \hat p_{vj} = \sigma\big((\operatorname{logit} s_{vj} + g_1 - g_0) / \tau\big)

    The softmax of node v runs over its in-neighbours and all nodes of other groups in its graph, each once,
    never v itself. A node j of another group that is not yet an in-neighbour becomes one if p-hat exceeds the
    threshold. Nothing of size n x n is stored.

    Parameters
    ----------
    query, key : Tensor
        ``[N]`` floats: each node's term of Eq. 8 as a destination and as a source. The result is on their device.
        The other tensors may be on any device.
    graph_ptr : Tensor
        ``[B + 1]`` offsets: graph b holds nodes ``graph_ptr[b]`` to ``graph_ptr[b + 1] - 1``.
    group : Tensor, optional
        ``[N]`` integers, such as sentence numbers, compared within a graph. By default each node is its own group.
    edges : (Tensor, Tensor), optional
        ``src`` and ``dst`` of the existing edges, in any order.
    temperature : float
        :math:`\tau` of Eq. 10.
    threshold : float
        T, from 0 (select every candidate) to 1 (none). At 0.5 a candidate's chance is its score.
    negative_slope : float
        LeakyReLU's slope, from 0 to 1.
    seed : int or Tensor, optional
        ``[B]`` integers, one for each graph, or one int from which they are derived. By default they are drawn
        from torch's default CPU generator, or with ``capacity`` from that of query's device.
    backend : {"auto", "fused", "torch"}
        ``"fused"`` raises where ``"auto"`` would fall back to ``"torch"``.
    sampler : {"auto", "exhaustive", "skip"}
        ``"exhaustive"`` draws for every pair; ``"skip"`` draws the same distribution in O(n log n + edges).
    skip_from : int
        The graph size from which ``"auto"`` means ``"skip"``.
    capacity : int, optional
        Return exactly this many edges: the selected ones, then ``src = dst = -1`` with floats of 0. The fused
        kernels then never wait for the GPU, so a CUDA graph can capture the call. The input may be padded too:
        edges may be ``(-1, -1)``, and ``graph_ptr`` may end before the last node. More edges than this are an
        error. A CPU raises ``LimitError``. A GPU cannot raise without waiting, so there every float is NaN and every
        new edge a loop at node 0, as after any value that it refuses.

    Returns
    -------
    Selection
        ``src`` and ``dst`` of the new edges, sorted by (dst, src); their ``score`` (s) and ``prob`` (p-hat); and
        ``edge_logit``, the logit of p-hat for each of ``edges``. The floats are differentiable, and float32 unless
        the input is float64.

    Examples
    --------
    >>> query, key = torch.zeros(3), torch.zeros(3)
    >>> new = select_edges(query, key, [0, 3], group=[0, 0, 1], threshold=0.0)
    >>> new.src.tolist(), new.dst.tolist(), new.score.tolist()
    ([2, 2, 0, 1], [0, 1, 2, 2], [1.0, 1.0, 0.5, 0.5])
    """
    skip_from = min(read_count("skip_from", skip_from, "nodes", 0, math.inf), NEVER_SKIP)
    settings = Settings(
        read_number("temperature", temperature, MIN_TEMPERATURE, math.inf),
        read_number("threshold", threshold, 0, 1),
        read_number("negative_slope", negative_slope, 0, 1),
        skip_from_for(read_choice("sampler", sampler, SAMPLERS), skip_from),
        read_choice("backend", backend, arguments.BACKENDS),
        None if capacity is None else read_count("capacity", capacity, "edges", 0),
    )
    return sample(query, key, graph_ptr, group, edges, seed, settings)


def sample(query: Any, key: Any, graph_ptr: Any, group: Any, edges: Any, seed: Any, settings: Settings) -> Selection:
    """:func:`select_edges` with settings that have been checked.

    A training step that redoes a failed batch by itself turns ``settings.raises`` off. After an overflow or a value
    that ``select_edges`` refuses, every float of the result and every gradient is then NaN, and every new edge is a
    loop at node 0, so that the NaN reaches the messages.
    """
    for name, value in ("query", query), ("key", key):
        if not isinstance(value, Tensor) or value.dim() != 1 or not value.is_floating_point():
            raise InputError(f"{name} must be a tensor with one float for each node, not {describe(value)}.")
    if query.shape != key.shape or query.device != key.device:
        raise InputError(
            f"query has {query.shape[0]} entries on {query.device} and key has {key.shape[0]} on {key.device}. "
            "Give both for the same nodes, on one device."
        )
    query, key = arguments.as_floats(query, key)
    graph_ptr, nodes = read_offsets(graph_ptr), query.shape[0]
    group = torch.arange(nodes, device=query.device) if group is None else read_per_node("group", group, nodes)
    # A call with a capacity may be captured, and a replay repeats only what happens on the device.
    seed = arguments.read_seed(seed, graph_ptr.shape[0] - 1, "cpu" if settings.capacity is None else query.device)
    return library.select((query, key, graph_ptr, group, *read_edges(edges, query), seed), settings)


def edge_capacity(nodes: int, temperature: float, threshold: float) -> int:
    """A capacity that a batch of ``nodes`` nodes all but never overflows.

    A pair's chance is at most s / min(c, 1) and a node's scores sum to 1 at most, so at most m = N / min(c, 1) edges
    are expected. They are independent, so their variance is below m, and the capacity is m + 8 sqrt(m).
    """
    cut, pairs = selection_cut(temperature, threshold), nodes * (nodes - 1)
    if cut in (0, math.inf):
        return 0 if cut else pairs
    expected = nodes / min(cut, 1)
    return min(math.ceil(expected + 8 * math.sqrt(expected)), pairs)
