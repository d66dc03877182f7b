"""Flat arrays cut into segments by offsets, which may outgrow memory."""

import tempfile
from itertools import pairwise
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

SPILL_BYTES = 64 << 20


def offsets(sizes: np.ndarray) -> np.ndarray:
    """Where each segment starts, and where the last one ends."""
    result = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=result[1:], dtype=np.int64)
    return result


def owners(ptr: np.ndarray) -> np.ndarray:
    """The segment that each position is in."""
    return np.arange(len(ptr) - 1).repeat(ptr[1:] - ptr[:-1])


def members(ptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions that the segments ``rows`` cover, in that order, and the segments' sizes."""
    starts = ptr[rows]
    sizes = ptr[rows + 1] - starts
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum()), sizes


def runs(sizes: np.ndarray, budget: int) -> list[slice]:
    """Cut a sequence into runs whose ``sizes`` add up to at most ``budget``, not counting each run's last item."""
    if len(sizes) == 1:  # a service asks this several times for each text
        return [slice(0, 1)]
    cuts = np.flatnonzero(np.diff(offsets(sizes)[:-1] // budget)) + 1
    bounds = [0, *cuts.tolist(), len(sizes)]
    return [slice(start, stop) for start, stop in pairwise(bounds) if stop > start]


class Spool:
    """An array built piece by piece. Past ``SPILL_BYTES`` it moves to a memory-mapped temporary file.

    The file has no name, so not even a killed process leaves it behind.
    """

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._pieces: list[np.ndarray] = [np.zeros((0, *row_shape), dtype)]
        self._file: IO[bytes] | None = None
        self._dtype, self._row_shape, self._bytes = dtype, row_shape, 0

    def append(self, piece: np.ndarray) -> None:
        self._pieces.append(np.ascontiguousarray(piece, self._dtype))
        self._bytes += self._pieces[-1].nbytes
        if self._bytes > SPILL_BYTES:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(waiting.tobytes() for waiting in self._pieces)
            self._pieces.clear()

    def finish(self) -> np.ndarray:
        if self._file is None:
            return np.concatenate(self._pieces)
        with self._file as file:
            file.flush()
            return np.asarray(np.memmap(file, self._dtype, "r")).reshape(-1, *self._row_shape)
