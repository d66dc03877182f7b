"""knn and knn_graph, and the faults and exports that all the ops share."""

import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_textssl.errors import InputError, LimitError
from dgl_textssl.ops import knn, knn_graph, nearest, select_edges, select_topk

SQUARE = torch.tensor([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])


def points(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def dense(x, y, k, batch_x, batch_y, cosine=False, loop=True):
    x, y = x.double(), y.double()
    far = -torch.cosine_similarity(y[:, None], x[None], dim=2) if cosine else (y[:, None] - x).square().sum(2)
    far[batch_y[:, None] != batch_x] = torch.inf
    if not loop:
        far.fill_diagonal_(torch.inf)
    far, order = far.sort(stable=True)
    rows, places = far[:, :k].isfinite().nonzero(as_tuple=True)
    return torch.stack([rows, order[rows, places]])


def test_the_order_of_the_rows():
    assert knn_graph(SQUARE, 2).tolist() == [[1, 2, 0, 3, 0, 3, 1, 2], [0, 0, 1, 1, 2, 2, 3, 3]]
    assert knn_graph(SQUARE, 1, flow="target_to_source").tolist() == [[0, 1, 2, 3], [1, 0, 0, 1]]
    assert knn_graph(SQUARE, 1, loop=True).tolist() == [[0, 1, 2, 3], [0, 1, 2, 3]]
    assert knn(SQUARE, torch.tensor([[-1.0, 0.0], [1.0, 0.0]]), 2).tolist() == [[0, 0, 1, 1], [0, 1, 2, 3]]


GRAPHS = st.lists(st.sampled_from([0, 1, 5, 2**40]), max_size=25).map(lambda ids: torch.tensor(sorted(ids)).long())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(GRAPHS, GRAPHS, st.integers(2, 9), st.sampled_from([1, 3, 70, 10**12]), st.booleans(), st.booleans())
def test_any_batch_against_float64(batch_x, batch_y, width, k, cosine, loop):
    x, y = points(len(batch_x), width), points(len(batch_y), width, seed=1)
    assert torch.equal(knn(x, y, k, batch_x, batch_y, cosine), dense(x, y, k, batch_x, batch_y, cosine))
    found = knn_graph(x, k, batch_x, loop, "target_to_source", cosine)
    assert torch.equal(found, dense(x, x, k, batch_x, batch_x, cosine, loop))


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_clusters_far_from_the_origin_and_from_each_other(cosine, dtype):
    x, batch = (points(200, 3) + 1000 * points(4, 3, seed=1).repeat(50, 1)).to(dtype), torch.zeros(200)
    found = knn_graph(x, 5, cosine=cosine)[0].view(-1, 5, 1)
    wanted = dense(x, x, 5, batch, batch, cosine, loop=False)[1].view(-1, 1, 5)
    assert (found == wanted).any(2).float().mean() >= (0.995 if cosine else 1)


@pytest.mark.parametrize("device", ["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(GRAPHS, GRAPHS, st.sampled_from([1, 3, 10**12]), st.booleans(), st.booleans())
def test_any_batch_on_a_gpu(request, device, batch_x, batch_y, k, loop, few_graphs):
    if device == "simt":
        request.getfixturevalue("emulate")()
    batch_x, batch_y = (batch.clamp(max=3) if few_graphs else batch for batch in (batch_x, batch_y))
    x, y = points(len(batch_x), 3), points(len(batch_y), 3, seed=1)
    there = [
        each.to("cuda" if device == "cuda" else "cpu")
        for each in (x, y, batch_x, batch_y.int() if few_graphs else batch_y)
    ]
    assert torch.equal(knn(*there[:2], k, *there[2:]).cpu(), dense(x, y, k, batch_x, batch_y))
    assert torch.equal(
        knn_graph(there[0], k, there[2], loop).cpu(), dense(x, x, k, batch_x, batch_x, loop=loop).flip(0)
    )


def test_a_gpu_is_waited_for_once(emulate, simt_build):
    from tests.ops import replay

    x, batch = points(430, 2), torch.tensor([0, 1, 2]).repeat_interleave(torch.tensor([200, 2, 228]))
    wanted, state = knn_graph(x, 4, batch), emulate()
    with pytest.raises(replay.Waited, match="launcher waits"), replay.recording(simt_build[0], state) as graph:
        found = knn_graph(x, 4, batch)
    assert torch.equal(found, wanted) and state.waits == 1 and len(graph.launches) <= 12


@pytest.mark.skipif(torch.__version__ < "2.7", reason="earlier versions break the graph at a result of unknown size")
def test_plain_compile_takes_a_whole_model_with_knn_graph_in_a_loop():
    layers, graphs = [torch.nn.Linear(3, 3) for _ in range(2)], []

    def model(x, batch):
        for layer in layers:
            neighbour, node = knn_graph(x, 2, batch)
            x = x.index_add(0, node, layer(x[neighbour] - x[node]))
        return x

    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    for batch in torch.arange(8) // 4, torch.arange(8) // 7:
        torch.testing.assert_close(compiled(points(8, 3), batch), model(points(8, 3), batch))
    assert len(graphs) == 1 and graphs[0].code.count("linear(") == 2


def test_equal_points_get_k_neighbours_and_no_loop():
    assert knn_graph(torch.ones(4, 2).half().requires_grad_(), 1).tolist() == [[1, 0, 0, 0], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knn_graph(SQUARE, 1, torch.tensor([0, 1, 0, 1])), "must be ascending"),
        (lambda: knn_graph(SQUARE, 1, torch.tensor([0, 2, 4])), "batch has 3 entries for 4 nodes"),
        (lambda: knn_graph(SQUARE, 1, flow="in"), "flow must be"),
        (lambda: knn_graph(SQUARE, 0), "k must be"),
        (lambda: knn_graph(SQUARE, 1, search="hnsw"), "search must be"),
        (lambda: knn_graph(SQUARE[None], 1), r"x must be a tensor of floats with shape \[nodes, features\]"),
        (lambda: knn(SQUARE, SQUARE / 0, 1, cosine=True), r"y\[0, 0\] is -inf"),
        (lambda: knn(SQUARE, SQUARE[:, 0], 1), "the same width"),
        (lambda: knn(SQUARE, SQUARE, 1, torch.tensor([0, 0, 1, 1])), "both batch_x and batch_y"),
    ],
)
@pytest.mark.parametrize("emulated", [False, True])
def test_a_bad_argument_is_named(request, emulated, call, message):
    if emulated:
        request.getfixturevalue("emulate")()
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("batch", [[0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 3, 3]])
@pytest.mark.parametrize(
    "call",
    [
        lambda batch: select_topk(SQUARE, SQUARE, batch, 1),
        lambda batch: select_topk(SQUARE[:3], SQUARE, [0, 1, 2, 3], 1, key_ptr=batch),
        lambda batch: select_edges(*SQUARE.T, batch),
        lambda batch: select_edges(*SQUARE.T, batch, capacity=20),
    ],
)
def test_a_batch_vector_is_not_read_as_offsets(call, batch):
    with pytest.raises(InputError, match="PyG's batch vector"):
        call(torch.tensor(batch))
    call(torch.tensor([0, 1, 2, 4]))  # as long, but offsets


@pytest.mark.parametrize("offsets", [[0, 3], [0, 3, 3, 3], [0, 0, 2, 3]])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.filterwarnings("error")
def test_offsets_that_end_early_need_padded(offsets, device):
    x = SQUARE.to(device)
    with pytest.raises(InputError, match=r"ends at 3, but there are 4 nodes\. Pass padded=True"):
        select_topk(x, x, offsets, 1)
    if len(offsets) == len(x):
        with pytest.raises(InputError, match="add one more padding node"):
            select_edges(*x.T, offsets, capacity=20)
    index = select_topk(x, x, offsets, 1, padded=True).index
    assert index[0] == 1 and index[3] == -1


@pytest.mark.parametrize("size", [10**12, 2**63, 10**30])
def test_absurd_sizes_are_refused(size):
    with pytest.raises(LimitError, match=r"^k .* Lower"):
        select_topk(SQUARE, SQUARE, [0, 4], size)
    with pytest.raises(LimitError, match=r"^capacity .* Lower"):
        select_edges(*SQUARE.T, [0, 4], capacity=size)


class AllOps(torch.nn.Module):
    def forward(self, x, batch, ptr):
        top = select_topk(x[:2], x, ptr // 3, 2, key_ptr=ptr, search="approximate")
        new = select_edges(x[:, 0], x[:, 1], ptr, seed=0)
        return *top, new.src, new.prob, knn_graph(x, 2, batch), knn(x, x + 1, 2, cosine=True), *nearest(x, 2)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="earlier versions cannot save results of unknown size")
def test_an_exported_program_loads_after_importing_the_ops(tmp_path):
    inputs = points(6, 3), torch.tensor([0, 0, 0, 1, 1, 1]), torch.tensor([0, 3, 6])
    torch.export.save(torch.export.export(AllOps(), inputs), tmp_path / "ops.pt2")
    others = points(6, 3, seed=1), torch.tensor([0, 0, 1, 1, 1, 1]), torch.tensor([0, 2, 6])
    torch.save((others, AllOps()(*others)), tmp_path / "wanted.pt")
    program = """
import torch, dgl_textssl.ops
inputs, wanted = torch.load("wanted.pt")
torch.testing.assert_close(torch.export.load("ops.pt2").module()(*inputs), wanted)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_two_sets_compile_with_their_gradients():
    def loss(query, key):
        return select_topk(query, key, [0, 2], 2, key_ptr=[0, 5]).weight[:, 0].sum()

    inputs = points(2, 3).requires_grad_(), points(5, 3, seed=1).requires_grad_()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(torch.autograd.grad(each(*inputs), inputs) for each in (compiled, loss)))
