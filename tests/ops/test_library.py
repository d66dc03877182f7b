"""The op inside autograd, checkpointing and torch.compile."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from dgl_textssl.ops import select_edges
from tests.ops.cases import batch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CASE = batch([9, 0, 5], sentence=3, degree=2)


def loss(query, key, **options):
    result = CASE.run(select_edges, query=query, key=key, **options)
    return (result.prob * key[result.src]).sum() + result.score.square().sum() + result.edge_logit.sigmoid().sum()


def value_and_gradients(function, device="cpu"):
    inputs = [values.to(device).clone().requires_grad_() for values in (CASE.query, CASE.key)]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        value = function(*inputs)
        return value, torch.autograd.grad(value, inputs)


@pytest.mark.parametrize("sampler", ["exhaustive", "skip"])
def test_gradcheck(sampler):
    """The skip sampler's bounds are rounded, so its edges and u stay frozen under so small a change."""
    case = CASE.with_gradients(torch.float64)

    def floats(query, key):
        return case.run(select_edges, query=query, key=key, sampler=sampler, threshold=0.3)[2:]

    assert torch.autograd.gradcheck(floats, (case.query, case.key))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["torch", "auto"])
@pytest.mark.parametrize("capacity", [None, 40])
@pytest.mark.skipif(not hasattr(torch.library, "opcheck"), reason="opcheck came with torch 2.4")
def test_opcheck(poison, backend, device, capacity):
    """opcheck compares the saved bytes too, and ``poison`` gives the unused ones a value."""
    query, key = (values.to(device).clone().requires_grad_() for values in (CASE.query, CASE.key))
    arguments = (
        query,
        key,
        CASE.graph_ptr,
        CASE.group,
        *CASE.edges,
        CASE.seed,
        0.5,
        0.5,
        0.2,
        7,
        backend,
        capacity,
        True,
    )
    assert set(torch.library.opcheck(torch.ops.dgl_textssl.select_edges.default, arguments).values()) == {"SUCCESS"}


def test_the_operator_answers_as_a_program_exported_by_0_2_0_expects():
    """Such a program passes these arguments by position and takes eleven results apart, though it uses only five."""
    inputs = CASE.query, CASE.key, CASE.graph_ptr, CASE.group, *CASE.edges, CASE.seed
    edge_logit, *picked = torch.ops.dgl_textssl.select_edges(*inputs, 0.5, 0.5, 0.2, 512, "auto", 40, False)
    assert len(picked) == 10
    torch.testing.assert_close((*picked[:4], edge_logit), tuple(CASE.run(select_edges, capacity=40)), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("seed", [None, 2**63 + 5, CASE.seed], ids=["drawn", "int", "tensor"])
@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")  # it must stay out of the operator
def test_under_a_compiled_parent(seed, fullgraph, device):
    def parent(query, key):
        return loss(2 * query, key, seed=seed)

    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=fullgraph):
        found = value_and_gradients(torch.compile(parent, backend="aot_eager", fullgraph=fullgraph), device)
    torch.testing.assert_close(found, value_and_gradients(parent, device))


@pytest.mark.parametrize("device", DEVICES)
def test_checkpointing_replays_the_noise(device):
    found = value_and_gradients(lambda *inputs: checkpoint(loss, *inputs, seed=None, use_reentrant=False), device)
    torch.testing.assert_close(found, value_and_gradients(lambda *inputs: loss(*inputs, seed=None), device))


def test_nothing_of_size_n_squared_is_saved():
    case, saved = batch([500]).with_gradients(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()), lambda _: None):
        case.run(select_edges, sampler="exhaustive")
    assert max(saved) < 200 * (500 + len(case.edges[0]) // 5)


def test_ids_made_in_inference_mode_can_be_trained_on():
    with torch.inference_mode():
        group = CASE.group.clone()
        assert len(CASE.run(select_edges).src) > 0
    torch.testing.assert_close(value_and_gradients(lambda *xs: loss(*xs, group=group)), value_and_gradients(loss))


def test_changing_the_edges_before_backward_is_an_error():
    case = batch([9]).with_gradients()
    result = case.run(select_edges)
    case.edges[0].add_(1000)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.prob.sum().backward()


def test_second_derivatives_against_finite_differences():
    case = CASE.with_gradients(torch.float64)

    def floats(query, key):
        return case.run(select_edges, query=query, key=key, threshold=0.3)[2:]

    assert torch.autograd.gradgradcheck(floats, (case.query, case.key), fast_mode=True)


def test_a_linear_loss_has_a_second_derivative_and_one_tensor_may_be_both_inputs():
    def total(values):
        return CASE.run(select_edges, query=values, key=values).edge_logit.sum()

    def gradient(values):
        return torch.autograd.functional.vjp(total, values)[1]

    point, step = CASE.key.double(), CASE.query.double()
    wanted = (gradient(point + 1e-6 * step) - gradient(point - 1e-6 * step)) / 2e-6
    assert wanted.abs().max() > 1
    found = torch.autograd.functional.hvp(total, CASE.key, CASE.query)[1]
    torch.testing.assert_close(found, wanted.float(), rtol=1e-3, atol=1e-3)
