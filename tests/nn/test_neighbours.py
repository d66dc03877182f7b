"""With ``k`` the layer finds the true neighbours wherever the features lie, and at any scale."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl import EdgeSelector, Structure
from tests.ops.conftest import emulate, simt_build  # noqa: F401

NODES, K = 300, 5
PLACES = {
    "an offset": lambda x: x + 1e4,
    "two far clusters": lambda x: x + 1e4 * torch.randn(2, 8).repeat(NODES // 2, 1),
    "latitudes and longitudes": lambda x: torch.tensor([40.7, -74.0]) + 0.05 * x[:, :2],
    "huge": lambda x: 1e30 * x,
    "tiny": lambda x: 1e-30 * x,
}
WAYS = [("cpu", "auto"), ("cpu", "torch"), pytest.param("cuda", "fused", marks=pytest.mark.gpu)]


def chosen(selector, feat, batch=None):
    graph = selector.eval()(Structure.from_edge_index(None, len(feat), batch), feat).graph
    edge_index, weight = graph.to_edge_index()
    return edge_index[0].view(-1, K).cpu(), weight.view(-1, K).cpu()


@pytest.mark.parametrize(("device", "backend"), WAYS)
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("place", PLACES)
def test_the_neighbours_are_those_of_float64(place, metric, device, backend):
    torch.manual_seed(0)
    feat = PLACES[place](torch.randn(NODES, 8))
    exact = feat.double() / (feat.double().norm(dim=1, keepdim=True) if metric == "cosine" else 1)
    distance = (exact[:, None] - exact).norm(dim=2).fill_diagonal_(torch.inf)
    selector = EdgeSelector(feat.shape[1], k=K, metric=metric, backend=backend).to(device)
    index, weight = chosen(selector, feat.to(device).requires_grad_())
    true = distance.gather(1, index) <= distance.kthvalue(K, keepdim=True).values
    assert true.float().mean() > 0.99  # the rest differ by less than the features' own rounding
    assert all(each.isfinite().all() for each in torch.autograd.grad(weight[:, 0].sum(), list(selector.parameters())))


def test_the_cuda_code_finds_the_cpus_edges_in_far_clusters_and_among_zeros(emulate):  # noqa: F811
    torch.manual_seed(0)
    feat, selector = PLACES["two far clusters"](torch.randn(NODES, 8)), EdgeSelector(8, k=K)
    feat[-3:] = 0
    wanted, state = chosen(selector, feat), emulate()
    torch.testing.assert_close(*([part[:-3] for part in found] for found in (chosen(selector, feat), wanted)))
    assert state.launches


@settings(max_examples=20)
@given(st.sampled_from([1, 20, 400]), st.sampled_from([1e9, -1e4, 0.0]), st.booleans(), st.integers(0, 9))
def test_outliers_and_padding_change_no_euclidean_edge_or_weight(count, value, shuffled, seed):
    torch.manual_seed(seed)
    selector = EdgeSelector(3, k=K, metric="euclidean")
    selector.relation.data = 0.1 * torch.randn(3, 3)  # through it the centre matters too
    real = torch.randn(60, 3) + (0 if value else 100)
    order = torch.randperm(60 + count) if shuffled else torch.arange(60 + count)
    padded = torch.cat([real, torch.full((count, 3), value)])[order]
    batch = torch.arange(len(padded) + 60) >= len(padded)
    index, weight = chosen(selector, torch.cat([padded, 1e6 * real]), batch.long())
    wanted, rows = chosen(selector, real), order.argsort()[:60]
    assert (order[index[rows]] == wanted[0]).float().mean() > 0.98
    torch.testing.assert_close(weight[rows], wanted[1], atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["a constant largest feature", "equal sums"])
def test_two_outliers_change_no_euclidean_weight_where_rows_are_alike_in_size(kind, dtype):
    torch.manual_seed(0)
    real = torch.randint(-999, 999, (60, 3)).to(dtype) / 1024
    real[:, 2] = 4 - real[:, :2].abs().sum(1) if kind == "equal sums" else 50
    selector, far = EdgeSelector(3, k=K, metric="euclidean").to(dtype), torch.tensor([[1e6] * 3, [1e9] * 3])
    torch.testing.assert_close(chosen(selector, torch.cat([real, far]))[1][:60], chosen(selector, real)[1])


def test_a_node_of_zeros_is_a_source_with_a_cosine_of_zero():
    angle = torch.tensor([0.0, 1.4, 1.7, 2.0, 2.5, 3.0])
    feat = torch.cat([torch.stack([angle.cos(), angle.sin()], 1), torch.zeros(1, 2)])
    index, weight = chosen(EdgeSelector(2, k=K), feat)
    assert index[0].tolist() == [1, 6, 2, 3, 4]
    torch.testing.assert_close(weight[0], (2 * feat[index[0], 0]).softmax(0))
    torch.testing.assert_close(weight[6], torch.full((K,), 1 / K))
