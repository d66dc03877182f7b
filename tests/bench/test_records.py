import json

import pytest

from bench import records, runs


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


@pytest.mark.parametrize("path", sorted(records.RESULTS.iterdir()), ids=lambda path: path.name)
def test_every_record_names_its_commit_and_its_machine(path):
    texts = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
    assert all(record["commit"] != "unknown" and record["hardware"] for record in map(json.loads, texts))
