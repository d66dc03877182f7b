"""Each kind of fit, on a GPU. The same cases run on the CPU, so that they are known to pass where the code is right."""

import shutil
import warnings

import numpy as np
import pytest
import torch

from dgl_textssl import HGATClassifier, TextSSLClassifier, load, load_predictor
from dgl_textssl.errors import LimitError
from dgl_textssl.training.checkpoint import Checkpoint
from tests.classifiers import short_texts
from tests.classifiers.corpora import QUICK, corpus

TEXTS, LABELS = corpus(60)
PAIRS = [(text, "Price said.") for text in TEXTS]
TEXTSSL = QUICK | {"linear": False, "batch_size": 6, "cv": 0}
HGAT = short_texts.QUICK | {"cv": 0}
TUNED = {"encoder": "tiny", "finetune": True, "encoder_learning_rate": 1e-4}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CASES = {
    "cv": (TextSSLClassifier, TEXTSSL | {"cv": 3}, TEXTS),
    "pairs": (TextSSLClassifier, TEXTSSL, PAIRS),
    "fine-tuning": (TextSSLClassifier, TEXTSSL | TUNED | {"epochs": 12}, TEXTS),
    "hgat": (HGATClassifier, HGAT, TEXTS),
    "hgat fine-tuning": (HGATClassifier, HGAT | TUNED, TEXTS),
}


@pytest.mark.parametrize("device", DEVICES)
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


@pytest.fixture(scope="module")
def wide_bert(tiny_bert, tmp_path_factory):
    """With heads of 64 features, which cuDNN's attention accepts."""
    import transformers

    folder = shutil.copytree(tiny_bert, tmp_path_factory.mktemp("wide") / "bert")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertModel(transformers.BertConfig.from_pretrained(folder, hidden_size=128)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("finetune", [True, False])
@pytest.mark.parametrize(("estimator", "options"), [(TextSSLClassifier, TEXTSSL), (HGATClassifier, HGAT)])
def test_no_encoder_meets_cudnns_attention(estimator, options, finetune, device, wide_bert, monkeypatch):
    monkeypatch.setattr("dgl_textssl.classifiers.hgat.contrastive.MAX_STEPS", 2)
    options = options | {"encoder": str(wide_bert), "finetune": finetune, "epochs": 1, "precision": "bf16"}
    options |= {"capture": False} if estimator is TextSSLClassifier else {}
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model = estimator(**options, device=device).fit(TEXTS[:12], LABELS[:12])
        with torch.autocast(device, torch.bfloat16):
            model.predict(TEXTS[-3:])
    names = {event.name for event in profile.events()}
    assert "aten::mm" in names and not [name for name in names if "cudnn_attention" in name]
    assert torch.backends.cuda.cudnn_sdp_enabled() == was_enabled


@pytest.mark.parametrize("device", DEVICES)
def test_what_training_scored_is_what_is_served(device, tiny_bert, tmp_path):
    model = TextSSLClassifier(**TEXTSSL | {"vectors": f"hf:{tiny_bert}"}, sentence_vectors=True, device=device)
    model.fit(TEXTS, LABELS).save(tmp_path / "model")
    served = load_predictor(tmp_path / "model")
    assert (served.device, served.sentence.encoder.transformer.device) == ("cpu", "cpu")
    np.testing.assert_allclose(served.logits(TEXTS)["sentence"], model.predictor_.logits(TEXTS)["sentence"], atol=1e-5)
    assert np.median(np.abs(served.predict_proba(TEXTS) - model.predict_proba(TEXTS))) < 1e-4
    on_device = load_predictor(tmp_path / "model", device)
    assert on_device.sentence.encoder.transformer.device.startswith(device)
    assert np.median(np.abs(served.predict_proba(TEXTS) - on_device.predict_proba(TEXTS))) < 0.02


@pytest.mark.gpu
def test_a_full_gpu_is_named_and_the_run_resumes(tmp_path, monkeypatch):
    save, model = Checkpoint.save, TextSSLClassifier(**TEXTSSL | {"epochs": 2}, device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", lambda *state: (save(*state), torch.empty(1 << 40, device="cuda")))
        with pytest.raises(LimitError, match=r"ran out of memory.*batch_size"):
            model.fit(TEXTS, LABELS, checkpoint=tmp_path / "state")
    assert (tmp_path / "state").exists()
    assert len(model.fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True).history_) == 2
