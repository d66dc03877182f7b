from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from dgl_textssl.classifiers import baseline
from dgl_textssl.classifiers.baseline import svm_scores
from dgl_textssl.classifiers.common.samples import as_samples
from dgl_textssl.classifiers.textssl import linear
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Tokenizer
from tests.classifiers.corpora import corpus


def fit(texts, targets):
    return linear.LinearPath.fit(Tokens.of(texts, Tokenizer()), np.arange(len(texts)), np.array(targets), 3, None)


def test_word_order_counts_within_a_sentence_only():
    path = fit(["Dog bites man.", "Man bites dog.", "Rain."] * 3, [0, 1, 2] * 3)
    logits = path.logits(Tokens.of(["A dog bites", "Man bites!", "Dog. Bites.", "Bites. Dog."], Tokenizer()))
    assert logits[:2].argmax(1).tolist() == [0, 1] and logits[2].tolist() == logits[3].tolist()


def test_many_classes_keep_their_rare_keywords_within_the_size_limit(monkeypatch):
    monkeypatch.setattr(linear, "MAX_WEIGHTS", 600)
    texts = [f"{' '.join(f'c{j}' for j in range(i % 7, 30))} k{i % 60}" for i in range(120)]
    tokens, targets = Tokens.of(texts, Tokenizer()), np.arange(120) % 60
    path = linear.LinearPath.restore(*linear.LinearPath.fit(tokens, np.arange(120), targets, 60, None).state())
    assert len(path.weight.data) <= 300 and path.logits(tokens).argmax(1).tolist() == targets.tolist()
    one = Tokens.of(texts[:1], Tokenizer())
    np.testing.assert_allclose(path.contributions(one, np.eye(60)).sum(0), path.logits(one)[0] - path.bias, atol=1e-5)


@pytest.mark.parametrize(("terms", "smoothing"), [(25, 2), (2500, 5)])
def test_a_terms_relevance_is_a_divergence_that_long_texts_smooth_more(terms, smoothing):
    counts = sparse.random(40, terms, 0.2, "csr", random_state=0)
    targets = np.arange(40) % 7 % 4
    seen = np.eye(4)[targets].T @ (counts.toarray() > 0)
    prior = (seen.sum(1, keepdims=True) + 1) / (seen.sum() + 4)
    divergence = special.rel_entr((seen + smoothing * prior) / (seen.sum(0) + smoothing), prior).sum(0)
    expected = 0.1 + divergence / np.average(divergence, weights=seen.sum(0))
    np.testing.assert_allclose(linear._relevance(counts, targets, 4), expected)


@given(st.integers(0, 2**32 - 1), st.integers(3, 80), st.integers(1, 40), st.sampled_from([0.1, 1, 10]))
def test_the_native_svm_finds_liblinears_solution_on_any_number_of_threads(seed, rows, terms, cost):
    rng = np.random.default_rng(seed)
    features, targets = sparse.random(rows, terms, 0.3, "csr", random_state=rng), rng.permutation(rows) % 3
    weights = np.array([1, 2, 0.5]), cost * rng.choice([0, 1, 3], rows) + (np.arange(rows) == targets.argmax())
    weights[1][targets.argmin()] += 1

    def solutions(**patches):
        with mock.patch.multiple(linear, TOLERANCE=1e-5, **patches):
            return np.array([[*weight, bias] for weight, bias in linear.fit_svm(features, targets, 3, *weights)])

    with mock.patch("dgl_textssl._threads.cpu_threads", lambda: 3):
        found = solutions()
    assert found.tolist() == solutions(in_threads=map).tolist()
    np.testing.assert_allclose(found[[0, 2]], solutions(cpu_module=lambda: None)[[0, 2]], atol=5e-3)


@given(st.lists(st.text("abAİß.- \n", max_size=16), min_size=2, max_size=6))
def test_the_rivals_features_are_scikit_learns(more):
    texts, found = ["ab ba", "Ba ab-aa", *more], []

    def fit_svm(features, targets, classes):
        found.append((features @ features.T).toarray())
        return [(row, 0) for row in features.toarray()]  # so that the margins are the products with the unseen

    arguments = as_samples(texts[:-2]), as_samples(texts[-2:]), None, 2
    with mock.patch.object(baseline, "fit_svm", fit_svm):
        margins = [*baseline._on_words(*arguments), *baseline._on_characters(*arguments)]
    rules = {}, {"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}
    for rule, known, unseen in zip(rules, found, margins, strict=True):
        rows = TfidfVectorizer(sublinear_tf=True, **rule).fit(texts[:-2]).transform(texts)
        np.testing.assert_allclose(np.r_[known, unseen], (rows @ rows[:-2].T).toarray(), atol=1e-5)


def test_the_baseline_is_scikit_learns():
    rng = np.random.default_rng(0)
    (texts, labels), (new, true) = corpus(150), corpus(300, seed=1)
    labels = [label if rng.random() < 0.4 else rng.choice(labels).item() for label in labels]
    rivals = [make_pipeline(TfidfVectorizer(ngram_range=(1, n), sublinear_tf=True), LinearSVC()) for n in (1, 2)]
    best = max(rival.fit(texts, labels).score(new, true) for rival in rivals)
    assert best < 1 and svm_scores((texts, labels), (new, true))["accuracy"] == pytest.approx(best, abs=0.005)
    assert svm_scores((["?", "!"], ["a", "b"]), (new, true)) is None
    assert svm_scores(([], []), (new, true)) is None  # as with --classes, where only the test split has labels


def test_with_several_labels_the_baseline_gets_a_cut_off_as_the_model_does():
    texts = [f"{word} {n} {n + 100} {n + 200}" for n, word in enumerate(["oil", "tea", "ship", "corn"] * 2, 10)]
    tags = [[text.split()[0]] for text in texts]
    diluted = [f"{word} 10 11 12 13" for word in ("oil", "tea", "ship", "corn")]  # so that no margin is above 0
    assert svm_scores((texts, tags), (diluted, tags[:4]))["micro_f1"] == 1


def test_the_baseline_has_words_in_a_script_without_spaces():
    train = [f"{topic}{rest}" for topic in ("石油价格", "小麦收成") for rest in ("上涨", "下跌")], ["a", "a", "b", "b"]
    assert svm_scores(train, (["今天的石油", "今天的小麦"], ["a", "b"]))["accuracy"] == 1
