"""The document graphs of a whole corpus in flat arrays, from which a batch is one gather."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._native import cpu_module
from ..errors import InputError
from .arrays import Spool, members, offsets
from .sparse import Csr
from .tokens import Tokens

if TYPE_CHECKING:
    from ..nn.structure import Structure

WINDOW = 3


@dataclass(frozen=True)
class PackedCorpus:
    """A node is a distinct word of one sentence. ``src`` and ``dst`` count within a document, sorted by (dst, src).

    The documents "oil rose. oil fell." and "gas", where oil, rose, fell and gas are the words 0 to 3, give::

        node_ptr  0 4 5        edge_ptr  0 4 4
        word      0 1 0 2 3    src       1 0 3 2
        sentence  0 0 1 1 0    dst       0 1 2 3
                               weight    1 1 1 1
    """

    node_ptr: np.ndarray
    word: np.ndarray
    sentence: np.ndarray
    context: np.ndarray  # [nodes, 0] without an encoder
    edge_ptr: np.ndarray
    src: np.ndarray
    dst: np.ndarray
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.node_ptr) - 1

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        return self.node_ptr[rows + 1] - self.node_ptr[rows]

    def batch(self, rows: np.ndarray) -> tuple[Structure, np.ndarray]:
        """The documents ``rows`` as one structure, and where its nodes stand in ``word`` and ``context``."""
        import torch

        from ..nn.structure import Edges, Structure

        nodes, sizes = members(self.node_ptr, rows)
        edges, edge_counts = members(self.edge_ptr, rows)
        graph_ptr = offsets(sizes)
        shift = np.repeat(graph_ptr[:-1], edge_counts)
        static = Edges(*map(torch.from_numpy, (self.src[edges] + shift, self.dst[edges] + shift, self.weight[edges])))
        group = torch.from_numpy(self.sentence[nodes].astype(np.int64))
        return Structure(torch.from_numpy(graph_ptr), group, static, Edges.none()), nodes


def pack(
    tokens: Tokens,
    keep: np.ndarray | None = None,
    *,
    window: int = WINDOW,
    sentences: bool = True,
    context: Callable[[int, int], np.ndarray] | None = None,
    context_feats: int = 0,
    native: bool = True,
) -> PackedCorpus:
    """Build every document's graph.

    ``keep`` masks ``tokens.words``. Without ``sentences`` a document counts as one sentence.
    ``context(start, stop)`` gives a vector for each token of those documents; a node gets its tokens' mean.
    Without ``native``, or without the CPU extension, NumPy builds the same arrays.
    """
    if not isinstance(window, int | np.integer) or window < 2:
        raise InputError(f"window must be a whole number of words, 2 or more; got {window!r}.")
    module = cpu_module() if native else None
    build = module.document_graphs if module else _graphs
    keep = np.ones(len(tokens.words), bool) if keep is None else keep
    spools = {"node_counts": Spool(np.int64), "edge_counts": Spool(np.int64)}  # in the order that build gives them
    spools |= {name: Spool(np.int32) for name in ("word", "sentence", "src", "dst")} | {"weight": Spool(np.float32)}
    contexts, done = Spool(np.float16, context_feats), 0
    for chunk in tokens.chunks():
        *pieces, token_node = build(chunk.ids, chunk.sentence_ptr, chunk.document_ptr, keep, window, sentences)
        for spool, piece in zip(spools.values(), pieces, strict=True):
            spool.append(piece)
        if context is not None:
            features = context(done, done + len(chunk))[keep[chunk.ids]]
            nodes = int(token_node.max(initial=-1)) + 1
            tokens_of = Csr.counting(token_node, np.arange(len(features)), (nodes, len(features)))
            contexts.append(tokens_of @ features / np.diff(tokens_of.indptr).astype(np.float32)[:, None])
        done += len(chunk)
    arrays = {name: spool.finish() for name, spool in spools.items()}
    node_ptr, edge_ptr = offsets(arrays.pop("node_counts")), offsets(arrays.pop("edge_counts"))
    means = contexts.finish().reshape(node_ptr[-1], context_feats)
    return PackedCorpus(node_ptr=node_ptr, edge_ptr=edge_ptr, context=means, **arrays)


def _graphs(
    ids: np.ndarray, sentence_ptr: np.ndarray, document_ptr: np.ndarray, keep: np.ndarray, window: int, sentences: bool
) -> tuple[np.ndarray, ...]:
    """The twin of ``document_graphs`` in ``csrc/text/graphs.cpp``. Its last array has each kept token's node."""
    kept, token_ptr = np.flatnonzero(keep[ids]), sentence_ptr[document_ptr]
    word = ids[kept]
    # Sentences that lose every word drop out, so the rest are numbered again.
    starts = np.unique(np.searchsorted(kept, sentence_ptr if sentences else token_ptr))
    sentence = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    node, first = number_nodes(sentence * len(keep) + word)
    src, dst, weight = _cooccurrences(node, sentence, starts, window)

    node_ptr = np.searchsorted(kept[first], token_ptr)
    base = np.repeat(node_ptr[:-1], np.diff(node_ptr))
    counts = np.diff(node_ptr), np.diff(np.searchsorted(dst, node_ptr))
    within = sentence[first] - sentence[first[base]]
    return *counts, word[first], within, src - base[dst], dst - base[dst], weight, node


def number_nodes(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number equal keys alike, in order of appearance: each token's node, and each node's first token."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    is_first = np.zeros(len(keys), bool)
    is_first[first] = True
    return (np.cumsum(is_first) - 1)[first[inverse]], np.flatnonzero(is_first)


def _cooccurrences(
    node: np.ndarray, sentence: np.ndarray, starts: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edges both ways between the nodes of one sliding window, weighted by the windows that their tokens share."""
    position = np.arange(len(node)) - starts[sentence]
    last_window = np.maximum(np.diff(starts) - window, 0)[sentence]
    keys, weights = [], []
    for gap in range(1, window):
        left = np.flatnonzero((sentence[:-gap] == sentence[gap:]) & (node[:-gap] != node[gap:]))
        shared = np.minimum(position[left], last_window[left]) - np.maximum(position[left] + gap - window + 1, 0) + 1
        keys += [node[left] << 32 | node[left + gap], node[left + gap] << 32 | node[left]]
        weights += [shared, shared]
    key = np.concatenate(keys)
    order = key.argsort(kind="stable")  # a merge sort, and each list of keys is nearly sorted already
    key = key[order]
    first = np.flatnonzero(np.diff(key, prepend=-1))
    return key[first] & 0xFFFFFFFF, key[first] >> 32, np.add.reduceat(np.concatenate(weights)[order], first)
