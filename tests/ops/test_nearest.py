"""nearest on dense batches, and what all searches by distance share: any scale, and equal points."""

import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_textssl.errors import InputError
from dgl_textssl.ops import knn, knn_graph, nearest
from dgl_textssl.ops.topk.neighbours import select_nearest
from tests.ops.test_knn import points
from tests.ops.test_replay import RealGraph

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=[*DEVICES, "simt"])
def device(request):
    if request.param == "simt":
        request.getfixturevalue("emulate")()
    return "cuda" if request.param == "cuda" else "cpu"


def by_distance(query, key, graph_ptr, k, cosine=False, **settings):
    return select_nearest(query, key, torch.tensor(graph_ptr), None, k, cosine, **settings)


def dense(x, k, among=None, mask=None, among_mask=None, loop=False, cosine=False):
    mask = torch.ones(x.shape[:2], dtype=torch.bool) if mask is None else mask
    keys, key_mask = (x, mask) if among is None else (among, among_mask)
    x, keys = x.double().nan_to_num()[:, :, None], keys.double().nan_to_num()[:, None]
    far = 1 - torch.cosine_similarity(x, keys, dim=3) if cosine else (x - keys).square().sum(3)
    barred = ~mask[:, :, None] | (False if key_mask is None else ~key_mask[:, None])
    if among is None and not loop:
        barred = barred | torch.eye(far.shape[1], dtype=torch.bool)
    far, index = torch.nn.functional.pad(far.masked_fill(barred, torch.inf), (0, k), value=torch.inf).sort(stable=True)
    return index[..., :k].masked_fill(far[..., :k].isinf(), -1), far[..., :k]


@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    sizes=st.tuples(st.integers(0, 3), st.integers(0, 9), st.integers(0, 9)),
    k=st.integers(1, 10),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_any_batch_against_float64(device, sizes, k, flags):
    (graphs, n, m), (two_sets, masked, among_masked, loop, cosine) = sizes, flags
    given = {"x": points(graphs, n, 3)} | ({"among": points(graphs, m, 3, seed=1)} if two_sets else {})
    floats = list(given.values())
    for name, wanted, values in zip(("mask", "among_mask"), (masked, among_masked), floats, strict=False):
        if wanted:
            given[name] = values[..., 0] < 0.5
            values[~given[name]] = torch.nan
        values.requires_grad_()
    wanted = dense(k=k, loop=loop, cosine=cosine, **given)
    found = nearest(k=k, loop=loop, cosine=cosine, **{name: each.to(device) for name, each in given.items()})
    close = {"rtol": 1e-4, "atol": 1e-5, "check_dtype": False, "check_device": False}
    torch.testing.assert_close(found, wanted, **close)
    gradients = [torch.autograd.grad(far[index >= 0].sin().sum(), floats) for index, far in (found, wanted)]
    torch.testing.assert_close(*gradients, **close)


def test_one_graph_needs_no_batch_axis():
    x = points(7, 2)
    torch.testing.assert_close(
        nearest(x, 3, mask=x[:, 0] < 1), [each[0] for each in nearest(x[None], 3, mask=x[None, :, 0] < 1)]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(4)}, r"x must be floats of shape \[graphs, points, features\]"),
        ({"among": torch.ones(3, 4, 2)}, "the same graphs and features"),
        ({"among": torch.ones(2, 4, 3)}, "the same graphs and features"),
        ({"mask": torch.ones(2, 4)}, r"mask must be bools of shape \[2, 4\]"),
        ({"among_mask": torch.ones(2, 4, dtype=torch.bool)}, "among must be"),
        ({"k": 0}, "k must be"),
        ({"x": torch.full((2, 4, 2), torch.nan)}, "is nan"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises(InputError, match=message):
        nearest(**{"x": torch.ones(2, 4, 2), "k": 1, **change})


def both_passes(x, mask):
    index, distance = nearest(x, 3, mask=mask)
    return index, distance.detach(), *torch.autograd.grad(distance.masked_fill(index < 0, 0).sum(), x)


@pytest.mark.parametrize("device", DEVICES)
def test_a_cuda_graph_replays_other_points_and_survives_a_nan(request, device):
    x, mask = points(2, 140, 2).to(device).requires_grad_(), (points(2, 140, seed=1) < 2).to(device)
    graph = (RealGraph if device == "cuda" else request.getfixturevalue("record"))(both_passes, x, mask)
    x.detach()[mask] = torch.nan
    index, distance, _ = graph.replay()
    assert distance.isnan().all() and index.min() >= 0 and index.max() < 140
    x.detach().copy_(points(2, 140, 2, seed=2))
    mask[1, 2:] = False
    torch.testing.assert_close(graph.replay(), both_passes(x, mask), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_it_compiles_without_a_graph_break_at_any_size(device):
    def loss(x, mask):
        return nearest(x, 2, mask=mask)[1].clamp(max=9).sum() + nearest(x, 2, cosine=True)[1].sum()

    compiled = torch.compile(loss, backend="eager", fullgraph=True, dynamic=True)
    for size in 6, 9:
        x = points(2, size, 4).to(device).requires_grad_()
        torch.testing.assert_close(*(torch.autograd.grad(each(x, x[..., 0] < 1), x) for each in (compiled, loss)))


@pytest.mark.parametrize("cosine", [False, True])
def test_each_graph_may_have_its_own_tiny_scale(select, cosine):
    x, scale = points(3, 20, 3), torch.tensor([2.0**-100, 1, 2.0**-72])[:, None, None]
    scaled = (x * scale).flatten(0, 1)
    top = select(scaled, scaled, [0, 20, 40, 60], op=by_distance, k=3, cosine=cosine)
    index, distance = dense(x, 3, cosine=cosine)
    assert torch.equal(top.index.view(3, 20, 3) % 20, index)
    wanted = distance if cosine else distance * scale.double() ** 2
    torch.testing.assert_close(-top.score.view(3, 20, 3), wanted.float(), rtol=1e-4, atol=1e-44)


def test_tiny_points_beside_a_large_one(select):
    x = torch.cat([points(20, 3) * 1e-30, torch.ones(1, 3)])
    top = select(x, x, [0, 21], op=by_distance, k=3)
    assert torch.equal(top.index[:20], dense(x[None], 3)[0][0, :20])


@pytest.mark.parametrize(("dtype", "tiny"), [(torch.float32, 1e-30), (torch.float64, 1e-200)])
def test_every_search_is_right_or_raises_at_extreme_scales(dtype, tiny):
    x = points(30, 3).to(dtype)
    for cosine in False, True:
        searches = (
            lambda x, cosine: knn_graph(x, 3, cosine=cosine),
            lambda x, cosine: knn(x, x[:5] * 2, 3, cosine=cosine),
            lambda x, cosine: nearest(x, 3, cosine=cosine)[0],
        )
        for search in searches:
            assert torch.equal(search(x * tiny, cosine), search(x, cosine))
            if cosine and search is searches[2]:
                assert torch.equal(search(x / tiny, cosine), search(x, cosine))
                continue
            with pytest.raises(InputError, match="within ±1e"):
                search(x / tiny, cosine)


def test_the_tree_gives_equal_points_the_lowest_indices(cpu_module):
    x = points(1, 600, 2)
    x[0, points(600, seed=1) < -0.5] = 0.25
    assert torch.equal(nearest(x, 5)[0], dense(x, 5)[0])


def test_the_dgcnn_example_learns():
    with torch.random.fork_rng([]):
        assert runpy.run_path(Path(__file__).parents[2] / "examples" / "dgcnn.py")["main"](steps=50) > 0.7


def test_a_point_of_zeros_is_at_a_cosine_of_zero_from_all(device):
    x = torch.tensor([[1.0, 0.0], [0.0, 0.0], [-2.0, 0.0], [0.0, 0.0]], device=device)
    wanted = torch.tensor([[1.0, 1, 2], [1, 1, 1], [1, 1, 2], [1, 1, 1]])
    torch.testing.assert_close(nearest(x, 3, cosine=True)[1].cpu(), wanted)


@pytest.mark.parametrize("name", ["x", "among"])
@pytest.mark.parametrize("cosine", [False, True])
def test_a_bad_value_is_named_by_its_place_in_the_batch(name, cosine):
    mask, given = torch.arange(5).expand(2, 5) > 0, {"x": points(2, 5, 3), "among": points(2, 5, 3)}
    given[name][0, 0], given[name][1, 3, 2] = torch.nan, torch.inf
    with pytest.raises(InputError, match=rf"^{name}\[1, 3, 2\] is inf"):
        nearest(k=2, mask=mask, among_mask=mask, cosine=cosine, **given)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch.export is a prototype")
def test_an_exported_search_takes_graphs_of_under_k_points():
    class Search(torch.nn.Module):
        def forward(self, x):
            return nearest(x, 4)

    sizes = {1: torch.export.Dim("points", min=2, max=99)}
    exported = torch.export.export(Search(), (points(2, 9, 3),), dynamic_shapes=[sizes], strict=False).module()
    for x in points(2, 3, 3), points(2, 20, 3):
        torch.testing.assert_close(exported(x), nearest(x, 4))
