"""select_topk inside autograd, torch.compile and a CUDA graph, and what only its CUDA kernel does."""

from dataclasses import replace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from dgl_textssl.ops import select_topk
from dgl_textssl.ops.topk import library
from tests.ops.test_replay import RealGraph
from tests.ops.topk_cases import assert_right, batch, gradients, plain, select_with

BACKENDS = ["simt-ascending"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CASE = batch([9, 0, 3], width=3)


def floats(query, key, **options):
    return replace(CASE, query=query, key=key).run(plain, 3, **{"noise": 1.0, **options})[1:]


def loss(query, key, **options):
    score, weight = floats(2 * query, key, **options)
    return (score * weight).sum()


def value_and_gradients(function, device):
    inputs = [values.to(device, copy=True).requires_grad_() for values in (CASE.query, CASE.key)]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        value = function(*inputs)
        return value, torch.autograd.grad(value, inputs)


def test_first_and_second_derivatives_against_finite_differences():
    case = CASE.with_gradients(torch.float64)
    assert torch.autograd.gradcheck(floats, (case.query, case.key), fast_mode=True)
    assert torch.autograd.gradgradcheck(floats, (case.query, case.key), fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_has_second_derivatives_and_one_tensor_may_be_both_inputs(device):
    def total(values):
        return loss(values, values)

    def gradient(values):
        return torch.autograd.functional.vjp(total, values)[1]

    point, step = CASE.key.to(device).double(), CASE.query.to(device).double()
    wanted = (gradient(point + 1e-6 * step) - gradient(point - 1e-6 * step)) / 2e-6
    assert wanted.abs().max() > 1
    found = torch.autograd.functional.hvp(total, point.float(), step.float())[1]
    torch.testing.assert_close(found, wanted.float(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("backend", "group"), [("torch", CASE.group), ("auto", None)], ids=["torch", "auto"])
@pytest.mark.skipif(not hasattr(torch.library, "opcheck"), reason="opcheck came with torch 2.4")
def test_opcheck(backend, group, device):
    query, key = (values.to(device, copy=True).requires_grad_() for values in (CASE.query, CASE.key))
    arguments = query, key, CASE.graph_ptr, group, *CASE.edges.clone(), CASE.seed, 3, 0.5, backend, True
    assert set(torch.library.opcheck(torch.ops.dgl_textssl.select_topk.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{"seed": None}, {"seed": 5, "noise": 0.0}], ids=["drawn", "no-noise"])
def test_under_a_compiled_parent(options, device):
    def parent(query, key):
        score, weight = select_topk(2 * query, key, CASE.graph_ptr, 3, **{"noise": 1.0, **options})[1:]
        return (score * weight).sum()

    torch.compiler.reset()
    found = value_and_gradients(torch.compile(parent, backend="aot_eager", fullgraph=True), device)
    torch.testing.assert_close(found, value_and_gradients(parent, device))


@pytest.mark.parametrize("device", DEVICES)
def test_checkpointing_replays_the_noise(device):
    found = value_and_gradients(lambda *inputs: checkpoint(loss, *inputs, seed=None, use_reentrant=False), device)
    torch.testing.assert_close(found, value_and_gradients(lambda *inputs: loss(*inputs, seed=None), device))


def test_keys_made_in_inference_mode_can_be_trained_against():
    with torch.inference_mode():
        key = CASE.key.clone()
    query = CASE.query.clone().requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(loss(query, key), query)[0], value_and_gradients(loss, "cpu")[1][0])


def test_a_large_graph_whose_columns_are_split_between_blocks(select):
    """Beside an empty graph, which halves the mean size, the same graph is not split."""
    case = batch([1030], width=2, degree=1, padding=2)
    top = assert_right(select, case, 2, 0.5)
    whole = replace(case, graph_ptr=case.graph_ptr[[0, 1, 1]], seed=case.seed.repeat(2))
    torch.testing.assert_close(top, whole.run(select, 2, noise=0.5), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_the_cuda_kernel_answers_a_bad_value_with_nan_and_works_on(request, device):
    if device == "cpu":
        request.getfixturevalue("emulate")()
    query, key = CASE.query.to(device), CASE.key.to(device)
    assert all(each.isnan().all() for each in floats(query / 0, key))
    assert all(each.isfinite().all() for each in floats(query, key))


def test_the_cuda_kernel_answers_short_offsets_that_it_alone_reads_with_nan(select, monkeypatch):
    monkeypatch.setattr(library, "check_end", lambda *_: None)
    top = select(CASE.query, CASE.key, [0, 9], op=select_with, k=2, padded=False, raises=False)
    assert top.weight.isnan().all()


def tensors(case):
    return case.query, case.key, case.graph_ptr, case.group, case.edges, case.seed


def both_passes(query, key, graph_ptr, group, edges, seed):
    top = select_with(query, key, graph_ptr, 4, group=group, edges=edges, noise=1.0, seed=seed, raises=False)
    return *[field.detach() for field in top], *torch.autograd.grad(top.weight, (query, key), top.score.detach())


@pytest.mark.parametrize("device", DEVICES)
def test_a_cuda_graph_replays_other_batches_and_recovers_from_a_failed_one(request, device):
    first, second = batch([30, 20, 10], degree=1), batch([5, 0, 40], degree=1, padding=15, seed=1)
    inputs = [each.to(device, copy=True).requires_grad_(each.is_floating_point()) for each in tensors(first)]
    graph = (RealGraph if device == "cuda" else request.getfixturevalue("record"))(both_passes, *inputs)
    assert device == "cuda" or graph.launches == ["kernel"] * 7
    inputs[1].detach()[5] = torch.nan
    assert all(each.isnan().all() for each in graph.replay()[1:])
    for case in second, first:
        for tensor, new in zip(inputs, tensors(case), strict=True):
            tensor.detach().copy_(new)
        torch.testing.assert_close(graph.replay(), both_passes(*inputs), rtol=0, atol=0)


def test_the_cuda_gradients_do_not_depend_on_the_order_of_threads(emulate):
    case, found = batch([60], width=4).with_gradients(), []
    for descending in False, True:
        emulate(descending)
        found.append(gradients(case, case.run(plain, 8)))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.gpu
def test_a_gpu_repeats_itself_and_agrees_with_float64_on_large_graphs():
    case = batch([3000, 200, 1], width=64).with_gradients()

    def on_gpu(query, key, graph_ptr, **options):
        top = plain(query.cuda(), key.cuda(), graph_ptr, backend="fused", **options)
        return top._make(field.cpu() for field in top)

    first = assert_right(on_gpu, case, 8, 1.0)
    tops = [case.run(on_gpu, 8, noise=1.0) for _ in range(10)]
    for top in tops:
        torch.testing.assert_close([*top, *gradients(case, top)], [*first, *gradients(case, tops[0])], rtol=0, atol=0)
