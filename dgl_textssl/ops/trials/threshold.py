"""The trial of the sampler's kernels."""

from typing import Any

import torch

from ..threshold import select_edges, select_padded
from .graphs import SMALL, Graphs, Results

SAMPLED = (*SMALL, 1100, 600)  # the skip sampler sorts up to 1,024 nodes in one block, and merges beyond that
STAGED = (520,)  # the exhaustive sampler holds 512 columns at once
SETTINGS: dict[str, Any] = {"temperature": 0.7, "threshold": 0.6, "negative_slope": 0.2, "backend": "auto"}


def trial(device: torch.device, drops: bool) -> Results:
    cases: list[tuple[tuple[int, ...], dict[str, Any]]] = [
        (SMALL, {}),
        (STAGED, {"sampler": "exhaustive"}),
        (SMALL[2:], {"sampler": "skip", "threshold": 0.0}),  # a row with over eight new edges walks twice
    ]
    for sizes, options in cases:
        graphs = Graphs(sizes, device, padding=0)
        query, key = graphs.floats(graphs.nodes), graphs.floats(graphs.nodes)
        # The first node's own row has its top so far below this key that it takes exp in place of the factors.
        keys = torch.cat([key[:1] + 30, key[1:]]) if sizes is SMALL else key
        group = graphs.group << 32 if sizes is STAGED else graphs.group
        new = select_edges(query, keys, graphs.ptr, group=group, edges=(graphs.src, graphs.dst), seed=1, **options)
        yield from graphs.results(new._asdict(), query=query, key=key)

    graphs = Graphs(SAMPLED, device)
    query, key = graphs.floats(graphs.nodes), graphs.floats(graphs.nodes)
    options = {"group": graphs.group, "skip_from": 512, **SETTINGS}
    edges = graphs.src, graphs.dst
    new = select_padded(query, key, graphs.ptr, edges=edges, seed=graphs.seed, capacity=graphs.nodes, **options)
    yield from graphs.results(new._asdict(), query=query, key=key)
    new = select_padded(query, key, graphs.ptr[:2], edges=None, seed=graphs.seed[:1], capacity=1, **options)
    yield "answer to an overflow", new.prob.isnan()
