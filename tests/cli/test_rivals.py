"""``train`` fits its rivals beside the steps where those leave a core idle."""

import json
import signal
import threading

import pytest
import torch

from dgl_textssl.classifiers import baseline
from dgl_textssl.cli import main
from tests.cli.test_train import FLAGS, start_and_stop, write
from tests.install.test_runtime import needs_kernels, python

pytestmark = needs_kernels


@pytest.fixture
def train(tmp_path, tiny_bert, monkeypatch, capsys):
    """Trains on so many threads, and gives the rivals' scores and whether each SVM was fitted on the main thread."""
    monkeypatch.setattr("dgl_textssl.cli.common.train_scores.is_small_encoder", lambda name: True)
    on_main, svm_scores, before = [], baseline.svm_scores, torch.get_num_threads()

    def watched(*splits):
        on_main.append(threading.current_thread() is threading.main_thread())
        return svm_scores(*splits)

    def run(threads, *flags, splits=None):
        on_main.clear()
        torch.set_num_threads(threads)
        command = ["train", write(tmp_path / "data.jsonl", splits), "--out", str(tmp_path / "model"), "--overwrite"]
        assert main([*command, *FLAGS, "--vectors", f"hf:{tiny_bert}", "--epochs", "1", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)["rivals"], list(on_main)

    monkeypatch.setattr(baseline, "svm_scores", watched)
    yield run
    torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:--.* is given more than once")
@pytest.mark.parametrize(("flags", "splits"), [([], None), (["--cv", "2"], None), ([], ["train"] * 60 + ["test"] * 30)])
def test_they_score_the_same_beside_the_steps_as_after_them(train, flags, splits):
    after, on_main = train(1, *flags, splits=splits)
    assert on_main == [True] and len(after) == 3
    assert train(2, *flags, splits=splits) == (after, [False])


def test_they_wait_where_the_steps_take_every_core(train, monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.textssl.train.WORK_PER_THREAD", 1)
    assert train(2)[1] == [True]


def test_without_a_baseline_none_is_fitted(train):
    assert train(2, "--no-baseline") == ({}, [])


def test_a_failure_beside_the_steps_costs_no_model(train, monkeypatch):
    scores = baseline.character_scores

    def failing_beside(*splits):
        if threading.current_thread() is not threading.main_thread():
            raise MemoryError
        return scores(*splits)

    monkeypatch.setattr(baseline, "character_scores", failing_beside)
    rivals, on_main = train(2)
    assert len(rivals) == 3 and on_main == [False, True]


def test_neither_ctrl_c_nor_an_error_waits_for_them(tmp_path):
    program = """if True:
        import sys, threading, torch
        from dgl_textssl.cli import main, train
        torch.set_num_threads(2)
        train.fit_rivals_early = lambda *_: threading.Event().wait()
        sys.exit(main())
    """
    command = ["train", write(tmp_path / "data.jsonl"), "--out", str(tmp_path / "model"), *FLAGS, "--epochs", "25"]
    said, status = start_and_stop(["-c", program, *command], tmp_path / "model.checkpoint", signal.SIGINT)
    assert status == 130 and "--resume" in said and not (tmp_path / "model").exists()
    done = python(program, *command, "--overwrite", "--learning-rate", "1e30", timeout=60)
    assert done.returncode == 1 and "stopped being finite" in done.stderr
