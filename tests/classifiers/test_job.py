"""A checkpoint is taken up by the run that wrote it, in any spelling, and by no other."""

import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

from dgl_textssl import HGATClassifier, TextSSLClassifier
from dgl_textssl.classifiers.common import job
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.errors import ModelError
from dgl_textssl.training.checkpoint import Checkpoint
from tests.classifiers.corpora import corpus
from tests.classifiers.interruption import interrupted_after

OPTIONS = {"vectors": "none", "epochs": 2, "hidden": 4, "cv": 0, "random_state": 0}
TEXTS, LABELS = corpus(12)


def interrupt(model, path, texts=TEXTS):
    with interrupted_after(1), pytest.raises(KeyboardInterrupt):
        model.fit(texts, LABELS, checkpoint=path)


@pytest.mark.parametrize("kind", [TextSSLClassifier, HGATClassifier])
@pytest.mark.parametrize("setting", ["vectors", "encoder"])
def test_a_run_does_not_resume_on_other_files_of_the_same_name(kind, setting, tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    model = kind(**OPTIONS | {setting: f"hf:{folder}"})
    interrupt(model, tmp_path / "state")
    weights = safetensors.numpy.load_file(tiny_bert / "model.safetensors")
    safetensors.numpy.save_file({name: -value for name, value in weights.items()}, folder / "model.safetensors")
    with pytest.raises(ModelError, match=f"other files of the {setting}"):
        model.fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)
    shutil.copy(tiny_bert / "model.safetensors", folder)
    assert len(model.fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True).history_) == 2


@pytest.mark.parametrize("kind", [TextSSLClassifier, HGATClassifier])
def test_a_list_resumes_as_an_array_but_not_as_other_data(kind, tmp_path):
    model, state = kind(**OPTIONS), tmp_path / "state"
    interrupt(model, state)
    with pytest.raises(ModelError, match=r"other data\. .* adds no new data"):
        model.fit(TEXTS[1:], LABELS[1:], checkpoint=state, resume=True)
    assert len(model.fit(np.array(TEXTS), np.array(LABELS), checkpoint=state, resume=True).history_) == 2


def test_a_run_that_an_earlier_release_began_on_an_array_resumes(tmp_path, monkeypatch):
    model, state = TextSSLClassifier(**OPTIONS), tmp_path / "state"
    with monkeypatch.context() as patch:
        patch.setattr(Job, "digest", lambda self, _: self.data.digest(self.request, lambda text: text))
        interrupt(model, state, np.array(TEXTS))
    assert len(model.fit(np.array(TEXTS), LABELS, checkpoint=state, resume=True).history_) == 2


def interrupt_as_released(model, path):
    """The checkpoints of 0.2.0 and before do not say which settings were given."""
    with mock.patch.object(job, "Checkpoint", lambda path, run: Checkpoint(path, run | {"given": []})):
        interrupt(model, path)


def test_a_run_keeps_a_default_that_has_changed_since_it_began(tmp_path):
    interrupt_as_released(TextSSLClassifier(**OPTIONS, text_version=2), tmp_path / "state")
    model = TextSSLClassifier(**OPTIONS).fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)
    assert model.settings_["text_version"] == 2 < model.fit(TEXTS, LABELS).settings_["text_version"]


@pytest.mark.parametrize(("name", "value"), [("epochs", 2), ("cv", 0), ("text_version", 2)])
def test_leaving_out_a_setting_that_was_given_asks_for_another_run(tmp_path, name, value):
    interrupt(TextSSLClassifier(**OPTIONS | {name: value}), tmp_path / "state")
    with pytest.raises(ModelError, match=f"a run with other {name}"):
        TextSSLClassifier(**OPTIONS | {name: None}).fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)


def test_a_run_resumes_without_the_setting_that_had_no_effect_on_it(tmp_path):
    """The command refuses such a flag, with ``--resume`` too."""
    with pytest.warns(UserWarning, match="whiten=False has no effect"):
        interrupt(TextSSLClassifier(**OPTIONS, whiten=False), tmp_path / "state")
    model = TextSSLClassifier(**OPTIONS).fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)
    assert len(model.history_) == 2


def test_the_epochs_that_the_data_chose_stand_in_the_settings():
    model = TextSSLClassifier(**OPTIONS | {"epochs": None, "validation_fraction": 0}).fit(TEXTS, LABELS)
    assert model.settings_["epochs"] == len(model.history_) == 60
