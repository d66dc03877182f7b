"""One loaded model inside someone else's program: threads, forks and that program's torch."""

import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from tests.classifiers.corpora import QUICK, corpus

KINDS = ["textssl", "hgat"]
TEXTS = [f"{text} An unheard word{number}." for number, text in enumerate(corpus(24, seed=3)[0])]


def fitted(kind, bert):
    shared = {"vectors": f"hf:{bert}", "encoder": f"hf:{bert}", "epochs": 2}
    model = TextSSLClassifier(**QUICK | shared) if kind == "textssl" else HGATClassifier(**shared, random_state=0)
    return model.fit(*corpus(30))


@pytest.fixture(scope="module")
def models(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("models")
    for kind in KINDS:
        fitted(kind, tiny_bert).save(folder / kind)
    return folder


def answers(model, text):
    return model.predict_proba([text])[0], model.explain(text).data["classes"][0]["probability"]


@pytest.mark.parametrize("kind", KINDS)
def test_threads_get_the_answers_that_one_does(models, kind):
    alone, shared = load(models / kind), load(models / kind)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            together = list(pool.map(answers, [shared] * len(TEXTS), TEXTS))
    finally:
        sys.setswitchinterval(interval)
    for text, found in zip(TEXTS, together, strict=True):
        np.testing.assert_allclose(np.hstack(found), np.hstack(answers(alone, text)), atol=1e-6)


FORKING = """
import os, signal, sys
import numpy as np, torch
from dgl_textssl import load

torch.set_num_threads(2)
texts = [f"Oil rose {n} times. The port said so. " * 9 for n in range(300)]
for path in sys.argv[1:]:
    model = load(path)
    expected = model.predict_proba(texts)
    torch.ones(1 << 20).exp()  # starts OpenMP's threads
    for child in lambda: model, lambda: load(path):
        if not os.fork():
            signal.alarm(100)  # a hang becomes a failure
            os._exit(int(not np.allclose(child().predict_proba(texts), expected, atol=1e-4)))
        assert os.wait()[1] == 0
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_predicts_and_loads(models):
    subprocess.run([sys.executable, "-c", FORKING, *(models / kind for kind in KINDS)], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_waits_for_another_threads_prediction(models, monkeypatch):
    model, started, ended = load(models / "hgat").predictor_, threading.Event(), []
    logits = model._logits

    def slow(samples):
        started.set()
        time.sleep(0.2)
        ended.append(True)
        return logits(samples)

    monkeypatch.setattr(model, "_logits", slow)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.predict, TEXTS[:1])
        started.wait()
        if not (child := os.fork()):
            os._exit(0 if ended else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_dtype_changes_nothing(models, tiny_bert, kind):
    earlier = load(models / kind)
    expected = np.hstack(answers(load(models / kind), TEXTS[0]))
    torch.set_default_dtype(torch.float64)
    try:
        for model in earlier, load(models / kind), fitted(kind, tiny_bert):
            np.testing.assert_allclose(np.hstack(answers(model, TEXTS[0])), expected, atol=1e-6)
            assert model.transform(TEXTS).dtype == np.float32
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


OVERWRITING = """
import pathlib, sys
from dgl_textssl import load_predictor

folder, texts = pathlib.Path(sys.argv[1]), ["Oil rose.", "An unheard word."]
expected, model = load_predictor(folder).predict_proba(texts), load_predictor(folder)
for file in folder.iterdir():
    file.write_bytes(b"")  # as cp does before it writes
assert (model.predict_proba(texts) == expected).all()
model.save(sys.argv[2])
assert (load_predictor(sys.argv[2]).predict_proba(texts) == expected).all()
"""


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_does_not_depend_on_its_files(models, kind, tmp_path):
    folder = shutil.copytree(models / kind, tmp_path / "served")
    subprocess.run([sys.executable, "-c", OVERWRITING, folder, tmp_path / "again"], check=True)
