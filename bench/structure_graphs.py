"""Node classification by the recipe of ``examples/citation_graph.py``, with each kind of added edges."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dgl_textssl import EdgeSelector
from dgl_textssl.nn.structure import Choice, Edges
from examples import citation_graph as recipe


@functools.cache
def load(path: str, own_edges: bool, noise: int) -> recipe.Data:
    """``noise`` is the number of random edges, the same in every run, for each of the graph's own."""
    with np.load(path) as file:
        x, y, edges, *masks = (file[name] for name in ("x", "y", "edges", "train", "val", "test"))
    random = np.random.default_rng(0).integers(len(y), size=(2, noise * edges.shape[1] // 2))
    edges = np.concatenate([edges if own_edges else edges[:, :0], random, random[::-1]], axis=1)
    return recipe.prepare(x, y, edges, *masks)


def _random_edges(model: recipe.Network) -> None:
    dst = torch.arange(len(model.data.labels)).repeat_interleave(recipe.K)
    weight = torch.full(dst.shape, 1 / recipe.K)
    model.graph = model.graph.with_choice(Choice(Edges(dst[torch.randperm(len(dst))], dst, weight), weight))


def _sampled_edges(model: recipe.Network) -> None:
    model.selector = EdgeSelector(recipe.SCORE_FEATS)


ADD_EDGES = {
    "none": lambda model: None,
    "random": _random_edges,
    "sampler": _sampled_edges,
    "nearest": recipe.fixed_edges,
    "top-k": recipe.learned_edges,
}


def figures(
    path: str, own_edges: bool, noise: int, edges: str, options: dict[str, Any], seeds: Sequence[int]
) -> dict[str, float]:
    start, found = time.process_time(), {}
    data = load(path, own_edges, noise)
    for seed in seeds:
        found[f"val {seed}"], found[f"test {seed}"] = recipe.train(data, ADD_EDGES[edges], seed, **options)
    return found | {"cpu_seconds": time.process_time() - start}
