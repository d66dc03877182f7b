"""The layer behaves as any ``nn.Module`` does, with both selectors."""

import copy

import dgl
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint

from dgl_textssl import HGATConv, SparseStructureLayer, to_homogeneous
from dgl_textssl.errors import InputError
from dgl_textssl.nn.selector import from_signs, to_signs
from tests.nn.graphs import features, pairs, plain

GRAPH = dgl.batch([plain(20), plain(9, 1)])
FEAT = features(GRAPH)


@pytest.fixture(params=[None, 3], ids=["sampler", "top-k"])
def build(request):
    torch.manual_seed(0)
    return lambda **options: SparseStructureLayer(6, 4, **{"k": request.param, **options})


def result(layer):
    return layer.eval()(GRAPH, FEAT).feat


def train(layer):
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        layer(GRAPH, FEAT).feat.square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("salt", [0, 1, -1, 2**63 - 1, -(2**63), 0x1234_5678_9ABC_DEF0])
def test_a_salt_keeps_every_bit_in_half_precision(salt):
    assert from_signs(to_signs(torch.tensor(salt)).bfloat16()) == salt


@pytest.mark.parametrize("rule", [swa_utils.get_swa_multi_avg_fn(), swa_utils.get_ema_multi_avg_fn(0.9)])
def test_a_running_average_of_one_model_is_that_model(build, rule):
    layer, other = build(), build()
    average = swa_utils.AveragedModel(layer, multi_avg_fn=rule, use_buffers=True)
    for _ in range(4):
        average.update_parameters(layer)
    other.load_state_dict(average.module.state_dict())
    torch.testing.assert_close((result(average), result(other)), (result(layer),) * 2)


def test_averaging_state_dicts_and_casting_keep_the_edges(build):
    layer, other = build(), build()
    other.load_state_dict({name: 0.3 * value + 0.7 * value for name, value in layer.state_dict().items()})
    for twin in other, copy.deepcopy(layer).type(torch.FloatTensor), copy.deepcopy(layer).half().float():
        torch.testing.assert_close(result(twin), result(layer), atol=0.01, rtol=0)


def test_hooks_fire_on_both_halves_and_see_graphs(build):
    layer, seen = build(), []
    for half in layer.selector, layer.conv:
        half.register_forward_hook(lambda module, args, _: seen.append((module, args[0].etypes)))
    layer(GRAPH, FEAT)
    assert seen == [(layer.selector, ["_E"]), (layer.conv, ["inter", "intra"])]


def test_the_convolution_gets_the_graph_that_a_hook_returns(build):
    layer = build()
    layer.selector.register_forward_hook(lambda module, args, out: out._replace(graph=args[0]))
    torch.testing.assert_close(layer(GRAPH, FEAT).feat, layer.conv(GRAPH, FEAT))


def test_a_half_keeps_names_of_its_own(build):
    layer = build()
    layer.conv.static_types = []
    out = layer(GRAPH, FEAT)
    torch.testing.assert_close(out.feat, layer.conv(out.graph, FEAT))


def test_features_have_a_gradient_with_respect_to_the_returned_weights(build):
    graph, layer = GRAPH, build()
    for _ in range(2):
        graph, feat, _ = layer(graph, FEAT)
        weight = graph.edges["inter"].data["weight"]
        got, wanted = (torch.autograd.grad(x.sum(), weight) for x in (feat, layer.conv(graph, FEAT)))
        torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.spectral_norm,
        nn.utils.parametrizations.spectral_norm,
        lambda x: prune.l1_unstructured(x, "weight", 0.3),
    ],
    ids=["spectral_norm", "parametrization", "prune"],
)
def test_a_reparametrised_weight_trains_and_loads(build, wrap):
    layer, other = build(), build()
    for half in *layer.children(), *other.children():
        wrap(half)
    before = [parameter.clone() for parameter in layer.parameters()]
    train(layer)
    assert not any(map(torch.equal, before, layer.parameters()))
    other.load_state_dict(layer.state_dict())
    torch.testing.assert_close(result(other), result(layer))


def second_derivatives(layer):
    def loss(feat):
        out = layer(GRAPH, feat, seed=0)
        return out.feat.sum() + out.reg_loss  # linear in the messages, so all curvature comes from the selector

    product = torch.autograd.functional.hvp(loss, FEAT, features(GRAPH, seed=1))[1]
    feat = FEAT.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(feat), feat, create_graph=True)
    return product, *torch.autograd.grad(gradient.square().sum(), list(layer.parameters()))


def test_hessian_products_and_gradient_penalties_match_the_fallbacks(build):
    layer = build(activation=None)
    fused = second_derivatives(layer)
    layer.backend = "torch"
    assert all(part.abs().max() > 0.01 for part in fused)
    torch.testing.assert_close(fused, second_derivatives(layer), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("flatten", [False, True])
def test_weights_that_leave_a_reentrant_checkpoint_refuse_their_gradient(build, flatten):
    selector, feat = build().selector, FEAT.clone().requires_grad_()

    def select(x):
        graph, reg_loss = selector(GRAPH, x)
        return to_homogeneous(graph) if flatten else graph["inter"], reg_loss

    with pytest.raises(InputError, match="use_reentrant=False"):
        checkpoint(select, feat, use_reentrant=True)[0].edata["weight"].sum().backward()
    checkpoint(select, feat, use_reentrant=False)[0].edata["weight"].square().sum().backward()
    assert selector.weight.grad.abs().sum() > 0
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not select(feat)[0].edata["weight"].requires_grad


def test_a_reentrant_checkpoint_around_the_whole_layer_keeps_its_gradients(build):
    layer, feat = build(), FEAT.clone().requires_grad_()
    wanted = torch.autograd.grad(layer(GRAPH, feat, 0).feat.sum(), list(layer.parameters()))
    checkpoint(layer, GRAPH, feat, 0, use_reentrant=True)[1].sum().backward()
    torch.testing.assert_close([parameter.grad for parameter in layer.parameters()], list(wanted))


@pytest.mark.parametrize(
    ("k", "name", "value"),
    [
        (None, "threshold", 1.0),
        (None, "negative_slope", 0.9),
        (None, "sampler", "skip"),
        (None, "activation", nn.Tanh()),
        (3, "activation", None),
        (3, "temperature", 0.1),
        (3, "noise", 2.0),
        (3, "k", 1),
        (3, "gate", 3.0),
        (3, "metric", "euclidean"),
        (3, "static_types", []),
    ],
)
def test_a_setting_changed_later_acts_as_if_given_at_first(k, name, value):
    def build(**options):
        torch.manual_seed(0)
        return SparseStructureLayer(6, 4, **{"k": k, **options})

    layer = build()
    before = layer(GRAPH, FEAT, 0).feat
    setattr(layer, name, value)
    assert getattr(layer, name) == value and not torch.equal(layer(GRAPH, FEAT, 0).feat, before)
    torch.testing.assert_close(layer(GRAPH, FEAT, 0).feat, build(**{name: value})(GRAPH, FEAT, 0).feat)


def test_a_wrong_setting_made_later_is_explained(build):
    for name, value in ("temperature", 0), ("backend", "gpu"), ("k", None if build().k else 2):
        layer = build()
        setattr(layer, name, value)
        with pytest.raises(InputError, match=name):
            layer(GRAPH, FEAT)


@pytest.mark.parametrize("form", ["csc", "csr", "coo"])
def test_a_graph_restricted_to_one_format_gives_the_same_results(build, form):
    layer, restricted = build().eval(), GRAPH.formats(form)
    out, wanted = layer(restricted, FEAT), layer(GRAPH, FEAT)
    torch.testing.assert_close(out.feat, wanted.feat)
    assert pairs(to_homogeneous(out.graph.formats(form))) == pairs(to_homogeneous(wanted.graph))
    conv, weights = HGATConv({"_N": 6}, 4), {"_E": GRAPH.edata["weight"]}
    torch.testing.assert_close(conv(restricted, {"_N": FEAT}, weights), conv(GRAPH, {"_N": FEAT}, weights))


def test_self_loops_added_before_batching_keep_the_graphs_apart(build):
    src, dst = build()(dgl.batch([dgl.add_self_loop(x) for x in dgl.unbatch(GRAPH)]), FEAT).graph.edges(etype="inter")
    assert len(src) and torch.equal(src < 20, dst < 20)
