import json
import shutil
import subprocess

import pytest

from bench import records, runs

RELEASE = "4437619"
each_file = pytest.mark.parametrize("path", sorted(records.RESULTS.iterdir()), ids=lambda path: path.name)


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "isolated", lambda function, *args: function(*args))
    return runs.Ledger(tmp_path / "runs.jsonl", run_missing=True)


def accuracy(ledger, value, *args):
    return ledger.recorded({"seed": 0}, lambda *args: {"accuracy": value}, *args)["accuracy"]


def test_a_run_is_reused_only_by_the_code_that_made_it(ledger, monkeypatch, capsys):
    assert [accuracy(ledger, 0.1), accuracy(ledger, 0.2)] == [0.1, 0.1] and not capsys.readouterr().err
    monkeypatch.setattr(records, "code_digest", lambda: "other")
    assert accuracy(runs.Ledger(ledger.path, run_missing=False), 0.3) == 0.1
    assert f"{records.commit()}) are shown" in capsys.readouterr().err
    assert [accuracy(ledger, 0.4), accuracy(ledger, 0.5)] == [0.4, 0.4]
    assert "measured again" in capsys.readouterr().err


@pytest.mark.parametrize("argument", [str, lambda path: {"vectors": str(path)}])
def test_a_run_is_not_reused_for_another_file_of_the_same_name(ledger, tmp_path, argument):
    found = []
    for value, content in enumerate(["one", "one", "two"]):
        (tmp_path / "train.csv").write_text(content)
        found.append(accuracy(ledger, value, argument(tmp_path / "train.csv")))
    assert found == [0, 0, 2]


def test_the_digest_follows_the_source_and_not_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "ROOT", tmp_path)
    digests = []
    for name in "bench/run.py", "bench/op.json", "csrc/forward.cu":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
        digests.append(records.code_digest.__wrapped__())
    assert digests[0] == digests[1] != digests[2]


def records_in(path):
    texts = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
    return [json.loads(text) for text in texts]


def in_history(commit):
    command = ["git", "merge-base", "--is-ancestor", commit, "HEAD"]
    return subprocess.run(command, cwd=records.ROOT, capture_output=True).returncode == 0


@each_file
def test_every_record_names_its_commit_and_its_machine(path):
    assert all(record["commit"] != "unknown" and record["hardware"] for record in records_in(path))


@each_file
def test_every_records_commit_is_in_the_history(path):
    if not shutil.which("git") or not in_history(RELEASE):
        pytest.skip("This copy of the source has no history.")
    commits = {record["commit"] for record in records_in(path)}
    assert not [commit for commit in commits if not in_history(commit)], "commit the code, and then measure again"
