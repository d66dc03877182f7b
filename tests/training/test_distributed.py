"""``fit`` in two processes whose group the caller has made."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = """
import json, sys, time, warnings
from pathlib import Path
from torch import distributed
from dgl_textssl import TextSSLClassifier
from dgl_textssl.errors import InputError
from dgl_textssl.text import Tokenizer
from dgl_textssl.training.loop import Trainer
from tests.classifiers.corpora import QUICK, corpus

folder, rank = sys.argv[1], int(sys.argv[2])
distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
texts, labels = corpus(30)

def fit(texts=texts, checkpoint=None, **settings):
    try:
        model = TextSSLClassifier(**QUICK | {"epochs": 1, "linear": False, "device": "cpu"} | settings)
        return model.fit(texts, labels, checkpoint=checkpoint).transform(["Oil rose."]).tolist()
    except InputError as error:
        return str(error)

said = {
    "data": fit(texts[::-1] if rank else texts),
    "seed": fit(random_state=rank),
    "learning_rate": fit(learning_rate=0.01 + rank),
    "checkpoint": fit(checkpoint=f"{folder}/state" if rank else None),
}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    said["same"] = fit(random_state=None)
# With a batch of 1, one process has no text: it takes an eager step while the other takes a static one.
said["steps"] = [[fit(capture=capture, batch_size=size) for capture in (True, False)] for size in (1, 8)]
said["warnings"] = [str(warning.message) for warning in caught]

# The second process is slow to prepare. The first must not start training, whose exchanges time out, without it.
prepare, start, ready = Tokenizer.fit, Trainer.__init__, Path(folder, "ready")
Tokenizer.fit = lambda *arguments: (rank and (time.sleep(2), ready.touch()), prepare(*arguments))[1]
Trainer.__init__ = lambda *arguments, **more: said.update(waited=ready.exists()) or start(*arguments, **more)
fit()
print(json.dumps(said))
distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    command = [sys.executable, "-c", PROGRAM, str(tmp_path_factory.mktemp("group"))]
    options = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, rank], **options) for rank in "01"]
    try:
        return [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("difference", ["data", "seed", "learning_rate", "checkpoint"])
def test_processes_that_were_given_different_runs_all_refuse(said, difference):
    assert all(f"Processes 0 and 1 differ in their {difference}." in process[difference] for process in said)


def test_processes_that_agree_end_with_one_model(said):
    assert isinstance(said[0]["same"], list) and said[0]["same"] == said[1]["same"]


def test_training_starts_once_every_process_has_prepared(said):
    assert said[0]["waited"]


def test_torch_has_nothing_to_say_of_buffers(said):
    assert not [message for message in said[0]["warnings"] if "buffers" in message]


def test_the_static_step_trains_the_eager_steps_model_in_every_process(said):
    assert said[0]["steps"] == said[1]["steps"]
    for static, eager in said[0]["steps"]:
        np.testing.assert_allclose(static, eager, atol=1e-2)
