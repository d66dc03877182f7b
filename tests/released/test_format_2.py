"""Models of format 2 give their old answers from their folder alone, and its checkpoints resume."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from dgl_textssl import TextSSLClassifier, load
from tests.released.release import FIXTURES, textssl

FORMAT_2 = FIXTURES.with_name("format-2")
MODELS = ["textssl", "top-k", "pairs-finetuned", "sparse-linear", "hgat", "columns"]


@pytest.fixture(autouse=True)
def empty_machine(tmp_path, monkeypatch):
    """A folder without the encoder that the models were trained with, and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))


def recorded(name):
    return json.loads((FORMAT_2 / name / "expected.json").read_text(encoding="utf-8"))


def assert_answers(model, known):
    assert model.classes_.tolist() == known["classes"] and known["settings"].items() <= model.settings_.items()
    np.testing.assert_allclose(model.predict_proba(known["texts"]), known["probabilities"], atol=3e-3)
    np.testing.assert_allclose(model.transform(known["texts"]), known["vectors"], atol=3e-3, rtol=3e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_it_did_and_writes_nothing(name, tmp_path):
    model = load(FORMAT_2 / name / "model", "cpu")
    assert_answers(model, recorded(name))
    assert not list(tmp_path.iterdir())
    model.save("again")
    assert_answers(load("again", "cpu"), recorded(name))


@pytest.mark.parametrize("name", ["pairs-finetuned", "hgat"])
def test_a_pickled_estimator_answers_as_it_did(name):
    assert_answers(pickle.loads((FORMAT_2 / name / "estimator.pickle").read_bytes()), recorded(name))


def test_a_model_still_reads_the_columns_that_it_was_trained_on():
    Path("new.csv").write_text("subject,body\nwheat corn harvest,oil barrel refinery pipeline opec and more oil\n")
    assert textssl("predict", str(FORMAT_2 / "columns" / "model"), "new.csv", "--out", "out.jsonl") == 0
    assert json.loads(Path("out.jsonl").read_text())["label"] == "grain"


def test_fit_finishes_a_checkpoint_of_fine_tuning():
    shutil.copytree(FORMAT_2 / "encoder", "encoder")
    shutil.copy(FORMAT_2 / "pairs-finetuned" / "checkpoint", "checkpoint")
    known = recorded("pairs-finetuned")
    model = TextSSLClassifier(**known["params"], device="cpu").fit(
        *known["train"], checkpoint="checkpoint", resume=True
    )
    assert model.history_[:1] == known["history"][:1] and len(model.history_) == 2
