"""What a saved model, a checkpoint and the cache give away, and to whom."""

import json
import os
import stat

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl.classifiers.common import storage
from dgl_textssl.cli import main
from dgl_textssl.text.store import Store
from tests.classifiers.corpora import QUICK, corpus, write_vectors

TEXTS, LABELS = corpus(30)
TEXTS[0] = "Zelda Quist paid with 4111111111111111 for oil."
ESTIMATORS = {
    "textssl": lambda **options: TextSSLClassifier(**QUICK | {"epochs": 1} | options),
    "hgat": lambda **options: HGATClassifier(**{"epochs": 1, "cv": 0, "topics": 2, "random_state": 0} | options),
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs permission bits")


def lists_of_words(value, name=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from lists_of_words(inner, f"{name}/{key}")
    elif isinstance(value, list) and len(value) > 1 and all(isinstance(each, str) for each in value):
        yield name, value


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("vectors", ["none", "file"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_list_of_words_is_sorted(kind, vectors, tmp_path):
    vectors = write_vectors(tmp_path / "vectors.txt") if vectors == "file" else vectors
    ESTIMATORS[kind](vectors=vectors, validation_fraction=0).fit(TEXTS, LABELS).save(tmp_path / "model")
    state, arrays = storage.read(tmp_path / "model")
    lists = dict(lists_of_words({name: state[name] for name in ("parts", "tokenizer")}))
    lists |= {name: array.tobytes().decode().split("\n") for name, array in arrays.items() if name.endswith("/words")}
    assert len(lists) >= 2 and any("zelda" in words for words in lists.values())
    assert [name for name, words in lists.items() if words != sorted(words)] == []


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("source", ["file", "encoder"])
def test_a_model_holds_no_path(kind, source, tiny_bert, tmp_path):
    options = {"vectors": write_vectors(tmp_path / "vectors.txt")}
    if source == "encoder":
        options = {"vectors": f"hf:{tiny_bert}", "encoder": str(tiny_bert)}
    model = ESTIMATORS[kind](**options).fit(TEXTS, LABELS)
    model.save(tmp_path / "model")
    assert tmp_path.parent.name not in (tmp_path / "model" / "model.json").read_text()
    loaded = load(tmp_path / "model")
    assert loaded.settings_["vectors"] in ("./vectors.txt", f"hf:./{tiny_bert.name}")
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), model.predict_proba(TEXTS), atol=1e-4)


def test_a_finished_run_with_absolute_paths_is_recognised_and_scored(tiny_bert, tmp_path, capsys):
    data = tmp_path / "data.jsonl"
    data.write_text("".join(json.dumps({"text": x, "label": y}) + "\n" for x, y in zip(TEXTS, LABELS, strict=True)))
    command = f"train {data} --out {tmp_path / 'model'} --vectors hf:{tiny_bert} --epochs 1 --cv 0 --resume".split()
    assert (main(command), main(command)) == (0, 0)
    assert "This run had finished" in capsys.readouterr().err


@posix
@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(("closed", "bits"), [("*", 0o600), ("*", 0o640), ("weights-*", 0o600), ("*", 0o644)])
def test_saving_over_a_model_keeps_its_files_closed(closed, bits, tmp_path):
    storage.write(tmp_path, {}, {"weight": np.zeros(2)}, overwrite=False)
    for file in tmp_path.glob(closed):
        file.chmod(bits)
    storage.write(tmp_path, {}, {"weight": np.ones(2)}, overwrite=True)
    assert {mode(file) for file in tmp_path.glob(closed)} == {bits}


@posix
@pytest.mark.usefixtures("usual_umask")
def test_a_checkpoint_is_private(tmp_path):
    ESTIMATORS["textssl"]().fit(TEXTS, LABELS, checkpoint=tmp_path / "state")
    assert mode(tmp_path / "state") == 0o600


@posix
@pytest.mark.usefixtures("usual_umask")
def test_the_cache_is_private_and_an_open_one_is_closed(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTSSL_CACHE", str(cache := tmp_path / "cache"))
    Store("words").put([(b"zelda", b"1")])
    assert (mode(cache), mode(cache / "vectors")) == (0o700, 0o700)
    for folder in cache, cache / "vectors":
        folder.chmod(0o755)
    assert dict(Store("words").get([b"zelda"])) == {b"zelda": b"1"}
    assert (mode(cache), mode(cache / "vectors")) == (0o755, 0o700)  # the user may keep other things in the first
