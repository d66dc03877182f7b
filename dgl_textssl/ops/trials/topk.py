"""The trial of the top-k kernels."""

import numpy as np
import torch

from ..topk import Settings, knn, knn_graph, select_best
from .graphs import SMALL, WIDTH, Graphs, Results

SPLIT = (1100,)  # top-k shares the columns of so large a graph out between blocks
WIDTHS = 3, 100, 190, 250, 380, 760, 800  # with WIDTH, one for each of the filter's sweeps


def trial(device: torch.device, drops: bool) -> Results:
    for sizes, k, noise in (SMALL, 3, 0.5), (SMALL, 20, 0.0), (SPLIT, 3, 0.5), (SPLIT, 70, 0.0), ((0, 260), 3, 0.0):
        graphs = Graphs(sizes, device)
        width = 4 if sizes is SPLIT else WIDTH
        query, key = graphs.floats(graphs.nodes, width), graphs.floats(graphs.nodes, width)
        group = graphs.group if k == 3 else None
        edges = graphs.src, graphs.dst
        top = select_best(query, key, graphs.ptr, None, group, edges, graphs.seed, Settings(k, noise, raises=False))
        yield from graphs.results(top._asdict(), query=query, key=key)

    graphs = Graphs(SMALL, device)
    key_ptr = graphs.tensor(np.array([0, 9, 12, 12, 80]))
    query, key = graphs.floats(graphs.nodes, 4), graphs.floats(82, 4)
    row = graphs.tensor(np.arange(SMALL[0]))
    groups = graphs.group, graphs.tensor(np.arange(82) % 4)
    # Backward gives a lane a second source beyond 32.
    for k, noise, group_pair, ends in (3, 0.5, groups, (row % 9, row)), (40, 0.0, None, None):
        settings = Settings(k, noise, raises=False, distance=True)
        top = select_best(query, key, graphs.ptr, key_ptr, group_pair, ends, graphs.seed, settings)
        yield from graphs.results(top._asdict(), query=query, key=key)
    points = graphs.tensor(graphs.random.randint(-4, 5, (600, max(WIDTHS)))).float()  # their distances are exact
    for width in WIDTHS:
        yield "neighbour", knn(points[:130, :width], points[-32:, :width], 2)
    points[60:] = 99  # the filter must leave equal points to be streamed
    yield "neighbour", knn_graph(points[:, :2], 24, graphs.tensor(np.arange(600) > 2).long())
    top = select_best(query * torch.nan, query, graphs.ptr, None, None, None, None, Settings(3, raises=False))
    yield "answer to a NaN", top.weight.isnan()
