"""The layer on plain tensors, without DGL."""

import io
import subprocess
import sys

import dgl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from dgl_textssl import EdgeSelector, HGATConv, SparseStructureLayer, Structure
from dgl_textssl.errors import InputError
from tests.nn.graphs import features, pairs, plain


def tensors_of(graph):
    batch = torch.repeat_interleave(graph.batch_num_nodes()) * 3 + 1  # only the order of the numbers counts
    return torch.stack(graph.edges()), graph.num_nodes(), batch, graph.edata["weight"], graph.ndata["group"]


@settings(max_examples=15)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.sampled_from([None, 2]))
def test_tensors_give_what_the_dgl_graph_gives(sizes, k):
    torch.manual_seed(0)
    graph = dgl.batch([plain(size, seed) for seed, size in enumerate(sizes)])
    layer, feat = SparseStructureLayer(6, 4, k=k).eval(), features(graph)
    wanted, got = layer(graph, feat), layer(Structure.from_edge_index(*tensors_of(graph)), feat)
    torch.testing.assert_close(got[1:], wanted[1:])
    edge_index, edge_weight = got.graph.to_edge_index()
    assert list(map(tuple, edge_index.T.tolist())) == pairs(graph) + pairs(wanted.graph, "inter")
    weights = [wanted.graph.edges[name].data["weight"] for name in ("intra", "inter")]
    torch.testing.assert_close(edge_weight, torch.cat(weights))
    assert edge_weight.requires_grad


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.zeros(3, 2).long()}, r"shape \[2, edges\]"),
        ({"edge_index": torch.zeros(2, 1)}, "integers"),
        ({"edge_index": torch.tensor([[0], [4]])}, "from 0 to num_nodes - 1"),
        ({"edge_index": torch.tensor([[-1], [-1]])}, "from 0 to num_nodes - 1"),
        ({"num_nodes": 4.0}, "num_nodes"),
        ({"batch": torch.tensor([0, 0, 1, 0])}, "ascending"),
        ({"batch": torch.tensor([0, 1, 1, 1])}, "different graphs"),
        ({"batch": torch.tensor([0, 2, 4])}, "3 entries for 4 nodes"),
        ({"edge_weight": torch.tensor([-1])}, "0 or more"),
        ({"edge_weight": torch.tensor([torch.nan])}, "finite"),
        ({"edge_weight": torch.ones(1, 3)}, "one entry for each"),
        ({"group": torch.rand(4)}, "integers"),
    ],
)
def test_wrong_tensors_are_explained(change, message):
    with pytest.raises(InputError, match=message):
        Structure.from_edge_index(**{"edge_index": torch.tensor([[0], [1]]), "num_nodes": 4} | change)


def test_features_and_names_that_do_not_fit_are_refused():
    graph = Structure.from_edge_index(None, 4)
    with pytest.raises(InputError, match=r"shape \(4, 6\)"):
        SparseStructureLayer(6, 4, k=2)(graph, torch.randn(5, 6))
    with pytest.raises(InputError, match="no named types"):
        SparseStructureLayer(6, 4, k=2, group_field="part")(graph, torch.randn(4, 6))
    with pytest.raises(InputError, match=r"Structure\.from_edge_index"):
        SparseStructureLayer(6, 4, k=2)(torch.tensor([[0], [1]]), torch.randn(4, 6))


def test_weights_that_leave_a_reentrant_checkpoint_refuse_their_gradient():
    feat = torch.randn(5, 6, requires_grad=True)
    graph, _ = checkpoint(EdgeSelector(6, k=2), Structure.from_edge_index(None, 5), feat, use_reentrant=True)
    with pytest.raises(InputError, match="use_reentrant=False"):
        graph.to_edge_index()[1].sum().backward()


class Model(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.layer = SparseStructureLayer(6, 4, **options)

    def forward(self, x, edge_index, batch):
        graph, x, _ = self.layer(Structure.from_edge_index(edge_index, x.shape[0], batch), x)
        return x, *graph.to_edge_index()


def inputs(*sizes):
    graph = dgl.batch([plain(size, size) for size in sizes])
    edge_index, _, batch, *_ = tensors_of(graph)
    return features(graph), edge_index, batch


@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch.export is a prototype")
@pytest.mark.parametrize("options", [{"k": 3}, {"k": 3, "metric": "euclidean"}, {}], ids=str)
def test_an_exported_model_gives_the_same_results_and_checks_its_input(options):
    torch.manual_seed(0)
    model, file, free = Model(**options).eval(), io.BytesIO(), torch.export.Dim.AUTO
    shapes = ({0: free}, {1: free}, {0: free})
    torch.export.save(torch.export.export(model, inputs(9, 2, 5), dynamic_shapes=shapes, strict=False), file)
    file.seek(0)
    exported, (x, edge_index, batch) = torch.export.load(file).module(), inputs(3, 13) if options else inputs(7, 9)
    torch.testing.assert_close(exported(x, edge_index, batch), model(x, edge_index, batch))
    with pytest.raises(RuntimeError, match="batch must be ascending"):
        exported(x, edge_index, batch.flip(0))


@pytest.mark.gpu
@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch.export is a prototype")
def test_on_a_card_an_exported_model_refuses_a_wrong_edge_and_goes_on_working():
    model, (x, edge_index, batch) = Model(k=3).cuda().eval(), (each.cuda() for each in inputs(9, 5))
    exported = torch.export.export(model, (x, edge_index, batch), strict=False).module()
    with pytest.raises(RuntimeError, match="from 0 to num_nodes - 1"):
        exported(x, edge_index + 100, batch)
    torch.testing.assert_close(exported(x, edge_index, batch), model(x, edge_index, batch))


@pytest.mark.parametrize("layer", [SparseStructureLayer(6, 4, k=2), HGATConv({"_N": 6}, 4)], ids=["ours", "hgat"])
def test_exporting_a_dgl_graph_is_refused(layer):
    graph = plain(8)

    class Holder(torch.nn.Module):
        def forward(self, x):
            return layer(graph, {"_N": x})

    with pytest.raises(InputError, match="cannot be exported"):
        torch.export.export(Holder(), (features(graph),), strict=False)


def test_a_compiled_model_gives_the_same_results():
    model = Model(k=3).eval()
    torch.testing.assert_close(torch.compile(model, backend="eager")(*inputs(9, 2)), model(*inputs(9, 2)))


def test_without_dgl_tensors_and_the_classifier_work_and_the_rest_says_what_it_needs():
    program = """
import sys
sys.modules["dgl"] = None
import pytest, torch, dgl_textssl
from dgl_textssl import SparseStructureLayer, Structure, TextSSLClassifier, errors

SparseStructureLayer(6, 4, k=2)(Structure.from_edge_index(None, 5), torch.randn(5, 6)).feat.sum().backward()
texts, labels = ["Oil rose. It fell.", "Wheat grew. It sold."] * 4, ["crude", "grain"] * 4
explanation = TextSSLClassifier(vectors="none", epochs=1, hidden=4).fit(texts, labels).explain(texts[0])
assert explanation.html and explanation.data["static_edges"]
for needs_dgl in [
    lambda: explanation.graph,
    lambda: dgl_textssl.document_graph("Oil rose."),
    lambda: dgl_textssl.DocumentDataset(texts),
    lambda: dgl_textssl.HGATClassifier(vectors="none", epochs=1, topics=2).fit(texts, labels),
]:
    with pytest.raises(errors.UnavailableError, match="needs DGL"):
        needs_dgl()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
