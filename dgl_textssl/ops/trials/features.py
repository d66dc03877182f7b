"""The trials of the kernels that a model runs between its matrix products."""

from collections.abc import Callable

import numpy as np
import torch

from ..batch import gather_batch
from ..dropout import dropout
from ..embedding import embed
from ..entropy import mean_entropy
from ..messages import gather_messages
from ..readout import readout
from .graphs import SMALL, WIDTH, Graphs, Results


def _messages(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat, weight = graphs.floats(graphs.nodes, WIDTH), graphs.floats(len(graphs.src))
    kinds = [(graphs.src, graphs.dst, weight.detach().abs()), (graphs.dst, graphs.src, weight + 2)]
    yield from graphs.results({"message": gather_messages(feat, kinds[:1])}, feat=feat)
    yield from graphs.results({"message": gather_messages(feat, kinds)}, feat=feat, weight=weight)


def _embedding(device: torch.device, drops: bool) -> Results:
    graphs, rate = Graphs(SMALL, device), _rate(drops)
    table, position, extra = (graphs.floats(rows, WIDTH) for rows in (graphs.nodes, 3, graphs.nodes))
    feat = embed(table, graphs.src.abs(), position, graphs.group, extra, word_rate=rate, rate=rate, seed=graphs.seed)
    yield from graphs.results({"embedding": feat}, table=table, position=position, extra=extra)
    feat = embed(table, None, None, None, None, word_rate=0, rate=0)
    yield from graphs.results({"embedding": feat}, table=table)


def _dropout(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat = graphs.floats(graphs.nodes, WIDTH)
    for relu in False, True:
        yield from graphs.results({"output": dropout(feat, _rate(drops), relu, seed=graphs.seed, site=1)}, feat=feat)


def _rate(drops: bool) -> float:
    """A rate of 0 would skip the kernel. The smaller one runs it and drops nothing."""
    return 0.3 if drops else 1e-12


def _readout(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat, gate = graphs.floats(graphs.nodes, WIDTH), graphs.floats(graphs.nodes, WIDTH)
    yield from graphs.results({"sum": readout(feat, graphs.ptr)}, feat=feat)
    yield from graphs.results({"mean or maximum": readout(feat, graphs.ptr, gate)}, feat=feat, gate=gate)


def _entropy(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    logit = graphs.floats(len(graphs.src))
    yield from graphs.results({"entropy": mean_entropy(logit, graphs.src, graphs.dst)}, logit=logit)


def _batch(device: torch.device, drops: bool) -> Results:
    """The second of two steps. It has two documents of a corpus of 300 nodes and edges, and a free slot."""
    graphs = Graphs(SMALL, device)
    step = [[0, 200, 270, 270], [0, 90, 280, 280], [100, 7, 0, 0], [3, 110, 0, 0]]
    plan = graphs.tensor(np.array([np.zeros_like(step), step]))
    corpus = [*graphs.tensor(graphs.random.randint(70, size=(4, 300), dtype=np.int32)), graphs.floats(300).detach()]
    batch = gather_batch(plan, graphs.tensor(np.array([1])), corpus, nodes=275, edges=290)
    yield from zip(("offset", "node", "edge", "weight"), batch, strict=True)


TRIALS: dict[str, Callable[[torch.device, bool], Results]] = {
    "messages": _messages,
    "embedding": _embedding,
    "dropout": _dropout,
    "readout": _readout,
    "entropy": _entropy,
    "batch": _batch,
}
