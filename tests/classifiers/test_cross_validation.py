import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl.cli import main
from dgl_textssl.data.splits import folds
from dgl_textssl.errors import InputError
from tests.classifiers.corpora import QUICK, corpus


@given(st.lists(st.integers(0, 3), min_size=5, max_size=40), st.integers(2, 5), st.integers(0, 9))
def test_folds_share_out_each_class_evenly_and_keep_duplicates_together(labels, count, seed):
    texts = [f"text {i}" for i in range(len(labels))]
    fold = folds(texts + [text.upper() for text in texts], labels * 2, count, seed).reshape(2, -1)
    assert (fold[0] == fold[1]).all()
    for label in set(labels):
        assert np.ptp(np.bincount(fold[0][np.array(labels) == label], minlength=count)) <= 1


@pytest.mark.parametrize(
    "model", [TextSSLClassifier(**QUICK | {"cv": 3, "epochs": 10}), HGATClassifier(vectors="none", random_state=0)]
)
def test_each_text_is_scored_by_a_model_that_did_not_learn_it(model, tmp_path):
    texts, labels = corpus(60)
    scores = model.fit([*texts, "oil"], [*labels, None]).validation_scores_
    assert scores["documents"] == 60 and scores["accuracy"] > 0.9
    assert model.best_epoch_ == len(model.history_) and model.history_[-1]["val_accuracy"] > 0.8
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").validation_scores_ == scores
    memorable = [f"only{i} just{i}" for i in range(60)]
    assert model.fit(memorable, labels).validation_scores_["accuracy"] < 0.55 < model.score(memorable, labels)


def test_hgat_keeps_a_holdout_that_was_asked_for():
    for options in {"validation_fraction": 0.1}, {"cv": 0}, {"patience": 5}:
        assert HGATClassifier(vectors="none", epochs=1, **options).fit(*corpus(60)).validation_scores_["documents"] == 6


def test_settings_that_cross_validation_cannot_follow_are_refused():
    for options, message in ({"cv": 1}, "2 folds"), ({"cv": 50}, "only 30"):
        with pytest.raises(InputError, match=message):
            TextSSLClassifier(**QUICK | options).fit(*corpus(30))
    with pytest.raises(InputError, match="place of a validation set"):
        TextSSLClassifier(**QUICK | {"cv": 3}).fit(*corpus(30), validation=corpus(9))


def test_train_warns_of_a_small_sample_and_cv_scores_on_all_texts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = (json.dumps({"text": text, "label": label}) for text, label in zip(*corpus(90), strict=True))
    (tmp_path / "data.jsonl").write_text("\n".join(rows))
    command = "train data.jsonl --vectors none --epochs 2 --hidden 8 --quiet --json --out"
    assert main(f"{command} held --cv 0".split()) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["accuracy_interval"] == pytest.approx([0.7009, 1], abs=1e-4)  # Wilson's, for 9 of 9
    assert "small (n = 9)" in err and "--cv 5" in err
    for again in "--report report.html", "--resume":
        assert main(f"{command} folded --cv 3 {again}".split()) == 0
        out, err = capsys.readouterr()
        scores = json.loads(out)
        assert (scores["split"], scores["documents"], scores["baseline"]["documents"]) == ("cross-validation", 90, 90)
        assert "is small" not in err


def test_folds_that_hgat_chose_do_not_bind_a_clone_of_the_saved_model(tmp_path):
    HGATClassifier(vectors="none", epochs=1).fit(*corpus(30)).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.settings_["cv"], loaded.cv) == (5, None)
    assert clone(loaded).fit(*corpus(30), validation=corpus(9)).validation_scores_["documents"] == 9


def test_the_val_split_joins_the_folds_and_the_test_split_does_not(tmp_path, capsys):
    splits = ["train"] * 30 + ["val"] * 6 + ["test"] * 9
    rows = (json.dumps({"text": x, "label": y, "split": s}) for x, y, s in zip(*corpus(45), splits, strict=True))
    (data := tmp_path / "data.jsonl").write_text("\n".join(rows))
    assert main(f"train {data} --vectors none --epochs 1 --cv 2 --quiet --json --out {tmp_path}/model".split()) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["documents"], scores["cross_validation"]["documents"]) == (9, 36)
