"""select_topk with a second set of nodes, and scores by distance, on every back end."""

from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_textssl.errors import InputError
from dgl_textssl.ops import select_topk
from dgl_textssl.ops.topk import fallback
from dgl_textssl.ops.topk.neighbours import select_nearest
from tests.ops.topk_cases import assert_right, batch, best, gradients, plain, ranked_values, select_with, two_sets

EXACT = {"rtol": 0, "atol": 0}
RAGGED = [(3, 0), (0, 4), (66, 5), (0, 0), (2, 70)]


@pytest.mark.parametrize(
    ("case", "k", "noise"),
    [
        (two_sets(RAGGED, width=35, padding=(2, 5)), 8, 0.0),
        (two_sets(RAGGED, width=35, groups=0, padding=(3, 0), distance=True), 17, 0.5),
        (two_sets([(3, 1100)], width=2, distance=True), 3, 1.0),
        (two_sets([(4, 0)]), 2, 0.0),
        (two_sets([(0, 4)]), 2, 0.0),
        (replace(batch([20, 3], padding=1), distance=True), 5, 0.0),
    ],
    ids=["ragged", "ragged-distance", "many-keys", "no-keys", "no-queries", "one-set-distance"],
)
def test_values_and_gradients_against_float64(select, case, k, noise):
    assert_right(select, case, k, noise)


@settings(max_examples=5, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    sizes=st.lists(st.tuples(st.integers(0, 12), st.integers(0, 30)), max_size=3),
    width=st.integers(1, 20),
    k=st.integers(1, 20),
    groups=st.integers(0, 3),
    distance=st.booleans(),
)
def test_any_shape(select, sizes, width, k, groups, distance):
    assert_right(select, two_sets(sizes, width, groups, distance=distance), k, noise=k % 2)


def test_distances_and_their_gradients_keep_their_digits_far_from_the_origin(select):
    case = two_sets([(10, 40)], width=3, distance=True)
    far = torch.tensor([1e4, -1e4]).repeat(20)[:, None]  # two clusters, so that centring would not do
    case = replace(case, query=case.query + far[:10], key=case.key + far)
    top = case.run(select, 4)
    assert torch.equal(top.index, best(ranked_values(case, 0), 4)[1])
    assert_right(select, case, 4)


def test_a_cosine_with_a_key_of_zeros():
    query, key = torch.tensor([[3.0, 4.0]]), torch.tensor([[-1.0, 0.0], [0.0, 0.0], [12.0, -5.0]])
    top = select_nearest(query, key, torch.tensor([0, 1]), torch.tensor([0, 3]), 3, cosine=True)
    torch.testing.assert_close(top[:2], (torch.tensor([[2, 1, 0]]), torch.tensor([[16 / 65, 0, -0.6]]) - 1))


def test_second_derivatives_of_distances():
    case = two_sets([(3, 5), (2, 1)], width=2, distance=True).with_gradients(torch.float64)

    def floats(query, key):
        return replace(case, query=query, key=key).run(plain, 2)[1:]

    assert torch.autograd.gradgradcheck(floats, (case.query, case.key), fast_mode=True)


def spoiled(field, place, value):
    case = two_sets([(4, 2), (0, 3), (2, 4)])
    getattr(case, field)[place] = torch.as_tensor(value)
    return case


REFUSED = {
    r"key\[3, 1\] is nan": spoiled("key", (3, 1), torch.nan),  # in the graph without queries
    r"key\[8, 0\] is inf": spoiled("key", (8, 0), torch.inf),
    "key_ptr must start at 0": spoiled("key_ptr", 0, 1),
    "key_ptr must .* it is .* -7": spoiled("key_ptr", 1, -7),
    "key_ptr must .* nodes, 9": spoiled("key_ptr", 3, 10),
    "below 9 in src and 6 in dst": spoiled("edges", (..., 0), [8, 8]),
    r"\(3 -> 3\) crosses": spoiled("edges", (..., 0), [3, 3]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_value_is_named(message):
    with pytest.raises(InputError, match=message):
        REFUSED[message].run(plain, 2)


def test_the_unchecked_call_answers_bad_values_with_nan_at_keys_that_exist(select):
    for case in REFUSED.values():
        assert case.run(select, 2, op=select_with, raises=False).weight.isnan().all()
    case = two_sets([(4, 2)])
    top = replace(case, key=case.key / 0).run(select, 1, op=select_with, raises=False)
    assert top.index[:, 0].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key_ptr": None}, "pass key_ptr"),
        ({"key_ptr": [0, 1, 3]}, "graph_ptr has 2 entries and key_ptr has 3"),
        ({"group": torch.arange(2)}, "group must be a pair"),
        ({"group": ([0, 1], [0, 1])}, "group has 2 entries for 3 nodes"),
        ({"search": "fast"}, "search must be"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises(InputError, match=message):
        select_topk(torch.ones(2, 1), torch.ones(3, 1), [0, 2], 1, **{"key_ptr": [0, 3], **change})


@pytest.mark.parametrize("block", [7, 200])
def test_the_fallback_in_small_blocks(monkeypatch, block):
    monkeypatch.setattr(fallback, "BLOCK", block)
    case = two_sets([(0, 300), (5, 1), *RAGGED, (3, 0)], padding=(1, 2))
    assert_right(lambda *arguments, **options: plain(*arguments, **options, backend="torch"), case, 4, 1.0)


@pytest.mark.parametrize("noise", [0.0, 2.0])
def test_threads_that_share_out_the_keys_give_the_same_bits(cpu_module, noise):
    case, before, results = two_sets([(2, 9), (11, 9001)], width=3), torch.get_num_threads(), []
    case = replace(case, query=case.query.round(), key=case.key.round()).with_gradients()  # with ties across parts
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            top = case.run(plain, 20, noise=noise)
            results.append([*top, *gradients(case, top)])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, **EXACT)


@pytest.mark.parametrize(
    "case",
    [two_sets([(5, 9), (530, 601)], width=2, distance=True), replace(batch([3, 519], width=2), distance=True)],
    ids=["two-sets", "one-tensor"],
)
@pytest.mark.parametrize("grid", [4, 1000])
def test_the_cpu_kernels_tree_changes_no_bit(cpu_module, case, grid):
    """Features of zeros make the points too wide for a tree, and change no sum. The coarse grid is full of ties."""
    key = (case.key * grid).round()
    case = replace(case, query=key if case.key_ptr is None else (case.query * grid).round(), key=key)
    wide = replace(case, query=torch.nn.functional.pad(case.query, (0, 7)), key=torch.nn.functional.pad(key, (0, 7)))
    try:
        for name in cpu_module.instruction_sets():
            cpu_module.use_instruction_set(name)
            torch.testing.assert_close(case.run(plain, 9), wide.run(plain, 9), **EXACT)
    finally:
        cpu_module.use_instruction_set(cpu_module.instruction_sets()[0])
    with pytest.raises(InputError, match="is nan"):
        replace(case, key=key.index_fill(0, torch.tensor(400), torch.nan)).run(plain, 9)
