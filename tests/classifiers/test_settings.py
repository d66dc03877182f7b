"""A setting is declared once, and what was saved before it existed keeps the old behaviour."""

import pickle
import pickletools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.classifiers.common.settings import PRESETS, SETTINGS, upgrade
from dgl_textssl.errors import ModelError
from dgl_textssl.training.checkpoint import Checkpoint
from tests.classifiers.corpora import QUICK, corpus
from tests.classifiers.interruption import interrupted_after
from tests.released.release import recorded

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
        save(replace(self, run={name: value for name, value in self.run.items() if name != "window"}), *state)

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
        saved = model.predictor_.state()[0]["settings"]
        return Job(TextSSLClassifier(**SMALL, **options), *DATA).plan(saved).settings == model.settings_

    assert repeats(old) and repeats(old, window=2) and not repeats(old, window=3)
    assert repeats(unbroken, window=2) and not repeats(unbroken)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_pickle_names_no_internal_module(kind):
    pickled = pickle.dumps(CLASSES[kind](vectors="none", epochs=1, hidden=4).fit(*DATA))
    names = {value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str)}
    assert {name for name in names if name.startswith("dgl_textssl")} == {"dgl_textssl"}
