import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl.errors import InputError
from tests.classifiers.corpora import QUICK, TOPICS, corpus, multilabel_corpus

BRIEF = QUICK | {"epochs": 1}


def test_a_data_frame_of_0_and_1_names_the_classes(tmp_path):
    texts, labels = multilabel_corpus(60)
    frame = pd.DataFrame({name: [int(name in row) for row in labels] for name in ("ship", "crude", "grain")})
    named, plain = (TextSSLClassifier(**QUICK, class_weight={0: 2}).fit(texts, y) for y in (frame, frame.to_numpy()))
    named.save(tmp_path / "model")
    assert load(tmp_path / "model").classes_.tolist() == ["ship", "crude", "grain"]
    assert named.predictor_.record.data_digest == plain.predictor_.record.data_digest
    np.testing.assert_array_equal(named.predict(texts), plain.predict(texts))
    scores = [named.score(texts, y) for y in (frame, frame[list(TOPICS)], frame.to_numpy(), labels)]
    assert scores == [plain.score(texts, frame)] * 4 and scores[0] > 0.9


@pytest.mark.parametrize(
    "wrap",
    [
        torch.tensor,
        lambda y: list(torch.tensor(y)),
        pa.array,
        lambda y: pa.chunked_array([y]),
        lambda y: pa.table({"y": y}),
    ],
)
def test_torch_and_arrow_labels_are_plain_labels(wrap):
    texts, numbers = corpus(30)[0], [5, 6, 7] * 10
    model = TextSSLClassifier(**BRIEF).fit(pa.array(texts), wrap(numbers))
    assert model.classes_.tolist() == [5, 6, 7]
    assert model.score(pa.chunked_array([texts]), wrap(numbers)) == 1


def test_a_torch_matrix_gives_several_labels():
    texts, labels = multilabel_corpus(30)
    matrix = torch.tensor([[float(name in row) for name in TOPICS] for row in labels])
    assert TextSSLClassifier(**BRIEF).fit(texts, matrix).predict(texts).shape == (30, 3)


def test_both_unicode_spellings_of_a_label_are_one_class():
    composed, decomposed = "café", unicodedata.normalize("NFD", "café")
    texts = corpus(30)[0]
    model = TextSSLClassifier(**BRIEF, class_weight={composed: 2}).fit(
        texts, [decomposed, "b", "c", composed, "b", "c"] * 5
    )
    assert model.classes_.tolist() == ["b", "c", decomposed]
    assert model.score(texts, [composed, "b", "c"] * 10) == 1


def test_a_class_weight_for_no_class_is_refused():
    with pytest.raises(InputError, match="no class 'curde'"):
        TextSSLClassifier(**BRIEF, class_weight={"grain": 2, "curde": 3}).fit(*corpus(30))


@pytest.mark.parametrize(
    "model",
    [
        TextSSLClassifier(**QUICK),
        TextSSLClassifier(**QUICK, linear=False, capture=True),
        HGATClassifier(vectors="none", cv=0, random_state=0),
    ],
)
def test_the_heavier_copy_of_a_text_decides_its_label(model):
    texts, labels = ["oil rose", "wheat fell"] * 20, ["a", "b", "b", "a"] * 10
    for weights, expected in ([9, 9, 1, 1] * 10, ["a", "b"]), ([1, 1, 9, 9] * 10, ["b", "a"]):
        chances = model.fit(texts, labels, sample_weight=weights).predict_proba(texts[:2])
        assert model.decide(chances).tolist() == expected and chances.max(1).min() > 0.6


def test_a_weight_of_0_leaves_a_text_out_and_bad_weights_are_refused():
    texts, labels = corpus(30)
    with pytest.warns(UserWarning, match="Skipped 10 texts"):
        assert TextSSLClassifier(**BRIEF).fit(texts, labels, sample_weight=[1, 1, 0] * 10).classes_.tolist() == [
            "crude",
            "grain",
        ]
    for weights in [1], [-1] * 30, [np.nan] * 30, ["1"] * 30:
        with pytest.raises(InputError, match="sample_weight"):
            TextSSLClassifier(**BRIEF).fit(texts, labels, sample_weight=weights)


def test_labels_that_differ_only_in_spaces_get_a_warning():
    with pytest.warns(UserWarning, match="only in spaces: 'a'"):
        model = TextSSLClassifier(**BRIEF).fit(corpus(30)[0], ["a", "a ", "b"] * 10)
    assert model.classes_.tolist() == ["a", "a ", "b"]


def test_hgat_warns_of_scikit_learns_mark_for_unlabelled():
    with pytest.warns(UserWarning, match="-1 as a class"):
        HGATClassifier(vectors="none", epochs=1).fit(corpus(6)[0], [0, 1, -1] * 2)


@pytest.mark.parametrize("cv", [0, 3])
def test_light_rows_neither_pick_the_epoch_nor_calibrate(cv):
    (texts, labels), new = corpus(150), corpus(30, seed=1)
    labels = labels[:60] + [label if label != "ship" else "crude" for label in labels[61:]] + ["grain"]
    model = TextSSLClassifier(**QUICK | {"cv": cv}).fit(texts, labels, sample_weight=[1] * 60 + [1e-6] * 90)
    assert model.score(*new) == 1 and model.predict_proba(new[0]).max(1).mean() > 0.8
    with pytest.raises(InputError, match="each of the 30 texts"):
        model.score(*new, sample_weight=[1] * 31)


def test_validation_labels_that_training_lacks_are_named():
    texts, labels = multilabel_corpus(30)
    model, matrix = TextSSLClassifier(**BRIEF), np.eye(3)[np.arange(30) % 3]
    with pytest.warns(UserWarning, match="training lacks: 'gold'"):
        model.fit(texts, labels, validation=(texts, [["gold"], *labels[1:]]))
    for y, other, message in (
        (labels, [["gold"]] * 30, "Spell them"),
        (labels, matrix, "3 unnamed"),
        (matrix, matrix[:, :2], "2 unnamed"),
    ):
        with pytest.raises(InputError, match=message):
            model.fit(texts, y, validation=(texts, other))


def test_scores_are_no_classes():
    with pytest.raises(ValueError, match="continuous"):
        TextSSLClassifier(vectors="none").fit(["oil", "tea", "ship"], np.array([4.22, 3.0, 2.1]))
