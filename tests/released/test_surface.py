"""A later release may add names, optional parameters and flags. It may not remove, reorder or change them."""

import builtins
import pkgutil

import pytest

import dgl_textssl
from dgl_textssl import errors, ops
from tests.released.layers import LAYERS
from tests.released.release import recorded
from tests.released.surface import arguments, parameters

SURFACE = recorded("surface.json")


def test_the_names_are_exported():
    assert set(SURFACE["names"]) <= set(dgl_textssl.__all__)
    assert set(SURFACE["ops"]) <= set(ops.__all__)
    assert SURFACE["SKIP_FROM"] == ops.SKIP_FROM
    assert isinstance(dgl_textssl.__version__, str)


@pytest.mark.parametrize("name", SURFACE["errors"])
def test_an_error_is_caught_by_what_caught_it(name):
    for base in SURFACE["errors"][name]:
        assert issubclass(getattr(errors, name), getattr(errors, base, None) or getattr(builtins, base))


@pytest.mark.parametrize("name", SURFACE["signatures"])
def test_a_call_keeps_its_parameters(name):
    old, new = SURFACE["signatures"][name], parameters(pkgutil.resolve_name(name))
    assert [parameter for parameter in new if parameter in old] == old
    positional = [parameter for parameter in old if parameter[1].startswith("POSITIONAL")]
    assert new[: len(positional)] == positional
    added = [parameter for parameter in new if parameter not in old]
    assert not [name for name, kind, default in added if default is None and not kind.startswith("VAR")]


def missing_attributes(instance):
    return [name for name in SURFACE["attributes"][type(instance).__name__] if not hasattr(instance, name)]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_keeps_its_attributes(name):
    assert not missing_attributes(LAYERS[name]())


@pytest.mark.parametrize("name", ["TextSSLClassifier", "HGATClassifier"])
def test_a_fitted_or_loaded_classifier_keeps_its_attributes(name, tmp_path):
    model = getattr(dgl_textssl, name)(vectors="none", epochs=1, hidden=4, device="cpu", random_state=0)
    model.fit(*recorded("textssl/expected.json")["train"]).save(tmp_path / "model")
    assert not missing_attributes(model)
    assert not missing_attributes(dgl_textssl.load(tmp_path / "model", "cpu"))


def test_a_dataset_and_a_graph_keep_their_fields():
    text = "Oil rose. Exxon bid for oil."
    dataset = dgl_textssl.DocumentDataset([text], ["crude"])
    assert not missing_attributes(dataset)
    alone = dgl_textssl.document_graph(text)
    for graph, words in (alone, alone.words), (dataset[0][0], dataset.words):
        assert [words[i] for i in graph.ndata["word"]] == ["oil", "rose", "exxon", "bid", "for", "oil"]
        assert graph.ndata["sentence"].tolist() == [0, 0, 1, 1, 1, 1]
        assert (len(graph.edges["intra"].data["weight"]), graph.num_edges("inter")) == (12, 0)


def accepts(new, old):
    """Whether an argument takes all that it took."""
    choices = not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"]))
    return choices and new["takes_value"] == old["takes_value"] and new["required"] <= old["required"]


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_arguments(command):
    old, new = SURFACE["commands"][command], arguments(*command.split()[1:])
    assert not set(old["flags"]) - set(new["flags"])
    assert not [flag for flag in old["flags"] if not accepts(new["flags"][flag], old["flags"][flag])]
    count = len(old["positional"])
    assert all(accepts(*pair) for pair in zip(new["positional"][:count], old["positional"], strict=True))
    added = [*new["positional"][count:], *(new["flags"][flag] for flag in new["flags"] if flag not in old["flags"])]
    assert not [argument for argument in added if argument["required"]]
