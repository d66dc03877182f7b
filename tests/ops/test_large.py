"""Graphs too large for the dense equations."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from dgl_textssl.ops import select_edges
from tests.ops.cases import Case, batch

BACKENDS = ["torch", "cpu", "simt-ascending"]
NODES = 70_000  # n^2 is past 2^32, and a quadratic path would not finish


def codes(result):
    return result.dst * 2**32 + result.src


@pytest.mark.parametrize("sentence", [20, NODES - 3], ids=["sentences", "one dominant group"])
def test_a_book_is_one_graph(select, sentence):
    case = batch([NODES], sentence=sentence, degree=0).with_gradients()
    result = case.run(select)
    assert abs(len(result.src) - NODES) < 5 * NODES**0.5  # each row's chances sum to 1
    assert (codes(result).diff() > 0).all()
    assert (case.group[result.src] != case.group[result.dst]).all()

    # Some rows in full, from all through the graph.
    sample = torch.linspace(0, len(result.src) - 1, 12).long()
    src, dst = result.src[sample], result.dst[sample]
    logit = F.leaky_relu(case.query.double()[dst, None] + case.key.double(), 0.2)
    score = logit.masked_fill(case.group[dst, None] == case.group, -torch.inf).softmax(1)[torch.arange(12), src]
    torch.testing.assert_close(result.score[sample], score.float(), rtol=1e-5, atol=0)
    found, wanted = (
        torch.autograd.grad(values.log().sum(), (case.query, case.key)) for values in (result.score[sample], score)
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("ordered", [False, True])
def test_many_edges_and_scattered_groups_in_graphs_of_both_samplers(select, ordered):
    case = batch([2500, 40, 700, 1, 300], degree=19)
    order = (case.edges[1] * 4000 + case.edges[0]).argsort() if ordered else slice(None)
    group = (torch.arange(len(case.key)) * 7 % 300 - 150) * 2**55
    case = replace(case, group=group, edges=tuple(ids[order] for ids in case.edges))
    outcomes = []
    for function in select, partial(select_edges, backend="torch"):
        own = case.with_gradients()
        result = own.run(function)
        gradients = torch.autograd.grad(result.prob.sum() + result.edge_logit.mean(), (own.query, own.key))
        outcomes.append((*result, *gradients))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("threshold", [0.5, 0.001])
@pytest.mark.parametrize("spacing", [1, 2**32], ids=["narrow groups", "wide groups"])
def test_the_exhaustive_sampler_around_its_stages(select, threshold, spacing):
    """The CUDA kernel holds 512 columns at once, and sources 512 apart share a bit of its set of edges."""
    case = batch([7, 512, 1030], sentence=None, degree=2, threshold=threshold)
    nodes, (src, dst) = torch.arange(len(case.key)), case.edges
    far = nodes[519:1000]
    edges = torch.cat([src, far + 513, far + 516]), torch.cat([dst, far, far])
    case = replace(case, group=nodes % 4 * spacing, edges=edges)
    outcomes = []
    for function in select, partial(select_edges, backend="torch"):
        own = case.with_gradients()
        result = own.run(function, sampler="exhaustive")
        gradients = torch.autograd.grad(result.prob.mean() + result.edge_logit.mean(), (own.query, own.key))
        outcomes.append((*result, *gradients))
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("sizes", [[1023, 1024, 0, 1025, 2], [3, 2048, 1021, 3100]])
def test_graphs_that_end_around_the_scans_segments(select, sizes):
    """The CUDA scan takes 1,024 nodes a block. A graph's place in the batch must not matter."""

    def outcome(function, case):
        case = case.with_gradients()
        result = case.run(function, skip_from=3)
        return *result, *torch.autograd.grad(result.score.log().sum(), (case.query, case.key))

    case = batch(sizes, sentence=300, degree=0)
    whole = outcome(select, case)
    torch.testing.assert_close(whole, outcome(partial(select_edges, backend="torch"), case), rtol=1e-4, atol=1e-4)
    nodes = slice(*case.graph_ptr[3:5])
    alone = Case(case.query[nodes], case.key[nodes], [0, sizes[3]], case.group[nodes], None, case.seed[3:4])
    torch.testing.assert_close(outcome(select, alone)[-1], whole[-1][nodes])


@pytest.mark.parametrize("scale", [1e-20, 1e20, torch.inf, torch.nan])
def test_gradients_scale_with_the_loss(select, scale):
    """Mixed precision relies on this, and on seeing an overflow."""
    case = batch([40, 600]).with_gradients()
    total = case.run(select).prob.sum()
    (plain,), (scaled,) = (torch.autograd.grad(total * by, case.key, retain_graph=True) for by in (1, scale))
    if scale < torch.inf:
        torch.testing.assert_close(scaled / scale, plain, rtol=1e-4, atol=1e-5)
    else:
        assert not scaled.isfinite().any()


def test_long_walks_land_where_float64_lands(select):
    case = batch([20_000], sentence=700, degree=1, spread=2)
    found = codes(case.run(select))
    wanted = codes(case.with_gradients(torch.float64).run(select_edges, backend="torch"))
    assert (~torch.isin(found, wanted)).sum() + (~torch.isin(wanted, found)).sum() <= 6


def test_a_last_bit_change_to_tied_keys_moves_almost_no_edge(select):
    case = batch([3000], sentence=20)
    case = replace(case, key=case.key.round())
    nudged = case.key.nextafter(torch.where(torch.arange(3000) % 3 == 0, torch.inf, -torch.inf))
    before, after = codes(case.run(select)), codes(case.run(select, key=nudged))
    assert (~torch.isin(before, after)).sum() <= 2


@pytest.mark.parametrize("sampler", ["exhaustive", "skip"])
def test_a_long_row_of_equal_weights_keeps_its_precision(select, sampler):
    key = torch.tensor([0, -0.1, *[-0.4] * 1498])
    result = select(torch.ones(1500), key, [0, 1500], seed=0, sampler=sampler)
    weight = key.double().exp()
    wanted = weight[result.src] / (weight.sum() - weight[result.dst])
    torch.testing.assert_close(result.score, wanted.float(), rtol=3e-6, atol=0)
