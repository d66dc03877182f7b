"""Edges from one node type to another."""

import dgl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from dgl_textssl import EdgeSelector, SparseStructureLayer, to_homogeneous
from dgl_textssl.errors import InputError
from tests.nn.graphs import features, pairs, plain

SUITS = ("item", "suits", "user")


def shop(users, items, idtype=torch.int64):
    """User 0 has bought item 0, and follows the last user."""
    bought, follows = [0] * min(users, items, 1), [0] * min(users, 1)
    edges = {
        ("item", "sold to", "user"): (bought, bought),
        ("user", "buys", "item"): (bought, bought),
        ("user", "leads", "user"): ([users - 1] * len(follows), follows),
    }
    graph = dgl.heterograph(edges, {"user": users, "item": items}, idtype=idtype)
    graph.nodes["user"].data["x"] = features(graph, seed=users, ntype="user")
    graph.nodes["item"].data["x"] = features(graph, seed=100 + items, ntype="item")
    return graph


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_each_user_gains_its_nearest_items_other_than_those_that_it_has(metric):
    graph = shop(5, 9)
    feat = graph.ndata["x"]
    feat["item"][0] = feat["user"][0]
    if metric == "cosine":
        score = functional.cosine_similarity(feat["user"][:, None], feat["item"], dim=2)
    else:
        score = -torch.cdist(feat["user"], feat["item"])
    score[0, 0] = -torch.inf
    out = EdgeSelector(6, k=3, metric=metric, learned_type=SUITS).eval()(graph, feat).graph
    assert pairs(out, SUITS) == [(u, v) for v, row in enumerate(score.topk(3).indices.tolist()) for u in row]
    assert all(pairs(out, relation) == pairs(graph, relation) for relation in graph.canonical_etypes)


def test_features_and_gradients_follow_the_convolutions_formula():
    graph, layer = shop(4, 6), SparseStructureLayer(6, 3, k=2, learned_type=SUITS, activation=None)
    user, item = (graph.nodes[name].data["x"].requires_grad_() for name in ("user", "item"))
    out = layer(graph, {"user": user, "item": item})
    src, dst = out.graph.edges(etype=SUITS)
    learned = torch.zeros(4, 6).index_put((dst, src), out.graph.edges[SUITS].data["weight"])
    norm = torch.tensor([[4.0], [2], [2], [2]]).rsqrt()  # itself, its new edges, and user 0's two given ones
    static = (user * norm).index_add(0, torch.tensor([0]), (item[0] + user[3] * norm[3])[None])
    wanted = torch.cat([user, static * norm, learned @ item * norm], dim=1) @ layer.conv.weight
    torch.testing.assert_close(out.feat, wanted)
    inputs = [user, item, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs, retain_graph=True) for x in (out.feat, wanted)))
    torch.testing.assert_close(layer.conv(out.graph, {"user": user, "item": item}), wanted)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=3),
    st.sampled_from(["cosine", "euclidean"]),
    st.sampled_from([torch.int32, torch.int64]),
)
def test_in_a_batch_and_a_stack_each_graph_gets_its_own_result(sizes, metric, idtype):
    torch.manual_seed(0)
    layer = SparseStructureLayer(6, 4, k=2, metric=metric, learned_type=SUITS).eval()

    def twice(graph):
        return layer(layer(graph, graph.ndata["x"]).graph, graph.ndata["x"])

    graphs = [shop(*size, idtype) for size in sizes]
    out = twice(dgl.batch(graphs))
    for graph, part, feat in zip(graphs, dgl.unbatch(out.graph), out.feat.split([n for n, _ in sizes]), strict=True):
        alone = twice(graph)
        assert pairs(part, SUITS) == pairs(alone.graph, SUITS)
        assert len(set(pairs(part, SUITS))) == part.num_edges(SUITS)
        torch.testing.assert_close(feat, alone.feat)


def test_three_names_may_stay_within_one_type():
    graph, layer = plain(12), SparseStructureLayer(6, 4).eval()
    wanted = layer(graph, features(graph))
    layer.learned_type = ("_N", "guess", "_N")
    got = layer(graph, features(graph))
    assert torch.equal(got.feat, wanted.feat) and pairs(got.graph, "guess") == pairs(wanted.graph, "inter")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learned_type": ("item", "user")}, "three names"),
        ({"learned_type": ("shop", "suits", "user")}, "Correct learned_type"),
        ({"k": None}, "Give k"),
        ({"node_type": "item"}, "not the target"),
        ({"group_field": "x"}, "no effect"),
        ({"static_types": "buys"}, "must be among"),
    ],
)
def test_wrong_names_are_explained(options, message):
    graph = shop(3, 4)
    with pytest.raises(InputError, match=message):
        SparseStructureLayer(6, 4, **{"k": 2, "learned_type": SUITS} | options)(graph, graph.ndata["x"])


def test_missing_features_are_explained():
    graph, layer = shop(3, 4), SparseStructureLayer(6, 4, k=2, learned_type=SUITS)
    with pytest.raises(InputError, match="both node types"):
        layer(graph, torch.randn(3, 6))
    with pytest.raises(InputError, match=r"shape \(4, 6\), a row a 'item' node"):
        layer(graph, {"user": torch.randn(3, 6), "item": torch.randn(4, 5)})
    with pytest.raises(InputError, match="one node type"):
        to_homogeneous(graph, learned_type=SUITS)
