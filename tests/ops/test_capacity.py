"""With a capacity: fixed shapes, padded input, no wait, and no silent overflow."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from dgl_textssl.errors import InputError, LimitError
from dgl_textssl.ops import select_edges
from dgl_textssl.ops.threshold import Settings, edge_capacity, sample
from tests.ops.cases import CASES, batch, padded

CASE = batch([30, 0, 12, 50])
NEVER = 10**9


def select_padded(query, key, graph_ptr, group, edges, seed, negative_slope, **settings):
    """As a training step calls the op."""
    return sample(query, key, graph_ptr, group, edges, seed, Settings(slope=negative_slope, raises=False, **settings))


def with_gradients(case, select, **options):
    """The result and both gradients. The loss has a gradient at the padding too."""
    case = case.with_gradients()
    result = case.run(select, **options)
    loss = result.score.sum() + result.prob.square().add(result.prob).sum() + result.edge_logit.sigmoid().sum()
    return *[field.detach() for field in result], *torch.autograd.grad(loss, (case.query, case.key))


def check_padding(select, case, room, nodes, edges, **options):
    src, dst, score, prob, edge_logit, *gradients = with_gradients(case, select, **options)
    wide = padded(case, nodes, edges)
    wanted = (
        *[F.pad(ids, (0, room), value=-1) for ids in (src, dst)],
        *[F.pad(floats, (0, room)) for floats in (score, prob)],
        torch.zeros(len(wide.edges[0])).masked_scatter(wide.edges[0] >= 0, edge_logit),
        *[F.pad(gradient, (0, nodes)) for gradient in gradients],
    )
    torch.testing.assert_close(with_gradients(wide, select, capacity=len(src) + room, **options), wanted)


@pytest.mark.parametrize("name", ["no graphs", "empty graphs", "no edges", "edges by dst", "threshold 1"])
@pytest.mark.parametrize("sampler", ["exhaustive", "skip"])
def test_the_eager_edges_and_then_padding(select, name, sampler):
    check_padding(select, CASES[name], 600, 5, 7, sampler=sampler)
    check_padding(select, CASES[name], 0, 0, 3, sampler=sampler)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors])
@given(st.lists(st.integers(0, 24), max_size=3), st.integers(0, 2**32), st.tuples(*[st.integers(0, 40)] * 3))
def test_any_padding(select, sizes, seed, padding):
    check_padding(select, batch(sizes, seed=seed), *padding, skip_from=12)


FAULTS = [
    ({"capacity": 10}, LimitError, r"selected \d+ edges, but its capacity is 10"),
    ({"capacity": 0}, LimitError, "capacity is 0"),
    ({"key": padded(CASE).key.roll(1)}, InputError, r"key\[0\] is inf"),
    ({"graph_ptr": torch.tensor([0, 30, 30, 42, 98])}, InputError, "end at or before the number of nodes, 97"),
    ({"edges": torch.tensor([[91], [92]])}, InputError, "out of range"),
    ({"edges": torch.tensor([[92], [91]])}, InputError, "out of range"),
    ({"edges": torch.tensor([[-1], [3]])}, InputError, "out of range"),
    ({"edges": torch.tensor([[3], [-1]])}, InputError, "out of range"),
]


@pytest.mark.parametrize("backend", ["torch", "fused"])
@pytest.mark.parametrize(("change", "error", "message"), FAULTS)
def test_a_cpu_raises(cpu_module, backend, change, error, message):
    with pytest.raises(error, match=message):
        padded(CASE).run(select_edges, backend=backend, **{"capacity": 200, **change})


@pytest.mark.parametrize("change", [fault[0] for fault in FAULTS])
def test_the_cuda_kernel_cannot_raise_and_gives_nan(emulate, change):
    state, options = emulate(), {"capacity": 200, **change}
    src, dst, *floats = padded(CASE).run(select_edges, **options)
    assert src.tolist() == dst.tolist() == [0] * options["capacity"]
    assert torch.cat(floats).isnan().all()
    assert state.waits == 0


@pytest.mark.parametrize("skip_from", [40, NEVER])
def test_select_padded_gives_nan_instead(select, skip_from):
    for change, _, _ in FAULTS:
        options = {"capacity": 200, "skip_from": skip_from, **change}
        case = replace(padded(CASE), key=options.pop("key", padded(CASE).key))
        src, dst, *floats = with_gradients(case, partial(select, op=select_padded), **options)
        assert src.tolist() == dst.tolist() == [0] * options["capacity"]
        assert torch.cat(floats).isnan().all()


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors])
@given(st.data())
def test_no_offset_or_id_takes_the_cuda_kernel_out_of_bounds(emulate, data):
    """The emulator's guard pages and sanitizer would end the process."""
    emulate(data.draw(st.booleans()))
    ids = [each.clone() for each in (CASE.graph_ptr, *CASE.edges)]
    wild = st.sampled_from([-(2**63), -2, 93, 2**31, 2**32 + 5, 2**63 - 1])
    for _ in range(data.draw(st.integers(1, 3))):
        spoiled = ids[data.draw(st.integers(0, 2))]
        spoiled[data.draw(st.integers(0, 4))] = data.draw(wild)
    case = replace(CASE, graph_ptr=ids[0], edges=tuple(ids[1:]))
    src, dst, *floats = with_gradients(
        case, select_edges, capacity=150, skip_from=data.draw(st.sampled_from([0, 40, NEVER]))
    )
    assert not src.any() and not dst.any() and torch.cat(floats).isnan().all()


def test_one_edge_too_many(select):
    count, run = len(CASE.run(select).src), partial(CASE.run, partial(select, op=select_padded), skip_from=NEVER)
    assert run(capacity=count).prob.isfinite().all()
    assert run(capacity=count - 1).prob.isnan().all()


@pytest.mark.parametrize("threshold", [0, 0.01, 0.5, 0.9, 1])
def test_edge_capacity_holds_the_edges(threshold):
    case, capacity = batch([300], sentence=None, degree=0, threshold=threshold), edge_capacity(300, 0.5, threshold)
    assert capacity / 5 <= max(len(case.run(select_edges, seed=seed).src) for seed in range(10)) <= capacity
    assert edge_capacity(10_000, 0.5, 0.5) == 10_800


def check_shapes(query, key, graph_ptr, seed):
    result = select_edges(query, key, graph_ptr, edges=(graph_ptr, graph_ptr), seed=seed, capacity=33)
    assert [field.shape for field in result] == [(33,)] * 4 + [(3,)]
    assert torch.autograd.grad(result.prob.sum(), (query, key))[1].shape == (9,)


@pytest.mark.parametrize("seed", [None, 3])
def test_fake_and_meta_tensors(seed):
    for context in FakeTensorMode(), torch.device("meta"):
        with context:
            check_shapes(*torch.randn(2, 9, requires_grad=True), torch.zeros(3, dtype=torch.int64), seed)


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_to_one_graph(dynamic):
    def run(query, key, **options):
        return select_edges(2 * query, key, capacity=2 * query.shape[0], **options)

    torch.compiler.reset()
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for case in padded(CASE), padded(batch([7, 9])):
        torch.testing.assert_close(with_gradients(case, compiled), with_gradients(case, run))
