"""What select_edges accepts, and how it refuses the rest."""

import doctest
import subprocess
import sys

import numpy as np
import pytest
import torch

from dgl_textssl.errors import InputError, LimitError
from dgl_textssl.ops import select_edges, threshold
from tests.ops.cases import batch

CASE = batch([10, 6])


def put(tensor, index, value):
    return tensor.index_fill(0, torch.tensor(index), value)


def one_edge(src, dst):
    return torch.tensor([0, src]), torch.tensor([1, dst])


BAD_VALUES = [
    ({"query": put(CASE.query, 3, torch.nan)}, r"query\[3\] is nan"),
    ({"key": put(CASE.key, 15, torch.nan)}, r"key\[15\] is nan"),
    ({"key": put(CASE.key, 0, -torch.inf)}, r"key\[0\] is -inf"),
    ({"query": put(CASE.query, 0, 3e38)}, r"query\[0\] is 3e\+38"),
    ({"graph_ptr": [1, 10, 16]}, "graph_ptr must start at 0"),
    ({"graph_ptr": [0, 10, 15]}, "end at the number of nodes, 16"),
    ({"graph_ptr": [0, 10, 2**40]}, "graph_ptr"),
    ({"graph_ptr": [0, 2**40, 16]}, "never decrease"),
    ({"graph_ptr": [0, -(2**63), 16]}, "never decrease"),
    ({"graph_ptr": [0], "seed": 0}, "graph_ptr"),
    ({"edges": one_edge(16, 12)}, r"Edge 1 \(16 -> 12\) is out of range"),
    ({"edges": one_edge(12, 16)}, "out of range"),
    ({"edges": one_edge(-1, 2)}, "out of range"),
    ({"edges": one_edge(2, -(2**63))}, "out of range"),
    ({"edges": one_edge(2**32 + 2, 3)}, "out of range"),
    ({"edges": one_edge(2**63 - 1, 2**63 - 1)}, "out of range"),
    ({"edges": one_edge(9, 10)}, r"Edge 1 \(9 -> 10\) crosses"),
    ({"edges": one_edge(10, 9)}, "crosses"),
    ({"query": CASE.query[:0], "key": CASE.key[:0], "group": None, "graph_ptr": [0, 0, 0]}, "out of range"),
]


@pytest.mark.parametrize("sampler", ["exhaustive", "skip"])
def test_bad_values_never_reach_memory(select, sampler):
    for change, message in BAD_VALUES:
        with pytest.raises(InputError, match=message):
            CASE.run(select, sampler=sampler, **change)
    assert len(CASE.run(select, sampler=sampler).src) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": CASE.query[:, None]}, "query must be a tensor with one float for each node"),
        ({"query": CASE.query.tolist()}, "not list"),
        ({"key": CASE.key.long()}, "key must be"),
        ({"key": CASE.key[1:]}, "key has 15"),
        ({"key": CASE.key.to("meta")}, "on one device"),
        ({"graph_ptr": []}, "graph_ptr is empty"),
        ({"graph_ptr": [0.0, 10.0, 16.0]}, "hold integers"),
        ({"graph_ptr": None}, "graph_ptr must be"),
        ({"group": CASE.group[1:]}, "group has 15 entries for 16 nodes"),
        ({"group": ["a"] * 16}, "group must be"),
        ({"edges": torch.zeros(3, 2, dtype=torch.int64)}, "must be a pair"),
        ({"edges": ([0, 1], [1])}, "2 sources and 1 destinations"),
        ({"temperature": 0}, "temperature"),
        ({"temperature": float("inf")}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"threshold": 1.1}, "threshold must be a number from 0 to 1"),
        ({"threshold": float("nan")}, "threshold"),
        ({"negative_slope": -0.1}, "negative_slope"),
        ({"seed": torch.tensor([1])}, "seed has 1 entries for 2 graphs"),
        ({"seed": 0.5}, "seed must be"),
        ({"backend": "cuda"}, "backend must be"),
        ({"sampler": "fast"}, "sampler must be"),
        ({"skip_from": -1}, "skip_from"),
        ({"capacity": -1}, "capacity must be a number of edges"),
        ({"capacity": 20.0}, "capacity"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(InputError, match=message):
        CASE.run(select_edges, **change)


@pytest.mark.parametrize("threshold", [0, 1e-30])
def test_a_result_that_cannot_fit_is_refused(select, threshold):
    scores = torch.zeros(1_000_000)
    with pytest.raises(LimitError, match=r"999,999,000,000 edges.*Raise the threshold"):
        select(scores, scores, [0, len(scores)], threshold=threshold)


def test_the_limit_counts_candidates_not_nodes():
    scores, group = torch.zeros(200_000), put(torch.zeros(200_000, dtype=torch.int64), 0, 1)
    assert len(select_edges(scores, scores, [0, len(scores)], group=group, threshold=0).src) == 2 * 199_999


def test_too_many_nodes():
    scores = torch.zeros(1).expand(2**31)
    with pytest.raises(LimitError, match="Split the batch"):
        select_edges(scores, scores, [0, 2**31])


def test_strided_tensors_and_narrow_ids(select):
    plain, both = CASE.with_gradients(), torch.stack([CASE.query, CASE.key], 1).requires_grad_()
    wanted = plain.run(select)
    found = CASE.run(
        select,
        query=both[:, 0],
        key=both[:, 1],
        graph_ptr=CASE.graph_ptr.int(),
        group=CASE.group.to(torch.uint8),
        edges=torch.stack(CASE.edges, 1).int().T,
        seed=CASE.seed.repeat_interleave(2)[::2],
    )
    torch.testing.assert_close(found, wanted)
    for result in found, wanted:
        (result.prob.sum() + result.edge_logit.sum()).backward()  # whose gradients have stride 0
    torch.testing.assert_close(both.grad, torch.stack([plain.query.grad, plain.key.grad], 1))


def test_lists_and_numpy_values():
    found = CASE.run(
        select_edges,
        graph_ptr=[0, 10, 16],
        group=CASE.group.numpy(),
        edges=[ids.tolist() for ids in CASE.edges],
        temperature=np.float32(0.5),
        seed=np.int64(5),
    )
    torch.testing.assert_close(found, CASE.run(select_edges, seed=5))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_under_autocast(select, dtype):
    half = CASE.with_gradients(dtype)
    with torch.autocast("cpu", dtype=dtype), torch.autocast("cuda", dtype=dtype, enabled=torch.cuda.is_available()):
        found = half.run(select)
        found.prob.sum().backward()
    full = half.with_gradients()
    wanted = full.run(select)
    wanted.prob.sum().backward()
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(half.key.grad, full.key.grad.to(dtype))


def test_the_docstring_example():
    failed, attempted = doctest.testmod(threshold.select)
    assert attempted > failed == 0


def test_the_op_imports_without_dgl():
    code = "import sys, dgl_textssl.ops; assert 'dgl' not in sys.modules and 'dgl_textssl.ops._cuda' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
