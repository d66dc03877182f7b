"""The CUDA kernel's three routes give the same bits, so the tensor cores' filter never drops a true neighbour."""

from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_textssl.ops import backends, self_check
from dgl_textssl.ops.kernels import CudaKernel
from dgl_textssl.ops.topk import fused
from dgl_textssl.ops.topk.neighbours import select_nearest
from tests.ops.topk_cases import Case, assert_right, batch, plain, select_with, two_sets

EXACT = {"rtol": 0, "atol": 0}
CPU = torch.device("cpu")
SEEDED = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}


class Card:
    """Stands in for the ``select`` fixture. ``left`` counts the rows that the last call's filter left."""

    def __init__(self, device, monkeypatch):
        self.device, self.left, self.bytes, run = device, 0, 0, CudaKernel.run

        def watched(kernel, name, like, *arguments):
            run(kernel, name, like, *arguments)
            if name == "topk_forward":
                graphs, memory = len(arguments[0].graph_ptr) - 1, arguments[-1]
                self.left, self.bytes = int(memory[: 4 * graphs].view(torch.int32).sum()), len(memory)

        monkeypatch.setattr(CudaKernel, "run", watched)

    def __call__(self, query, key, graph_ptr, op, **options):
        moved = query.to(self.device)
        top = op(moved, moved if key is query else key.to(self.device), graph_ptr, backend="fused", **options)
        return top._make(field.cpu() for field in top)

    def compare(self, case, k, **options):
        """Beside many empty graphs, the mean graph is too small for the filter. Returns the rows that were left."""
        found, left, filtered_bytes = case.run(self, k, **options), self.left, self.bytes
        torch.testing.assert_close(found, with_empty_graphs(case).run(self, k, **options), **EXACT)
        assert filtered_bytes > self.bytes + 64 * len(case.key), "the points were not packed"
        return left


@pytest.fixture(params=["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request, monkeypatch, poison):
    if request.param == "simt":
        request.getfixturevalue("emulate")()
    return Card("cuda" if request.param == "cuda" else "cpu", monkeypatch)


def with_empty_graphs(case):
    def extended(values):
        return None if values is None else torch.cat([values, values[-1:].expand(len(case.key) // 31)])

    return replace(case, graph_ptr=extended(case.graph_ptr), key_ptr=extended(case.key_ptr), seed=extended(case.seed))


def one_graph(query, key, distance=True):
    ptr, key_ptr = torch.tensor([0, len(query)]), None if key is query else torch.tensor([0, len(key)])
    return Case(query, key, ptr, None, torch.zeros(2, 0).long(), torch.zeros(1).long(), key_ptr, distance)


def cloud(kind, count, width, generator):
    points = torch.randn(count, width, generator=generator)
    some = torch.randperm(count, generator=generator)
    if kind == "clusters":
        points += 10 ** (4 * torch.rand((), generator=generator)) * points[some % 3]
    elif kind == "outliers":
        points[some[:9]] *= 10.0 ** torch.arange(1, 10)[:, None]
    elif kind == "duplicates":
        points = points[some % 40]
    elif kind == "lattice":
        points = points.round()
    elif kind == "sorted line":
        points = torch.linspace(0, 1, count)[:, None] * points[0]
    elif kind == "shell":  # nearly all equally far from the first points
        points = torch.nn.functional.normalize(points) * (1 + 1e-4 * points[some, :1])
        points[:8] *= 1e-3
    elif kind == "uneven features":
        points *= 10.0 ** -(torch.arange(width) % 9)
    return points


KINDS = ["normal", "clusters", "outliers", "duplicates", "lattice", "sorted line", "shell", "uneven features"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5, **SEEDED)
@given(seed=st.integers(0, 2**32))
def test_no_true_neighbour_is_filtered_out(card, kind, seed):
    generator = torch.Generator().manual_seed(seed + KINDS.index(kind))

    def one_of(*choices):
        return choices[torch.randint(len(choices), (), generator=generator)]

    count = 200 if card.device == "cpu" else one_of(200, 1500, 6000)
    points = cloud(kind, count, one_of(1, 2, 3, 12, 33), generator) + one_of(0, 0, 30, 1e4)
    points = (points * one_of(1, 1, 1e-40, 1e-30, 1e-21, 1e-7, 1e4)).clamp(-1e15, 1e15)
    case = one_graph(points[: count // 6], points.flip(0), one_of(True, False))
    card.compare(case, one_of(1, 4, 12))


def test_rounding_that_all_goes_against_the_best_key(card):
    """Every factor of key 1's score rounds down by almost half a step, and every factor of key 2's rounds up."""
    step = 2.0**-10
    query, key = torch.zeros(32, 34), torch.zeros(160, 34)
    query[:, :16] = key[1, :16] = 1 + 0.49 * step
    query[:, 16:32] = key[2, 16:32] = 1 + 0.51 * step
    query[:, 32], key[2, 32] = 1, -step
    key[3::2, 33], key[4::2, 33] = 1, -1  # these set the scale
    assert (one_graph(query, key, distance=False).run(card, 1).index == 1).all() and card.left == 0


@pytest.mark.parametrize("distance", [False, True])
def test_points_too_long_for_half_precision(card, distance):
    key = cloud("normal", 160, 3, torch.Generator().manual_seed(0))
    key[1:7] = key[1] * torch.logspace(3, 5, 6)[:, None]
    card.compare(one_graph(key[:32] * 1.01, key, distance), 2)


@pytest.mark.parametrize(
    ("case", "k"),
    [
        (batch([450, 0, 20, 440, 390], width=5, groups=60, padding=3), 3),
        (replace(batch([300], width=36, groups=0, degree=1), distance=True), 8),
        (two_sets([(70, 400), (0, 300), (140, 210), (5, 0), (3, 700)], 9, 50, (2, 70), distance=True), 2),
        (two_sets([(40, 1400)], width=12, groups=0), 100),
    ],
    ids=["ragged", "distance", "two-sets", "large-k"],
)
def test_the_filter_finishes_ordinary_rows_and_agrees_with_float64(card, case, k):
    assert card.compare(case, k) < len(case.query) / 50
    assert_right(card, case, k)


def test_a_row_may_exclude_all_of_its_nearest_keys(card):
    points = cloud("normal", 270, 1, torch.Generator().manual_seed(0))
    case = one_graph(points, points)
    first = case.run(card, 6).index
    edges = torch.stack([first.flatten(), torch.arange(270).repeat_interleave(6)])
    assert card.compare(replace(case, edges=edges), 4) == 0
    assert card.compare(replace(case, group=points[:, 0].argsort().argsort() // 10), 4) == 0


@pytest.mark.parametrize("width", [70, 190, 250, 380, 500, 760, 800])
def test_each_width(card, width):
    points = cloud("normal", 140 if card.device == "cpu" else 3000, width, torch.Generator().manual_seed(0))
    assert card.compare(one_graph(points[: len(points) // 4] + 0.1, points), 3) == 0


def test_a_cosine_with_keys_of_zeros(card):
    points = cloud("normal", 150, 32, torch.Generator().manual_seed(0)).abs()
    points[::30] = 0
    case = one_graph(-points[:40], points)  # every other cosine is negative

    def by_cosine(query, key, graph_ptr, k, key_ptr, backend, **_):
        return select_nearest(query, key, graph_ptr, key_ptr, k, True, backend=backend)

    card.compare(case, 7, op=by_cosine)
    assert case.run(card, 5, op=by_cosine).index[1].tolist() == [0, 30, 60, 90, 120]


@pytest.mark.parametrize("queries", [40, 300])
def test_rows_that_overflow_are_streamed(card, queries):
    """With 300 queries, idle blocks share out the keys of the few rows that are left."""
    key = cloud("normal", 1100, 2, torch.Generator().manual_seed(0))
    key[500:] = 7
    query = key[:queries].clone()
    query[::20] = 7
    assert card.compare(one_graph(query, key), 3) == queries // 20


def test_turns_bound_the_working_memory(card, monkeypatch):
    case = replace(batch([400, 150], width=2, groups=0, degree=0), distance=True)
    whole, before = case.run(card, 3), card.bytes
    monkeypatch.setattr(fused, "TURN_BYTES", 1)
    torch.testing.assert_close(case.run(card, 3), whole, **EXACT)
    assert card.bytes < before / 2


@pytest.mark.parametrize("distance", [False, True])
@pytest.mark.parametrize("width", [3, 36, 37])
def test_a_small_graph_is_ranked_directly_with_the_same_bits(card, width, distance):
    """Beside many padding nodes, the mean graph is too large for that."""
    alone = replace(batch([45], width=width), distance=distance)
    query, key, group = (
        torch.cat([each, each[:1].expand(90, *each.shape[1:])]) for each in (alone.query, alone.key, alone.group)
    )
    streamed = replace(alone, query=query, key=key, group=group).run(card, 20)
    torch.testing.assert_close([field[:45] for field in streamed], list(alone.run(card, 20)), **EXACT)


def test_a_refused_batch_is_nan_on_the_filters_route(card):
    for field, place, value in ("key", 7, torch.inf), ("graph_ptr", 1, 2**40), ("graph_ptr", 1, -5):
        case = batch([200, 200], groups=0, degree=0)
        getattr(case, field)[place] = value
        top = case.run(card, 2, op=select_with)
        assert top.weight.isnan().all() and torch.equal(top.index[:, 0], torch.arange(400))


@pytest.mark.parametrize(("major", "shared_bytes", "launches"), [(7, 64 << 10, 2), (8, 99 << 10, 7), (9, 227 << 10, 7)])
def test_older_and_smaller_cards(emulate, cpu_module, major, shared_bytes, launches):
    key = cloud("lattice", 130, 400, torch.Generator().manual_seed(0))
    case = one_graph(key[:32] + 1, key)
    wanted, state = case.run(plain, 2), emulate(descending=True)
    state.major, state.shared_bytes = major, shared_bytes
    torch.testing.assert_close(case.run(plain, 2), wanted)
    assert state.launches == launches


def test_the_self_check_finds_faulty_tensor_cores(emulate):
    emulate().faulty_mma = True
    assert self_check.fault(backends.kernel_on(CPU), "select_topk", CPU) == "gave a wrong index"


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "width", "k"), [(70_000, 3, 20), (20_000, 64, 128), (9000, 384, 40)])
def test_large_graphs_on_a_card(monkeypatch, count, width, k):
    card, points = Card("cuda", monkeypatch), cloud("normal", count, width, torch.Generator().manual_seed(0))
    assert card.compare(one_graph(points, points), k) == 0
    points[5] *= 1e6
    assert card.compare(one_graph(points, points), k) == 1
