"""Models of formats 3 and 4 give their answers and familiarity from their folder alone. Older ones lack familiarity."""

import json
import pickle

import numpy as np
import pytest

from dgl_textssl import load
from dgl_textssl.errors import ModelError
from tests.released.release import FIXTURES, textssl

each_format = pytest.mark.parametrize("folder", [FIXTURES.with_name(f"format-{n}") for n in (3, 4)], ids=["3", "4"])


def assert_answers(model, folder):
    known = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert model.classes_.tolist() == known["classes"] and known["settings"].items() <= model.settings_.items()
    # Another processor may round an 8-bit activation the other way, and that may move a rank by one or two.
    np.testing.assert_allclose(model.predict_proba(known["texts"]), known["probabilities"], atol=1e-2)
    np.testing.assert_allclose(model.familiarity(known["texts"]), known["familiarity"], atol=0.05)


@each_format
@pytest.mark.parametrize("name", ["sentence", "word-vectors", "no-vectors", "hgat"])
def test_a_model_answers_as_it_did_and_writes_nothing(folder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    model = load(folder / name / "model", "cpu")
    assert_answers(model, folder / name)
    assert not list(tmp_path.iterdir())
    model.save("again")
    assert_answers(load("again", "cpu"), folder / name)


@each_format
def test_a_pickled_estimator_answers_as_it_did(folder):
    assert_answers(pickle.loads((folder / "sentence" / "estimator.pickle").read_bytes()), folder / "sentence")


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
