"""HGAT's encoder in 8 bits."""

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, load_predictor
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
from dgl_textssl.errors import InputError
from tests.classifiers.corpora import corpus
from tests.classifiers.short_texts import QUICK

TEXTS, LABELS = corpus(40)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"vectors": "none", "encoder": SMALL_ENCODER}, True),
        ({"compact_encoder": False}, False),
        ({"carry_encoder": False}, False),
        ({"finetune": True}, False),
        ({"encoder": "another/model"}, False),
        ({"encoder": "another/model", "compact_encoder": True}, True),
        ({"preset": "paper"}, False),
    ],
)
def test_by_default_only_the_frozen_default_encoder_is_rounded(options, expected, monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.common.plan.names_transformer", lambda name: name.startswith("hf:"))
    job = Job(HGATClassifier(**options), TEXTS, LABELS)
    assert job.plan().settings.compact_encoder is expected


def test_a_run_that_began_without_the_setting_keeps_its_float_encoder(monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.common.plan.names_transformer", lambda name: True)
    job = Job(HGATClassifier(), TEXTS, LABELS)
    earlier = {name: value for name, value in job.plan().settings.items() if name != "compact_encoder"}
    assert job.plan(earlier | {"model": "hgat"}).settings.compact_encoder is False


@pytest.mark.parametrize("finetune", [False, True])
def test_the_saved_model_has_bytes_for_weights_and_answers_as_in_training(finetune, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.hgat.contrastive.MAX_STEPS", 2)
    options = QUICK | {"encoder": str(tiny_bert), "cv": 0, "compact_encoder": True, "finetune": finetune}
    model = HGATClassifier(**options).fit(TEXTS, LABELS)
    model.save(tmp_path / "model")
    served = load_predictor(tmp_path / "model")
    assert {array.dtype.name for array in served.reader.encoder.state()[1].values() if array.ndim == 2} == {"int8"}
    held_out = [TEXTS[row] for row in model.split_.validation]
    np.testing.assert_allclose(served.predict_proba(held_out), model.predict_proba(held_out), atol=1e-6)
    alone = np.concatenate([served.predict_proba([text]) for text in held_out])
    np.testing.assert_allclose(alone, served.predict_proba(held_out), atol=1e-4)


def test_it_cannot_be_left_out_of_the_model(tiny_bert):
    with pytest.raises(InputError, match="Leave carry_encoder on"):
        HGATClassifier(**QUICK, encoder=str(tiny_bert), compact_encoder=True, carry_encoder=False).fit(TEXTS, LABELS)
