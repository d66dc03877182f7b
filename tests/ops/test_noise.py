"""The noise that a seed yields. Saved models rely on it never changing."""

import zlib

import pytest
import torch

from dgl_textssl.ops import SKIP_FROM, select_edges
from dgl_textssl.ops.philox import philox, uniform
from tests.ops import dense
from tests.ops.cases import batch

# Counter, key and result, from the known-answer tests of Random123.
PUBLISHED = [
    ((0, 0, 0, 0), (0, 0), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.mark.parametrize(("counter", "key", "words"), PUBLISHED)
def test_philox_in_python(counter, key, words):
    seed = torch.tensor(key[1]) << 32 | key[0]
    assert philox(tuple(torch.tensor(counter)), seed).tolist() == words
    assert dense.philox(counter, key) == words


@pytest.mark.parametrize(("counter", "key", "words"), PUBLISHED)
def test_philox_in_cpp(cpu_module, counter, key, words):
    assert cpu_module.philox(counter, key[1] << 32 | key[0]) == words


def test_the_extreme_words_give_finite_noise():
    u, not_u = uniform(torch.tensor([0, 0xFFFFFFFF]), torch.float32)
    assert (not_u / u).log().tolist() == pytest.approx([22.1807, -22.1807], abs=1e-4)


@pytest.mark.parametrize(("sampler", "count", "checksum"), [("exhaustive", 170, 1805692871), ("skip", 145, 1980273280)])
def test_the_draws_are_pinned(select, sampler, count, checksum):
    node = torch.arange(150)
    query, key = (node * 7 % 11 - 5) / 4, (node * 5 % 17 - 8) / 4
    edges = torch.tensor([[1, 149], [0, 61]])
    result = select(query, key, [0, 60, 150], group=node // 9, edges=edges, seed=2024, sampler=sampler)
    pairs = str([result.src.tolist(), result.dst.tolist()])
    assert (len(result.src), zlib.crc32(pairs.encode())) == (count, checksum)
    assert result.edge_logit.tolist() == pytest.approx([-6.45845, -6.26741], abs=1e-4)


@pytest.mark.parametrize(("size", "sampler"), [(SKIP_FROM - 1, "exhaustive"), (SKIP_FROM, "skip")])
def test_auto_changes_over_at_skip_from(size, sampler):
    case = batch([size])
    assert torch.equal(case.run(select_edges).src, case.run(select_edges, sampler=sampler).src)


@pytest.mark.parametrize("seed", [0, 7, -1, 2**63, 2**64 - 1])
def test_an_int_is_expanded_by_graph(seed):
    case = batch([20, 20, 20])
    seeds = [(seed + graph * 0x9E3779B97F4A7C15 + 2**63) % 2**64 - 2**63 for graph in range(3)]
    torch.testing.assert_close(case.run(select_edges, seed=seed), case.run(select_edges, seed=torch.tensor(seeds)))


def test_without_a_seed_torchs_generator_decides():
    case = batch([20, 20])
    with torch.random.fork_rng():
        torch.manual_seed(1)
        first, second = case.run(select_edges, seed=None), case.run(select_edges, seed=None)
        torch.manual_seed(1)
        torch.testing.assert_close(case.run(select_edges, seed=None), first)
    assert not torch.equal(first.edge_logit, second.edge_logit)


def test_a_seed_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    batch([20]).run(select_edges, seed=3)
    assert torch.equal(torch.get_rng_state(), before)
