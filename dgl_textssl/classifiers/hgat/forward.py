"""HGAT's network for new texts, on NumPy. They receive messages from the training graph, and change nothing in it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...graphs.arrays import offsets, owners
from ...graphs.sparse import Csr
from ..common.settings import Settings
from ..common.storage import Arrays
from .graph import Features, Links

NEGATIVE_SLOPE = 0.2


@dataclass(frozen=True)
class MessageCache:
    """For each node that a new text may join: its message in each layer, and its degree."""

    messages: list[np.ndarray]
    degree: np.ndarray

    def arrays(self) -> Arrays:
        return {"degree": self.degree} | {f"layer{depth}": table for depth, table in enumerate(self.messages)}

    @classmethod
    def restore(cls, arrays: Arrays) -> MessageCache:
        return cls([arrays[f"layer{depth}"] for depth in range(len(arrays) - 1)], arrays["degree"])


class Attention(NamedTuple):
    """``types`` is alpha, ``[texts, node types]``; ``edges`` is what each source's message was multiplied by."""

    types: np.ndarray
    edges: Csr


class Output(NamedTuple):
    """``hidden`` is the texts' input to the last layer, or their logits if there is only one layer."""

    logits: np.ndarray
    hidden: np.ndarray
    attention: list[Attention]


class _Edges(NamedTuple):
    """``weights`` is A + I, ``[texts, sources]``. The sources are the texts, and then the cache's ``neighbours``."""

    weights: Csr
    adjacency: np.ndarray  # each edge's normalised weight
    neighbours: np.ndarray
    types: np.ndarray  # of each edge's source. The documents are the first type.


def _edges(links: Links, cache: MessageCache, texts: int) -> _Edges:
    loops = Csr(np.ones(texts, np.float32), np.arange(texts), np.arange(texts + 1), (texts, texts))
    joined = Csr.beside([loops, *links.values()])
    ends = texts + offsets(np.array([part.shape[1] for part in links.values()]))[1:]
    sources, src = np.unique(joined.indices, return_inverse=True)
    dst, neighbours = owners(joined.indptr), sources[texts:] - texts
    scale = np.concatenate([np.bincount(dst, joined.data), cache.degree[neighbours]]) ** -0.5
    weights = Csr(joined.data, src, joined.indptr, (texts, len(sources)))
    types = np.searchsorted(ends, joined.indices, side="right")
    return _Edges(weights, joined.data * scale[src] * scale[dst], neighbours, types)


def _leaky_exp(scores: np.ndarray, ptr: np.ndarray) -> np.ndarray:
    """exp(LeakyReLU(scores)), each segment divided by its largest."""
    scores = np.maximum(scores, NEGATIVE_SLOPE * scores)
    return np.exp(scores - np.maximum.reduceat(scores, ptr[:-1])[owners(ptr)])


def _attend(
    edges: _Edges, z: np.ndarray, mu: np.ndarray | None, nu: np.ndarray | None, kinds: int, mix: float
) -> Attention:
    """The equations are those of ``HGATConv``."""
    texts, src, dst = edges.weights.shape[0], edges.weights.indices, owners(edges.weights.indptr)
    alpha = np.ones((texts, kinds))
    if mu is not None:
        terms = edges.adjacency * (z @ mu[1].T)[src, edges.types]
        pooled = np.bincount(dst * kinds + edges.types, terms, texts * kinds)
        alpha = _leaky_exp((z[:texts] @ mu[0].T).ravel() + pooled, np.arange(texts + 1) * kinds).reshape(texts, kinds)
        alpha /= alpha.sum(1, keepdims=True)
    edge_alpha = alpha[dst, edges.types]
    if nu is None:
        beta = edge_alpha * edges.adjacency
    else:
        query, key = nu @ z.T
        beta = edges.weights.data * _leaky_exp(edge_alpha * (query[dst] + key[src]), edges.weights.indptr)
        beta /= np.bincount(dst, beta)[dst]
    factors = mix * beta + (1 - mix) * edges.adjacency
    return Attention(alpha, replace(edges.weights, data=factors.astype(np.float32)))


def forward(weights: Arrays, settings: Settings, cache: MessageCache, features: Features, links: Links) -> Output:
    """``weights`` is the torch network's ``state_dict``."""
    edges = _edges(links, cache, len(features))
    projection, split = weights["layers.0.weights.0"], features.dense.shape[1]
    state = features.dense @ projection[:split] + features.sparse @ projection[split:]
    hidden, attentions = None, []
    for depth, messages in enumerate(cache.messages):
        if depth:
            hidden = state.clip(0)
            state = hidden @ weights[f"layers.{depth}.weights.0"]
        z = np.concatenate([state, messages[edges.neighbours]])
        mu, nu = weights.get(f"layers.{depth}.mu"), weights.get(f"layers.{depth}.nu")
        attentions.append(_attend(edges, z, mu, nu, len(links), settings.attention_mix))
        result = attentions[-1].edges @ z + weights[f"layers.{depth}.bias"]
        state = result + state if settings.residual else result
    return Output(state, state if hidden is None else hidden, attentions)
