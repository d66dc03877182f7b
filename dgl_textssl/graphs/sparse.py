"""As much of a sparse matrix as prediction needs. SciPy would add 140 MB to its install, and be slow on one text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._native import cpu_module
from .arrays import offsets, owners

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True)
class Csr:
    """The fields are named as in SciPy's ``csr_matrix``, so a function that only reads them takes either."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, data: np.ndarray, row: np.ndarray, column: np.ndarray, shape: tuple[int, int]) -> Csr:
        """From entries that are sorted by row. Zeros are left out."""
        kept = np.flatnonzero(data)
        return cls(data[kept], column[kept], np.searchsorted(row[kept], np.arange(shape[0] + 1)), shape)

    @classmethod
    def zeros(cls, rows: int, columns: int) -> Csr:
        return cls(np.zeros(0, np.float32), np.zeros(0, np.int64), np.zeros(rows + 1, np.int64), (rows, columns))

    @classmethod
    def like(cls, matrix: sparse.csr_matrix) -> Csr:
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape)

    @classmethod
    def counting(cls, row: np.ndarray, column: np.ndarray, shape: tuple[int, int], dtype: type = np.float32) -> Csr:
        """How often each pair of a row and a column occurs."""
        cells, counts = np.unique(row * shape[1] + column, return_counts=True)
        return cls.of(counts.astype(dtype), *np.divmod(cells, shape[1]), shape)

    @classmethod
    def beside(cls, parts: Sequence[Csr]) -> Csr:
        """The columns of each part in turn."""
        starts = offsets(np.array([part.shape[1] for part in parts])).tolist()
        row = np.concatenate([owners(part.indptr) for part in parts])
        column = np.concatenate([part.indices + start for part, start in zip(parts, starts, strict=False)])
        data = np.concatenate([part.data for part in parts])
        order = np.argsort(row, kind="stable")
        return cls.of(data[order], row[order], column[order], (parts[0].shape[0], starts[-1]))

    def __matmul__(self, other: np.ndarray | Csr) -> np.ndarray:
        """The product, as a dense float32 array."""
        if module := cpu_module():
            return module.sparse_product(self, other)
        left = self.scipy().astype(np.float32)
        return (left @ other.scipy()).toarray() if isinstance(other, Csr) else left @ other.astype(np.float32)

    def scipy(self) -> sparse.csr_matrix:
        """For training, which needs the rest of sparse algebra."""
        from scipy import sparse

        return sparse.csr_matrix((self.data, self.indices, self.indptr), self.shape)
