"""The trial of the sampler's kernels."""

from functools import partial

import torch

from ..threshold import select_edges, select_padded
from .graphs import SMALL, Graphs, Results

# The skip sampler scans over 1,024 nodes in several blocks, and a sort merges beyond 2,048 nodes or edges.
SAMPLED = (*SMALL, 1100, 1000)


def trial(device: torch.device, drops: bool) -> Results:
    """Both selectors run unchecked where they would end the CUDA context with an assertion."""
    graphs = Graphs(SMALL, device, padding=0)
    query, key = graphs.floats(graphs.nodes), graphs.floats(graphs.nodes)
    new = select_edges(query, key, graphs.ptr, group=graphs.group, edges=(graphs.src, graphs.dst), seed=1)
    yield from graphs.results(new._asdict(), query=query, key=key)

    graphs = Graphs(SAMPLED, device)
    query, key = graphs.floats(graphs.nodes), graphs.floats(graphs.nodes)
    select = partial(
        select_padded,
        query,
        key,
        group=graphs.group,
        temperature=0.7,
        threshold=0.6,
        negative_slope=0.2,
        backend="auto",
        skip_from=512,
    )
    new = select(graphs.ptr, edges=(graphs.src, graphs.dst), seed=graphs.seed, capacity=graphs.nodes)
    yield from graphs.results(new._asdict(), query=query, key=key)
    yield "answer to an overflow", select(graphs.ptr[:2], edges=None, seed=graphs.seed[:1], capacity=1).prob.isnan()
