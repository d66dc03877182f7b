"""What commit 0983ad4 wrote beside the fixtures of format 3: checkpoints, and pickles of estimators and predictors."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import dgl_textssl
from dgl_textssl import load, load_predictor
from tests.released.release import FIXTURES, THIRD_RELEASE, textssl

FITS = ["textssl", "textssl-no-vectors", "hgat", "hgat-no-vectors", "hgat-names"]


@pytest.fixture(autouse=True)
def copy_of_the_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(THIRD_RELEASE, tmp_path / "saved"))
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def encoder(copy_of_the_fixtures):
    shutil.copytree(FIXTURES.with_name("format-2") / "encoder", "encoder")


def expected(folder):
    return json.loads(Path(folder, "expected.json").read_text(encoding="utf-8"))


def assert_answers(model, known):
    assert model.classes_.tolist() == known["classes"]
    # Another processor may round an 8-bit activation the other way, and that may move a rank by one or two.
    np.testing.assert_allclose(model.predict_proba(known["texts"]), known["probabilities"], atol=1e-2)
    np.testing.assert_allclose(model.familiarity(known["texts"]), known["familiarity"], atol=0.07)


@pytest.mark.parametrize("name", FITS)
def test_a_model_and_its_pickles_answer_as_they_did_and_still_do_once_saved_again(name):
    folder = Path("fits", name)
    known = expected(folder)
    estimator = pickle.loads((folder / "estimator.pickle").read_bytes())
    assert known["settings"].items() <= estimator.settings_.items()
    assert_answers(estimator, known)
    assert_answers(pickle.loads((folder / "predictor.pickle").read_bytes()), known)
    assert_answers(load_predictor(folder / "model"), known)
    estimator.save("again")
    assert_answers(load_predictor("again"), known)


@pytest.mark.usefixtures("encoder")
@pytest.mark.parametrize("name", FITS)
def test_fit_finishes_a_checkpoint(name):
    folder = Path("fits", name)
    known = expected(folder)
    model = getattr(dgl_textssl, known["class"])(**known["params"], device="cpu")
    model.fit(*known["train"], checkpoint=folder / "checkpoint", resume=True, **known["options"])
    # Equal to the last bit only if they were taken from the checkpoint. Folds are trained anew, so not their figures.
    assert [epoch["loss"] for epoch in model.history_[:2]] == [epoch["loss"] for epoch in known["history"][:2]]
    assert len(model.history_) == 3


def test_a_resumed_network_gives_each_word_the_vector_that_it_had_learned():
    folder = Path("fits", "textssl-no-vectors")
    known = expected(folder)
    model = dgl_textssl.TextSSLClassifier(**known["params"], device="cpu")
    model.fit(*known["train"], checkpoint=folder / "checkpoint", resume=True)
    unbroken = load(folder / "model", "cpu")
    np.testing.assert_allclose(model.transform(known["texts"]), unbroken.transform(known["texts"]), atol=0.1)


@pytest.mark.usefixtures("encoder")
def test_the_command_finishes_an_interrupted_run():
    known = expected("run")
    assert textssl(*known["command"], "--out", "run/unfinished", "--resume") == 0
    history = load("run/unfinished", "cpu").history_
    assert [epoch["loss"] for epoch in history[:2]] == [epoch["loss"] for epoch in known["history"][:2]]
    assert len(history) == 3


@pytest.mark.usefixtures("encoder")
def test_resuming_a_finished_run_leaves_its_model_alone():
    before = {path: path.read_bytes() for path in Path("run/finished").iterdir()}
    assert textssl(*expected("run")["command"], "--out", "run/finished", "--resume") == 0
    assert {path: path.read_bytes() for path in Path("run/finished").iterdir()} == before
