"""scripts/check-gpu, as far as it runs without a GPU."""

import json

import pytest

from bench import __main__ as bench
from bench import measure
from dgl_textssl.cli import _parser
from dgl_textssl.data import read_corpus
from scripts import check_gpu
from scripts.check_gpu import Stage


def outcomes(folder):
    report = json.loads((folder / check_gpu.REPORT).read_text())
    return {name: value["outcome"] for name, value in report.items() if isinstance(value, dict)}


def test_the_stages_go_on_after_every_kind_of_failure(tmp_path):
    stages = [
        Stage("hangs", 0.1, ["sleep", "600"]),
        Stage("fails", 60, ["sh", "-c", "echo why; exit 3"]),
        Stage("missing", 60, ["no-such-program"]),
        Stage("unreadable", 60, ["true"], judge=check_gpu.scores),
        Stage("poor", 60, ["true"], judge=lambda log: (False, "")),
        Stage("good", 60, ["sh", "-c", "echo $WORD"], {"WORD": "yes"}, lambda log: (log == "yes\n", "")),
    ]
    assert not check_gpu.run_all(stages, tmp_path, {})
    assert list(outcomes(tmp_path).values()) == ["TIMED OUT", "FAILED", "NOT RUN", "FAILED", "FAILED", "passed"]
    assert (tmp_path / "fails.log").read_text() == "why\n"
    assert check_gpu.run_all(stages[-1:], tmp_path, {})


def test_the_stages_fit_into_ten_minutes_and_each_may_use_what_earlier_ones_left(tmp_path):
    assert sum(stage.seconds for stage in check_gpu.stages(None, tmp_path) if stage.name != "build") <= 570
    assert check_gpu.run_all([Stage("quick", 60, ["true"]), Stage("slow", 0.01, ["sleep", "0.2"])], tmp_path, {})


def test_the_run_ends_with_one_report_that_is_a_record_too(tmp_path, capsys):
    stages = [
        Stage("table", 60, ["printf", r"noise\n| 3x |\n"], quotes=r"\|"),
        Stage("fails", 60, ["sh", "-c", "seq 9; pwd; exit 3"]),
    ]
    check_gpu.run_all(stages, tmp_path, {"commit": "abc", "hardware": "Some GPU"})
    text = (tmp_path / check_gpu.REPORT).read_text()
    assert capsys.readouterr().out.endswith(text + "\n") and len(text.splitlines()) == 6
    report = json.loads(text)
    assert (report["hardware"], report["table"]["log"]) == ("Some GPU", ["| 3x |"])
    assert (report["fails"]["remark"], report["fails"]["log"]) == ("exit status 3", ["8", "9", "."])


def test_the_benchmarks_take_their_stages_arguments(tmp_path, monkeypatch):
    def stop(device):
        raise InterruptedError

    monkeypatch.setattr(measure, "use", stop)
    stages = [stage for stage in check_gpu.stages(None, tmp_path) if stage.name.startswith("bench")]
    assert [stage.name for stage in stages] == ["bench-topk", "bench-knn", "bench-step", "bench-op"]
    for stage in stages:
        with pytest.raises(InterruptedError):
            bench.main(stage.command[3:])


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
    assert captured.capture and not eager.capture and len(set(read_corpus(*captured.sources).labels)) == 8
