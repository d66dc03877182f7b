"""Node classification where the graph is good, noisy or missing: python examples/citation_graph.py cora.npz

This is the recipe behind the table in docs/layer.md, on plain tensors. Three things matter:

1. Score the edges on a few dozen singular vectors of TF-IDF, and not on the raw words.
2. Propagate the predictions over several hops.
3. Choose the new edges' weight, ``gate``, on validation nodes.

The file holds the word counts ``x``, the labels ``y``, ``edges`` (2 x E) and the masks ``train``, ``val`` and ``test``.
For other data, call ``prepare`` with your own arrays.
"""

import functools
import sys
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor, nn
from torch.nn import functional

from dgl_textssl import EdgeSelector, JointConv, Structure

K, SCORE_FEATS, DROPOUT = 16, 48, 0.5
RESTARTS = 0.4  # the chance of a restart, summed over the hops
RATE, SELECTOR_RATE = 0.02, 0.002
EPOCHS, CHECK_EVERY, PATIENCE = 100, 4, 5  # the patience counts checks

# What is tried on validation nodes, one step after another.
NETWORKS = [{"network": name, "weight_decay": decay} for name in ("joint", "propagate") for decay in (5e-4, 5e-3)]
GATES = [{}, {"gate": 1.0}, {"gate": 3.0}, {"gate": 0.3}]  # the first is learned, or 1 for fixed edges
SCORERS = [{}, {"scorer": "diagonal"}]
SIZES = [{}, {"hops": 8, "hidden": 64}]  # last, since more hops spread more noise until the gate is right


class Data(NamedTuple):
    graph: Structure
    words: sparse.csr_matrix  # TF-IDF, which the network reads
    topics: Tensor  # its leading singular vectors, on which edges are scored
    labels: Tensor
    masks: Tensor  # [train, val or test; splits; nodes]


def prepare(x, y, edges, train, val, test):
    words = TfidfTransformer(sublinear_tf=True).fit_transform(sparse.csr_matrix(x).astype(np.float32))
    topics = TruncatedSVD(SCORE_FEATS + 1, random_state=0).fit_transform(words)[:, 1:]  # the first is the mean text
    graph = Structure.from_edge_index(torch.as_tensor(edges), len(y))
    masks = torch.as_tensor(np.stack([train, val, test])).reshape(3, -1, len(y))
    return Data(graph, words, torch.tensor(topics).float(), torch.as_tensor(y), masks)


def propagate(graph, logits, hops):
    """Personalised PageRank over all edges and a self-loop, as in APPNP. The selector learns through ``weight``."""
    (src, dst), weight = graph.to_edge_index()
    degree = torch.ones(len(logits)).index_add(0, dst, weight)[:, None]
    state, restart = logits, RESTARTS / hops
    for _ in range(hops):
        mean = state.index_add(0, dst, state.index_select(0, src) * weight[:, None]) / degree
        state = restart * logits + (1 - restart) * mean
    return state


class Network(nn.Module):
    """A hidden layer, then propagation or, for graphs whose neighbours differ in class, a ``JointConv``."""

    def __init__(self, data, network, hops, hidden):
        super().__init__()
        self.data, self.hops = data, hops
        self.graph, self.selector = data.graph, None
        self.bags = [torch.from_numpy(array).long() for array in (data.words.indices, data.words.indptr[:-1])]
        self.embed = nn.EmbeddingBag(data.words.shape[1], hidden, mode="sum")
        self.embed.weight.data *= 0.1
        self.conv = JointConv(hidden, hidden) if network == "joint" else None
        self.classify = nn.Linear(hidden, int(data.labels.max()) + 1)

    def drop(self, values):
        return functional.dropout(values, DROPOUT, self.training)

    def forward(self):
        graph = self.graph
        if self.selector is not None:
            graph = self.selector(graph, self.data.topics, regularise=False).graph
        weights = self.drop(torch.from_numpy(self.data.words.data))
        feat = self.drop(self.embed(*self.bags, weights).relu())
        if self.conv is None:
            return propagate(graph, self.classify(feat), self.hops)
        return self.classify(self.drop(self.conv(graph, feat)))


def fixed_edges(model, **options):
    """An untrained selector joins the nearest neighbours, so one call before training is enough."""
    selector = EdgeSelector(SCORE_FEATS, k=K, **options).requires_grad_(False).eval()
    model.graph = selector(model.graph, model.data.topics).graph


def learned_edges(model, **options):
    model.selector = EdgeSelector(SCORE_FEATS, k=K, **options)


def train(data, add_edges, seed, network, weight_decay, hops=4, hidden=32, **options):
    """The validation and test accuracy at the best validation accuracy. Where there are splits, the seed picks one."""
    torch.manual_seed(seed)
    model, labels = Network(data, network, hops, hidden), data.labels
    add_edges(model, **options)
    training, validation, test = data.masks[:, seed % data.masks.shape[1]]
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


def tune(validation_accuracy, steps):
    """The options that are left when each step adds its best."""
    best = {}
    for step in steps:
        if step is not SIZES or best["network"] == "propagate":
            best = max((best | options for options in step), key=lambda options: validation_accuracy(**options))
    return best


def main(path):
    with np.load(path) as file:
        data = prepare(*(file[name] for name in ("x", "y", "edges", "train", "val", "test")))
    for add_edges, steps in (fixed_edges, [GATES]), (learned_edges, [GATES, SCORERS]):
        run = functools.cache(functools.partial(train, data, add_edges, 0))
        best = tune(lambda run=run, **options: run(**options)[0], [NETWORKS, *steps, SIZES])
        print(f"{add_edges.__name__}: test accuracy {run(**best)[1]:.1%} with {best}")


if __name__ == "__main__":
    main(*sys.argv[1:])
