"""The fused kernels for features against their PyTorch twins."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_textssl._native import cpu_module
from dgl_textssl.ops.dropout import dropout
from dgl_textssl.ops.embedding import embed
from dgl_textssl.ops.entropy import cross_entropy, mean_entropy
from dgl_textssl.ops.messages import gather_messages
from dgl_textssl.ops.readout import readout

pytestmark = pytest.mark.skipif(cpu_module() is None, reason="the CPU kernel is not built")
widths = st.sampled_from([1, 5, 32, 96, 135])
on_each = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)


@pytest.fixture(params=["cpu", "simt-ascending", "simt-descending", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, poison):
    if request.param.startswith("simt"):
        state = request.getfixturevalue("emulate")(descending=request.param.endswith("descending"))
    yield "cuda" if request.param == "cuda" else "cpu"
    assert not request.param.startswith("simt") or state.launches


def assert_twins(function, inputs):
    results = []
    for backend in ("fused", "torch"):
        out = function(backend)
        planted = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out.device)
        results.append((out, *torch.autograd.grad(out, inputs, planted, retain_graph=True)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@on_each
@given(st.sampled_from([1, 2, 17, 400]), widths, st.lists(st.sampled_from([0, 3, 900]), min_size=1, max_size=2))
def test_messages(device, nodes, width, counts):
    torch.manual_seed(nodes)
    feat = torch.randn(width, nodes, requires_grad=True)
    kinds = [(*torch.randint(nodes, (count, 2)).T, torch.rand(count, requires_grad=True)) for count in counts]
    moved = [[part.to(device) for part in kind] for kind in kinds]
    assert_twins(
        lambda backend: gather_messages(feat.to(device).T, moved, backend), [feat, *(kind[2] for kind in moved)]
    )


@pytest.mark.parametrize("node", [-1, 3])
def test_an_edge_to_no_node_is_refused(node):
    with pytest.raises(ValueError, match="no features"):
        gather_messages(torch.ones(3, 2), [(torch.tensor([node]), torch.tensor([0]), torch.ones(1))])


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_padding_edges_change_nothing_and_get_no_gradient(device, backend):
    feat, weight = torch.randn(4, 5, device=device), torch.rand(4, device=device, requires_grad=True)
    src, dst = torch.tensor([[1, -1, 0, -1], [0, -1, 3, -1]], device=device)
    padded = gather_messages(feat, [(src, dst, weight)] * 2, backend)
    torch.testing.assert_close(padded, gather_messages(feat, [(src[::2], dst[::2], weight[::2])] * 2))
    assert (torch.autograd.grad(padded.square().sum(), weight)[0] != 0).tolist() == [True, False, True, False]


def test_second_derivatives_are_those_of_the_twins(device):
    torch.manual_seed(0)
    src, dst = torch.randint(6, (2, 20), device=device)

    def product(backend):
        def loss(feat):
            logit = feat[src, 0] * feat[dst, 1]  # so the weights depend on the features, as learned ones do
            messages = gather_messages(feat, [(src, dst, logit.sigmoid())], backend)
            return messages.pow(3).sum() + mean_entropy(logit, src, dst, backend)

        feat, direction = torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0)).to(device)
        return torch.autograd.functional.hvp(loss, feat, direction)[1]

    assert product("torch").abs().min() > 0
    torch.testing.assert_close(product("fused"), product("torch"), atol=1e-4, rtol=1e-4)


def test_deterministic_algorithms_keep_a_gpu_from_atomic_sums(emulate):
    state, feat, ends = emulate(), torch.ones(3, 2), torch.tensor([0, 1])
    torch.use_deterministic_algorithms(True)
    try:
        gather_messages(feat, [(ends, ends + 1, torch.ones(2))])
        embed(feat, ends, None, None, None, word_rate=0, rate=0)
    finally:
        torch.use_deterministic_algorithms(False)
    assert state.launches == 0
    gather_messages(feat, [(ends, ends + 1, torch.ones(2))])
    assert state.launches > 0


@on_each
@given(st.lists(st.sampled_from([0, 1, 7, 70]), max_size=5), st.sampled_from([0, 3]), widths, st.booleans())
def test_readout(device, sizes, padding, width, gated):
    torch.manual_seed(width)
    feat = torch.randn(sum(sizes) + padding, width, requires_grad=True)
    graph_ptr = torch.tensor([0, *sizes]).cumsum(0)
    gate = [torch.randn(shape, device=device).div(4).requires_grad_() for shape in [(width, width), width] * gated]
    assert_twins(lambda backend: readout(feat.to(device), graph_ptr.to(device), gate, backend), [feat, *gate])


def test_the_gate_is_a_sigmoid_over_all_floats(device):
    logit = torch.cat([torch.linspace(-20, 20, 500), torch.tensor([-3e38, -200, 200, 3e38, torch.nan])]).to(device)
    gate = torch.zeros(505, 505, device=device), logit
    found = readout(torch.ones(1, 505, device=device), torch.tensor([0, 1]), gate)[0, :505]
    torch.testing.assert_close(found, logit.double().sigmoid().float(), atol=1e-29, rtol=2e-6, equal_nan=True)


def test_the_first_of_equal_maxima_gets_the_gradient(device):
    feat = torch.zeros(300, 1, device=device)
    feat[[7, 9, 16, 65, 71, 256]] = 1
    feat.requires_grad_()
    readout(feat, torch.tensor([0, 300]), (feat.new_zeros(1, 1), feat.new_zeros(1)))[0, 1].backward()
    assert feat.grad.nonzero().tolist() == [[7, 0]]


def test_offsets_past_the_features_are_refused():
    with pytest.raises(ValueError, match="graph_ptr"):
        readout(torch.ones(3, 2), torch.tensor([0, 9, 3]))


@on_each
@given(st.sampled_from([1, 8, 43]), widths, st.booleans(), st.sampled_from([0, 4, 11]), st.booleans(), st.booleans())
def test_embedding(device, nodes, width, shared, positions, context, biased):
    torch.manual_seed(width)
    shapes = (9 if shared else nodes, width), (positions, width), (nodes, width), (width,)
    terms = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    word, group = torch.randint(9, (2, nodes), device=device)
    table, position, extra, bias = (
        x if used else None for x, used in zip(terms, (1, positions, context, biased), strict=True)
    )
    arguments = table, word if shared else None, position, group, extra
    inputs = [term for term in (table, position, extra, bias) if term is not None]
    assert_twins(lambda backend: embed(*arguments, bias=bias, word_rate=0, rate=0, backend=backend), inputs)


def test_the_embedding_drops_whole_words_and_replays_its_masks_backward(device):
    shapes = ((600, 16), 0.75), ((1, 16), 2.0), ((600, 16), 4.0), ((16,), 0.25)
    table, position, extra, bias = terms = [torch.full(*each, device=device, requires_grad=True) for each in shapes]
    group, seed = torch.zeros(600, device=device).long(), torch.tensor([5], device=device)
    out = embed(table, None, position, group, extra, bias=bias, word_rate=0.25, rate=0.5, seed=seed)
    kept = out.amax(1, keepdim=True) == 14
    assert set(out[kept[:, 0]].unique().tolist()) == {0, 14} and set(out[~kept[:, 0]].unique().tolist()) == {0, 12}
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.05)
    mask = (out != 0) * 2.0
    assert mask.mean().item() == pytest.approx(1, abs=0.05)
    expected = mask * kept, mask.sum(0, keepdim=True), mask, (mask * kept).sum(0)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), terms), expected)


@on_each
@given(st.sampled_from([0, 1, 300, 2100]), st.sampled_from([1, 200]))
def test_entropy(device, edges, spread):
    torch.manual_seed(edges)
    logit, (src, dst) = (spread * torch.randn(edges, device=device)).requires_grad_(), torch.randint(3, (2, edges))
    assert_twins(lambda backend: edges * mean_entropy(logit, src.to(device), dst.to(device), backend), [logit])


@on_each
@given(st.sampled_from([0, 1, 32, 70]), st.sampled_from([1, 2, 77]), st.sampled_from([1, 200]))
def test_cross_entropy(device, rows, classes, spread):
    torch.manual_seed(rows)
    logits = (spread * torch.randn(rows, classes, device=device)).requires_grad_()
    target, weight = torch.randint(classes, (rows,), device=device), torch.randn(rows, device=device).relu()
    shift, share = torch.randn(2, classes, device=device)
    constants = torch.stack([shift, 0.9 + share.softmax(0) / 10, share.softmax(0) / 10])
    assert_twins(lambda backend: cross_entropy(logits, target, weight, constants, backend), [logits])


def test_a_loss_over_more_items_than_its_parts_take_at_once(device):
    logits, target = torch.randn(4200, 3, device=device), torch.randint(3, (4200,), device=device)
    constants = torch.tensor([0.0, 1, 0], device=device)[:, None].expand(3, 3)
    found = cross_entropy(logits, target, torch.ones(4200, device=device), constants)
    torch.testing.assert_close(
        found, torch.nn.functional.cross_entropy(logits, target, reduction="sum"), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_logit_that_is_not_finite_shows_in_the_loss(device, value):
    logits, constants = torch.tensor([[0, value]], device=device), torch.tensor([[0, 0], [0.95] * 2, [0.05] * 2])
    assert not cross_entropy(logits, logits.new_zeros(1).long(), logits.new_ones(1), constants.to(device)).isfinite()


@pytest.mark.parametrize("relu", [False, True])
def test_dropout_adds_a_residual_that_it_neither_drops_nor_gates(device, relu):
    feat, plus = (torch.randn(30, 40, device=device, requires_grad=True) for _ in range(2))
    noise = {"rate": 0.5, "relu": relu, "seed": torch.tensor([1], device=device)}
    ways = {"fused": dropout(feat, plus=plus, **noise), "torch": dropout(feat, **noise) + plus}
    assert_twins(ways.get, [feat, plus])


def test_a_seed_and_a_site_decide_the_mask_on_any_device(device, cpu_module):
    def mask(seed, site):
        return dropout(torch.ones(9, 50, device=device), 0.5, seed=torch.tensor([seed], device=device), site=site).cpu()

    ones, expected, seed = torch.ones(9, 50), torch.empty(9, 50), torch.tensor([3])
    cpu_module.dropout(ones.data_ptr(), 0, 9, 50, seed.data_ptr(), 1, 0.5, 0, expected.data_ptr(), 1)
    assert [torch.equal(mask(*noise), expected) for noise in ((3, 1), (3, 2), (4, 1))] == [True, False, False]


@pytest.mark.parametrize("relu", [False, True])
def test_dropout_is_unbiased_independent_and_replayed_backward(relu):
    torch.manual_seed(0)
    feat = torch.randn(2000, 96, requires_grad=True)
    out = dropout(feat, 0.3, relu)
    kept = out != 0
    torch.testing.assert_close(out, feat * kept / 0.7)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), feat)[0], kept / 0.7)
    assert kept[feat > 0].float().mean() == pytest.approx(0.7, abs=0.005)
    assert kept[feat < 0].float().mean() == pytest.approx(0 if relu else 0.7, abs=0.005)
    first, second = (dropout(torch.ones(2000, 96), 0.5) > 0 for _ in range(2))
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert (a == b).float().mean() == pytest.approx(0.5, abs=0.005)
    assert dropout(torch.full((5, 10), torch.nan), 0.3, relu).isnan().all()
