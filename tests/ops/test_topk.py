"""What select_topk returns, on every back end."""

from dataclasses import replace
from itertools import permutations

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from dgl_textssl.errors import InputError, UnavailableError
from dgl_textssl.ops import philox, select_topk
from dgl_textssl.ops.topk import fallback
from tests.ops.topk_cases import assert_right, batch, best, floats_at, gradients, plain, ranked_values, select_with

EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize(
    ("case", "k", "noise"),
    [
        (batch([0, 1, 2, 70, 0, 17], width=70, padding=3), 8, 0.0),
        (batch([64, 9], width=1, groups=0, degree=0), 1, 0.5),
        (batch([135], width=33, groups=0, degree=1, padding=66), 128, 2.0),
        (batch([40, 5], width=16, degree=30), 17, 0.0),
        (batch([]), 3, 1.0),
        (batch([0], padding=2), 3, 0.0),
    ],
    ids=["ragged", "best", "largest-k", "many-edges", "no-graphs", "only-padding"],
)
def test_values_and_gradients_against_float64(select, case, k, noise):
    assert_right(select, case, k, noise)


@settings(max_examples=6, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    sizes=st.lists(st.integers(0, 20), max_size=3),
    width=st.integers(1, 40),
    k=st.integers(1, 20),
    groups=st.integers(0, 3),
    noise=st.sampled_from([0.0, 0.1, 30.0]),
)
def test_any_shape(select, sizes, width, k, groups, noise):
    assert_right(select, batch(sizes, width, groups, padding=k % 3), k, noise)


@pytest.mark.parametrize("k", [5, 20])
def test_ties_go_to_the_lower_index(select, k):
    case = batch([70], width=3)
    case = replace(case, query=case.query.round(), key=case.key.round())  # every sum is exact, and some are 0
    assert torch.equal(case.run(select, k).index, best(ranked_values(case, 0), k)[1])


@pytest.mark.parametrize("field", ["score", "weight"])
def test_a_loss_may_use_one_output(select, field):
    case = batch([9, 3], padding=1).with_gradients()
    top, exact = case.run(select, 4), case.with_gradients(torch.float64)
    wanted = gradients(exact, floats_at(exact, top.index), [field])
    torch.testing.assert_close(gradients(case, top, [field]), wanted, check_dtype=False, rtol=1e-4, atol=1e-5)


def test_gradients_keep_their_digits_at_any_scale_and_show_an_overflow(select):
    """Each of three graphs has its own scale, as the CUDA kernel's fixed-point sums must allow."""
    case = batch([8, 8, 8], groups=0, degree=0).with_gradients()
    top, scale = case.run(select, 3), torch.tensor([1e-30, 1.0, 1e30]).repeat_interleave(8)[:, None]
    wanted = torch.autograd.grad(top.score, case.key, torch.ones(24, 3), retain_graph=True)[0]
    found = torch.autograd.grad(top.score, case.key, scale.expand(24, 3), retain_graph=True)[0]
    torch.testing.assert_close(found / scale, wanted)
    found = torch.autograd.grad(top.score, case.key, (scale * 1e30).expand(24, 3))[0]
    assert found[:16].isfinite().all() and not found[top.index[16:]].isfinite().any()


def test_a_graph_gives_the_same_bits_in_any_batch(select):
    case = batch([13, 66, 5], width=20, padding=2).with_gradients()
    alone = case.alone(1).with_gradients()
    top, own = case.run(select, 6, noise=1.0), alone.run(select, 6, noise=1.0)
    found = [top.index - 13, *top[1:], *gradients(case, top)]
    torch.testing.assert_close([each[13:79] for each in found], [*own, *gradients(alone, own)], **EXACT)


def test_one_seed_stands_for_a_seed_for_each_graph(select):
    case = batch([9, 9])
    top = case.run(select, 2, noise=9.0, seed=2**64 - 3)
    assert torch.equal(top.index, case.run(select, 2, noise=9.0, seed=philox.graph_seeds(torch.tensor(-3), 2)).index)
    assert not torch.equal(top.index, case.run(select, 2, noise=9.0, seed=4).index)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_strided_and_half_precision_input(select, dtype):
    case = batch([12, 7], width=6)
    query, key = case.query.to(dtype).T.contiguous().T, case.key.to(dtype).repeat_interleave(2, 1)[:, ::2]
    odd = replace(case, query=query.requires_grad_(), key=key.requires_grad_(), edges=case.edges.int().T.contiguous().T)
    clean = replace(case, query=query.contiguous(), key=key.contiguous()).with_gradients()
    with torch.autocast("cpu"):
        top = odd.run(select, 3)
    wanted = clean.run(select, 3)
    torch.testing.assert_close(top, wanted, **EXACT)
    torch.testing.assert_close(gradients(odd, top), [grad.to(dtype) for grad in gradients(clean, wanted)], **EXACT)


def spoiled(field, place, value):
    case = batch([6, 4], padding=1)
    getattr(case, field)[place] = torch.as_tensor(value)
    return case


REFUSED = {
    r"query\[2, 4\] is nan": spoiled("query", (2, 4), torch.nan),
    r"key\[9, 0\] is -inf": spoiled("key", (9, 0), -torch.inf),
    r"key\[0, 1\] is 1e\+16": spoiled("key", (0, 1), 1e16),
    "must start at 0": spoiled("graph_ptr", 0, 1),
    "never decrease": spoiled("graph_ptr", 2, -(2**62)),
    "end at or before": spoiled("graph_ptr", 2, 2**62),
    r"\(-1 -> 3\) is out of range": spoiled("edges", (..., 0), [-1, 3]),
    r"\(3 -> -1\) is out of range": spoiled("edges", (..., 0), [3, -1]),
    r"\(10 -> 10\) is out of range": spoiled("edges", (..., 0), [10, 10]),
    r"\(5 -> 6\) crosses": spoiled("edges", (..., 0), [5, 6]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_value_is_named(message):
    with pytest.raises(InputError, match=message):
        REFUSED[message].run(plain, 2)


def test_the_unchecked_call_answers_bad_values_with_nan(select):
    for case in REFUSED.values():
        case = case.with_gradients()
        top = case.run(select, 2, op=select_with, raises=False)
        assert torch.equal(top.index, torch.arange(11)[:, None].expand(11, 2))
        assert all(each.isnan().all() for each in (*top[1:], *gradients(case, top, ["score"])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.0}, "k must be"),
        ({"k": True}, "k must be"),
        ({"query": torch.ones(4)}, r"shape \[nodes, features\]"),
        ({"query": torch.ones(4, 0)}, r"shape \[nodes, features\]"),
        ({"key": torch.ones(4, 2, dtype=torch.int64)}, "tensor of floats"),
        ({"key": torch.ones(4, 3)}, "the same width"),
        ({"graph_ptr": []}, "graph_ptr is empty"),
        ({"group": [0]}, "group has 1 entries"),
        ({"noise": -1}, "noise must be"),
        ({"noise": torch.nan}, "noise must be"),
        ({"seed": [1, 2]}, "seed has 2 entries"),
        ({"backend": "cuda"}, "backend must be"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises(InputError, match=message):
        select_topk(**{"query": torch.ones(4, 2), "key": torch.ones(4, 2), "graph_ptr": [0, 4], "k": 1, **change})


def test_a_k_beyond_the_kernels_falls_back():
    case = batch([150], groups=0)
    assert_right(plain, case, 129)
    with pytest.raises(UnavailableError, match="k up to 128"):
        case.run(plain, 129, backend="fused")


@pytest.mark.parametrize("block", [7, 200])
def test_the_fallback_in_small_blocks(monkeypatch, block):
    monkeypatch.setattr(fallback, "BLOCK", block)
    case = batch([0, 5, 0, 6, 30, 0, 3, 2, 0], padding=2)
    assert_right(lambda *arguments, **options: plain(*arguments, **options, backend="torch"), case, 4, 1.0)


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_noise_samples_without_replacement_from_the_softmax(backend):
    graphs, noise, key = 6000, 2.0, torch.tensor([0.0, 2.0, 0.5, -1.0, 1.0])
    keys = key.repeat(graphs)[:, None]
    top = select_topk(
        torch.ones_like(keys), keys, torch.arange(graphs + 1) * 5, 2, noise=noise, seed=0, backend=backend
    )
    first, second = (top.index[::5] % 5 - 1).T
    counts, pairs = torch.bincount(4 * first + second).tolist(), list(permutations(range(4), 2))
    chance = (key[1:].double() / noise).softmax(0).tolist()
    expected = [graphs * chance[a] * chance[b] / (1 - chance[a]) for a, b in pairs]
    assert chisquare([counts[4 * a + b] for a, b in pairs], expected).pvalue > 0.001


def test_only_noise_draws_from_the_generator():
    case, before = batch([20]), torch.get_rng_state()
    case.run(plain, 3, seed=None)
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(*(case.run(plain, 3, seed=None, noise=5.0).index for _ in range(2)))


def test_the_cpu_kernel_on_a_large_graph_with_any_number_of_threads(cpu_module):
    case, before, results = batch([700, 50], width=24).with_gradients(), torch.get_num_threads(), []
    assert_right(plain, case, 8, 1.0)
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            top = case.run(plain, 8, noise=1.0)
            results.append([*top, *gradients(case, top)])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, **EXACT)
