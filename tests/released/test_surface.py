"""What a release's manual and docstrings show stays. A later release may add names, optional parameters and flags."""

import builtins
import json
import pkgutil

import pytest

import dgl_textssl
from dgl_textssl import errors, ops
from tests.released.layers import LAYERS
from tests.released.release import FIXTURES, SECOND_RELEASE, THIRD_RELEASE, recorded
from tests.released.surface import arguments, parameters

SURFACES = {
    folder.name: json.loads((folder / "surface.json").read_text(encoding="utf-8"))
    for folder in (FIXTURES, SECOND_RELEASE, THIRD_RELEASE)
}
# The fixtures list these too, though no page or docstring of any release showed them.
UNDOCUMENTED = {
    *("extra_repr", "process", "reset_parameters", "num_classes", "multilabel_", "training"),
    *("attention", "mu", "nu", "salt", "skip_from", "weight", "weights"),
}
# Parameters whose default is free: `version` is always the newest, and the changelog has the step for `noise`.
FREE_DEFAULTS = {"Tokenizer": "version", "Encoder": "version", "EdgeSelector": "noise", "SparseStructureLayer": "noise"}


def each(part):
    """A test runs for each ``name`` in this part of each release's surface, with what was pinned of it as ``old``."""
    cases = [
        pytest.param(name, old, id=f"{release}-{name}")
        for release, surface in SURFACES.items()
        for name, old in surface[part].items()
        if name.rpartition(".")[2] not in UNDOCUMENTED
    ]
    return pytest.mark.parametrize(("name", "old"), cases)


@pytest.mark.parametrize("surface", SURFACES.values(), ids=SURFACES)
def test_the_names_are_exported(surface):
    assert set(surface["names"]) <= set(dgl_textssl.__all__)
    assert set(surface["ops"]) <= set(ops.__all__)
    assert surface["SKIP_FROM"] == ops.SKIP_FROM
    assert isinstance(dgl_textssl.__version__, str)


@each("errors")
def test_an_error_is_caught_by_what_caught_it(name, old):
    for base in old:
        assert issubclass(getattr(errors, name), getattr(errors, base, None) or getattr(builtins, base))


@each("signatures")
def test_a_call_keeps_its_parameters(name, old):
    new = {key: (kind, default) for key, kind, default in parameters(pkgutil.resolve_name(name))}
    for key, kind, default in old:
        is_free = default is None or FREE_DEFAULTS.get(name.partition(":")[2]) == key  # None: it was required
        assert new[key][0] == kind and (is_free or new[key][1] == default), key
    positional = [key for key, kind, _ in old if kind.startswith("POSITIONAL")]
    assert list(new)[: len(positional)] == positional
    added = [new[key] for key in new.keys() - {key for key, _, _ in old}]
    assert not [kind for kind, default in added if default is None and not kind.startswith("VAR")]


def missing_attributes(instance):
    pinned = [name for surface in SURFACES.values() for name in surface["attributes"][type(instance).__name__]]
    return [name for name in pinned if name not in UNDOCUMENTED and not hasattr(instance, name)]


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


@each("commands")
def test_a_command_keeps_its_arguments(name, old):
    new = arguments(*name.split()[1:])
    assert not set(old["flags"]) - set(new["flags"])
    assert not [flag for flag in old["flags"] if not accepts(new["flags"][flag], old["flags"][flag])]
    count = len(old["positional"])
    assert all(accepts(*pair) for pair in zip(new["positional"][:count], old["positional"], strict=True))
    added = [*new["positional"][count:], *(new["flags"][flag] for flag in new["flags"] if flag not in old["flags"])]
    assert not [argument for argument in added if argument["required"]]
