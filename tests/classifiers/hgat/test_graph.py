import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from dgl_textssl.classifiers.hgat.graph import CorpusGraph, Features, nearest, similar
from dgl_textssl.text.rows import unit_length


def cloud(seed, count):
    return unit_length(np.random.default_rng(seed).normal(size=(count, 5))).astype(np.float32)


def test_a_guest_hears_the_network_and_tells_it_nothing():
    links = {
        "document": sparse.csr_matrix([[0, 0.5, 0], [0, 0, 0], [1, 0, 0]]),
        "entity": sparse.csr_matrix([[1, 0], [0, 0], [0, 1]]),
    }
    features = {"document": Features.of(sparse.eye(3).tocsr()), "entity": Features.of(sparse.eye(2).tocsr())}
    graph, weights = CorpusGraph(features, links, sparse.csr_matrix([[0, 1], [1, 0]]), members=2).heterograph()
    edges = {name: sorted(zip(*(x.tolist() for x in graph.edges(etype=name)), strict=True)) for name in graph.etypes}
    assert edges == {"near": [(0, 2), (1, 0)], "in": [(0, 0), (1, 2)], "has": [(0, 0)], "resembles": [(0, 1), (1, 0)]}
    assert weights["document", "near", "document"].tolist() == [0.5, 1]


@given(st.integers(0, 999), st.integers(1, 30), st.sampled_from([0, 0.5, 0.9]))
def test_entities_join_when_their_cosine_exceeds_the_threshold(seed, count, threshold):
    vectors = cloud(seed, count)
    assert (
        similar(vectors, threshold).toarray() == (vectors @ vectors.T > threshold) & ~np.eye(count, dtype=bool)
    ).all()


def test_a_dense_cluster_takes_a_linear_number_of_edges(monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.hgat.graph._CELLS", 5000)
    assert 500 <= similar(cloud(0, 1).repeat(500, 0), 0.5).nnz <= 2 * 33 * 500


@given(st.integers(0, 999))
def test_a_text_is_linked_to_its_nearest_but_not_itself(seed):
    pool = cloud(seed, 60)
    weights, cosines = nearest(pool, pool, 4).scipy().toarray(), pool @ pool.T
    rank = (-cosines).argsort(1).argsort(1)
    assert not weights[(rank == 0) | (rank > 4)].any() and weights.max() == 1
    assert weights[(rank >= 1) & (rank <= 4) & (cosines < 0.998)].all()


def test_rounding_cannot_swap_a_tied_neighbour():
    angles = np.array([0.2, 0.5, -0.5, 0.5])
    pool = np.stack([np.cos(angles), np.sin(angles)], 1)
    weights = nearest(np.array([[1, 1e-6], [1, -1e-6]], np.float32), pool, 1).scipy().toarray()
    assert np.allclose(weights, [1, 0, 0, 0], atol=1e-3)
