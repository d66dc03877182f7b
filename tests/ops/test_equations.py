"""Every back end and sampler against Eq. 8-12 in float64, with the same noise, and so against each other."""

import functools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.ops.cases import CASES, batch, padded
from tests.ops.dense import Dense

ROUNDING = 2e-6  # a few float32 steps, relative to 1 + |log s|


class Expected:
    def __init__(self, case, sampler):
        self.case = case.with_gradients()
        self.dense = dense = Dense(self.case)
        pair_u = dense.pair_uniforms()
        u = dense.skip_uniforms() if sampler == "skip" else pair_u
        self.proposed = dense.candidate & ~u.isnan()
        self.logit, self.edge_logit = dense.logit(u.nan_to_num(0.5)), dense.logit(pair_u)
        # How far rounding in log s, and in the noise, can move a selector's logit.
        log_score = dense.log_score.detach()
        self.band = ROUNDING * (10 - log_score) / (case.temperature * (-log_score.expm1()).clamp(min=2**-20))

    def check_edges(self, result):
        nodes = len(self.case.query)
        assert result.src.dtype == result.dst.dtype == torch.int64
        assert ((result.dst * nodes + result.src).diff() > 0).all()
        selected = torch.zeros_like(self.proposed)
        selected[result.dst, result.src] = True
        wanted = self.proposed & (self.logit > self.dense.cut)
        near_cut = self.proposed & ((self.logit - self.dense.cut).abs() < self.band.clamp(max=0.1))
        assert torch.equal(selected & ~near_cut, wanted & ~near_cut)
        assert (selected != wanted).sum() <= 1

    def check_values(self, result):
        new, old = (result.dst, result.src), self.case.edges[::-1]
        log_score = self.dense.log_score[new]
        assert ((result.score - log_score.exp()).abs() <= ROUNDING * (1 - log_score) * log_score.exp() + 1e-37).all()
        low, high = (self.logit[new] - self.band[new]).sigmoid(), (self.logit[new] + self.band[new]).sigmoid()
        assert ((low - 2e-7 <= result.prob) & (result.prob <= high + 2e-7)).all()
        assert ((result.edge_logit - self.edge_logit[old]).abs() <= self.band[old]).all()

    def check_gradients(self, result, inputs):
        new, old = (result.dst, result.src), self.case.edges[::-1]
        # Weighting by 1 - s leaves out the logit's pole at s = 1, where float32 keeps no digits.
        room = -self.dense.log_score[old].detach().expm1()
        pairs = [
            (result.score, self.dense.log_score[new].exp()),
            (result.prob, self.logit[new].sigmoid()),
            (result.edge_logit * room, self.edge_logit[old] * room),
            (entropy(result.edge_logit), entropy(self.edge_logit[old])),
        ]
        for actual, expected in pairs:
            weight = torch.randn(len(actual), generator=torch.Generator().manual_seed(1))
            found = torch.autograd.grad(actual, inputs, weight, retain_graph=True)
            wanted = torch.autograd.grad(expected, (self.case.query, self.case.key), weight, retain_graph=True)
            largest = max([1, *torch.cat(wanted).abs().tolist()])
            torch.testing.assert_close(found, wanted, rtol=0, atol=1e-5 * largest / min(self.case.temperature, 1))

    def check(self, select, sampler):
        case = self.case.with_gradients()
        result = case.run(select, sampler=sampler)
        self.check_edges(result)
        self.check_values(result)
        self.check_gradients(result, (case.query, case.key))


def entropy(logit):
    """A term of Eq. 12."""
    return logit.sigmoid() * F.softplus(-logit)


@functools.lru_cache(maxsize=len(CASES) * 2)
def expected(name, sampler):
    return Expected(CASES[name], sampler)


@pytest.mark.parametrize("sampler", ["exhaustive", "skip"])
@pytest.mark.parametrize("name", CASES)
def test_edges_values_and_gradients(select, name, sampler):
    expected(name, sampler).check(select, sampler)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors])
@given(
    st.builds(
        batch,
        st.lists(st.integers(0, 24), max_size=3),
        sentence=st.sampled_from([None, 1, 3, 20]),
        degree=st.integers(0, 6),
        spread=st.sampled_from([0.01, 1, 3, 100]),
        seed=st.integers(0, 2**32),
        temperature=st.floats(0.05, 3),
        threshold=st.sampled_from([0, 1]) | st.floats(0.001, 0.999),
        negative_slope=st.floats(0, 1),
    ),
    st.sampled_from(["exhaustive", "skip"]),
)
def test_any_batch(select, case, sampler):
    Expected(case, sampler).check(select, sampler)


@pytest.mark.parametrize(
    "name",
    ["empty graphs", "one node", "one sentence", "loops, repeats and a hub", "tied", "all zero", "scores of 1e4"],
)
@pytest.mark.parametrize("capacity", [None, 99])
def test_a_gradient_penalty(select, name, capacity):
    def derivatives(case, score, prob, edge_logit):
        inputs = case.query, case.key
        first = torch.autograd.grad(score.sum() + prob.sum() + entropy(edge_logit).sum(), inputs, create_graph=True)
        second = torch.autograd.grad(torch.cat(first).square().sum(), inputs, retain_graph=True)
        return [each[: len(CASES[name].query)].float() for each in (*first, *second)]

    case, want = CASES[name] if capacity is None else padded(CASES[name]), expected(name, "exhaustive")
    case, (old_src, old_dst) = case.with_gradients(), want.case.edges
    result = case.run(select, capacity=capacity)
    new = result.dst[result.dst >= 0], result.src[result.src >= 0]
    floats = want.dense.log_score[new].exp(), want.logit[new].sigmoid(), want.edge_logit[old_dst, old_src]
    torch.testing.assert_close(derivatives(case, *result[2:]), derivatives(want.case, *floats), rtol=1e-3, atol=1e-3)


def test_a_table_worked_by_hand(select):
    # Nodes 0 and 1 share a sentence, and 1 -> 0 exists. The keys' weights are 1, 2, 3 and 4.
    key = torch.tensor([1.0, 2, 3, 4]).log()
    edges = torch.tensor([[1], [0]])
    result = select(torch.ones(4), key, [0, 4], group=[0, 0, 1, 1], edges=edges, threshold=0)
    assert result.dst.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert result.src.tolist() == [2, 3, 2, 3, 0, 1, 0, 1]
    assert result.score.tolist() == pytest.approx([3 / 9, 4 / 9, 3 / 7, 4 / 7, 1 / 3, 2 / 3, 1 / 3, 2 / 3], rel=1e-6)


def test_auto_treats_each_graph_as_if_alone(select):
    """So neither the batch nor a graph's place in it changes its result."""
    case = batch([19, 20, 0, 45, 7]).with_gradients()
    whole = case.run(select, skip_from=20)
    whole_gradients = torch.autograd.grad(whole.prob.sum() + whole.edge_logit.sum(), (case.query, case.key))
    for graph, sampler in (0, "exhaustive"), (1, "skip"), (3, "skip"), (4, "exhaustive"):
        first, end = case.graph_ptr[graph : graph + 2].tolist()
        old, new = (case.edges[1] >= first) & (case.edges[1] < end), (whole.dst >= first) & (whole.dst < end)
        part = replace(
            case,
            query=case.query[first:end],
            key=case.key[first:end],
            graph_ptr=[0, end - first],
            group=case.group[first:end],
            edges=[ids[old] - first for ids in case.edges],
            seed=case.seed[graph : graph + 1],
        )
        alone = part.run(select, sampler=sampler)
        gradients = torch.autograd.grad(alone.prob.sum() + alone.edge_logit.sum(), (part.query, part.key))
        within = whole.src[new] - first, whole.dst[new] - first, whole.score[new], whole.prob[new]
        torch.testing.assert_close(tuple(alone), (*within, whole.edge_logit[old]))
        torch.testing.assert_close(gradients, [gradient[first:end] for gradient in whole_gradients])
