import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from dgl_textssl import TextSSLClassifier, load
from dgl_textssl.classifiers.common import storage
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.cli import main
from dgl_textssl.errors import UnavailableError
from tests.classifiers.corpora import QUICK, corpus

FLAGS = ["--vectors", "none", "--hidden", "16", "--batch-size", "16", "--learning-rate", "0.02", "--quiet"]
FLAGS += ["--cv", "0"]  # or these small corpora would each be trained on six times
NEW_TEXTS = corpus(12, seed=5)[0]


def write(path, splits=None, size=90):
    rows = [{"text": text, "label": label} for text, label in zip(*corpus(size), strict=True)]
    for row, split in zip(rows, splits or (), strict=False):
        row["split"] = split
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def command(tmp_path):
    return ["train", write(tmp_path / "data.jsonl"), "--out", str(tmp_path / "model"), *FLAGS, "--epochs", "4"]


def test_it_learns_from_train_tunes_on_val_and_reports_on_test(tmp_path, command, capsys):
    write(tmp_path / "data.jsonl", ["train"] * 60 + ["val"] * 9 + ["test"] * 21)
    assert main([*command, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["split"] == "test" and scores["documents"] == scores["baseline"]["documents"] == 21
    texts, labels = corpus(90)
    twin = TextSSLClassifier(vectors="none", hidden=16, batch_size=16, learning_rate=0.02, epochs=4, random_state=0)
    twin.fit(texts[:60], labels[:60], validation=(texts[60:69], labels[60:69]))
    assert np.array_equal(load(tmp_path / "model").predict_proba(NEW_TEXTS), twin.predict_proba(NEW_TEXTS))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.jsonl", "model"]


def test_without_a_test_split_it_reports_validation_beside_the_baseline(command, capsys):
    assert main(command) == 0
    out = capsys.readouterr().out
    assert "Validation accuracy: 100.00%" in out and "TF-IDF + SVM baseline: 100.00%" in out and "Recall" in out


def test_a_model_is_replaced_only_on_request(command, capsys):
    assert main(command) == 0
    assert main([*command, "--resume"]) == 0 and "had finished" in capsys.readouterr().err
    for more in [], ["--resume", "--seed", "1"]:
        assert main([*command, *more]) == 1 and "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite", "--seed", "1"]) == 0 and load(command[3]).random_state == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--threshold", "2"], "at most 1"),
        (["--vectors", "absent.txt"], "absent.txt"),
        (["--out", "."], "is not a model"),
        (["--seed", "-1"], "seed"),
        (["--device", "gpu"], "not a device"),
    ],
)
def test_bad_arguments_fail_in_one_line_and_leave_nothing(tmp_path, monkeypatch, command, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    command = command[:2] + command[4:] if "--out" in flags else command
    assert main([*command, *flags]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1] and os.listdir() == ["data.jsonl"]


def start_and_stop(argv, checkpoint, how):
    # A shell's background job ignores Ctrl-C, and a child would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([sys.executable, *argv], stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    while not checkpoint.exists() and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(how)
    return process.communicate()[1], process.returncode


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_same_model(tmp_path, command, capsys, how):
    command += ["--epochs", "25", "--patience", "0"]
    said, status = start_and_stop(["-m", "dgl_textssl", *command], tmp_path / "model.checkpoint", how)
    assert status == -how or (status == 130 and "--resume" in said and "Traceback" not in said)
    assert main(command) == 1 and "unfinished run" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 0 and main([*command, "--out", str(tmp_path / "whole")]) == 0
    assert (tmp_path / "model" / "model.json").read_bytes() == (tmp_path / "whole" / "model.json").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.jsonl", "model", "whole"]


def interrupt(command, monkeypatch, target):
    with monkeypatch.context() as patch:
        patch.setattr(target, mock.Mock(side_effect=KeyboardInterrupt))
        assert main(command) == 130


def test_a_run_stopped_after_saving_resumes_to_its_scores_and_report(tmp_path, command, monkeypatch, capsys):
    page = tmp_path / "report.html"
    command += ["--report", str(page), "--json"]
    assert main(command) == 0
    scores, report = capsys.readouterr().out, page.read_text()
    page.unlink()
    shutil.rmtree(tmp_path / "model")
    interrupt(command, monkeypatch, "dgl_textssl.classifiers.baseline.svm_scores")
    assert "Saved epoch" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 0
    assert (capsys.readouterr().out, page.read_text()) == (scores, report)
    assert sorted(os.listdir(tmp_path)) == ["data.jsonl", "model", "report.html"]
    page.unlink()
    assert main([*command, "--resume"]) == 0  # with only the model left
    assert capsys.readouterr().out == scores and page.exists()


def test_resuming_a_finished_run_spares_the_checkpoint_of_another(tmp_path, command, monkeypatch, capsys):
    other = [*command, "--seed", "1", "--overwrite"]
    assert main(command) == 0
    interrupt(other, monkeypatch, "dgl_textssl.classifiers.common.storage.write")
    checkpoint = (tmp_path / "model.checkpoint").read_bytes()
    assert main([*command, "--resume"]) == 0 and "left alone" in capsys.readouterr().err
    assert (tmp_path / "model.checkpoint").read_bytes() == checkpoint


def test_resuming_says_that_it_is_not_for_new_data(tmp_path, command, capsys):
    assert main(command) == 0
    write(tmp_path / "data.jsonl", size=12)
    assert main([*command, "--resume"]) == 1 and "adds no new data" in capsys.readouterr().err
    assert main([*command, "--resume", "--overwrite"]) == 0 and "on this data alone" in capsys.readouterr().err


def test_a_checkpoint_that_an_earlier_release_left_beside_a_link_resumes(tmp_path, command, monkeypatch):
    interrupt(command, monkeypatch, "dgl_textssl.classifiers.common.storage.write")
    (tmp_path / "model").mkdir()
    (tmp_path / "link").symlink_to("model")
    (tmp_path / "model.checkpoint").rename(tmp_path / "link.checkpoint")
    assert main([*command, "--out", str(tmp_path / "link"), "--resume"]) == 0
    assert sorted(os.listdir(tmp_path)) == ["data.jsonl", "link", "model"] and load(tmp_path / "model").history_


def test_a_live_run_cannot_be_taken_over(tmp_path, command, monkeypatch, capsys):
    save, refusals = storage.write, []

    def intrude():
        (tmp_path / "link").symlink_to("model")
        for more in [], ["--resume"], ["--overwrite"], ["--out", str(tmp_path / "link")]:
            refusals.append((main([*command, *more]), capsys.readouterr().err.splitlines()[-1]))
        with pytest.raises(UnavailableError, match="Another run"):
            TextSSLClassifier(**QUICK).fit(*corpus(), checkpoint=tmp_path / "model.checkpoint", resume=True)

    def save_later(*args, **options):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:  # a thread has its own hold on a lock, as a process does
            pool.submit(intrude).result()
        save(*args, **options)

    monkeypatch.setattr(storage, "write", save_later)
    assert main(command) == 0
    assert [(status, "Another run" in line, "--" in line) for status, line in refusals] == [(1, True, False)] * 4


@pytest.mark.parametrize("out", ["model", "models/first", "crude/model"])
def test_a_model_and_its_report_inside_a_folder_of_classes_are_no_data(tmp_path, out, capsys):
    for number, (text, label) in enumerate(zip(*corpus(30), strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{number}.txt").write_text(text)
    command = ["train", str(tmp_path), "--out", str(tmp_path / out), *FLAGS, "--epochs", "1", "--no-baseline"]
    command += ["--report", f"{tmp_path / out}.html"]
    assert main(command) == 0
    assert main([*command, "--resume"]) == 0 and "had finished" in capsys.readouterr().err


def torchrun(command):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone", "--local-addr", "127.0.0.1"]
    return [*launcher, "-m", "dgl_textssl", *command, "--device", "cpu"]


@pytest.mark.parametrize("batch_size", ["1", "7"])
def test_two_processes_take_the_steps_of_one(tmp_path, command, batch_size):
    """With nothing random left, uneven and empty shards without a learned edge must add up to the whole batch."""
    command += ["--dropout", "0", "--word-dropout", "0", "--threshold", "1", "--reg-weight", "0", "--epochs", "2"]
    command += ["--batch-size", batch_size, "--learning-rate", "0.003", "--json"]
    done = subprocess.run([sys.executable, *torchrun(command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["documents"] == 9 and done.stderr.count("Saved epoch") == 1
    assert main([*command, "--out", str(tmp_path / "alone")]) == 0
    two, one = (load(tmp_path / name) for name in ("model", "alone"))
    np.testing.assert_allclose(two.transform(NEW_TEXTS), one.transform(NEW_TEXTS), atol=2e-3)


def test_two_processes_resume(tmp_path, command):
    command += ["--epochs", "25", "--patience", "0", "--no-linear", "--no-baseline"]
    start_and_stop(torchrun(command), tmp_path / "model.checkpoint", signal.SIGTERM)
    assert not (tmp_path / "model").exists()
    for more in ["--resume"], ["--out", str(tmp_path / "whole")]:
        subprocess.run([sys.executable, *torchrun([*command, *more])], check=True)
    assert (tmp_path / "model" / "model.json").read_bytes() == (tmp_path / "whole" / "model.json").read_bytes()
    assert load(tmp_path / "model").score(*corpus(30, seed=5)) == 1


def test_no_file_is_lost_to_the_checkpoint(tmp_path, command, capsys):
    path = tmp_path / "model.checkpoint"
    path.write_text("mine")
    assert main([*command, "--overwrite"]) == 1 and "something else" in capsys.readouterr().err
    assert path.read_text() == "mine"
    path.unlink()
    TextSSLClassifier(**QUICK).fit(*corpus(), checkpoint=path)
    assert main([*command, "--overwrite", "--seed", "-1"]) == 1 and path.exists()
    assert main([*command, "--overwrite"]) == 0 and not path.exists()


def test_the_checkpoint_goes_inside_a_folder_whose_parent_is_read_only(tmp_path, command, monkeypatch):
    (tmp_path / "model").mkdir()
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write", mock.Mock(side_effect=KeyboardInterrupt))
        assert main(command) == 130
    assert os.listdir(tmp_path / "model") == ["textssl.checkpoint"]
    assert main([*command, "--resume"]) == 0 and len(os.listdir(tmp_path / "model")) == 2


def test_torch_running_out_of_memory_is_one_line(command, monkeypatch, capsys):
    monkeypatch.setattr(Job, "fit", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    assert main(command) == 1 and "out of memory" in capsys.readouterr().err.splitlines()[-1]


def test_a_model_fitted_on_a_label_matrix_predicts_column_numbers(tmp_path, capsys):
    texts, labels = corpus()
    TextSSLClassifier(**QUICK).fit(texts, np.eye(3)[np.arange(len(labels)) % 3]).save(tmp_path / "model")
    assert main(["predict", str(tmp_path / "model"), write(tmp_path / "new.jsonl", size=3), "--format", "jsonl"]) == 0
    assert [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()] == [[0], [1], [2]]


@pytest.mark.parametrize(("last", "status"), [("b", 1), ("b|null", 0)])
def test_among_several_labels_a_placeholder_always_stands_alone(tmp_path, capsys, last, status):
    rows = [f"oil rose {n},{label}" for n, label in enumerate(["a|b", "a", "null", last] * 3)]
    (data := tmp_path / "tags.csv").write_text("\n".join(["text,label", *rows]))
    flags = ["--label-separator", "|", "--vectors", "none", "--epochs", "1", "--cv", "0", "--no-baseline"]
    assert main(["train", str(data), "--out", str(tmp_path / "model"), *flags]) == status
    assert ("pass --unlabelled null" in capsys.readouterr().err) == bool(status)


def test_several_files_with_a_placeholder_and_test_texts_that_were_in_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{words} {n},{label}" for n in range(6) for words, label in (("oil rose", "a"), ("tea fell", "b"))]
    (tmp_path / "train.csv").write_text("\n".join(["text,label", *rows, "who knows,NA"]))
    (tmp_path / "test.csv").write_text("\n".join(["text,label", *rows[:3], "tea is new,b"]))
    command = ["train", "train.csv", "test.csv", "--out", "m", "--vectors", "none", "--epochs", "1", "--cv", "0"]
    assert main(command) == 1
    assert "pass --unlabelled NA if so, or --exact-labels" in capsys.readouterr().err
    assert main([*command, "--unlabelled", "NA", "--report", "page.html"]) == 0
    assert "Training used 3 of these 4 texts" in capsys.readouterr().out
    assert "Training used 3 of them" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert main([*command, "--unlabelled", "NA", "--resume", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["seen_in_training"], list(scores["classes"])) == (3, ["a", "b"])
