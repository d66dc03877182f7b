import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier

from dgl_textssl.classifiers.hgat.graph import DOCUMENT, nearest
from dgl_textssl.classifiers.hgat.reader import centred
from dgl_textssl.classifiers.hgat.teacher import teacher_inputs
from dgl_textssl.classifiers.hgat.teaching import Labelled, Pile
from dgl_textssl.text.rows import unit_length

WIDTH = 128


def about(classes, rng, noise=0.25):
    """Each class lies along its own axis."""
    return unit_length(np.eye(WIDTH)[classes] + rng.normal(0, noise, (len(classes), WIDTH))).astype(np.float32)


def taught(vectors, truth, rows=(), names=None, weights=None):
    """The pile of ``vectors``, and a function from new vectors to its teacher's logits."""
    rows, origin = np.asarray(rows, int), vectors.sum(0) / np.float32(len(vectors) + 1)
    pool = centred(vectors, origin)

    def inputs(raw):
        own = centred(raw, origin)
        return teacher_inputs(own, {DOCUMENT: nearest(own, pool, 10)}, pool)

    known = np.eye(truth.max() + 1 if names is None else len(names), dtype=np.float32)[truth[rows]]
    labelled = Labelled(rows, known, np.ones(len(rows), np.float32) if weights is None else np.float32(weights))
    pile = Pile(*inputs(vectors), labelled, origin, vectors[:0] if names is None else names)
    teacher, _ = pile.teach()
    return pile, lambda new: teacher.logits(*inputs(new))


def accuracy(scores, truth):
    return (scores.argmax(1) == truth).mean()


@pytest.mark.parametrize(
    ("shares", "size"),
    [([1 / 5] * 5, 1000), ([0.9] + [0.025] * 4, 1000), ([1 / 60] * 60, 300)],
    ids=["even", "mostly one class", "five texts a class"],
)
def test_names_alone_beat_the_nearest_name_and_starve_no_class(shares, size):
    rng = np.random.default_rng(0)

    def texts(classes):
        """Each class has four subtopics, which other classes may share."""
        subtopics = 100 + (4 * classes + rng.integers(4, size=len(classes))) % 28
        return unit_length(about(classes, rng, 0.08) + about(subtopics, rng, 0.08))

    truth, answers = (rng.choice(len(shares), count, p=shares) for count in (size, 1000))
    names, new = about(np.arange(len(shares)), rng), texts(answers)
    _, logits = taught(texts(truth), truth, names=names)
    assert accuracy(logits(new), answers) > accuracy(new @ names.T, answers) + 0.08
    assert len(set(logits(new).argmax(1))) == len(shares)


@pytest.mark.parametrize(("classes", "size", "lead"), [(8, 800, 0.05), (60, 480, 0)], ids=["large", "small"])
def test_labels_alone_gain_from_large_classes_and_lose_nothing_in_small_ones(classes, size, lead):
    rng = np.random.default_rng(0)
    truth, answers, rows = np.arange(size) % classes, np.arange(1200) % classes, np.arange(3 * classes)
    vectors, new = about(truth, rng, 0.2), about(answers, rng, 0.2)
    alone = RidgeClassifier().fit(vectors[rows], truth[rows]).decision_function(new)
    assert accuracy(taught(vectors, truth, rows)[1](new), answers) > accuracy(alone, answers) + lead


def test_one_label_that_corrects_the_names_does_not_discard_them():
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 5
    vectors, names = about(truth, rng), about(np.arange(5), rng, 0.05)
    mistakes = np.flatnonzero((vectors @ names.T).argmax(1) != truth)
    pile, logits = taught(vectors, truth, mistakes[:1], names)
    assert pile.name_weight > 0.9 and accuracy(logits(vectors), truth) > 0.9


def test_a_mood_that_the_links_do_not_follow_stays_with_its_names():
    rng = np.random.default_rng(0)
    vectors, mood = about(np.arange(900) % 9, rng, 0.15), rng.integers(2, size=900)
    vectors[:, -1] += 0.15 * mood - 0.075
    names = np.float32(np.eye(WIDTH)[[-1, -1]] * [[-1], [1]])
    pile, logits = taught(unit_length(vectors), mood, names=names)
    assert pile.trust == 0 and accuracy(logits(unit_length(vectors)), (vectors @ names.T).argmax(1)) > 0.95


def test_of_two_labels_for_one_text_the_heavier_wins():
    rng = np.random.default_rng(0)
    truth = np.arange(60) % 2
    vectors = about(truth, rng)
    vectors[:2] = about([5], rng)
    for heavier in 0, 1:
        weights = np.where(np.arange(10) == heavier, 5, 0.5)
        assert taught(vectors, truth, range(10), weights=weights)[1](vectors[:1]).argmax() == heavier


@settings(max_examples=25)
@given(st.integers(2, 40), st.integers(2, 5), st.integers(0, 6), st.integers(0, 2**16))
def test_any_pile_gives_finite_logits_that_follow_the_order_of_the_classes(size, classes, labels, seed):
    rng = np.random.default_rng(seed)
    truth, rows = rng.integers(classes, size=size), range(min(labels, size))
    vectors, names = about(truth, rng), about(np.arange(classes), rng)
    vectors[size // 2 :] = vectors[0] * rng.integers(2)  # copies, or blank texts
    new, order = about(truth, rng), rng.permutation(classes)
    logits = taught(vectors, truth, rows, names)[1](new)
    reordered = taught(vectors, order.argsort()[truth], rows, names[order])[1](new)
    assert np.isfinite(logits).all() and reordered == pytest.approx(logits[:, order], rel=0.01, abs=0.01)
