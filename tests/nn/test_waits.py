"""What a call costs beside a GPU: launches, reads, copies, and assertions that would end the CUDA context."""

import dgl
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dgl_textssl import SparseStructureLayer, TextSSLClassifier
from dgl_textssl._tensors import to_device
from dgl_textssl.errors import InputError
from dgl_textssl.training.steps import Steps
from tests.classifiers.corpora import QUICK, corpus
from tests.nn.graphs import features, plain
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
