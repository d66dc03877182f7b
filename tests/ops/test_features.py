"""The fused kernels for features against their PyTorch twins."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_textssl._native import cpu_module
from dgl_textssl.ops.dropout import dropout
from dgl_textssl.ops.embedding import embed
from dgl_textssl.ops.entropy import mean_entropy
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
    feat, graph_ptr = (
        torch.randn(2, sum(sizes) + padding, width, requires_grad=True),
        torch.tensor([0, *sizes]).cumsum(0),
    )
    values, gate = feat.to(device)
    assert_twins(lambda backend: readout(values, graph_ptr.to(device), gate if gated else None, backend), [feat])


def test_the_first_of_equal_maxima_gets_the_gradient(device):
    feat = torch.zeros(30, 1, device=device).index_fill(0, torch.tensor([7, 9, 16], device=device), 1).requires_grad_()
    readout(feat, torch.tensor([0, 30]), torch.zeros_like(feat))[0, 1].backward()
    assert feat.grad.nonzero().tolist() == [[7, 0]]


def test_offsets_past_the_features_are_refused():
    with pytest.raises(ValueError, match="graph_ptr"):
        readout(torch.ones(3, 2), torch.tensor([0, 9, 3]))


@on_each
@given(widths, st.booleans(), st.booleans(), st.booleans())
def test_embedding(device, width, shared, positions, context):
    torch.manual_seed(width)
    terms = [torch.randn(rows, width, device=device, requires_grad=True) for rows in (9 if shared else 40, 4, 40)]
    word, group = torch.randint(9, (2, 40), device=device)
    table, position, extra = (term if used else None for term, used in zip(terms, (1, positions, context), strict=True))
    arguments = table, word if shared else None, position, group, extra
    inputs = [term for term in (table, position, extra) if term is not None]
    assert_twins(lambda backend: embed(*arguments, word_rate=0, rate=0, backend=backend), inputs)


def test_the_embedding_drops_whole_words_and_replays_its_masks_backward(device):
    shapes = (600, 1.0), (1, 2.0), (600, 4.0)
    table, position, extra = (torch.full((rows, 16), value, device=device) for rows, value in shapes)
    terms, group = [x.requires_grad_() for x in (table, position, extra)], torch.zeros(600, device=device).long()
    out = embed(table, None, position, group, extra, word_rate=0.25, rate=0.5, seed=torch.tensor([5], device=device))
    kept = out.amax(1, keepdim=True) == 14
    assert set(out[kept[:, 0]].unique().tolist()) == {0, 14} and set(out[~kept[:, 0]].unique().tolist()) == {0, 12}
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.05)
    mask = (out != 0) * 2.0
    assert mask.mean().item() == pytest.approx(1, abs=0.05)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), terms), (mask * kept, mask.sum(0, keepdim=True), mask))


@on_each
@given(st.sampled_from([1, 300]), st.sampled_from([1, 200]))
def test_entropy(device, edges, spread):
    torch.manual_seed(edges)
    logit, (src, dst) = (spread * torch.randn(edges, device=device)).requires_grad_(), torch.randint(3, (2, edges))
    assert_twins(lambda backend: edges * mean_entropy(logit, src.to(device), dst.to(device), backend), [logit])


def test_a_seed_and_a_site_decide_the_mask_on_any_device(device, cpu_module):
    def mask(seed, site):
        return dropout(torch.ones(9, 50, device=device), 0.5, seed=torch.tensor([seed], device=device), site=site).cpu()

    ones, expected, seed = torch.ones(9, 50), torch.empty(9, 50), torch.tensor([3])
    cpu_module.dropout(ones.data_ptr(), 0, 9, 50, seed.data_ptr(), 1, 0.5, expected.data_ptr(), 1)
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
