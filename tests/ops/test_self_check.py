"""The self-check passes right kernels, finds a planted fault in each one, and leaves its caller alone."""

import warnings
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from dgl_textssl import JointConv, TextSSLClassifier, document_graph
from dgl_textssl.errors import InputError, UnavailableError
from dgl_textssl.ops import backends, select_edges, self_check, trials
from dgl_textssl.ops.dropout import dropout
from dgl_textssl.ops.kernels import CpuKernel
from dgl_textssl.ops.trials import TRIALS
from tests.classifiers.corpora import QUICK, corpus
from tests.ops.cases import batch
from tests.ops.planted import PLANTS, Planted

CPU = torch.device("cpu")


@pytest.fixture
def card(emulate, simt_build):
    """Call it to send every op to an emulated card that has not been checked, with a fault in ``function``."""

    def plug_in(function=None, descending=False):
        emulate(descending)
        kernel = backends.kernel_on(CPU)
        kernel.faults.clear()
        if function:
            kernel.module = Planted(simt_build[0], function)
        return kernel

    backends._warn_once.cache_clear()
    return plug_in


@pytest.mark.parametrize("family", TRIALS)
def test_the_cuda_kernels_pass(card, poison, family):
    assert self_check.fault(card(descending=True), family, CPU) is None


@pytest.mark.gpu
@pytest.mark.parametrize("family", TRIALS)
def test_the_cuda_kernels_pass_on_a_card(family):
    device = torch.device("cuda", 0)
    assert self_check.fault(backends.kernel_on(device), family, device) is None


@pytest.mark.parametrize("family", TRIALS)
def test_the_cpu_kernels_pass_against_the_fallback_and_draw_nothing(cpu_module, family):
    before = torch.get_rng_state()
    assert self_check.fault(CpuKernel(cpu_module), family, CPU) is None
    assert torch.equal(before, torch.get_rng_state())


def test_every_function_of_the_binding_has_a_plant(simt_build):
    module = simt_build[0]
    functions = {name for name in (*dir(module), *dir(module.Call)) if name[0].islower() and "bytes" not in name}
    assert functions - {"probe", "count", "wait_for_count"} == set(PLANTS)
    assert {family for family, _ in PLANTS.values()} == set(TRIALS)


def fit(**options):
    """With a dropout that reaches its kernel and drops nothing, so that the fallback must learn the same."""
    options |= {"epochs": 2, "hidden": 8, "dropout": 1e-12, "word_dropout": 0, "validation_fraction": 0, "cv": 0}
    return TextSSLClassifier(**QUICK | options, linear=False, device="cpu").fit(*corpus(6))


@pytest.mark.parametrize("function", [name for name in PLANTS if name != "gather_batch"])
def test_a_planted_fault_is_found_and_the_fit_finishes_on_the_fallback(card, function):
    family = PLANTS[function][0]
    k = 2 if family == "select_topk" or function.startswith("directions") else 0
    wanted, kernel = fit(k=k), card(function)
    kernel.faults.update({other: None for other in TRIALS if other != family})
    with pytest.warns(RuntimeWarning, match=f"{family} gave a wrong .* on the emulator.*fallback is in use") as caught:
        model = fit(k=k)
    assert len([warning for warning in caught if "self-check" in str(warning.message)]) == 1
    texts = corpus(3, seed=1)[0]
    np.testing.assert_allclose(model.predict_proba(texts), wanted.predict_proba(texts), atol=1e-3)
    with pytest.raises(UnavailableError, match=f"{family} gave a wrong"):
        fit(k=k, backend="fused")
    assert kernel.module.calls == 1


def test_a_planted_fault_in_the_gathering_of_batches_rules_out_the_static_step(card):
    kernel = card("gather_batch")
    kernel.faults.update({other: None for other in TRIALS if other != "batch"})
    with pytest.raises(InputError, match="batch gave a wrong weight in its self-check on the emulator"):
        fit(capture=True)
    assert len(fit().history_) == 2 and kernel.module.calls == 1


@pytest.mark.parametrize("launch", range(10))
def test_a_fault_in_each_of_the_samplers_kernels_is_found(card, simt_build, monkeypatch, launch):
    """Graphs of both samplers take ten launches, each of another kernel. In one, every sixth block does nothing."""
    monkeypatch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)  # so that what is left out stays in bounds
    kernel, state = card(), simt_build[1]
    state.idle_launch = 5 + 5 + 8 + 1 + launch  # the trial's three smaller batches come first
    assert "gave a wrong" in self_check.fault(kernel, "select_edges", CPU)


def test_a_kernel_that_hides_a_nan_is_at_fault(card, monkeypatch):
    """Training learns of a divergence only from the NaN that the kernel passes on."""

    def hiding(name, like, *arguments):
        run(name, like, *arguments)
        if name == "topk_forward":
            arguments[3].weight.nan_to_num_()

    kernel = card()
    run = kernel.run
    monkeypatch.setattr(kernel, "run", hiding)
    assert self_check.fault(kernel, "select_topk", CPU) == "gave a wrong answer to a NaN"


def test_a_launch_that_fails_is_a_fault(card, simt_build):
    kernel = card()
    simt_build[1].failing_launch = 1
    assert self_check.fault(kernel, "dropout", CPU).startswith("failed (CUDA error")


def test_a_full_card_is_no_verdict(card, monkeypatch):
    def run(*_):
        raise torch.cuda.OutOfMemoryError

    kernel = card()
    monkeypatch.setattr(kernel, "run", run)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        dropout(torch.ones(2, 2), 0.5)
    assert not kernel.faults


def test_a_family_is_checked_once_and_only_when_it_is_used(card, simt_build):
    kernel, state, launches = card(), simt_build[1], []
    for _ in range(3):
        dropout(torch.ones(2, 2), 0.5)
        launches.append(state.launches)
    assert kernel.faults == {"dropout": None}
    assert launches[0] > 1 and np.diff(launches).tolist() == [1, 1]


@pytest.mark.parametrize(
    "state",
    [nullcontext, torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu"), lambda: torch.device("meta")],
    ids=["plain", "inference", "no_grad", "autocast", "default device"],
)
def test_the_callers_state_neither_changes_nor_matters(card, state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernel, feat, seed = card(), torch.ones(4, 4), torch.tensor([1])
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with state():
        dropout(feat, 0.5, seed=seed)
    assert kernel.faults == {"dropout": None} and not list(tmp_path.iterdir())
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()


@pytest.mark.parametrize(("function", "family"), [(None, "embedding"), ("gather_forward", "messages")])
def test_deterministic_algorithms_change_no_verdict(card, function, family):
    """They set these kernels aside for a while, so a check of the fallback would accuse or clear them wrongly."""
    kernel, before = card(function), torch.get_rng_state()
    torch.use_deterministic_algorithms(True)
    try:
        verdict = self_check.fault(kernel, family, CPU)
    finally:
        torch.use_deterministic_algorithms(False)
    assert verdict == (function and "gave a wrong message") and torch.equal(before, torch.get_rng_state())


def test_it_runs_after_the_main_thread_has_returned(card, monkeypatch):
    kernel = card()
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert self_check.fault(kernel, "dropout", CPU) is None


def test_a_ban_on_waits_is_lifted_for_the_check_alone(monkeypatch):
    modes = [2]
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: modes[-1])
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(self_check, "_compare", lambda *_: f"ran under {modes[-1]}")
    assert self_check.fault(None, "dropout", torch.device("cuda")) == "ran under 0"
    assert modes == [2, 0, 2]


def test_a_checkpoint_and_a_counter_see_nothing_of_it(card):
    kernel, conv, graph = card(), JointConv(4, 4), document_graph("Oil rose. It fell.")
    feat, flops = torch.ones(4, 4, requires_grad=True), []
    for _ in range(2):
        with FlopCounterMode(display=False) as counter:
            checkpoint(conv, graph, feat, use_reentrant=False).sum().backward()
        flops.append(counter.get_total_flops())
    assert kernel.faults == {"messages": None} and flops[0] == flops[1]


def test_fake_tensors_reach_no_kernel(card, simt_build):
    kernel = card()
    with FakeTensorMode():
        assert dropout(torch.ones(4, 4), 0.5).shape == (4, 4)
        assert select_edges(torch.ones(4), torch.ones(4), torch.tensor([0, 4]), capacity=9).src.shape == (9,)
    assert not kernel.faults and not simt_build[1].launches


def test_a_compiled_graph_holds_the_op_alone_and_is_checked_when_it_runs(card):
    kernel, case, graphs = card("write"), batch([12]), []

    def scores(query, key):
        return select_edges(query, key, case.graph_ptr, seed=1, capacity=40).score

    compiled = torch.compile(scores, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    with pytest.warns(RuntimeWarning, match="select_edges gave a wrong"):
        found = compiled(case.query, case.key)
    assert len(graphs) == 1 and graphs[0].code.count("dgl_textssl.select_edges") == 1
    wanted = select_edges(case.query, case.key, case.graph_ptr, seed=1, capacity=40, backend="torch")
    torch.testing.assert_close(found, wanted.score)
    assert list(kernel.faults) == ["select_edges"]


def test_a_first_use_inside_a_capture_is_named_and_checked_later(card, monkeypatch, simt_build):
    kernel = card()
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="dropout kernel is captured before"):
        patch.setattr(kernel, "is_capturing", lambda: True)
        dropout(torch.ones(2, 2), 0.5)
    assert not kernel.faults and simt_build[1].launches == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dropout(torch.ones(2, 2), 0.5)
    assert kernel.faults == {"dropout": None}


@pytest.mark.parametrize("family", ["select_edges", "select_topk", "readout"])
def test_rounding_cannot_change_what_the_batches_select(cpu_module, monkeypatch, family):
    """A GPU's exponentials and logarithms are off by about 2e-7, and a right kernel must not be refused for that."""

    def selected():
        with backends.on_trial(CpuKernel(cpu_module)):
            results = [value.detach() for _, value in TRIALS[family](CPU, True)]
        if family == "readout":  # the gradient of feat shows which nodes had a maximum
            return [results[-3]]
        return [value for value in results if not value.is_floating_point()]

    wanted, floats, generator = selected(), trials.graphs.Graphs.floats, torch.Generator().manual_seed(0)

    def nudged(self, *shape):
        values = floats(self, *shape).detach()
        # Top-k's scores are exact, so only their size beside the noise can move. Elsewhere each value does.
        size = () if family == "select_topk" else values.shape
        step = 2.0**-17 * torch.randint(-1, 2, size, generator=generator)
        return (values.double() * (1 + step) if family == "select_topk" else values + step).requires_grad_()

    monkeypatch.setattr(trials.graphs.Graphs, "floats", nudged)
    if family == "select_topk":
        monkeypatch.setattr(backends, "choose", lambda *_: None)  # float64, in which the nudged scores are exact too
    for _ in range(4):
        torch.testing.assert_close(selected(), wanted, rtol=0, atol=1e-4)


def test_a_layer_that_must_be_fused_refuses_float64():
    graph, feat = document_graph("Oil rose. It fell."), torch.ones(4, 4, dtype=torch.float64)
    assert JointConv(4, 4).double()(graph, feat).dtype == torch.float64
    with pytest.raises(UnavailableError, match=r"no fused kernel for torch\.float64"):
        JointConv(4, 4, backend="fused").double()(graph, feat)
