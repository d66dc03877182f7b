"""The sentence part, its automatic choice, and what keeps a model steady on little data."""

import csv
import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

from dgl_textssl import TextSSLClassifier, audit, load
from dgl_textssl.classifiers.textssl import explain, sentence, sentence_training
from dgl_textssl.cli import main
from dgl_textssl.cli.common import rivals
from dgl_textssl.errors import InputError
from dgl_textssl.text import Encoder, restore_encoder
from dgl_textssl.text.rows import unit_length
from tests.classifiers import corpora

pytestmark = pytest.mark.filterwarnings("ignore:The word vectors do not suit")
QUICK = corpora.QUICK | {"epochs": 1, "cv": 2}


def numbered(size, start=0):
    """Each text is a word of its own, so only an encoder that knows the words can tell their classes."""
    return [f"w{zlib.crc32(b'%d' % i)}x{i % 3}" for i in range(start, start + size)], list("abc") * (size // 3)


@pytest.fixture
def encoded(monkeypatch):
    """The texts that were encoded, by an encoder that knows the classes of ``numbered`` texts."""
    texts = []

    def features(self, batch, progress=None, *, cache=False):
        texts.extend(batch)
        rows = [np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.1, 16) * bool(text) for text in batch]
        rows = [row + [f"x{i}" in text for i in range(16)] for row, text in zip(rows, batch, strict=True)]
        return unit_length(np.array(rows, np.float32).reshape(-1, 16))

    monkeypatch.setattr(Encoder, "text_features", features)
    return texts


@pytest.fixture
def options(tiny_bert):
    return QUICK | {"vectors": f"hf:{tiny_bert}"}


@pytest.fixture
def judged(monkeypatch):
    monkeypatch.setattr(sentence_training, "ENOUGH_TO_JUDGE", 60)


@pytest.mark.parametrize("change", [{}, {"cv": 0, "validation_fraction": 0}])
def test_auto_keeps_the_part_where_too_few_texts_are_held_out_to_tell(change, options, encoded):
    assert TextSSLClassifier(**options | change).fit(*corpora.corpus(60)).predictor_.sentence is not None


def test_auto_keeps_the_part_only_where_it_gains(options, encoded, judged):
    model = TextSSLClassifier(**options).fit(*numbered(60))
    choice = model.predictor_.record.sentence_vectors
    assert choice["used"] and choice["with"] == model.validation_scores_["accuracy"] == 1 > choice["without"] + 0.2
    assert model.score(*numbered(30, 300)) == 1
    model = TextSSLClassifier(**options).fit(*corpora.corpus(60))
    assert not model.predictor_.record.sentence_vectors["used"]
    assert set(model.predictor_.logits(["oil"])) == {"graph", "linear"}
    assert not any(name.startswith("sentence/") for name in model.predictor_.state()[1])


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(
    ("left", "gain", "used"),
    [(0.3, 0.008, False), (0.3, 0.01, True), (0.7, 0.008, False), (0.7, 0.01, True), (0.99, 0.001, False)],
)
def test_a_gain_is_weighed_against_the_loss_or_what_the_others_removed(
    left, gain, used, several, options, encoded, judged, monkeypatch
):
    texts, labels = numbered(150)
    guessing = 150 * (np.log(3) + several * 2 * np.log(1.5))
    losses = iter([(left * guessing, 0.5), ((left - gain) * guessing, 0.5)])
    monkeypatch.setattr(sentence_training, "_quality", lambda *_: next(losses))
    model = TextSSLClassifier(**options).fit(texts, [[label] for label in labels] if several else labels)
    assert model.predictor_.record.sentence_vectors["used"] == used


@pytest.mark.parametrize(
    "change", [{"vectors": "none"}, {"sentence_vectors": False}, {"cv": 0, "validation_fraction": 0}]
)
def test_nothing_is_encoded_where_the_part_is_off_or_costly_and_cannot_be_judged(change, options, encoded, monkeypatch):
    monkeypatch.setattr(sentence_training, "AFFORDABLE", 100)
    assert TextSSLClassifier(**options | change).fit(*numbered(30)).predictor_.sentence is None
    assert not encoded


def test_a_large_corpus_is_tried_on_a_sample_first_and_a_solved_one_not_at_all(options, encoded, monkeypatch):
    monkeypatch.setattr(sentence_training, "AFFORDABLE", 500)
    monkeypatch.setattr(sentence_training, "SAMPLE", 450)
    monkeypatch.setattr(sentence_training, "cpu_threads", lambda: 1)
    texts, labels = numbered(150)
    assert TextSSLClassifier(**options).fit(texts, labels).predictor_.sentence is not None
    assert set(encoded) == set(texts)
    encoded.clear()
    model = TextSSLClassifier(**options).fit([text.split("x")[0] for text in texts], labels)
    assert model.predictor_.sentence is None and 0 < sum(map(len, encoded)) <= 450
    monkeypatch.setattr(sentence_training, "cpu_threads", lambda: 16)  # which afford the whole corpus
    TextSSLClassifier(**options).fit([text.split("x")[0] for text in texts], labels)
    assert len(set(encoded)) == len(texts)
    encoded.clear()
    model = TextSSLClassifier(**options).fit(*corpora.corpus(60))
    assert model.predictor_.record.sentence_vectors == {"used": False, "without": 1} and not encoded


def test_the_holdout_shares_the_models_factor_and_lends_it_no_label(options, encoded, monkeypatch):
    texts, labels = numbered(90)
    found, trial = [], sentence_training._Trial

    def twice(plan, data, *arguments):
        changed = data.targets.copy()
        changed[data.val] = 0
        found.extend((trial(plan, each, *arguments), each) for each in (data, replace(data, targets=changed)))
        return found[0][0]

    monkeypatch.setattr(sentence_training, "_Trial", twice)
    TextSSLClassifier(**options | {"cv": 0, "validation_fraction": 0.3}).fit(texts, labels)
    (first, data), (second, _) = found
    np.testing.assert_array_equal(first.logits, second.logits)
    centre, pool = sentence.centred_pool(first.whole.pool)
    known = first.whole.rows[: len(data.train)]
    truth = np.eye(3)[data.targets[known]]
    rival = KernelRidge(alpha=sentence_training.RIDGE, kernel="rbf", gamma=sentence.SHARPNESS / 2)
    expected = rival.fit(pool[: len(known)], truth - truth.mean(0)).predict(
        unit_length(first.vectors[data.val] - centre)
    )
    assert set(known) == set(data.train)
    np.testing.assert_allclose(first.logits, expected, atol=0.01)


def test_the_part_is_kernel_ridge_regression_with_weights_and_duplicates(options, encoded):
    texts, labels = numbered(30)
    texts, labels = texts + texts[:4], labels + list("abbc")
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(texts))
    model = TextSSLClassifier(**options, sentence_vectors=True).fit(texts, labels, sample_weight=weights)
    part, new = model.predictor_.sentence, numbered(9, 99)[0]
    centre = part.vectors(texts[:30]).mean(0)
    truth = np.array(labels)[:, None] == model.classes_
    rival = KernelRidge(alpha=sentence_training.RIDGE, kernel="rbf", gamma=sentence.SHARPNESS / 2)
    rival.fit(
        unit_length(part.vectors(texts) - centre), truth - np.average(truth, 0, weights), weights / weights.mean()
    )
    np.testing.assert_allclose(part.logits(new), rival.predict(unit_length(part.vectors(new) - centre)), atol=0.02)


def test_several_labels_class_weights_and_audits_use_the_part(options, encoded):
    texts, labels = numbered(60)
    several = [[label, "all"] if label != "c" else [label] for label in labels]
    assert TextSSLClassifier(**options).fit(texts, several).predict(["x0", "x2"]) == [["a", "all"], ["c"]]
    tilted = TextSSLClassifier(**options, class_weight={"a": 1, "b": 9, "c": 1}).fit(texts, labels)
    assert tilted.predictor_.logits([""])["sentence"].argmax() == 1
    first = audit(texts, ["b", *labels[1:]], TextSSLClassifier(**options))[0]
    assert (first.row, first.suggested_label) == (0, "a")


def test_an_explanation_adds_up_and_credits_the_word_that_the_encoder_knows(options, encoded):
    model = TextSSLClassifier(**options).fit(*numbered(60))
    for text in "so x1 is it!", "  so x1 " + "and on " * 200:
        (entry,) = model.explain(text).data["contributions"]
        assert entry["label"] == "b" and np.argmax(entry["parts"]["sentence"]) in (0, 1)
        assert entry["baseline"] + sum(entry["words"]) == pytest.approx(entry["log_odds"], abs=0.02)
    assert np.argmax(model.explain("so x1 is it!").data["contributions"][0]["parts"]["sentence"]) == 1


def test_a_long_texts_words_keep_their_shares_behind_a_greeting(options, encoded):
    model = TextSSLClassifier(**options).fit(*numbered(60))
    filler = [f"We saw thing number {i} there." for i in range(40)]
    text = " ".join([*filler[:25], "So x1 is it.", *filler[25:]])
    for greeting in "", "Hi there. ":
        data = model.explain(greeting + text).data
        shares = np.array(data["contributions"][0]["parts"]["sentence"])
        assert data["words"][shares.argmax()]["word"] == "x1"
        unread = np.array([word["start"] >= data["sentence_part_end"] for word in data["words"]])
        assert data["sentence_part_end"] == 1000 and unread.any() and not shares[unread].any()


@given(st.lists(st.floats(-5, 5), min_size=1), st.floats(-20, 20))
def test_scaled_effects_add_up_and_keep_their_signs(effects, total):
    effects = np.array([*effects, 0.1, -0.1])
    shares = explain._scaled_to(np.array([total]), effects[:, None])[:, 0]
    clear = abs(effects) > 0.01
    assert shares.sum() == pytest.approx(total, abs=1e-9) and (np.sign(shares) == np.sign(effects))[clear].all()


@given(st.text(st.characters(categories=["P", "S", "Zs"]), max_size=4))
def test_no_closing_punctuation_or_symbol_reaches_the_encoder(marks):
    assert sentence.opening(f" (Oil), it rose{marks}") == "(Oil), it rose"


def test_a_saved_part_keeps_the_rule_for_marks_that_it_was_trained_with(options, encoded):
    part = TextSSLClassifier(**options).fit(*numbered(60)).predictor_.sentence
    state, arrays = part.state()
    for saved, read in (state, "x1"), ({"encoder": state["encoder"]}, "x1;"):
        restored = sentence.SentencePart.restore(saved, arrays, part.pool, "cpu")
        sentence.SentencePart.restore(*restored.state(), part.pool, "cpu").vectors(["x1;!"])
        assert encoded[-1] == read


def test_a_closing_mark_changes_no_answer_unless_many_training_texts_have_it(options, tmp_path):
    texts, labels = corpora.corpus(60)
    new = [text.rstrip(".") for text in corpora.corpus(6, seed=1)[0]]
    for marked, ignored in (3, True), (20, False):
        shouted = [text + "!" if row % 3 == 0 and row < 3 * marked else text for row, text in enumerate(texts)]
        TextSSLClassifier(**options, sentence_vectors=True).fit(shouted, labels).save(tmp_path / "model")
        model = load(tmp_path / "model")
        plain, stopped, loud = (model.predict_proba([text + mark for text in new]) for mark in ("", ".", "!"))
        np.testing.assert_allclose(stopped, plain, atol=1e-6)
        assert np.allclose(loud, plain, atol=1e-6) == ignored


def test_a_compact_encoder_is_small_and_nearly_the_same_in_both_runtimes(tiny_bert):
    full = Encoder(tiny_bert)
    state, arrays = full.compact().state()
    assert all(array.dtype == np.int8 for array in arrays.values() if array.ndim == 2)
    compact, texts = restore_encoder(state, arrays), ["oil rose and the bank fell", "money"]
    assert compact.fingerprint != full.fingerprint
    assert (compact.text_features(texts) * full.text_features(texts)).sum(1).min() > 0.999
    ids = np.array([[2, 5, 6, 7, 3]])
    np.testing.assert_allclose(compact.transformer._torch_network()(ids), compact.transformer._network(ids), atol=0.1)


def test_few_texts_are_cross_validated_and_hold_the_network_back(options):
    usual = {"vectors": options["vectors"], "sentence_vectors": False, "hidden": 4, "epochs": 1, "random_state": 0}
    model = TextSSLClassifier(**usual).fit(*corpora.corpus(12))
    assert (model.settings_["cv"], model.settings_["weight_decay"]) == (5, 0.01)
    assert model.validation_scores_["documents"] == 12
    model = TextSSLClassifier(**usual, weight_decay=0.0, validation_fraction=0.3).fit(*corpora.corpus(12))
    assert (model.settings_["cv"], model.settings_["weight_decay"]) == (0, 0)
    model = TextSSLClassifier(**usual, batch_size=1000, linear=False).fit(*numbered(1020))
    assert (model.settings_["cv"], model.settings_["weight_decay"]) == (0, 1e-5)


def test_pairs_and_wrong_values_are_refused():
    with pytest.raises(InputError, match="single texts"):
        TextSSLClassifier(**QUICK, sentence_vectors=True).fit([("a", "b"), ("c", "d")], [0, 1])
    with pytest.raises(InputError, match="'auto', True or False"):
        TextSSLClassifier(**QUICK, sentence_vectors="yes").fit(["a", "b"], [0, 1])


def test_train_says_what_it_chose_and_when_it_trails_the_strongest_rival(
    options, encoded, judged, tmp_path, capsys, monkeypatch
):
    with open(tmp_path / "data.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*numbered(60), strict=True)])
    command = ["train", str(tmp_path / "data.csv"), "--out", str(tmp_path / "model"), "--overwrite", "--quiet"]
    command += ["--vectors", options["vectors"], "--epochs", "1", "--hidden", "4", "--cv", "2"]
    assert main([*command, "--json"]) == 0
    out, err = capsys.readouterr()
    assert "Sentence vectors are used: on 60 held-out texts" in err and "to 100.0%" in err and "ms a text" in err
    scores = json.loads(out)
    assert scores["rivals"]["Sentence vectors + logistic regression"]["accuracy"] == 1 > scores["baseline"]["accuracy"]
    assert scores["sentence_vectors"]["used"]
    assert main(command) == 0 and "trails" not in capsys.readouterr().out
    monkeypatch.setattr(sentence_training, "_quality", lambda *_: (60.0, 0.5))
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert "Sentence vectors are left out" in err and "baseline: 100.00%" in out and "This model trails" in out
    assert main([*command, "--no-sentence-vectors"]) == 0
    assert "logistic regression baseline: 100.00%" in capsys.readouterr().out


def test_the_regression_rival_keeps_a_closing_question_mark(options, encoded):
    model = TextSSLClassifier(**options).fit(*numbered(30))
    rivals._encoding(model.predictor_, 0)(["Is it lost?", "It is lost."])
    assert encoded[-2:] == ["Is it lost?", "It is lost"]
