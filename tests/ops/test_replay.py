"""The op inside a CUDA graph: on the emulator through replay.py, and on a GPU where there is one."""

import pytest
import torch

from dgl_textssl.errors import InputError, UnavailableError
from dgl_textssl.ops import select_edges
from tests.ops.cases import batch, padded

# Two batches with 300 nodes, 3 graphs and 2,700 edges, padding included.
FIRST, SECOND = padded(batch([90, 110, 100], degree=9), 0, 0), padded(batch([170, 0, 80], degree=9, seed=1), 50, 450)


def tensors(case):
    return case.query, case.key, case.graph_ptr, case.group, *case.edges, case.seed


def inputs_on(device):
    return [tensor.to(device, copy=True).requires_grad_(tensor.is_floating_point()) for tensor in tensors(FIRST)]


def load(inputs, case):
    for tensor, new in zip(inputs, tensors(case), strict=True):
        tensor.detach().copy_(new)


def both_passes(query, key, graph_ptr, group, src, dst, seed, **options):
    options = {"temperature": 0.5, "threshold": 0.5, "negative_slope": 0.2, "backend": "fused", **options}
    result = select_edges(
        query, key, graph_ptr, group=group, edges=(src, dst), seed=seed, **{"capacity": 400, **options}
    )
    gradients = torch.autograd.grad(result.prob, (query, key), result.score.detach())
    return *[field.detach() for field in result], *gradients


class RealGraph:
    def __init__(self, function, *arguments, **options):
        function(*arguments, **options)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result = function(*arguments, **options)

    def replay(self):
        self.graph.replay()
        return self.result


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def capture(request):
    """A way to capture a function, and the first batch on its device."""
    return RealGraph if request.param == "cuda" else request.getfixturevalue("record"), inputs_on(request.param)


@pytest.mark.parametrize("skip_from", [100, 301])
def test_a_replay_on_another_batch(capture, skip_from):
    record, inputs = capture
    graph = record(both_passes, *inputs, skip_from=skip_from)
    for case in SECOND, FIRST:
        load(inputs, case)
        torch.testing.assert_close(graph.replay(), both_passes(*inputs, skip_from=skip_from), rtol=0, atol=0)


def test_a_replay_recovers_from_a_failed_one(capture):
    record, inputs = capture
    graph = record(both_passes, *inputs, skip_from=301)
    inputs[1].detach()[5] = torch.nan
    assert graph.replay()[3].isnan().all()
    load(inputs, SECOND)
    torch.testing.assert_close(graph.replay(), both_passes(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["counter", "drawn", "int"])
def test_only_an_int_seed_freezes_the_noise(capture, kind):
    record, inputs = capture
    counter = inputs.pop().new_zeros(())
    graph = record(lambda: both_passes(*inputs, {"counter": counter.add_(1), "drawn": None, "int": 7}[kind]))
    assert torch.equal(graph.replay()[0].clone(), graph.replay()[0]) == (kind == "int")


def test_both_passes_take_seven_launches(record):
    graph = record(both_passes, *inputs_on("cpu")[:6], torch.tensor(5), skip_from=301)
    assert graph.launches == ["kernel"] * 7


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0]),
        lambda x: x.tolist(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x.unique(),
        lambda x: x + torch.tensor([1.0, 2.0]),
        lambda x: select_edges(x, x, torch.arange(3), seed=0),
    ],
)
def test_the_recorder_refuses_waits(record, wait):
    from tests.ops.replay import Waited

    with pytest.raises(Waited):
        record(wait, torch.ones(2))


def test_the_recorder_replays_a_training_step(record):
    def training():
        torch.manual_seed(0)
        model, feat = torch.nn.Linear(4, 2), torch.randn(300, 4)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, foreach=True)

        def step():
            optimiser.zero_grad()
            select_edges(*model(feat).unbind(1), FIRST.graph_ptr, seed=1, capacity=400).prob.sum().backward()
            optimiser.step()

        step()
        return model, feat, step

    (eager, eager_feat, eager_step), (captured, feat, step) = training(), training()
    eager_step()
    graph = record(step)
    for _ in range(2):
        eager_feat.copy_(feat.normal_())
        eager_step()
        graph.replay()
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    ("options", "on_host", "error", "message"),
    [
        ({"capacity": None}, False, InputError, "Pass capacity"),
        ({}, True, InputError, "to the GPU before the capture"),
        ({"backend": "torch"}, False, UnavailableError, "cannot capture"),
    ],
)
def test_what_cannot_be_captured_says_so(options, on_host, error, message):
    inputs = inputs_on("cuda")
    inputs[2] = inputs[2].cpu() if on_host else inputs[2]
    with pytest.raises(error, match=message):
        RealGraph(both_passes, *inputs, **options)


@pytest.mark.gpu
def test_compiled_into_a_cuda_graph():
    def probs(query, key, graph_ptr, seed):
        return select_edges(2 * query, key, graph_ptr, seed=seed, capacity=400).prob

    inputs, compiled = inputs_on("cuda"), torch.compile(probs, mode="reduce-overhead", fullgraph=True)
    for case in FIRST, SECOND, FIRST, SECOND:  # it records on the second call
        load(inputs, case)
        results = [function(*inputs[:3], inputs[6]) for function in (compiled, probs)]
        torch.testing.assert_close(*[(each, *torch.autograd.grad(each.sum(), inputs[:2])) for each in results])
