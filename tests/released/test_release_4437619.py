"""What commit 4437619 wrote beside the fixtures of format 2: layers with ``k``, pickles and interrupted runs."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import dgl_textssl
from dgl_textssl import EdgeSelector, SparseStructureLayer, load
from dgl_textssl.ops import TopK, select_topk
from tests.released.layers import results, tensors
from tests.released.release import SECOND_RELEASE, textssl
from tests.released.test_format_2 import assert_answers

FITS = ["textssl-k", "textssl-weighted", "textssl-multilabel", "hgat"]
LAYERS = {
    "SparseStructureLayer": lambda **options: SparseStructureLayer(4, 3, k=3, **options),
    "EdgeSelector": lambda **options: EdgeSelector(4, 0.7, k=3, **options),
}


@pytest.fixture(autouse=True)
def copy_of_the_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND_RELEASE, tmp_path / "saved"))
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))


def expected(folder):
    return json.loads(Path(folder, "expected.json").read_text(encoding="utf-8"))


def assert_same(found, name):
    torch.testing.assert_close(found, load_file(f"layers/{name}.safetensors"), atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_state_dict_with_k_loads_strictly_and_gives_its_results(name, backend):
    layer = LAYERS[name](backend=backend).eval()
    layer.load_state_dict(torch.load(f"layers/{name}.state_dict.pt", weights_only=True))
    assert_same(results(layer), name)


@pytest.mark.parametrize("name", LAYERS)
def test_a_pickled_layer_with_k_gives_its_results(name):
    layer = torch.load(f"layers/{name}.pickle.pt", weights_only=False)
    assert "k=3" in repr(layer)
    assert_same(results(layer), name)


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_seed_selects_the_sources_that_it_did(backend):
    given = tensors("inputs")
    options = {"edges": given["intra0"], "noise": 0.5, "seed": 7, "backend": backend}
    top = select_topk(given["feat"], given["feat"].flip(1), given["graph_ptr"], 2, **options)
    assert isinstance(top, TopK)
    assert_same(top._asdict(), "select_topk")


@pytest.mark.parametrize("name", FITS)
def test_a_model_and_its_pickle_answer_as_they_did(name):
    folder = Path("fits", name)
    assert_answers(load(folder / "model", "cpu"), expected(folder))
    assert_answers(pickle.loads((folder / "estimator.pickle").read_bytes()), expected(folder))


@pytest.mark.parametrize("name", FITS)
def test_fit_finishes_a_checkpoint(name):
    folder = Path("fits", name)
    known = expected(folder)
    model = getattr(dgl_textssl, known["class"])(**known["params"], device="cpu")
    model.fit(*known["train"], checkpoint=folder / "checkpoint", resume=True, **known["options"])
    assert model.history_[:2] == known["history"][:2] and len(model.history_) == 3


def test_the_command_finishes_an_interrupted_run():
    known = expected("run")
    assert textssl(*known["command"], "--out", "run/unfinished", "--resume") == 0
    history = load("run/unfinished", "cpu").history_
    assert history[:2] == known["history"][:2] and len(history) == 3


def test_resuming_a_finished_run_leaves_its_model_alone():
    before = {path: path.read_bytes() for path in Path("run/finished").iterdir()}
    assert textssl(*expected("run")["command"], "--out", "run/finished", "--resume") == 0
    assert {path: path.read_bytes() for path in Path("run/finished").iterdir()} == before
