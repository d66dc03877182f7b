"""The public call: it checks the arguments' types and shapes, then hands over to a back end."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ...errors import InputError
from .. import arguments
from ..arguments import describe, read_offsets, read_per_node
from . import library
from .problem import MAX_NOISE, Batch, Settings, TopK

Ids = Tensor | Sequence[int]


def select_topk(
    query: Tensor,
    key: Tensor,
    graph_ptr: Ids,
    k: int,
    *,
    key_ptr: Ids | None = None,
    group: Ids | tuple[Ids, Ids] | None = None,
    edges: tuple[Tensor, Tensor] | Tensor | None = None,
    noise: float = 0.0,
    seed: int | Tensor | None = None,
    backend: str = "auto",
    search: str = "exact",
    padded: bool = False,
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
        ``[B + 1]`` offsets: graph b holds nodes ``graph_ptr[b]`` to ``graph_ptr[b + 1] - 1``.
    k : int
        The number of sources for each node. The fused kernels take up to 128.
    key_ptr : Tensor, optional
        ``[B + 1]`` offsets that make key ``[M, d]`` a second set of nodes. Graph b's queries choose among graph b's
        keys, ``index`` and the edges' ``src`` count keys, and ``group`` is a pair: the queries' and the keys'.
    group, edges, backend
        As for :func:`select_edges`. An edge ``(-1, -1)`` is padding.
    noise : float
        The scale of the Gumbel noise. With noise, a row is a sample without replacement from
        ``softmax(score / noise)``.
    seed : int or Tensor, optional
        ``[B]`` integers, one for each graph, or one int from which they are derived. By default they are drawn from
        the default generator of query's device. Without noise nothing is drawn.
    search : {"exact", "approximate"}
        ``"approximate"`` cuts a large graph into overlapping k-means cells, and a node chooses within its own. The
        overlap is set to find 95% of the exact sources, with a warning if it falls well short. It waits for the GPU.
    padded : bool
        Whether the offsets may end before the last node. The nodes after them get no sources and no gradient.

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
        a wrong value inside a tensor with NaN floats and indices that are in range.

    Examples
    --------
    >>> points = torch.tensor([[1.0, 0.0], [0.0, 1.0], [2.0, 1.0]])
    >>> top = select_topk(points, points, [0, 3], k=1)
    >>> top.index.tolist(), top.score.tolist()
    ([[2], [2], [0]], [[2.0], [1.0], [2.0]])
    """
    settings = Settings(
        arguments.read_count("k", k, "sources for each node", 1),
        arguments.read_number("noise", noise, 0, MAX_NOISE),
        arguments.read_choice("backend", backend, arguments.BACKENDS),
        search=arguments.read_choice("search", search, arguments.SEARCHES),
        padded=bool(padded),
    )
    return select_best(query, key, graph_ptr, key_ptr, group, edges, seed, settings)


def select_best(
    query: Any, key: Any, graph_ptr: Any, key_ptr: Any, group: Any, edges: Any, seed: Any, settings: Settings
) -> TopK:
    """:func:`select_topk` with settings that have been checked.

    A training step that redoes a failed batch by itself turns ``settings.raises`` off. Then a value that
    ``select_topk`` refuses makes every float of the result and every gradient NaN, and every node its own source, so
    that the NaN reaches the messages.
    """
    query, key = read_features(query=query, key=key)
    graph_ptr, key_group = read_offsets(graph_ptr), None
    if key_ptr is not None:
        key_ptr = read_offsets(key_ptr, "key_ptr")
        if key_ptr.shape != graph_ptr.shape:
            raise InputError(
                f"graph_ptr has {graph_ptr.shape[0]} entries and key_ptr has {key_ptr.shape[0]}. "
                "Give each B + 1 offsets for the same B graphs; a batch vector will not do."
            )
        if group is not None:
            if not isinstance(group, (tuple, list)) or len(group) != 2:
                raise InputError(
                    "With key_ptr, group must be a pair: the groups of the queries, and those of the keys."
                )
            key_group = read_per_node("group", group[1], key.shape[0])
            group = read_per_node("group", group[0], query.shape[0])
    elif query.shape != key.shape:
        raise InputError(
            f"query has {query.shape[0]} rows and key has {key.shape[0]}. "
            "Give both for the same nodes, or pass key_ptr if the keys are a second set of nodes."
        )
    elif group is not None:
        group = read_per_node("group", group, query.shape[0])
    if settings.noise or seed is not None:  # a wrong seed is an error even where it is not needed
        seed = arguments.read_seed(seed, graph_ptr.shape[0] - 1, query.device if settings.noise else "cpu")
    src, dst = arguments.read_edges(edges, query)
    batch = Batch(query, key, graph_ptr, group, src, dst, seed if settings.noise else None, key_ptr, key_group)
    return library.select(batch, settings)


def read_features(**named: Any) -> tuple[Tensor, Tensor]:
    """Two matrices of one width, type and device."""
    for name, value in named.items():
        if not isinstance(value, Tensor) or value.dim() != 2 or not value.is_floating_point() or not value.shape[1]:
            raise InputError(f"{name} must be a tensor of floats with shape [nodes, features], not {describe(value)}.")
    first, second = named.values()
    if first.shape[1] != second.shape[1] or first.device != second.device:
        found = " and ".join(f"{name} is {list(value.shape)} on {value.device}" for name, value in named.items())
        raise InputError(f"{found}. Give both with the same width, on one device.")
    if first is second and first.element_size() < 4:  # as one tensor, the kernels read it once
        first = second = first.float()
    return arguments.as_floats(first, second)
