import numpy as np
from scipy import sparse

from dgl_textssl.classifiers.hgat import topics
from dgl_textssl.classifiers.hgat.topics import fit_topics, top_topics


def planted(documents=300):
    """Three topics of ten words each, and five words a document."""
    rng, counts = np.random.default_rng(0), np.zeros((documents, 30), np.float32)
    for row in range(documents):
        np.add.at(counts[row], row % 3 * 10 + rng.integers(10, size=5), 1)
    return sparse.csr_matrix(counts)


def test_planted_topics_are_found_even_from_a_sample(monkeypatch):
    monkeypatch.setattr(topics, "MOST_CELLS", 2000)
    found = fit_topics(planted(), 3, seed=0)
    mass = found.reshape(3, 3, 10).sum(2)
    assert np.allclose(found.sum(1), 1) and sorted(mass.argmax(1)) == [0, 1, 2] and mass.max(1).min() > 0.95
    assert (mass.argmax(1)[top_topics(planted(), found, 1).indices] == np.arange(300) % 3).all()


def test_a_documents_topics_do_not_depend_on_its_batch():
    counts = planted(30)
    found = fit_topics(counts, 8, seed=0)
    together = top_topics(counts, found, 2).scipy()
    assert (together.sum(1) == 2).all()
    assert (sparse.vstack([top_topics(counts[row], found, 2).scipy() for row in range(30)]) != together).nnz == 0


def test_no_words_give_no_topics():
    empty = sparse.csr_matrix((4, 30), dtype=np.float32)
    assert fit_topics(empty, 5, seed=0).shape == (0, 30)
    links = top_topics(sparse.vstack([empty[0], planted(1)], "csr"), fit_topics(planted(), 3, seed=0), 9)
    assert np.diff(links.indptr).tolist() == [0, 3]
