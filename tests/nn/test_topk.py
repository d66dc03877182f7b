"""The layer with ``k``."""

import pickle
import runpy
import warnings
from dataclasses import replace
from pathlib import Path

import dgl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from dgl_textssl import EdgeSelector, SparseStructureLayer
from dgl_textssl.errors import InputError, LimitError
from dgl_textssl.nn.schema import Schema
from dgl_textssl.nn.structure import Edges
from tests.nn.graphs import features, pairs, plain


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(module):
    for parameter in module.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return module.eval()


def edgeless(nodes):
    return dgl.graph(([], []), num_nodes=nodes)


def test_untrained_it_is_the_cosine_nearest_neighbour_graph():
    feat = torch.randn(30, 6) * torch.rand(30, 1)
    cosine = functional.cosine_similarity(feat[:, None], feat, dim=2).fill_diagonal_(-2)
    best = cosine.topk(3)
    out = EdgeSelector(6, temperature=0.25, k=3).eval()(edgeless(30), feat)
    assert pairs(out.graph, "inter") == [(u, v) for v, row in enumerate(best.indices.tolist()) for u in row]
    torch.testing.assert_close(out.graph.edges["inter"].data["weight"], (4 * best.values).softmax(1).flatten())
    assert out.reg_loss == 0


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_weights_and_gradients_follow_the_formula(backend):
    graph, selector = plain(20), trained(EdgeSelector(6, k=3, backend=backend))
    feat = features(graph).requires_grad_()
    out = selector(graph, feat).graph
    key = feat + feat @ selector.weight.T
    score = functional.cosine_similarity((key + feat @ selector.relation.T)[:, None], key, dim=2)
    barred = graph.ndata["group"][:, None] == graph.ndata["group"]
    best = (2 * selector.log_scale.exp() * score).masked_fill(barred, -torch.inf).topk(3)
    wanted, got = (selector.log_gate.exp() * best.values.softmax(1)).flatten(), out.edges["inter"].data["weight"]
    assert out.edges(etype="inter")[0].tolist() == best.indices.flatten().tolist()
    torch.testing.assert_close(got, wanted)
    direction, inputs = torch.randn(60), [feat, *selector.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(x, inputs, direction) for x in (got, wanted)))


@given(st.lists(st.integers(0, 12), min_size=1, max_size=3), st.integers(1, 5))
def test_evaluation_ignores_the_batch_and_the_nodes_order(sizes, k):
    torch.manual_seed(0)
    layer, graphs = trained(SparseStructureLayer(6, 4, k=k)), [plain(size, seed) for seed, size in enumerate(sizes)]
    together = layer(dgl.batch(graphs), torch.cat([features(graph) for graph in graphs])).feat
    for graph, got in zip(graphs, together.split(sizes), strict=True):
        order = torch.randperm(graph.num_nodes())
        torch.testing.assert_close(layer(dgl.node_subgraph(graph, order), features(graph)[order]).feat, got[order])


def test_noise_acts_in_training_only_and_follows_the_seed():
    graph, selector = plain(40), EdgeSelector(6, k=2, noise=0.1)

    def edges(seed=None):
        return pairs(selector(graph, features(graph), seed).graph, "inter")

    assert edges() != edges() and edges(1) == edges(1) != edges(2)
    selector.noise = 0.0
    quiet = edges()
    selector.noise = 5.0
    selector.eval()
    assert edges() == edges(1) == quiet


def test_by_default_training_takes_the_edges_of_evaluation():
    graph, layer = plain(40), SparseStructureLayer(6, 4, k=2)
    assert torch.equal(layer(graph, features(graph)).feat, layer.eval()(graph, features(graph)).feat)


@pytest.mark.parametrize(("k", "noise"), [(2, 0.1), (None, 0.0)])
def test_a_layer_pickled_with_the_released_noise_keeps_it_where_it_acts(k, noise):
    graph, layer = plain(20), SparseStructureLayer(6, 4, k=k)
    layer.noise = 0.1
    loaded = pickle.loads(pickle.dumps(layer))
    assert loaded.noise == noise and loaded(graph, features(graph)).feat.isfinite().all()


def test_stacked_layers_add_different_edges():
    graph, selector = edgeless(4), EdgeSelector(6, k=2)
    for _ in range(3):
        graph = selector(graph, features(graph)).graph
    assert sorted(pairs(graph, "inter")) == [(u, v) for u in range(4) for v in range(4) if u != v]


@pytest.mark.parametrize("k", [None, 2])
def test_edges_can_be_chosen_on_other_features(k):
    graph, layer = plain(20), SparseStructureLayer(6, 4, k=k, score_feats=3).eval()
    other = features(graph, 3, seed=1)
    wanted = layer.conv(layer.selector(graph, other).graph, features(graph))
    torch.testing.assert_close(layer(graph, features(graph), score_feat=other).feat, wanted)
    for wrong in None, features(graph):
        with pytest.raises(InputError, match="score_feat= with 3 columns"):
            layer(graph, features(graph), score_feat=wrong)


def test_a_shut_gate_leaves_the_network_without_learned_edges():
    graph, layer = plain(20), SparseStructureLayer(6, 4, k=3)
    alone = layer.conv(graph, features(graph))
    assert not torch.allclose(layer(graph, features(graph)).feat, alone, atol=0.01)
    layer.selector.log_gate.data.fill_(-20)
    torch.testing.assert_close(layer(graph, features(graph)).feat, alone)


def test_a_node_without_features_has_a_moderate_gradient():
    graph, layer = plain(20), SparseStructureLayer(6, 4, k=3)
    feat = features(graph).index_fill(0, torch.tensor([0, 5]), 0).requires_grad_()
    layer(graph, feat).feat.sum().backward()
    assert feat.grad.abs().max() < 100


def test_a_padded_batch_has_fixed_shapes_and_the_same_results():
    graph, layer = dgl.batch([plain(12), plain(3, 1)]), trained(SparseStructureLayer(6, 4, k=4))
    exact, feat, blank = Schema().structure(graph), torch.randn(18, 6), torch.full((3,), -1)
    static = exact.static.extended(Edges(blank, blank, torch.zeros(3)))
    padded = replace(exact, group=torch.cat([exact.group, blank]), static=static, padded=True, num_nodes=18)
    got, wanted = layer(padded, feat), layer(exact, feat[:15])
    assert len(wanted.graph.learned.src) < 15 * 4 and len(got.graph.learned.src) == 18 * 4
    torch.testing.assert_close(got.feat[:15], wanted.feat)

    (choice,) = wanted.graph.choices
    mean = torch.zeros(15, 15).index_put((choice.edges.dst, choice.edges.src), choice.score) @ feat[:15]
    torch.testing.assert_close(choice.message(feat[:15]), mean)
    torch.testing.assert_close(got.graph.choices[0].message(feat), functional.pad(mean, (0, 0, 0, 3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "None for the paper's"),
        ({"k": 2.0}, "whole number"),
        ({"k": True}, "whole number"),
        ({"k": 2, "noise": -1}, "noise must"),
        ({"k": 2, "threshold": 0.9}, "threshold has no effect with k"),
        ({"k": 2, "sampler": "skip"}, "sampler has no effect with k"),
        ({"noise": 1.0}, "noise has no effect without k"),
        ({"gate": 1.0}, "gate has no effect without k"),
        ({"metric": "euclidean"}, "metric has no effect without k"),
        ({"search": "approximate"}, "search has no effect without k"),
        ({"scorer": "diagonal"}, "with k 'diagonal'"),
        ({"k": 2, "metric": "l2"}, "metric must"),
        ({"k": 2, "search": "fast"}, "search must"),
        ({"k": 2, "gate": -1}, "gate must"),
        ({"k": 2, "gate": True}, "gate must"),
    ],
)
def test_wrong_settings_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        SparseStructureLayer(6, 4, **options)


@pytest.mark.parametrize("k", [10**12, 10**30])
def test_an_absurd_k_is_refused(k):
    with pytest.raises(LimitError, match="k"):
        EdgeSelector(6, k=k)(edgeless(5), torch.randn(5, 6))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1000, 1), (0, 1e-4)])
def test_euclidean_neighbours_ignore_each_graphs_origin_and_unit(offset, unit):
    points, selector = torch.randn(2, 200, 3), EdgeSelector(3, k=4, metric="euclidean").eval()
    graph = dgl.batch([edgeless(200)] * 2)
    moved = points * unit + torch.tensor([offset, -offset])[:, None, None]
    squares = torch.cdist(moved.double(), moved.double()).square() + 1e9 * torch.eye(200)
    best = (-8 * squares / moved.double().var(1, correction=0).sum(1)[:, None, None]).topk(4)
    out = selector(graph, moved.flatten(0, 1)).graph
    assert (out.edges(etype="inter")[0] % 200).tolist() == best.indices.flatten().tolist()
    torch.testing.assert_close(out.edges["inter"].data["weight"], best.values.softmax(2).flatten().float())


def test_euclidean_weights_have_the_right_gradient():
    graph, selector = dgl.batch([plain(7), plain(5, 1)]), trained(EdgeSelector(3, k=2, metric="euclidean")).double()
    feat = features(graph, 3).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: selector(graph, x).graph.edges["inter"].data["weight"], feat)


def test_approximate_search_finds_most_neighbours_of_a_large_graph():
    feat, found = torch.randn(30_000, 12), {}
    for search in "exact", "approximate":
        selector = EdgeSelector(12, k=4, search=search).eval()
        found[search] = set(pairs(selector(edgeless(len(feat)), feat).graph, "inter"))
    assert 0.7 < len(found["exact"] & found["approximate"]) / len(found["exact"]) < 1


def test_a_fixed_gate_is_each_nodes_summed_weight_and_no_parameter():
    graph, selector = plain(20), EdgeSelector(6, k=3, gate=3)
    weight = selector(graph, features(graph)).graph.edges["inter"].data["weight"]
    torch.testing.assert_close(weight.view(20, 3).sum(1), torch.full((20,), 3.0))
    assert list(selector.state_dict()) == ["weight", "relation", "log_scale"]
    selector.gate = None
    with pytest.raises(InputError, match="fixed gate"):
        selector(graph, features(graph))


def test_the_diagonal_scorer_is_the_full_one_with_diagonal_matrices():
    graph, small, full = plain(20), EdgeSelector(6, k=3, scorer="diagonal"), EdgeSelector(6, k=3).eval()
    assert torch.equal(small.weight.diag(), full.weight) and sum(map(torch.numel, small.parameters())) == 2 * 6 + 2
    full.load_state_dict({name: x.diag() if x.dim() else x for name, x in trained(small).state_dict().items()})
    got, wanted = (selector(graph, features(graph)).graph for selector in (small, full))
    assert pairs(got, "inter") == pairs(wanted, "inter")
    torch.testing.assert_close(got.edges["inter"].data["weight"], wanted.edges["inter"].data["weight"])


@pytest.mark.parametrize("others", [0, 1])
def test_a_batch_that_became_one_graph_is_refused(others):
    whole, lost = edgeless(8), edgeless(8)
    whole.ndata["batch"], lost.ndata["batch"] = torch.full((8,), 5), torch.arange(8) // 4
    layer, feat = SparseStructureLayer(6, 4, k=2), torch.randn(8 + 8 * others, 6)
    with pytest.raises(InputError, match="'batch' names several graphs"):
        layer(dgl.batch([whole] * others + [lost]), feat)
    graph = dgl.batch([edgeless(4)] * (2 + 2 * others))
    graph.ndata["batch"] = torch.arange(len(feat)) // 4
    assert layer(graph, feat).graph.num_edges("inter") == 2 * len(feat)


@pytest.mark.parametrize("case", ["unused", "used", "frozen"])
def test_a_selector_warns_once_if_its_weights_go_unused(case):
    graph, selector = plain(8), EdgeSelector(6, k=2).requires_grad_(case != "frozen")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(60):
            weight = selector(graph, features(graph).requires_grad_()).graph.edges["inter"].data["weight"]
            if case == "used":
                weight.sum().backward()
    assert ["not learning" in str(each.message) for each in caught] == ([True] if case == "unused" else [])


def lookups(graphs, keys, alike):
    """Each graph has a holder and an asker for each key. An asker must name the value that its holder has."""
    key = torch.rand(graphs, 2, keys).argsort()
    value = torch.randint(4, (graphs, keys))
    held = functional.one_hot(value.gather(1, key[:, 0]), 4)
    shown = functional.one_hot(key if alike else (key + torch.arange(2)[:, None]) % keys, keys)
    feat = torch.cat([shown, torch.stack([held, 0 * held], dim=1)], dim=3)
    return feat.flatten(0, 2).float(), value.gather(1, key[:, 1]).flatten()


@pytest.mark.parametrize("alike", [True, False], ids=["the same key", "another key"])
def test_each_node_learns_to_fetch_the_value_under_its_key(alike):
    keys, graph = 8, dgl.batch([edgeless(16)] * 32)
    structure, asks = Schema().structure(graph), torch.arange(512) // keys % 2 == 1
    layer = SparseStructureLayer(keys + 4, 4, k=4, activation=None)
    if not alike:  # the right source starts among the worst matches, so only noise can bring it in
        layer.noise = 1.0
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(60 if alike else 150):
        feat, answer = lookups(32, keys, alike)
        optimizer.zero_grad()
        functional.cross_entropy(layer(structure, feat).feat[asks], answer).backward()
        optimizer.step()
    feat, answer = lookups(32, keys, alike)
    assert (layer.eval()(graph, feat).feat[asks].argmax(1) == answer).float().mean() >= 0.95


def test_in_the_example_learned_edges_beat_fixed_ones():
    accuracy = runpy.run_path(Path(__file__).parents[2] / "examples" / "node_classification.py")["accuracy"]
    assert accuracy["learned"] > accuracy["fixed"] + 0.08
