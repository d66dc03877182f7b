"""TF-IDF as scikit-learn's ``TfidfTransformer(sublinear_tf=True)`` defines it, which prediction cannot import."""

import numpy as np
from scipy import sparse


def inverse_document_frequency(counts: sparse.csr_matrix) -> np.ndarray:
    documents, terms = counts.shape
    return 1 + np.log((1 + documents) / (1 + np.bincount(counts.indices, minlength=terms)))


def tf_idf(counts: sparse.csr_matrix, scale: np.ndarray) -> sparse.csr_matrix:
    """Turn ``[documents, terms]`` counts into rows of length 1, in place. ``scale`` weighs each term."""
    counts.data = (1 + np.log(counts.data)) * scale[counts.indices]
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    counts.data /= np.sqrt(np.bincount(row, counts.data**2))[row]
    return counts
