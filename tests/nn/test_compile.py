"""The layer on a ``Structure`` under ``torch.compile(fullgraph=True)``."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from dgl_textssl import SparseStructureLayer, Structure

pytestmark = pytest.mark.skipif(torch.__version__ < "2.10", reason="before that, the layer is a graph break")
CASES = [({"k": 3, "noise": 0.5}, True), ({"k": 3, "metric": "euclidean"}, False), ({}, True), ({}, False)]


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def batch_of(sizes, device="cpu"):
    """Each graph is a path, whose nodes share a group in twos."""
    batch = torch.repeat_interleave(torch.tensor(sizes, device=device))
    src = (batch[1:] == batch[:-1]).nonzero()[:, 0]
    group = torch.arange(len(batch), device=device) // 2
    graph = Structure.from_edge_index(torch.stack([src, src + 1]), len(batch), batch, group=group)
    return graph, torch.randn(len(batch), 6, device=device, requires_grad=True)


class Stack(torch.nn.Module):
    def __init__(self, depth=1, **options):
        super().__init__()
        self.layers = torch.nn.ModuleList(SparseStructureLayer(6, 6, activation=None, **options) for _ in range(depth))

    def forward(self, graph, feat):
        for layer in self.layers:
            graph, feat, reg_loss = layer(graph, feat, 7 if self.training else None)
        return graph, feat, reg_loss


def results(model, graph, feat):
    graph, out, reg_loss = model(graph, feat)
    edge_index, weight = graph.to_edge_index()
    loss = out.square().sum() + weight.square().sum() + reg_loss
    return edge_index, weight, out, reg_loss, *torch.autograd.grad(loss, [feat, *model.parameters()])


def assert_as_eager(compiled, model, *inputs):
    torch.testing.assert_close(results(compiled, *inputs), results(model, *inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("options", "training"), CASES, ids=str)
def test_it_is_one_graph_with_the_eager_results(options, training):
    model = Stack(**options).train(training)
    assert_as_eager(torch.compile(model, backend="aot_eager", fullgraph=True), model, *batch_of([9, 2, 14]))


@pytest.mark.parametrize("k", [3, None])
def test_batches_of_other_sizes_are_compiled_once_more(k):
    model, counter = Stack(2, k=k), CompileCounterWithBackend("eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for sizes in [9, 12], [5, 20, 8], [7, 7, 30, 11]:
        assert_as_eager(compiled, model, *batch_of(sizes))
    assert counter.frame_count == 2


def test_an_eager_layer_takes_a_compiled_ones_graph_and_nan_passes():
    first, second, (graph, feat) = Stack(k=3).eval(), Stack().eval(), batch_of([9, 2])
    compiled = torch.compile(first, backend="eager", fullgraph=True)
    with torch.no_grad():
        torch.testing.assert_close(second(*compiled(graph, feat)[:2])[1], second(*first(graph, feat)[:2])[1])
        assert compiled(graph, feat.index_fill(0, torch.tensor(3), torch.nan))[1].isnan().all()


@pytest.mark.gpu
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("k", [3, None])
def test_on_a_card_inductor_gives_the_eager_results(k, training):
    model = Stack(k=k).cuda().train(training)
    assert_as_eager(torch.compile(model, fullgraph=True), model, *batch_of([9, 2, 60], "cuda"))
