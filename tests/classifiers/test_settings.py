"""A setting is declared once, and what was saved before it existed keeps the old behaviour."""

import pickle
import pickletools
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from dgl_textssl import HGATClassifier, TextSSLClassifier, audit, load
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.classifiers.common.resolve import upgrade
from dgl_textssl.classifiers.common.settings import PRESETS, SETTINGS
from dgl_textssl.errors import ModelError
from dgl_textssl.training.checkpoint import Checkpoint
from tests.classifiers.corpora import QUICK, corpus
from tests.classifiers.interruption import interrupted_after
from tests.released.release import FIXTURES, recorded

CLASSES = {"textssl": TextSSLClassifier, "hgat": HGATClassifier}
SMALL, DATA = QUICK | {"epochs": 2, "linear": False}, corpus(12)


@pytest.mark.parametrize("kind", CLASSES)
def test_each_setting_has_an_argument_valid_presets_and_if_new_its_old_behaviour(kind):
    others = {"preset", "class_weight", "tokenizer", "device", "random_state", "verbose", "capture", "node_columns"}
    arguments = {name: value for name, value in CLASSES[kind]().get_params().items() if name not in others}
    assert arguments == dict.fromkeys(PRESETS[kind]["default"])
    for preset in PRESETS[kind].values():
        assert all(value is None or SETTINGS[name].checked(name, value) == value for name, value in preset.items())
    released = recorded(f"models/{kind}-default/model/model.json")["settings"]
    assert set(upgrade(kind, released)) == set(PRESETS[kind]["default"])
    with pytest.raises(ModelError, match="'colour', newer"):
        upgrade(kind, released | {"colour": 1})


def fit_until(epoch, path, **options):
    with interrupted_after(epoch), pytest.raises(KeyboardInterrupt):
        TextSSLClassifier(**SMALL | options).fit(*DATA, checkpoint=path, resume=True)


def test_a_run_that_predates_a_setting_resumes_and_is_recognised_with_the_old_behaviour(tmp_path, monkeypatch):
    """As if an earlier release had no ``window``, and always used 2."""
    monkeypatch.setitem(SETTINGS, "window", replace(SETTINGS["window"], before=2))
    path, save = tmp_path / "checkpoint", Checkpoint.save

    def save_without_window(self, *state):
        save(
            replace(self, run={name: value for name, value in self.run.items() if name not in ("window", "given")}),
            *state,
        )

    with mock.patch.object(Checkpoint, "save", save_without_window):
        fit_until(1, path, window=2)
    with pytest.raises(ModelError, match="other window"):
        TextSSLClassifier(**SMALL, window=3).fit(*DATA, checkpoint=path, resume=True)
    fit_until(2, path)  # the checkpoint that this release writes must resume too
    TextSSLClassifier(**SMALL).fit(*DATA, checkpoint=path, resume=True).save(tmp_path / "model")

    old, unbroken = load(tmp_path / "model"), TextSSLClassifier(**SMALL, window=2).fit(*DATA)
    assert old.settings_["window"] == 2 and old.window is None
    assert np.array_equal(old.predict_proba(DATA[0]), unbroken.predict_proba(DATA[0]))

    def repeats(model, **options):
        saved = model.predictor_.state()[0]["settings"] | {"model": "textssl"}
        return Job(TextSSLClassifier(**SMALL, **options), *DATA).plan(saved).settings == model.settings_

    assert repeats(old) and repeats(old, window=2) and not repeats(old, window=3)
    assert repeats(unbroken, window=2) and not repeats(unbroken)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_pickle_names_no_internal_module(kind):
    pickled = pickle.dumps(CLASSES[kind](vectors="none", epochs=1, hidden=4).fit(*DATA))
    names = {value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str)}
    assert {name for name in names if name.startswith("dgl_textssl")} == {"dgl_textssl"}


def test_a_subclass_with_a_constructor_of_its_own_fits_and_audits():
    class Short(TextSSLClassifier):
        def __init__(self, epochs=1):
            super().__init__(epochs=epochs, vectors="none", hidden=4)

    assert clone(Short(2)).fit(*DATA).settings_["epochs"] == 2
    assert len(audit(*DATA, Short())) == len(DATA[0])


def test_a_loaded_estimator_has_only_the_parameters_that_were_given(tmp_path):
    model = TextSSLClassifier(vectors="none", epochs=1, hidden=96, random_state=0)
    model.fit(*DATA).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert clone(loaded).set_params(preset="paper", min_count=1).fit(*DATA).settings_["readout"] == "sum"
    assert clone(loaded).set_params(k=2).fit(*DATA).settings_["reg_weight"] == 0


@pytest.mark.parametrize("name", ["top-k", "pairs-finetuned", "hgat"])
def test_a_model_that_does_not_say_what_was_given_has_what_differs_from_its_preset(name):
    loaded = load(FIXTURES.with_name("format-2") / name / "model", "cpu")
    assert loaded.hidden == loaded.settings_["hidden"]
    assert {loaded.get_params().get(name) for name in ("reg_weight", "dropout", "text_version", "layers")} == {None}


def test_nothing_changes_a_plan():
    plan = Job(TextSSLClassifier(**SMALL), *DATA).plan()
    for owner, name in (plan, "seed"), (plan.settings, "hidden"):
        with pytest.raises(AttributeError):
            setattr(owner, name, 1)
    for mapping in plan.given, plan.settings:
        with pytest.raises(TypeError):
            mapping["hidden"] = 1


@pytest.mark.parametrize(
    ("kind", "others", "name", "value"),
    [
        ("textssl", {"graph": "cooccurrence"}, "temperature", 0.1),
        ("textssl", {}, "whiten", False),
        ("textssl", {"layers": 1}, "graph", "random"),
        ("textssl", {"graph": "random"}, "reg_weight", 0.5),
        ("textssl", {"validation_fraction": 0}, "patience", 3),
        ("textssl", {"k": 2}, "threshold", 0.1),
        ("textssl", {"cv": 2}, "patience", 3),
        ("textssl", {}, "encoder_learning_rate", 0.1),
        ("hgat", {"topics": 0}, "top_topics", 1),
        ("hgat", {"topics": 3}, "top_topics", 4),
        ("hgat", {}, "carry_encoder", False),
        ("textssl", {"threshold": 1, "reg_weight": 0}, "temperature", 0.1),
    ],
)
def test_a_setting_without_effect_gets_a_warning(kind, others, name, value):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Job(CLASSES[kind](vectors="none", **others), *DATA)
    with pytest.warns(UserWarning, match=f"{name}=.* has no effect"):
        Job(CLASSES[kind](vectors="none", **others, **{name: value}), *DATA)


def test_a_pipeline_can_set_its_output():
    frame = make_pipeline(TextSSLClassifier(**SMALL)).set_output(transform="pandas").fit_transform(*DATA)
    assert list(frame.columns[:2]) == ["textssl0", "textssl1"] and len(frame) == len(DATA[0])
