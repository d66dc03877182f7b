"""Released models and pickled estimators give their old answers, and released checkpoints resume."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from tests.released.release import folders, recorded, textssl

pytestmark = pytest.mark.usefixtures("saved")
CLASSES = {"textssl": TextSSLClassifier, "hgat": HGATClassifier}
READERS = {"pickle": lambda path: pickle.loads(Path(path).read_bytes()), "joblib": joblib.load}
TOLERANCE = 3e-4
FLOAT16_TOLERANCE = 3e-3  # for features that are computed anew and rounded, perhaps the other way on another CPU


def assert_answers(model, known):
    assert type(model) is CLASSES[known["kind"]]
    assert model.classes_.tolist() == known["classes"]
    assert (model.history_, model.best_epoch_) == (known["history"], known["best_epoch"])
    assert known["settings"].items() <= model.settings_.items()
    tolerance = TOLERANCE if known["settings"]["encoder"] == "none" else FLOAT16_TOLERANCE
    np.testing.assert_allclose(model.predict_proba(known["texts"]), known["probabilities"], atol=tolerance)
    np.testing.assert_allclose(model.transform(known["texts"]), known["vectors"], atol=tolerance, rtol=tolerance)
    labels = model.decide(np.array(known["probabilities"]))
    assert [np.asarray(label).tolist() for label in labels] == known["labels"]


@pytest.mark.parametrize("kind", CLASSES)
def test_a_model_with_vectors_from_a_file_predicts_as_it_did(kind):
    known, model = recorded(f"{kind}/expected.json"), load(f"{kind}/model", "cpu")
    np.testing.assert_allclose(model.predict_proba(known["texts"]), known["probabilities"], atol=1e-4)
    np.testing.assert_allclose(model.transform(known["texts"]), known["vectors"], atol=1e-3)
    assert model.classes_.tolist() == ["crude", "grain", "ship"]


@pytest.mark.parametrize("name", folders("models"))
def test_a_model_answers_as_it_did_and_still_does_once_saved_again(name):
    known = recorded(f"models/{name}/expected.json")
    options = {"tokenizer": str.split} if known["own_tokenizer"] else {}
    model = load(f"models/{name}/model", "cpu", **options)
    assert_answers(model, known)
    model.save("again")
    assert_answers(load("again", "cpu", **options), known)


@pytest.mark.parametrize("name", ["textssl-default", "hgat-default"])
def test_a_model_explains_the_words_that_it_did(name):
    known = recorded(f"models/{name}/expected.json")["explanation"]
    explanation = load(f"models/{name}/model", "cpu").explain(known["text"])
    assert [[word["word"], word["sentence"]] for word in explanation.data["words"]] == known["words"]
    assert set(known["keys"]) <= set(explanation.data)
    assert explanation.graph.num_nodes() and "<html" in explanation.html
    explanation.save("page.html", overwrite=False)
    assert Path("page.html").stat().st_size


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["textssl-default", "textssl-bert", "hgat-default", "hgat-columns"])
def test_a_pickled_estimator_answers_as_it_did(name, reader):
    known, model = recorded(f"models/{name}/expected.json"), READERS[reader](f"models/{name}/estimator.{reader}")
    assert_answers(model, known)
    assert clone(model).get_params()["hidden"] == known["settings"]["hidden"]
    assert_answers(pickle.loads(pickle.dumps(model)), known)
    model.save("again")
    assert_answers(load("again", "cpu"), known)


@pytest.mark.parametrize("kind", CLASSES)
def test_fit_finishes_a_checkpoint(kind, monkeypatch):
    monkeypatch.chdir(kind)
    known = recorded(f"{kind}/expected.json")
    model = CLASSES[kind](**known["settings"]).fit(*known["train"], checkpoint="checkpoint", resume=True)
    # Equal to the last bit only if they were taken from the checkpoint: the rest depends on torch's generator.
    assert model.history_[:2] == load("model", "cpu").history_[:2] and len(model.history_) == 4


@pytest.mark.parametrize("name", folders("runs"))
def test_the_command_finishes_an_interrupted_run(name):
    known = recorded(f"runs/{name}/expected.json")
    assert textssl(*known["command"], "--out", f"runs/{name}/unfinished", "--resume") == 0
    model = load(f"runs/{name}/unfinished", "cpu")
    assert model.history_[:2] == known["history"][:2] and len(model.history_) == 4
    assert not Path(f"runs/{name}/unfinished.checkpoint").exists()


def test_a_run_interrupted_after_its_last_epoch_gives_the_network_that_it_had():
    known = recorded("runs/textssl/expected.json")
    assert textssl(*known["command"], "--out", "runs/textssl/unsaved", "--resume") == 0
    model = load("runs/textssl/unsaved", "cpu")
    assert model.history_ == known["history"]
    np.testing.assert_allclose(model.transform(known["texts"]), known["vectors"], atol=FLOAT16_TOLERANCE)


@pytest.mark.parametrize("name", folders("runs"))
def test_resuming_a_finished_run_leaves_its_model_alone(name):
    known, folder = recorded(f"runs/{name}/expected.json"), Path(f"runs/{name}/finished")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert textssl(*known["command"], "--out", str(folder), "--resume") == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert_answers(load(folder, "cpu"), known)


@pytest.mark.parametrize("name", folders("runs"))
def test_the_command_predicts_and_scores_as_it_did(name, capsys):
    known, model = recorded(f"runs/{name}/expected.json"), f"runs/{name}/finished"
    assert textssl("predict", model, "runs/probes.jsonl", "--out", "out.jsonl", "--device", "cpu") == 0
    rows = [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]
    for row, old in zip(rows, known["predict"], strict=True):
        assert {key: row[key] for key in old} == pytest.approx(old, abs=FLOAT16_TOLERANCE)
    capsys.readouterr()
    assert textssl("evaluate", model, "runs/train.csv", "--json", "--device", "cpu") == 0
    scores = json.loads(capsys.readouterr().out)
    assert set(known["evaluate"]) <= set(scores)
    assert scores["accuracy"] == pytest.approx(known["evaluate"]["accuracy"])
