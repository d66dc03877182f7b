"""What a call costs beside a GPU: launches, reads, copies, and assertions that would end the CUDA context."""

import dgl
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dgl_textssl import HGATConv, JointConv, SparseStructureLayer, Structure, TextSSLClassifier, to_homogeneous
from dgl_textssl._tensors import to_device
from dgl_textssl.errors import InputError
from dgl_textssl.training.steps import Steps
from tests.classifiers.corpora import QUICK, corpus
from tests.nn.graphs import features, plain
from tests.ops import replay
from tests.ops.conftest import emulate, simt_build  # noqa: F401

READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = READS & set(op.tags)
        if waits:
            self.reads.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def counted(monkeypatch, function):
    counter, tolist = Counter(), torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: counter.reads.append("tolist") or tolist(self))
    with counter:
        function()
    return counter


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("make", [lambda: dgl.rand_graph(32, 64), lambda: dgl.batch([plain(20), plain(12, 1)])])
def test_a_call_on_a_dgl_graph_waits_three_times_at_most(monkeypatch, make, training):
    graph, layer = make(), SparseStructureLayer(6, 4, k=4).train(training)
    feat = features(graph)
    counter = counted(monkeypatch, lambda: layer(graph, feat))
    assert 0 < len(counter.reads) <= 3, counter.reads


def both_passes(device="cpu"):
    batch = torch.arange(48, device=device) // 24
    graph = Structure.from_edge_index(torch.randint(24, (2, 40), device=device), 48, batch)
    layer, feat = SparseStructureLayer(6, 4, k=8).to(device), torch.randn(48, 6, device=device, requires_grad=True)
    upstream = torch.randn(48, 4, device=device)
    return lambda: torch.autograd.grad(layer(graph, feat).feat, [feat, *layer.parameters()], upstream)


def test_both_passes_on_a_structure_wait_once_and_make_60_launches_at_most(monkeypatch, simt_build, emulate):  # noqa: F811
    step, state = both_passes(), emulate()
    assert counted(monkeypatch, step).reads == ["_local_scalar_dense"]
    monkeypatch.setattr(replay, "_refuse_waits", lambda *_: None)
    launches = replay.record(simt_build[0], state, step).launches
    assert len(launches) <= 60, " ".join(launches)


@pytest.mark.gpu
def test_on_a_card_both_passes_wait_once():
    step = both_passes("cuda")
    step()  # the self-checks wait
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as caught:
            step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("way", ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("options", [{"k": 2}, {"k": 2, "metric": "euclidean"}, {}], ids=str)
def test_under_autocast_an_overflow_only_skips_its_step(request, options, way):
    if way == "emulated":
        request.getfixturevalue("emulate")()
    device, graph = "cuda" if way == "cuda" else "cpu", dgl.batch([plain(8), plain(5, 1)])
    layers = torch.nn.ModuleList(SparseStructureLayer(6, 6, **options) for _ in range(2)).to(device)
    optimizer, scaler = torch.optim.SGD(layers.parameters(), 0.1), torch.amp.GradScaler(device, init_scale=8)
    for size in 1e6, 1:
        before, learned, feat = layers[1].conv.weight.clone(), graph, (size * features(graph)).half().to(device)
        with torch.autocast(device, torch.float16):
            for layer in layers:
                learned, feat, _ = layer(learned, feat)
            assert to_homogeneous(learned).edata["weight"].isnan().any() == (size > 1)
        optimizer.zero_grad()
        scaler.scale(feat.float().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(layers[1].conv.weight, before) == (size > 1)


@pytest.mark.parametrize("k", [2, None])
def test_under_autocast_a_wrong_graph_still_raises(k):
    graph = dgl.graph(([0], [5]))
    graph.set_batch_num_nodes(torch.tensor([3, 3]))
    graph.set_batch_num_edges(torch.tensor([1, 0]))
    with torch.autocast("cpu"), pytest.raises(InputError, match="crosses"):
        SparseStructureLayer(6, 4, k=k)(graph, features(graph))


@pytest.mark.parametrize("layer", [SparseStructureLayer(6, 4), JointConv(6, 4), HGATConv({"_N": 6}, 4)], ids=type)
def test_negative_ids_and_sizes_never_reach_an_index(layer):
    graphs = [dgl.graph(([0], [-50]), num_nodes=3)]
    if not isinstance(layer, HGATConv):
        graphs.append(dgl.graph(([0], [1]), num_nodes=3))
        graphs[1].set_batch_num_nodes(torch.tensor([-1, 4]))
        graphs[1].set_batch_num_edges(torch.tensor([0, 1]))
    for graph in graphs:
        with pytest.raises(InputError, match="negative node id"):
            layer(graph, {"_N": features(graph)})


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"k": 2}, {"k": 2, "metric": "euclidean"}, {}], ids=str)
def test_on_a_card_a_bad_feature_raises_and_the_next_call_works(options):
    graph, layer = plain(12), SparseStructureLayer(6, 4, **options).cuda()
    for value in torch.nan, torch.inf:
        with pytest.raises(InputError, match="Check the features"):
            layer(graph, features(graph).index_fill(0, torch.tensor(5), value).cuda())
        assert layer(graph, features(graph).cuda()).feat.isfinite().all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_feature_raises_on_the_host_and_the_next_call_works(emulate, value):  # noqa: F811
    graph, layer, state = plain(12), SparseStructureLayer(6, 4, k=2), emulate()
    with pytest.raises(InputError, match=r"\[5, 0\] is nan.*Check the features"):
        layer(graph, features(graph).index_fill(0, torch.tensor(5), value))
    assert state.launches and layer(graph, features(graph)).feat.isfinite().all()


@pytest.mark.parametrize(
    ("pairs", "options"),
    [(False, {"k": 2}), (False, {"k": 2, "capture": True}), (False, {}), (True, {}), (True, {"capture": True})],
    ids=str,
)
@pytest.mark.parametrize("moment", ["plan", "run"], ids=["in a step", "in validation"])
def test_a_fit_that_diverges_keeps_its_best_epoch(emulate, monkeypatch, pairs, options, moment):  # noqa: F811
    texts, labels = corpus(12)
    samples = list(zip(texts, texts[::-1], strict=True)) if pairs else texts
    original, epochs = getattr(Steps, moment), []

    def overflow_in_epoch_2(steps, *arguments):
        result = original(steps, *arguments)
        epochs.append(steps)
        if len(epochs) == 2:
            for values in steps.task.model.project.weight.data, steps.update.average:
                values.fill_(torch.inf)
        return result

    monkeypatch.setattr(Steps, moment, overflow_in_epoch_2)
    settings = QUICK | {"epochs": 3, "hidden": 4, "linear": False, "device": "cpu"} | options
    state, model = emulate(), TextSSLClassifier(**settings)
    with pytest.warns(RuntimeWarning, match="stopped being finite in epoch 2.*kept epoch 1"):
        model.fit(samples[:9], labels[:9], validation=(samples[9:], labels[9:]))
    assert state.launches and len(model.predict(samples[:2])) == 2

    model.predictor_.uses_torch = True
    model.predictor_.network.project.weight.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="Check the features"):
        model.predict(samples[:2])


def test_an_expanded_tensor_can_be_pinned(monkeypatch):
    def pin_memory(tensor):  # as ATen does
        return torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor)
    assert to_device(torch.ones(1).expand(3), torch.device("cuda")).tolist() == [1, 1, 1]
