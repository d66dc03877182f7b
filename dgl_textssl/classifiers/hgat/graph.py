"""The corpus as one graph: documents, and the topics, entities and categories that connect them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse

from ..._dgl import require_dgl

if TYPE_CHECKING:
    from dgl import DGLGraph

DOCUMENT, TOPIC, ENTITY = "document", "topic", "entity"
Links = Mapping[str, sparse.csr_matrix]  # for each node type, the weights of [documents, nodes of that type]
MOST_SIMILAR = 32  # entities that one entity may pick, which keeps a dense cluster from taking n x n edges
_CELLS = 1 << 23  # cosines at a time
_FADE = 0.01


@dataclass(frozen=True)
class Features:
    """One node type's features: the columns of ``dense``, then those of ``sparse``."""

    dense: np.ndarray
    sparse: sparse.csr_matrix

    @classmethod
    def of(cls, matrix: sparse.spmatrix, dense: np.ndarray | None = None) -> Features:
        dense = np.zeros((matrix.shape[0], 0)) if dense is None else dense
        return cls(dense.astype(np.float32, copy=False), sparse.csr_matrix(matrix, dtype=np.float32))

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray) -> Features:
        return Features(self.dense[rows], self.sparse[rows])

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]


@dataclass(frozen=True)
class CorpusGraph:
    """The documents from ``members`` on are a validation set. Like new texts, they receive messages but send none.

    ``links[DOCUMENT]`` links each document to its nearest ones, and ``related`` the edges between entities.
    """

    features: Mapping[str, Features]
    links: Links
    related: sparse.csr_matrix
    members: int

    def heterograph(self) -> tuple[DGLGraph, dict[tuple[str, str, str], torch.Tensor]]:
        """The heterograph, and its edges' weights."""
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


def _best(queries: np.ndarray, pool: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each block of ``queries``, the largest products with ``pool`` in falling order, and their places."""
    keys = torch.tensor(pool, dtype=torch.float32).T
    for block in torch.from_numpy(queries).split(max(1, _CELLS // len(pool))):
        with torch.autocast("cpu", enabled=False):
            values, places = (block @ keys).topk(min(count, len(pool)))
        yield values.numpy(), places.numpy()


def _matrix(weights: np.ndarray, places: np.ndarray, width: int) -> sparse.csr_matrix:
    ptr = np.arange(len(weights) + 1) * weights.shape[1]
    matrix = sparse.csr_matrix((weights.astype(np.float32).ravel(), places.ravel(), ptr), (len(weights), width))
    matrix.eliminate_zeros()
    return matrix


def nearest(queries: np.ndarray, pool: np.ndarray, count: int) -> sparse.csr_matrix:
    """``[queries, pool]``: weights of at most 1 for the ``count`` or so nearest unit vectors, copies aside.

    A matrix product rounds differently in different batches, and a sharp cut would turn that into another
    neighbour. So an edge fades out as its cosine nears the best that was left out, or 0, or a copy's 1.
    """
    if not (count and len(pool) and len(queries)):
        return sparse.csr_matrix((len(queries), len(pool)), dtype=np.float32)
    blocks = []
    for cosines, places in _best(queries, pool, count + 2):  # one for the text itself, and one to set the cut
        cut = cosines[:, -1:].clip(0) if len(pool) >= count + 2 else 0
        margin = np.minimum(cosines - cut, 1 - _FADE / 10 - cosines)
        blocks.append(_matrix((margin / _FADE).clip(0, 1), places, len(pool)))
    return sparse.vstack(blocks, "csr")


def similar(vectors: np.ndarray, threshold: float) -> sparse.csr_matrix:
    """The symmetric matrix with 1 for pairs of different unit vectors whose cosine exceeds ``threshold``."""
    if not vectors.size or threshold >= 1:
        return sparse.csr_matrix((len(vectors), len(vectors)), dtype=np.float32)
    found = _best(vectors, vectors, MOST_SIMILAR + 1)
    picked = sparse.vstack([_matrix(cosines > threshold, places, len(vectors)) for cosines, places in found], "csr")
    upper = sparse.triu(picked.maximum(picked.T), 1)
    return (upper + upper.T).tocsr()
