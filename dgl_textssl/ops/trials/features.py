"""The trials of the kernels that a model runs between its matrix products."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from ..adam import Adam
from ..batch import gather_batch
from ..dropout import dropout
from ..embedding import embed
from ..entropy import cross_entropy, mean_entropy
from ..messages import gather_messages
from ..readout import readout
from ..scores import attention_terms, directions
from .graphs import SMALL, WIDTH, Graphs, Results

RATE = {True: 0.3, False: 1e-12}  # a rate of 0 would skip the kernel; the small one runs it and drops nothing


def _messages(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat, weight = graphs.floats(graphs.nodes, WIDTH), graphs.floats(len(graphs.src))
    kinds = [(graphs.src, graphs.dst, weight.detach().abs()), (graphs.dst, graphs.src, weight + 2)]
    yield from graphs.results({"message": gather_messages(feat, kinds[:1])}, feat=feat)
    yield from graphs.results({"message": gather_messages(feat, kinds)}, feat=feat, weight=weight)


def _scores(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat, mapped, scale = graphs.floats(graphs.nodes, WIDTH), graphs.floats(graphs.nodes, 2, WIDTH), graphs.floats(1)
    terms = torch.stack(list(attention_terms(feat, mapped[0], mapped[:WIDTH, 1])))
    yield from graphs.results({"attention": terms}, feat=feat, weights=mapped)
    rows = torch.stack(list(directions(feat, mapped, scale[0], 2.0)))
    yield from graphs.results({"direction": rows}, feat=feat, mapped=mapped, scale=scale)


def _embedding(device: torch.device, drops: bool) -> Results:
    graphs, rate = Graphs(SMALL, device), RATE[drops]
    noisy = partial(embed, word_rate=rate, rate=rate, seed=graphs.seed)
    table, position, extra = (graphs.floats(rows, WIDTH) for rows in (graphs.nodes, 3, graphs.nodes))
    feat = noisy(table, graphs.src.abs(), position, graphs.group, extra, bias=(bias := graphs.floats(WIDTH)))
    yield from graphs.results({"embedding": feat}, table=table, bias=bias, position=position, extra=extra)
    yield from graphs.results({"embedding": noisy(table, None, None, None, None)}, table=table)


def _dropout(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat = graphs.floats(graphs.nodes, WIDTH)
    for relu, plus in (False, None), (True, graphs.floats(graphs.nodes, WIDTH)):
        yield from graphs.results({"output": dropout(feat, RATE[drops], relu, "auto", graphs.seed, 1, plus)}, feat=feat)


def _readout(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    feat, weight, bias = graphs.floats(graphs.nodes, WIDTH), graphs.floats(WIDTH, WIDTH), graphs.floats(WIDTH)
    yield from graphs.results({"sum": readout(feat, graphs.ptr)}, feat=feat)
    pooled = readout(feat, graphs.ptr, (weight / 8, bias))
    yield from graphs.results({"mean or maximum": pooled}, feat=feat, weight=weight, bias=bias)


def _entropy(device: torch.device, drops: bool) -> Results:
    graphs = Graphs(SMALL, device)
    logit, logits = graphs.floats(len(graphs.src)), graphs.floats(graphs.nodes, WIDTH)
    yield from graphs.results({"entropy": mean_entropy(logit, graphs.src, graphs.dst)}, logit=logit)
    constants = graphs.tensor(np.array([np.arange(WIDTH) / 9, [0.61] * WIDTH, [0.01] * WIDTH], np.float32))
    for rows in 20, graphs.nodes:  # in one block, and in several
        loss = cross_entropy(logits[:rows], graphs.dst[:rows] % WIDTH, logit.detach()[:rows].abs(), constants)
        yield from graphs.results({"cross-entropy": loss}, logits=logits)


def _adam(device: torch.device, drops: bool) -> Results:
    """The third loss is not finite, so the last two steps must change nothing."""
    graphs = Graphs(SMALL, device)
    parameters = [graphs.floats(size).detach() for size in (3000, 1, 70)]
    # With this decay the first gradients are exact. Adam would magnify the rounding of one that nearly cancels.
    adam = Adam((parameters[:2], parameters[2:]), 1 / 8, True, torch.zeros(4, device=device))
    for loss in graphs.tensor(np.array([1, 2, np.inf, 3], np.float32)):
        adam.step([graphs.floats(len(each)) for each in parameters], loss, graphs.floats(3).abs() / 2)
        yield "update", torch.cat([*parameters, *adam.state()["running mean"], adam.losses.clamp(max=9)])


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
    "scores": _scores,
    "embedding": _embedding,
    "dropout": _dropout,
    "readout": _readout,
    "entropy": _entropy,
    "batch": _batch,
    "adam": _adam,
}
