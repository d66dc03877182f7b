import numpy as np
import pytest
from scipy import sparse

from dgl_textssl.classifiers.hgat.graph import nearest
from dgl_textssl.classifiers.hgat.teacher import _ridge, pseudo_labels
from dgl_textssl.text.transformer import unit_length

LABELLED = np.arange(24)


def clustered():
    """Texts on eight subjects, and with a faint mood that has nothing to do with the subject."""
    rng = np.random.default_rng(0)
    subject, mood = np.arange(800) % 8, rng.integers(2, size=800)
    vectors = 1.2 * np.eye(40)[subject] + rng.normal(0, 0.3, (800, 40))
    vectors[:, -1] = 0.6 * mood - 0.3
    return unit_length(vectors - vectors.mean(0)).astype(np.float32), subject, mood


def accuracies(vectors, truth):
    """Of the teacher, and of a regression on the labelled texts alone."""
    classes, links = truth.max() + 1, (nearest(vectors, vectors, 10).scipy(), sparse.csr_matrix((800, 0)))
    soft = pseudo_labels(vectors, *links, LABELLED, truth[LABELLED], classes)
    assert soft.sum(1) == pytest.approx(1, abs=1e-5)
    alone = _ridge(vectors, LABELLED, np.eye(classes)[truth[LABELLED]])
    return [(scores.argmax(1) == truth).mean() for scores in (soft, alone)]


def test_labels_spread_where_they_follow_the_edges():
    vectors, subject, _ = clustered()
    teacher, alone = accuracies(vectors, subject)
    assert teacher > alone + 0.05


def test_they_stay_put_where_they_do_not():
    vectors, _, mood = clustered()
    teacher, alone = accuracies(vectors, mood)
    assert teacher > alone - 0.05
