"""The teacher: a classifier on the texts' vectors that makes the pseudo-labels, and stays a part of the model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...graphs.arrays import owners
from ...graphs.sparse import Csr
from ..common.familiarity import blocks
from .graph import DOCUMENT, ENTITY, TOPIC
from .reader import centred

CLOSENESS = 10  # a neighbour's vote grows by a factor of e with each tenth of its cosine
COLUMN_VALUES = 128  # the teacher sees this many of each column's commonest values


def kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.exp(2 * (rows @ columns.T - 1))


def teacher_inputs(vectors: np.ndarray, links: Mapping[str, Csr], pool: np.ndarray) -> tuple[np.ndarray, Csr]:
    """The texts' vectors followed by their categories, and their links to the ``pool``, weighted by closeness."""
    columns = [part for name, part in links.items() if name not in (DOCUMENT, TOPIC, ENTITY)]
    cells = [np.zeros((len(vectors), min(part.shape[1], COLUMN_VALUES)), np.float32) for part in columns]
    for part, values in zip(columns, cells, strict=True):
        common = part.indices < COLUMN_VALUES
        values[owners(part.indptr)[common], part.indices[common]] = (2 * len(columns)) ** -0.5
    near = links[DOCUMENT]
    texts = owners(near.indptr)
    ends = zip(blocks(texts), blocks(near.indices), strict=True)
    cosines = np.concatenate([(vectors[text] * pool[other]).sum(1) for text, other in ends])
    weights = near.data * np.exp(CLOSENESS * cosines)
    weights /= np.bincount(texts, weights)[texts].clip(1)
    return np.hstack([vectors, *cells]), Csr(weights, near.indices, near.indptr, near.shape)


@dataclass(frozen=True)
class Teacher:
    """A linear map, the ``votes`` of a text's neighbours in the pool, and a kernel regression on the ``errors`` that
    those two make on labelled texts, whose vectors are the ``anchors``.
    """

    centre: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    votes: np.ndarray
    anchors: np.ndarray
    errors: np.ndarray

    def logits(self, vectors: np.ndarray, near: Csr) -> np.ndarray:
        """From the results of :func:`teacher_inputs`."""
        vectors = centred(vectors, self.centre)
        return vectors @ self.weight + self.bias + near @ self.votes + kernel(vectors, self.anchors) @ self.errors
