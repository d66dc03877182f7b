"""search="approximate", with graphs counted as large from 300 nodes."""

from dataclasses import replace

import pytest
import torch

from dgl_textssl.errors import InputError, UnavailableError
from dgl_textssl.ops import knn_graph
from dgl_textssl.ops.topk import approximate
from tests.ops.topk_cases import at, batch, floats_at, gradients, plain, ranked_values, two_sets

BACKENDS = ["torch", "cpu"]
EXACT = {"rtol": 0, "atol": 0}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(approximate, "LARGE", 300)
    monkeypatch.setattr(approximate, "BLOCK", 1000)


def recall(found, wanted):
    return float((found[:, None] == wanted[:, :, None]).any(2)[wanted >= 0].float().mean())


def with_nearest_as_edges(case):
    index = case.run(plain, 1).index[:, 0]
    nearest = torch.stack([index, torch.arange(len(index))])[:, index >= 0]
    return replace(case, edges=torch.cat([case.edges, nearest], 1))


@pytest.mark.parametrize(
    "case",
    [batch([20, 600, 0, 400, 7], padding=2), two_sets([(9, 400), (350, 700), (400, 0)], padding=(1, 2), distance=True)],
    ids=["one-set", "two-sets"],
)
@pytest.mark.parametrize("noise", [0.0, 0.005])
def test_sources_are_different_candidates_with_true_scores_and_gradients(select, case, noise):
    case = with_nearest_as_edges(case)
    case, exact = case.with_gradients(), case.with_gradients(torch.float64)
    top, wanted = case.run(select, 6, noise=noise, search="approximate"), case.run(plain, 6, noise=noise)
    assert torch.equal(top.index < 0, wanted.index < 0)
    assert at(ranked_values(case, 0), top.index, 0).isfinite().all()
    ordered = top.index.sort().values
    assert ((ordered.diff() > 0) | (ordered[:, 1:] < 0)).all()
    assert 0.9 < recall(top.index, wanted.index) < 1
    assert (top.score[:, :-1] >= top.score[:, 1:])[top.index[:, 1:] >= 0].all() == (noise == 0)
    assert torch.equal(top.index[:9], wanted.index[:9])  # a small graph
    close = {"rtol": 1e-4, "atol": 1e-3, "check_dtype": False}
    floats = floats_at(exact, top.index)
    torch.testing.assert_close([*top, *gradients(case, top)], [*floats, *gradients(exact, floats)], **close)


def test_a_graph_repeats_in_any_batch_and_leaves_the_generator_alone():
    case, before = batch([310, 500]), torch.get_rng_state()
    top = case.run(plain, 4, noise=1.0, search="approximate")
    alone = case.alone(1).run(plain, 4, noise=1.0, search="approximate")
    torch.testing.assert_close([top.index[310:] - 310, top.score[310:]], list(alone[:2]), **EXACT)
    assert torch.equal(torch.get_rng_state(), before)
    assert recall(case.run(plain, 4, noise=1.0, seed=1, search="approximate").index, top.index) < 0.8


def test_a_node_whose_cells_hold_only_its_own_group_is_searched_exactly(monkeypatch):
    case = batch([600], width=2, degree=0)
    group = torch.arange(600) // 300
    points = case.query + 100 * group[:, None]
    case = replace(case, query=points, key=points, group=group, distance=True)
    monkeypatch.setattr(approximate, "MAX_COPIES", 4)
    with pytest.warns(RuntimeWarning, match="finds only about 0%"):
        assert torch.equal(case.run(plain, 3, search="approximate").index, case.run(plain, 3).index)


def test_the_cells_overlap_as_much_as_the_vectors_need():
    for width in 3, 12:
        x = torch.randn(2000, width, generator=torch.Generator().manual_seed(0)) + 1000
        found, wanted = (knn_graph(x, 8, search=search)[0].view(-1, 8) for search in ("approximate", "exact"))
        assert 0.94 < recall(found, wanted) < 1


@pytest.mark.filterwarnings("ignore:search=")
def test_equal_points():
    assert torch.equal(knn_graph(torch.zeros(400, 2), 2, search="approximate")[1], torch.arange(800) // 2)


def test_bad_values_and_a_capture_are_refused(monkeypatch):
    case = batch([400])
    with pytest.raises(InputError, match=r"key\[7, 0\] is nan"):
        replace(case, key=case.key.index_fill(0, torch.tensor(7), torch.nan)).run(plain, 2, search="approximate")
    monkeypatch.setattr(approximate, "is_capturing", lambda _: True)
    with pytest.raises(UnavailableError, match="cannot capture"):
        case.run(plain, 2, search="approximate")
