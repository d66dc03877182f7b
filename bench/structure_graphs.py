"""Node classification on one graph, with each kind of added edges."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor, nn
from torch.nn import functional

from dgl_textssl import EdgeSelector, JointConv
from dgl_textssl.nn.structure import Choice, Edges, Structure

K, HIDDEN, SCORE_FEATS, DROPOUT = 16, 32, 48, 0.5
HOPS, RESTART = 4, 0.1
RATE, SELECTOR_RATE = 0.02, 0.002
EPOCHS, CHECK_EVERY, PATIENCE = 100, 4, 5  # the patience counts checks


class Graph(NamedTuple):
    """``words`` is TF-IDF, which the network reads. Edges are chosen on ``topics``, its leading singular vectors."""

    structure: Structure
    words: sparse.csr_matrix
    topics: Tensor
    labels: Tensor
    masks: Tensor  # [train, val or test; splits; nodes]


@functools.cache
def load(path: str, with_edges: bool) -> Graph:
    with np.load(Path(path)) as file:
        words = TfidfTransformer(sublinear_tf=True).fit_transform(sparse.csr_matrix(file["x"]).astype(np.float32))
        src, dst = torch.from_numpy(file["edges"]).long()
        labels, masks = file["y"], np.stack([file[name] for name in ("train", "val", "test")])
    topics = TruncatedSVD(SCORE_FEATS + 1, random_state=0).fit_transform(words)[:, 1:]  # the first is the mean text
    static = Edges(src, dst, torch.ones(len(src))) if with_edges else Edges.none()
    structure = Structure(torch.tensor([0, len(labels)]), None, static, Edges.none())
    return Graph(structure, words, torch.tensor(topics).float(), torch.from_numpy(labels), torch.from_numpy(masks))


def _propagate(structure: Structure, logits: Tensor) -> Tensor:
    """Personalised PageRank over all edges and a self-loop, as in APPNP."""
    src, dst, weight = structure.static.extended(structure.learned)
    degree = torch.ones(len(logits)).index_add(0, dst, weight)[:, None]
    state = logits
    for _ in range(HOPS):
        mean = state.index_add(0, dst, state.index_select(0, src) * weight[:, None]) / degree
        state = RESTART * logits + (1 - RESTART) * mean
    return state


class Network(nn.Module):
    """A hidden layer, then either a ``JointConv`` and a linear layer, or a linear layer and propagation.

    With a selector, the first is what ``SparseStructureLayer`` computes.
    """

    def __init__(self, graph: Graph, edges: str, network: str) -> None:
        super().__init__()
        self.graph, words = graph, graph.words
        self.bags = [torch.from_numpy(array).long() for array in (words.indices, words.indptr[:-1])]
        self.embed = nn.EmbeddingBag(words.shape[1], HIDDEN, mode="sum")
        self.embed.weight.data *= 0.1
        self.conv = JointConv(HIDDEN, HIDDEN) if network == "joint" else None
        self.classify = nn.Linear(HIDDEN, int(graph.labels.max()) + 1)
        self.selector, self.structure = None, graph.structure
        if edges == "random":
            dst = torch.arange(len(graph.labels)).repeat_interleave(K)
            weight = torch.full(dst.shape, 1 / K)
            self.structure = graph.structure.with_choice(
                Choice(Edges(dst[torch.randperm(len(dst))], dst, weight), weight)
            )
        elif edges == "nearest":
            self.structure = (
                EdgeSelector(SCORE_FEATS, k=K).requires_grad_(False).eval()(graph.structure, graph.topics)[0]
            )
        elif edges != "none":
            self.selector = EdgeSelector(SCORE_FEATS, k=K if edges == "top-k" else None)

    def forward(self) -> Tensor:
        def drop(values: Tensor) -> Tensor:
            return functional.dropout(values, DROPOUT, self.training)

        structure = self.structure
        if self.selector is not None:
            structure = self.selector(structure, self.graph.topics, regularise=False).graph
        feat = drop(self.embed(*self.bags, drop(torch.from_numpy(self.graph.words.data))).relu())
        if self.conv is None:
            return _propagate(structure, self.classify(feat))
        return self.classify(drop(self.conv(structure, feat)))


def train(graph: Graph, edges: str, network: str, weight_decay: float, seed: int) -> tuple[float, float]:
    """The validation and test accuracy at the best validation accuracy. Where there are splits, the seed picks one."""
    torch.manual_seed(seed)
    model, labels = Network(graph, edges, network), graph.labels
    training, validation, test = graph.masks[:, seed % graph.masks.shape[1]]
    groups = [
        {"params": [parameter], "lr": SELECTOR_RATE if name.startswith("selector") and parameter.dim() else RATE}
        for name, parameter in model.named_parameters()
    ]
    optimizer, checks = torch.optim.Adam(groups, weight_decay=weight_decay), []
    for epoch in range(1, EPOCHS + 1):
        optimizer.zero_grad()
        functional.cross_entropy(model.train()()[training], labels[training]).backward()
        optimizer.step()
        if epoch % CHECK_EVERY == 0:
            with torch.no_grad():
                right = (model.eval()().argmax(1) == labels).float()
            checks.append((right[validation].mean().item(), right[test].mean().item()))
            best = int(np.argmax([accuracy for accuracy, _ in checks]))
            if len(checks) - 1 - best >= PATIENCE:
                break
    return checks[best]


def figures(path: str, with_edges: bool, edges: str, options: dict[str, Any], seeds: Sequence[int]) -> dict[str, float]:
    start, found = time.process_time(), {}
    for seed in seeds:
        found[f"val {seed}"], found[f"test {seed}"] = train(load(path, with_edges), edges, seed=seed, **options)
    return found | {"cpu_seconds": time.process_time() - start}
