"""Each kind of fit, on a GPU. The same cases run on the CPU, so that they are known to pass where the code is right."""

import warnings

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from tests.classifiers import short_texts
from tests.classifiers.corpora import QUICK, corpus

TEXTS, LABELS = corpus(60)
PAIRS = [(text, "Price said.") for text in TEXTS]
TEXTSSL = QUICK | {"linear": False, "batch_size": 6, "cv": 0}
HGAT = short_texts.QUICK | {"cv": 0}
TUNED = {"encoder": "tiny", "finetune": True, "encoder_learning_rate": 1e-4}
CASES = {
    "cv": (TextSSLClassifier, TEXTSSL | {"cv": 3}, TEXTS),
    "pairs": (TextSSLClassifier, TEXTSSL, PAIRS),
    "fine-tuning": (TextSSLClassifier, TEXTSSL | TUNED | {"epochs": 12}, TEXTS),
    "hgat": (HGATClassifier, HGAT, TEXTS),
    "hgat fine-tuning": (HGATClassifier, HGAT | TUNED, TEXTS),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
def test_it_learns_without_a_fallback_and_answers_alike_on_the_cpu(case, device, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.hgat.contrastive.MAX_STEPS", 3)
    estimator, options, samples = CASES[case]
    if "encoder" in options:
        options = options | {"encoder": str(tiny_bert)}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(self-check|replay|captured|finite)")
        model = estimator(**options, device=device).fit(samples, LABELS)
    assert model.score(samples, LABELS) > 0.8
    model.save(tmp_path / "model")
    moved = load(tmp_path / "model", "cpu").predict_proba(samples)
    assert np.median(np.abs(moved - model.predict_proba(samples))) < 0.01  # rounding may change a few texts' edges
