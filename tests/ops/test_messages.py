"""The two ways in which the CUDA code of ``gather_messages`` sums the degrees."""

import pytest
import torch

from dgl_textssl.ops.messages import gather_messages


def random_kinds(nodes, edges, device="cpu"):
    torch.manual_seed(0)
    return [(*torch.randint(nodes, (2, count), device=device), torch.rand(count, device=device)) for count in edges]


@pytest.mark.parametrize(("edges", "launches"), [((9000, 500), 2), ((2**16, 1), 3)])
def test_few_edges_need_two_launches_and_many_three(record, poison, edges, launches):
    feat, kinds = torch.randn(1100, 2), random_kinds(1100, edges)
    graph = record(gather_messages, feat, kinds)
    assert graph.launches.count("kernel") == launches
    torch.testing.assert_close(graph.replay(), gather_messages(feat, kinds, "torch"))


@pytest.mark.gpu
@pytest.mark.parametrize("edges", [(40_000, 20_000), (200_000, 100_000)])
def test_no_sum_of_degrees_races_with_their_clearing(edges):
    feat, kinds = torch.randn(12_800, 64, device="cuda"), random_kinds(12_800, edges, "cuda")
    expected = gather_messages(feat, kinds, "torch")
    for _ in range(50):
        torch.testing.assert_close(gather_messages(feat, kinds, "fused"), expected)
