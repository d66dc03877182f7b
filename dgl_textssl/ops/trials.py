"""The self-check's fixed batches. A trial runs one family of kernels forward and backward, and names each result.

Rounding differs between devices, so no pair in these batches lies near a threshold or a tie. A test holds them to that.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .batch import gather_batch
from .dropout import dropout
from .embedding import embed
from .entropy import mean_entropy
from .messages import gather_messages
from .readout import readout
from .threshold import select_edges, select_padded
from .topk import select_best, select_nearest

Results = Iterator[tuple[str, Tensor]]

SMALL = (70, 0, 1, 45)  # the sizes of graphs
# The skip sampler scans over 1,024 nodes in several blocks, and a sort merges beyond 2,048 nodes or edges.
SAMPLED = (*SMALL, 1100, 1000)
SPLIT = (1100,)  # top-k shares the columns of so large a graph out between blocks
PADDING = 5  # nodes after the last graph, and edges (-1, -1)
WIDTH = 40  # more than a warp's lanes, and no multiple of them


class _Graphs:
    """Graphs of these sizes with groups and edges, and a source of further numbers, the same in every release."""

    def __init__(self, sizes: Sequence[int], device: torch.device, padding: int = PADDING) -> None:
        self.device = device
        self.random = np.random.RandomState(0)
        offsets = np.cumsum([0, *sizes])
        owner = np.repeat(np.arange(len(sizes)), sizes)
        dst = self.random.randint(len(owner), size=len(owner))
        src = self.random.randint(offsets[owner[dst]], offsets[owner[dst] + 1])
        self.nodes = len(owner) + padding
        self.ptr = self.tensor(offsets)
        self.group = self.tensor(np.arange(self.nodes) // 20)
        self.src = self.tensor(np.append(src, np.full(padding, -1)))
        self.dst = self.tensor(np.append(dst, np.full(padding, -1)))
        self.seed = self.tensor(np.arange(len(sizes)) + 2**40)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def floats(self, *shape: int) -> Tensor:
        """Multiples of 1/256 from -2 to 2. Their dot products are exact in float32, so ties are the same anywhere."""
        values = self.random.randint(-512, 513, shape) / 256
        return self.tensor(values.astype(np.float32)).requires_grad_()

    def results(self, outputs: Mapping[str, Tensor], **inputs: Tensor) -> Results:
        """The outputs, and then the inputs' gradients."""
        yield from outputs.items()
        floats = [output for output in outputs.values() if output.is_floating_point()]
        # Through a scalar, since autograd takes a second to import SymPy when it is handed the outputs' gradients.
        loss = torch.stack([(output * self.floats(*output.shape or (1,))).sum() for output in floats]).sum()
        gradients = torch.autograd.grad(loss, list(inputs.values()))
        yield from zip([f"gradient of {name}" for name in inputs], gradients, strict=True)


def _select_edges(device: torch.device, drops: bool) -> Results:
    """Both selectors run unchecked where they would end the CUDA context with an assertion."""
    graphs = _Graphs(SMALL, device, padding=0)
    query, key = graphs.floats(graphs.nodes), graphs.floats(graphs.nodes)
    new = select_edges(query, key, graphs.ptr, group=graphs.group, edges=(graphs.src, graphs.dst), seed=1)
    yield from graphs.results(new._asdict(), query=query, key=key)

    graphs = _Graphs(SAMPLED, device)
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


def _select_topk(device: torch.device, drops: bool) -> Results:
    for sizes, k, noise in (SMALL, 3, 0.5), (SMALL, 20, 0.0), (SPLIT, 3, 0.0), (SPLIT, 17, 0.0):
        graphs = _Graphs(sizes, device)
        width = WIDTH if sizes is SMALL else 4
        query, key = graphs.floats(graphs.nodes, width), graphs.floats(graphs.nodes, width)
        group = graphs.group if k == 3 else None
        options: dict[str, Any] = {"group": group, "edges": (graphs.src, graphs.dst), "seed": graphs.seed}
        top = select_best(query, key, graphs.ptr, k, noise=noise, raises=False, **options)
        yield from graphs.results(top._asdict(), query=query, key=key)

    graphs = _Graphs(SMALL, device)
    key_ptr = graphs.tensor(np.array([0, 9, 12, 12, 80]))
    query, key = graphs.floats(graphs.nodes, 4), graphs.floats(82, 4)
    row = graphs.tensor(np.arange(SMALL[0]))
    groups = graphs.group, graphs.tensor(np.arange(82) % 4)
    narrowed: dict[str, Any] = {"group": groups, "edges": (row % 9, row), "noise": 0.5, "seed": graphs.seed}
    for k, options in (3, narrowed), (40, {}):  # backward gives a lane a second source beyond 32
        top = select_nearest(query, key, graphs.ptr, k, key_ptr=key_ptr, raises=False, **options)
        yield from graphs.results(top._asdict(), query=query, key=key)
    yield "answer to a NaN", select_best(query * torch.nan, query, graphs.ptr, 3, raises=False).weight.isnan()


def _messages(device: torch.device, drops: bool) -> Results:
    graphs = _Graphs(SMALL, device)
    feat, weight = graphs.floats(graphs.nodes, WIDTH), graphs.floats(len(graphs.src))
    kinds = [(graphs.src, graphs.dst, weight.detach().abs()), (graphs.dst, graphs.src, weight + 2)]
    yield from graphs.results({"message": gather_messages(feat, kinds[:1])}, feat=feat)
    yield from graphs.results({"message": gather_messages(feat, kinds)}, feat=feat, weight=weight)


def _embedding(device: torch.device, drops: bool) -> Results:
    graphs, rate = _Graphs(SMALL, device), _rate(drops)
    table, position, extra = (graphs.floats(rows, WIDTH) for rows in (graphs.nodes, 3, graphs.nodes))
    feat = embed(table, graphs.src.abs(), position, graphs.group, extra, word_rate=rate, rate=rate, seed=graphs.seed)
    yield from graphs.results({"embedding": feat}, table=table, position=position, extra=extra)
    feat = embed(table, None, None, None, None, word_rate=0, rate=0)
    yield from graphs.results({"embedding": feat}, table=table)


def _dropout(device: torch.device, drops: bool) -> Results:
    graphs = _Graphs(SMALL, device)
    feat = graphs.floats(graphs.nodes, WIDTH)
    for relu in False, True:
        yield from graphs.results({"output": dropout(feat, _rate(drops), relu, seed=graphs.seed, site=1)}, feat=feat)


def _rate(drops: bool) -> float:
    """A rate of 0 would skip the kernel. The smaller one runs it and drops nothing."""
    return 0.3 if drops else 1e-12


def _readout(device: torch.device, drops: bool) -> Results:
    graphs = _Graphs(SMALL, device)
    feat, gate = graphs.floats(graphs.nodes, WIDTH), graphs.floats(graphs.nodes, WIDTH)
    yield from graphs.results({"sum": readout(feat, graphs.ptr)}, feat=feat)
    yield from graphs.results({"mean or maximum": readout(feat, graphs.ptr, gate)}, feat=feat, gate=gate)


def _entropy(device: torch.device, drops: bool) -> Results:
    graphs = _Graphs(SMALL, device)
    logit = graphs.floats(len(graphs.src))
    yield from graphs.results({"entropy": mean_entropy(logit, graphs.src, graphs.dst)}, logit=logit)


def _batch(device: torch.device, drops: bool) -> Results:
    """The second of two steps. It has two documents of a corpus of 300 nodes and edges, and a free slot."""
    graphs = _Graphs(SMALL, device)
    step = [[0, 200, 270, 270], [0, 90, 280, 280], [100, 7, 0, 0], [3, 110, 0, 0]]
    plan = graphs.tensor(np.array([np.zeros_like(step), step]))
    corpus = [*graphs.tensor(graphs.random.randint(70, size=(4, 300), dtype=np.int32)), graphs.floats(300).detach()]
    batch = gather_batch(plan, graphs.tensor(np.array([1])), corpus, nodes=275, edges=290)
    yield from zip(("offset", "node", "edge", "weight"), batch, strict=True)


TRIALS: dict[str, Callable[[torch.device, bool], Results]] = {
    "select_edges": _select_edges,
    "select_topk": _select_topk,
    "messages": _messages,
    "embedding": _embedding,
    "dropout": _dropout,
    "readout": _readout,
    "entropy": _entropy,
    "batch": _batch,
}
