"""Rows of features: scaled to length 1, or rounded to 8 bits."""

import numpy as np

_CACHED_ROWS = 128  # so many rows stay in the processor's cache, and their temporaries need no fresh memory


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. Zero rows stay zero."""
    return rows / np.maximum(np.sqrt((rows * rows).sum(-1, keepdims=True)), 1e-12)


def quantised(rows: np.ndarray, levels: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Int8 codes, and the float32 scale of each row of them."""
    codes, scales = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _CACHED_ROWS):
        part = slice(start, start + _CACHED_ROWS)
        scales[part] = np.abs(rows[part]).max(1).astype(np.float32) / levels
        codes[part] = np.rint(rows[part] / scales[part].clip(1e-30)[:, None])
    return codes, scales
