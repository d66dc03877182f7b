"""TF-IDF as scikit-learn's ``TfidfTransformer(sublinear_tf=True)`` defines it, which prediction cannot import."""

import numpy as np

from ...graphs.arrays import owners
from ...graphs.sparse import Csr


def inverse_document_frequency(counts: Csr) -> np.ndarray:
    documents, terms = counts.shape
    return 1 + np.log((1 + documents) / (1 + np.bincount(counts.indices, minlength=terms)))


def tf_idf(counts: Csr, scale: np.ndarray) -> Csr:
    """Turn ``[documents, terms]`` counts into rows of length 1. ``scale`` weighs each term."""
    values = (1 + np.log(counts.data)) * scale[counts.indices]
    row = owners(counts.indptr)
    values /= np.sqrt(np.bincount(row, values**2))[row]
    return Csr(values, counts.indices, counts.indptr, counts.shape)
