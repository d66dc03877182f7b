"""Models of format 3 give their old answers and familiarity from their folder alone. Older ones ask to be trained."""

import json
import pickle

import numpy as np
import pytest

from dgl_textssl import load
from dgl_textssl.errors import ModelError
from tests.released.release import FIXTURES, textssl

FORMAT_3 = FIXTURES.with_name("format-3")


def assert_answers(model, name):
    known = json.loads((FORMAT_3 / name / "expected.json").read_text(encoding="utf-8"))
    assert model.classes_.tolist() == known["classes"] and known["settings"].items() <= model.settings_.items()
    # Another processor may round an 8-bit activation the other way, and that may move a rank by one or two.
    np.testing.assert_allclose(model.predict_proba(known["texts"]), known["probabilities"], atol=1e-2)
    np.testing.assert_allclose(model.familiarity(known["texts"]), known["familiarity"], atol=0.05)


@pytest.mark.parametrize("name", ["sentence", "word-vectors", "no-vectors", "hgat"])
def test_a_model_answers_as_it_did_and_writes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    model = load(FORMAT_3 / name / "model", "cpu")
    assert_answers(model, name)
    assert not list(tmp_path.iterdir())
    model.save("again")
    assert_answers(load("again", "cpu"), name)


def test_a_pickled_estimator_answers_as_it_did():
    assert_answers(pickle.loads((FORMAT_3 / "sentence" / "estimator.pickle").read_bytes()), "sentence")


@pytest.mark.parametrize("name", ["textssl", "hgat"])
def test_an_older_model_says_that_familiarity_needs_training_again(name, tmp_path, capsys):
    old = FIXTURES.with_name("format-2") / name / "model"
    load(old, "cpu").save(tmp_path / "again")
    with pytest.raises(ModelError, match="Train it again"):
        load(tmp_path / "again", "cpu").familiarity(["oil"])
    (tmp_path / "new.csv").write_text("text\noil rose\n")
    flags = "--min-familiarity", "0.1", "--out", str(tmp_path / "out.csv")
    assert textssl("predict", str(old), str(tmp_path / "new.csv"), *flags) != 0
    assert "Train it again" in capsys.readouterr().err and not (tmp_path / "out.csv").exists()
