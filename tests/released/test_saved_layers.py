"""A released layer's state_dict or pickle gives the edges and features that it gave in ``eval()``."""

import pytest
import torch

from dgl_textssl.ops import Selection, select_edges
from tests.released.layers import LAYERS, results, tensors
from tests.released.release import FIXTURES

BACKENDS = ["auto", "torch"]
CASES = [(name, {"backend": backend}) for name in LAYERS if name != "HGATConv" for backend in BACKENDS]


def assert_same(found, name):
    torch.testing.assert_close(found, tensors(name), atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize(("name", "options"), [*CASES, ("HGATConv", {})], ids=str)
def test_a_state_dict_loads_strictly_and_gives_its_results(name, options):
    layer = LAYERS[name](**options).eval()
    layer.load_state_dict(torch.load(FIXTURES / "layers" / f"{name}.state_dict.pt", weights_only=True))
    assert_same(results(layer), name)


@pytest.mark.parametrize("name", LAYERS)
def test_a_pickled_layer_gives_its_results(name):
    layer = torch.load(FIXTURES / "layers" / f"{name}.pickle.pt", weights_only=False)
    assert type(layer).__name__ == name and repr(layer).startswith(name)
    assert_same(results(layer), name)
    LAYERS[name]().load_state_dict(layer.state_dict())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_seed_selects_the_edges_that_it_did(backend):
    given = tensors("inputs")
    query, key = given["feat"].T[:2]
    selection = select_edges(query, key, given["graph_ptr"], edges=given["intra0"], seed=7, backend=backend)
    src, dst, score, prob, edge_logit = selection
    assert isinstance(selection, Selection)
    assert_same({"src": src, "dst": dst, "score": score, "prob": prob, "edge_logit": edge_logit}, "select_edges")
