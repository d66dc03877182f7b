import json
from functools import partial

import pytest
import torch

from bench import __main__ as command
from bench import measure, records
from bench.op import report, run, workloads
from bench.op.contenders import CONTENDERS, REPLAYED
from bench.op.trial import PASSES, both, trial, validate, validate_replay
from dgl_textssl.ops import Selection

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("brief")


def ragged(device=CPU):
    """Its first graph is one node, whose softmax is empty."""
    work = workloads.synthetic(1, 600, CPU)
    sizes = torch.tensor([1, 99, 200, 120, 180])
    owner = torch.repeat_interleave(sizes)
    inside = owner[work.src] == owner[work.dst]
    return workloads.Workload.of(sizes, work.group, work.src[inside], work.dst[inside], device)


@pytest.mark.parametrize("name", CONTENDERS | REPLAYED)
def test_each_contender_passes_its_checks(name, traced_only):
    result = trial(name, ragged(), PASSES, 0)
    assert result["both"] == result["timings"]["both"]["median"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", REPLAYED)
def test_each_replayed_contender_passes_its_checks_on_a_gpu(name):
    assert trial(name, ragged(measure.use("cuda")), ["both"], 0)["timings"]["both"]["device"] > 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda result: result._replace(score=1.01 * result.score),
        lambda result: result._replace(score=result.score.detach() + 0 * result.score),
        lambda result: result._replace(prob=result.prob.sqrt()),
        lambda result: Selection(*(values[::2] for values in result[:4]), result.edge_logit),
    ],
    ids=["scores", "gradients", "noise", "edge count"],
)
def test_a_wrong_contender_is_not_timed(spoil):
    right = CONTENDERS["kernel"](ragged())

    def wrong():
        return spoil(right())

    wrong.work = right.work
    with pytest.raises(AssertionError):
        validate(wrong)


def test_a_replay_with_frozen_noise_or_no_gradient_is_refused():
    contender = REPLAYED["padded captured"](ragged())
    frozen = both(contender)
    with pytest.raises(AssertionError, match="repeats its noise"):
        validate_replay(contender.work, lambda: frozen)
    with pytest.raises(AssertionError, match="gradient"):
        validate_replay(contender.work, lambda: (both(contender)[0], (torch.zeros(3),)))


def test_the_speed_up_is_over_the_fastest_other_contender():
    seconds = {"kernel": 2, "fallback": 6, "padded": 90, "kernel captured": 1, "compiled reduce-overhead": 4}
    results = {"workloads": {"R8": {name: {"both": value} for name, value in seconds.items()}}}
    assert report.comparison(results).endswith("| 3.0x |")
    assert report.comparison(results, replayed=True).endswith("| 4.0x |")


@pytest.fixture
def small_workloads(monkeypatch, tmp_path):
    for name in workloads.SHAPES:
        monkeypatch.setitem(workloads.WORKLOADS, name, partial(workloads.synthetic, 4, 64))
    monkeypatch.setattr(records, "RESULTS", tmp_path / "results")
    timer = measure.time_calls
    monkeypatch.setattr(measure, "time_calls", lambda works, device, seconds: timer(works, device))


def test_alone_the_command_compares_kernel_and_fallback_and_writes_nothing(small_workloads, tmp_path, capsys):
    command.main([])
    assert "| Forward + backward, ms | Fused kernel | Our fallback | Speed-up |" in capsys.readouterr().out
    assert not (tmp_path / "results").exists()


def test_the_tables_and_the_record_of_a_run_with_replays(small_workloads, monkeypatch, tmp_path, capsys):
    names = run.contenders_for(torch.device("cuda"), ["padded"])
    monkeypatch.setattr(run, "contenders_for", lambda device, rivals: names)
    command.main(
        ["--workloads", "64 x 200", "--device", "cpu", "--passes", "both", "--json", str(tmp_path / "op.json")]
    )
    assert "| Fused kernel, captured | Padded PyTorch, captured |" in capsys.readouterr().out
    record = json.loads((tmp_path / "op.json").read_text())
    assert record["commit"] == records.commit()
    assert "at least 3x any rival, both captured" in report.tables(record | {"device": "cuda"})
