"""The corpus as one graph: documents, and the topics, entities and categories that connect them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._dgl import DGLGraph, require_dgl
from ...graphs.sparse import Csr

if TYPE_CHECKING:
    import torch
    from scipy.sparse import csr_matrix

DOCUMENT, TOPIC, ENTITY = "document", "topic", "entity"
Links = Mapping[str, Csr]  # for each node type, the weights of [documents, nodes of that type]
POOL = 16_384  # the texts that can be another's neighbour, which bounds the search and the saved model
MOST_SIMILAR = 32  # entities that one entity may pick, which keeps a dense cluster from taking n x n edges
_CELLS = 1 << 21  # cosines at a time
_FADE = 0.01


@dataclass(frozen=True)
class Features:
    """One node type's features: the columns of ``dense``, then those of ``sparse``."""

    dense: np.ndarray
    sparse: Csr

    @classmethod
    def of(cls, matrix: Csr | csr_matrix, dense: np.ndarray | None = None) -> Features:
        dense = np.zeros((matrix.shape[0], 0)) if dense is None else dense
        rest = Csr(matrix.data.astype(np.float32, copy=False), matrix.indices, matrix.indptr, matrix.shape)
        return cls(dense.astype(np.float32, copy=False), rest)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray) -> Features:
        return Features.of(self.sparse.scipy()[rows], self.dense[rows])

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]


@dataclass(frozen=True)
class CorpusGraph:
    """The documents from ``members`` on are a validation set. Like new texts, they receive messages but send none.

    ``links[DOCUMENT]`` links each document to its nearest ones, and ``related`` the edges between entities.
    """

    features: Mapping[str, Features]
    links: Mapping[str, csr_matrix]
    related: csr_matrix
    members: int

    def heterograph(self) -> tuple[DGLGraph, dict[tuple[str, str, str], torch.Tensor]]:
        """The heterograph, and its edges' weights."""
        import torch

        dgl = require_dgl("Training HGAT")
        matrices = {(ENTITY, "resembles", ENTITY): self.related}  # each is [targets, sources]
        for name, links in self.links.items():
            if name == DOCUMENT:
                matrices[DOCUMENT, "near", DOCUMENT] = links
            else:
                matrices[name, "in", DOCUMENT], matrices[DOCUMENT, "has", name] = links, links[: self.members].T
        edges = {relation: matrix.tocoo() for relation, matrix in matrices.items()}
        graph = dgl.heterograph(
            {key: (torch.from_numpy(e.col).long(), torch.from_numpy(e.row).long()) for key, e in edges.items()},
            {name: len(features) for name, features in self.features.items()},
        )
        return graph, {relation: torch.from_numpy(e.data).float() for relation, e in edges.items()}


def _best(queries: np.ndarray, pool: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's largest products with ``pool`` in falling order, and their places."""
    count, step = min(count, len(pool)), max(1, _CELLS // len(pool))
    values, places = [], []
    for start in range(0, len(queries), step):
        products = queries[start : start + step] @ pool.T
        rows = np.arange(len(products))[:, None]
        best = products.argpartition(-count)[:, -count:]
        best = best[rows, np.argsort(-products[rows, best], kind="stable")]
        values.append(products[rows, best])
        places.append(best)
    return np.concatenate(values), np.concatenate(places)


def _matrix(weights: np.ndarray, places: np.ndarray, width: int) -> Csr:
    row = np.arange(len(weights)).repeat(weights.shape[1])
    return Csr.of(weights.astype(np.float32).ravel(), row, places.ravel(), (len(weights), width))


def nearest(queries: np.ndarray, pool: np.ndarray, count: int) -> Csr:
    """``[queries, pool]``: weights of at most 1 for the ``count`` or so nearest unit vectors, copies aside.

    A matrix product rounds differently in different batches, and a sharp cut would turn that into another
    neighbour. So an edge fades out as its cosine nears the best that was left out, or 0, or a copy's 1.
    """
    if not (count and len(pool) and len(queries)):
        return Csr.zeros(len(queries), len(pool))
    cosines, places = _best(queries, pool, count + 2)  # one for the text itself, and one to set the cut
    cut = cosines[:, -1:].clip(0) if len(pool) >= count + 2 else 0
    margin = np.minimum(cosines - cut, 1 - _FADE / 10 - cosines)
    return _matrix((margin / _FADE).clip(0, 1), places, len(pool))


def similar(vectors: np.ndarray, threshold: float) -> csr_matrix:
    """The symmetric matrix with 1 for pairs of different unit vectors whose cosine exceeds ``threshold``."""
    from scipy import sparse

    if not vectors.size or threshold >= 1:
        return sparse.csr_matrix((len(vectors), len(vectors)), dtype=np.float32)
    cosines, places = _best(vectors, vectors, MOST_SIMILAR + 1)
    picked = _matrix(cosines > threshold, places, len(vectors)).scipy()
    upper = sparse.triu(picked.maximum(picked.T), 1)
    return (upper + upper.T).tocsr()
