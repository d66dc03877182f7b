import inspect
import random

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

from dgl_textssl import TextSSLClassifier, load
from dgl_textssl.classifiers.common.settings import PRESETS
from dgl_textssl.classifiers.textssl import batches
from dgl_textssl.errors import InputError, LimitError, ModelError, TrainingError, UnavailableError
from tests.classifiers.corpora import QUICK, corpus, multilabel_corpus, write_vectors

TEXTS, LABELS = corpus()
NEW_TEXTS, NEW_LABELS = corpus(30, seed=1)


def quick(**settings):
    return TextSSLClassifier(**QUICK | settings)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(TEXTS, LABELS)


def test_it_learns_with_the_graph_alone_too(fitted):
    scores = fitted.evaluate(NEW_TEXTS, NEW_LABELS)
    assert scores["accuracy"] == scores["graph_accuracy"] == fitted.score(NEW_TEXTS, NEW_LABELS) == 1
    assert scores["documents"] == 30 and scores["classes"]["ship"]["support"] == 10
    assert fitted.best_epoch_ == min(fitted.history_, key=lambda row: (-row["val_accuracy"], row["val_loss"]))["epoch"]


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper"},
        {"graph": "random"},
        {"graph": "cooccurrence"},
        {"threshold": 0, "layers": 3},
        {"layers": 1},
        {"temperature": 0.01},
        {"precision": "bf16"},
        {"precision": "fp16", "hidden": 8, "epochs": 10},
        {"backend": "torch"},
        {"validation_fraction": 0},
    ],
    ids=str,
)
def test_each_variant_learns_and_reloads(settings, tmp_path):
    clf = quick(linear=False, **settings).fit(TEXTS, LABELS)
    assert clf.score(NEW_TEXTS, NEW_LABELS) > 0.9
    clf.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(NEW_TEXTS), clf.predict_proba(NEW_TEXTS))


def test_the_regulariser_reaches_the_attention():
    weights = [
        quick(reg_weight=w, epochs=1).fit(TEXTS, LABELS).predictor_.network.layers[0].selector.attention for w in (0, 5)
    ]
    assert not torch.allclose(*weights, atol=1e-3)


def test_a_prediction_is_the_same_in_any_batch_and_order(fitted, monkeypatch):
    texts = [*NEW_TEXTS, "", "...", "Unheard words. Only those.", " ".join(TEXTS * 2)]
    together = fitted.predict_proba(texts)
    np.testing.assert_allclose(together.sum(1), 1)
    np.testing.assert_allclose(np.concatenate([fitted.predict_proba([text]) for text in texts]), together, atol=1e-5)
    monkeypatch.setitem(batches.BATCH_NODES, "cpu", 50)
    np.testing.assert_allclose(fitted.predict_proba(texts[::-1])[::-1], together, atol=1e-5)
    assert fitted.predict_proba([]).shape == (0, 3) and fitted.transform([]).shape == (0, 32)


def test_an_unseen_word_gets_its_vector_after_the_file_is_gone(tmp_path):
    vectors = write_vectors(tmp_path / "vectors.txt")
    quick(vectors=vectors, epochs=15).fit(TEXTS, LABELS).save(tmp_path / "model")
    vectors.unlink()
    texts = [f"{word} rose today. {word} fell, report said." for word in ("Petroleum", "Oats", "Freighter")]
    assert load(tmp_path / "model").predict(texts).tolist() == ["crude", "grain", "ship"]


def test_nothing_is_learned_from_a_given_validation_set(tmp_path):
    held = [text + " Zeppelin." for text in NEW_TEXTS]
    with pytest.warns(UserWarning, match="Skipped 1 validation"):
        clf = quick().fit(TEXTS, LABELS, validation=([*held, "Gold."], [*NEW_LABELS, "gold"]))
    clf.save(tmp_path / "model")
    assert clf.validation_scores_["documents"] == 30
    assert "zeppelin" not in (tmp_path / "model" / "model.json").read_text()


@pytest.mark.parametrize("names", [[-1, 0, 7], [0.0, 1.0, 2.0], [True, False, False], [1, "1", "a"]], ids=str)
def test_labels_come_back_as_they_went_in(names, tmp_path):
    labels = [names[i % 3] for i in range(len(TEXTS))]
    quick().fit(np.array(TEXTS), labels, exact_labels=True).save(tmp_path / "model")
    predicted = load(tmp_path / "model").predict(pd.Series(NEW_TEXTS[:3], index=[9, 4, 2])).tolist()
    assert [(label, type(label)) for label in predicted] == [(label, type(label)) for label in names]


@pytest.mark.parametrize("names", [[-1, 0, 1, 2], ["NA", "oil", "wheat"]], ids=str)
def test_a_mark_of_unlabelled_texts_is_no_class_unless_asked(names):
    with pytest.raises(InputError, match=r"seems to mark unlabelled texts.*exact_labels"):
        quick().fit(TEXTS, [names[i % len(names)] for i in range(len(TEXTS))])


def test_unlabelled_texts_are_skipped_aloud(fitted):
    with pytest.warns(UserWarning, match="Skipped 3 texts"):
        clf = quick().fit(["a", "b", "c", *TEXTS], pd.Series([None, np.nan, pd.NA, *LABELS], dtype=object))
    assert np.array_equal(clf.predict_proba(NEW_TEXTS), fitted.predict_proba(NEW_TEXTS))


def test_several_labels_as_lists_or_a_matrix(tmp_path):
    (texts, labels), (new_texts, new_labels) = multilabel_corpus(), multilabel_corpus(30, seed=1)
    quick().fit(texts, labels).save(tmp_path / "model")
    clf = load(tmp_path / "model")
    assert clf.multilabel_ and clf.predict(new_texts) == new_labels
    assert clf.evaluate(new_texts, new_labels)["micro_f1"] == 1
    binarizer = MultiLabelBinarizer().fit(labels)
    predicted = quick().fit(texts, binarizer.transform(labels)).predict(new_texts)
    assert np.array_equal(predicted, binarizer.transform(new_labels))


def test_class_weights_favour_the_rare_class():
    texts, labels = ["Market report today."] * 50, ["common"] * 40 + ["rare"] * 10
    shares = [
        quick(class_weight=weight).fit(texts, labels).predict_proba(texts[:1])[0, 1]
        for weight in (None, "balanced", {"rare": 20})
    ]
    assert shares[0] < 0.3 and shares[1] == pytest.approx(0.5, abs=0.15) and shares[2] > 0.7


@pytest.mark.parametrize("texts", [["Oil.", "Wheat."], ["", ""]])
def test_the_smallest_corpora_give_probabilities(texts):
    assert np.isfinite(quick().fit(texts, ["a", "b"]).predict_proba(["Oil.", ""])).all()


def test_a_users_tokeniser_is_used_and_asked_for_again(tmp_path):
    texts = [text.replace(" ", "x") for text in TEXTS]

    def split(sentence):
        return sentence.lower().replace(".", "").split("x")

    quick(tokenizer=split).fit(texts, LABELS).save(tmp_path / "model")
    assert load(tmp_path / "model", tokenizer=split).score([t.replace(" ", "x") for t in NEW_TEXTS], NEW_LABELS) == 1
    with pytest.raises(ValueError, match="tokenizer="):
        load(tmp_path / "model")


def test_scikit_learn_tools(fitted, tmp_path):
    assert cross_val_score(quick(), pd.Series(TEXTS), np.array(LABELS), cv=2, scoring="neg_log_loss").min() > -0.5
    search = GridSearchCV(quick(linear=False), {"learning_rate": [1e-7, 0.02]}, cv=2).fit(TEXTS, LABELS)
    assert search.best_params_ == {"learning_rate": 0.02}
    assert make_pipeline(quick(), LogisticRegression()).fit(TEXTS, LABELS).score(NEW_TEXTS, NEW_LABELS) == 1
    joblib.dump(fitted, tmp_path / "clf")
    assert np.array_equal(joblib.load(tmp_path / "clf").predict_proba(NEW_TEXTS), fitted.predict_proba(NEW_TEXTS))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(NEW_TEXTS)


def test_every_setting_is_an_argument():
    assert set(PRESETS["textssl"]["paper"]) <= set(inspect.signature(TextSSLClassifier).parameters)


def test_global_state_is_left_alone(tmp_path):
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = state()
    with torch.no_grad():
        quick(random_state=None, epochs=1).fit(TEXTS, LABELS).save(tmp_path / "model")
    load(tmp_path / "model").predict(NEW_TEXTS)
    assert state() == before


@pytest.mark.parametrize(
    ("settings", "texts", "labels", "error", "message"),
    [
        ({}, "One text.", ["a"], InputError, "Wrap one in"),
        ({}, [1, 2], ["a", "b"], InputError, "Text 0 is of type int"),
        ({}, ["x", "y"], ["a"], InputError, "2 texts and 1 labels"),
        ({}, ["x", "y"], ["a", "a"], InputError, "at least two classes"),
        ({}, ["x", "y"], [None, None], InputError, "no label"),
        ({}, ["x"] * 10_001, range(10_001), LimitError, "10,000"),
        ({"dropout": 1}, TEXTS, LABELS, InputError, "dropout must be a number of at least 0 and below 1"),
        ({"epochs": 2.5}, TEXTS, LABELS, InputError, "whole number"),
        ({"preset": "best"}, TEXTS, LABELS, InputError, "default, paper"),
        ({"class_weight": {"gold": 2}}, TEXTS, LABELS, InputError, "class_weight"),
        ({"device": "cuda:99"}, TEXTS, LABELS, UnavailableError, "no cuda:99"),
        ({"learning_rate": 1e30}, TEXTS, LABELS, TrainingError, "Lower the learning rate"),
    ],
)
def test_a_failed_fit_says_why_and_keeps_the_earlier_model(fitted, settings, texts, labels, error, message):
    clf = clone(fitted)
    clf.__dict__.update(fitted.__dict__)
    with pytest.raises(error, match=message):
        clf.set_params(**settings).fit(texts, labels)
    assert np.array_equal(clf.predict_proba(NEW_TEXTS), fitted.predict_proba(NEW_TEXTS))


def test_hub_vectors_and_contextual_features_train_and_reload(tiny_bert, tmp_path):
    clf = quick(vectors=f"hf:{tiny_bert}", encoder=str(tiny_bert), epochs=2, stop_words="drop").fit(TEXTS, LABELS)
    clf.save(tmp_path / "model")
    loaded, texts = load(tmp_path / "model"), ["", "The oil rose. Oil fell.", "Money and oil rose. Oil fell.", "Of the"]
    np.testing.assert_allclose(np.concatenate([loaded.transform([t]) for t in texts]), clf.transform(texts), atol=1e-3)
    # "The" and "Of" make no nodes, so only the encoder can tell these apart.
    assert not np.allclose(*loaded.transform(["The oil rose.", "Of oil rose."]), atol=1e-3)


def test_a_matrix_of_labels_may_be_nested_lists():
    (texts, labels), (new_texts, new_labels) = multilabel_corpus(), multilabel_corpus(9, seed=1)
    binarizer = MultiLabelBinarizer().fit(labels)
    clf = quick().fit(texts, binarizer.transform(labels).tolist())
    assert np.array_equal(clf.predict(new_texts), binarizer.transform(new_labels))


@pytest.mark.parametrize("change", ["vectors", "tokenizer"])
def test_a_run_does_not_resume_on_other_features(tmp_path, change):
    clf = quick(vectors=write_vectors(tmp_path / "vectors.txt"), epochs=1)
    clf.fit(TEXTS, LABELS, checkpoint=tmp_path / "state")
    if change == "vectors":
        clf.vectors.write_text(clf.vectors.read_text().replace("0.0", "0.1"))
    else:
        clf.set_params(tokenizer=str.split)
    with pytest.raises(ModelError, match="other data"):
        clf.fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)
    with pytest.raises(ModelError, match="Cannot write in"):
        clf.fit(TEXTS, LABELS, checkpoint=tmp_path / "absent" / "state")


def test_odd_but_lawful_calls(tmp_path):
    with torch.inference_mode(), pytest.warns(UserWarning, match="Skipped 1 validation"):
        clf = quick(class_weight={"ship": 2}).fit(TEXTS, LABELS, validation=(TEXTS[:2], ["crude", []]))
    clf.save(tmp_path / "model")
    assert load(tmp_path / "model").validation_scores_ == clf.validation_scores_
    assert clf.get_feature_names_out()[-1] == "textssl31"


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_on_a_gpu_it_trains_resumes_explains_and_moves_to_the_cpu(tmp_path, precision):
    clf = quick(device="cuda", backend="fused", precision=precision, linear=False, epochs=12)
    for _ in range(2):
        clf.fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)
    assert clf.score(NEW_TEXTS, NEW_LABELS) > 0.9 and clf.explain(NEW_TEXTS[0]).data["edges"]
    clf.save(tmp_path / "model")
    on_host = load(tmp_path / "model", "cpu").predict_proba(NEW_TEXTS)
    np.testing.assert_allclose(on_host, clf.predict_proba(NEW_TEXTS), atol=1e-3)
