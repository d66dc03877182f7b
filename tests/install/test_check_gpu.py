"""scripts/check-gpu, as far as it runs without a GPU."""

import json

import pytest

from dgl_textssl.cli import _parser
from dgl_textssl.data import read_corpus
from scripts import check_gpu
from scripts.check_gpu import Stage


def outcomes(folder):
    return {line[:16].strip(): line[16:26].strip() for line in (folder / "summary.txt").read_text().splitlines()}


def test_the_stages_go_on_after_every_kind_of_failure(tmp_path):
    stages = [
        Stage("fails", 60, ["sh", "-c", "echo why; exit 3"]),
        Stage("hangs", 0.1, ["sleep", "600"]),
        Stage("missing", 60, ["no-such-program"]),
        Stage("unreadable", 60, ["true"], judge=check_gpu.scores),
        Stage("poor", 60, ["true"], judge=lambda log: (False, "")),
        Stage("good", 60, ["sh", "-c", "echo $WORD"], {"WORD": "yes"}, lambda log: (log == "yes\n", "")),
    ]
    assert not check_gpu.run_all(stages, tmp_path)
    assert list(outcomes(tmp_path).values()) == ["FAILED", "TIMED OUT", "NOT RUN", "FAILED", "FAILED", "passed"]
    assert (tmp_path / "fails.log").read_text() == "why\n"
    assert check_gpu.run_all(stages[-1:], tmp_path)


def test_a_stage_after_the_deadline_is_no_success(tmp_path, monkeypatch):
    monkeypatch.setattr(check_gpu, "TOTAL_SECONDS", 0)
    assert not check_gpu.run_all([Stage("late", 60, ["true"])], tmp_path)
    assert outcomes(tmp_path) == {"late": "NOT RUN"}


@pytest.mark.parametrize(
    ("graph", "learned", "as_good"), [(0.99, True, True), (0.98, True, False), (0.2, False, False)]
)
def test_a_training_is_judged_by_its_graph_model_too(tmp_path, graph, learned, as_good):
    captured, eager = check_gpu.training("r8", True, tmp_path, "cuda")
    log = "textssl: a note\n" + json.dumps({"accuracy": 1.0, "graph_accuracy": graph})
    (tmp_path / "train.log").write_text(log)
    assert (captured.judge(log)[0], eager.judge('{"graph_accuracy": 0.992}')[0]) == (learned, as_good)


def test_the_command_line_takes_the_training_stages_and_reads_their_texts(tmp_path):
    stages = [stage for stage in check_gpu.stages(None, tmp_path) if stage.name.startswith("train")]
    captured, eager = (_parser().parse_args(stage.command[3:]) for stage in stages)
    assert captured.capture and not eager.capture and len(set(read_corpus(captured.data).labels)) == 8
