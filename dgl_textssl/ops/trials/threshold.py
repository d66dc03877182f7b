"""The trial of the sampler's kernels."""

from typing import Any

import torch

from ..threshold import Settings, sample, select_edges
from .graphs import SMALL, Graphs, Results

SAMPLED = (*SMALL, 1100, 600)  # the skip sampler sorts up to 1,024 nodes in one block, and merges beyond that
STAGED = (520,)  # the exhaustive sampler holds 512 columns at once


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
    settings = Settings(0.7, 0.6, slope=0.2, skip_from=512, backend="auto", capacity=graphs.nodes, raises=False)
    new = sample(query, key, graphs.ptr, graphs.group, (graphs.src, graphs.dst), graphs.seed, settings)
    yield from graphs.results(new._asdict(), query=query, key=key)
    new = sample(query, key, graphs.ptr[:2], graphs.group, None, graphs.seed[:1], settings._replace(capacity=1))
    yield "answer to an overflow", new.prob.isnan()
