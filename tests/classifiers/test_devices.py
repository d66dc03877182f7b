"""Where a model is served and tuned, and what is said when a GPU is full. None of these needs a GPU."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

from dgl_textssl import HGATClassifier, TextSSLClassifier, _devices, audit, load, load_predictor
from dgl_textssl.classifiers.textssl import finetune
from dgl_textssl.errors import InputError, LimitError
from dgl_textssl.text import Encoder, transformer
from dgl_textssl.training.checkpoint import Checkpoint
from dgl_textssl.training.loop import Trainer
from tests.classifiers.corpora import QUICK, corpus
from tests.released.release import THIRD_RELEASE

TEXTS, LABELS = corpus(30)
BRIEF = QUICK | {"epochs": 2, "device": "cpu"}
FULL = torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.fixture
def with_a_gpu(monkeypatch):
    monkeypatch.setattr(_devices, "resolve_device", lambda name: torch.device("cuda:0" if name == "auto" else name))


def devices(model):
    encoder = model.reader.encoder if model.kind == "hgat" else model.sentence.encoder
    return model.device, encoder.transformer.device


@pytest.mark.usefixtures("with_a_gpu")
@pytest.mark.parametrize("kind", ["textssl", "hgat"])
def test_auto_takes_the_gpu_only_for_an_encoder_that_the_runtime_cannot_serve(kind, monkeypatch):
    folder = THIRD_RELEASE / "fits" / kind / "model"
    assert devices(load_predictor(folder)) == devices(load(folder).predictor_) == ("cpu", "cpu")
    assert devices(load_predictor(folder, "cuda:0")) == ("cuda:0", "cuda:0")
    monkeypatch.setattr(transformer, "_is_plain_bert", lambda config: False)
    assert devices(load_predictor(folder, "cpu")) == ("cpu", "cpu")
    assert devices(load_predictor(folder)) == ("cpu", "cuda:0")
    assert devices(pickle.loads(pickle.dumps(load_predictor(folder)))) == ("cpu", "cuda:0")
    assert devices(pickle.loads(pickle.dumps(load(folder))).predictor_) == ("cpu", "cuda:0")


def test_training_on_a_gpu_encodes_in_eight_bits_as_the_served_model_will(tiny_bert):
    found, served = (Encoder(tiny_bert, device).compact().text_features(TEXTS) for device in ("cuda:0", "cpu"))
    np.testing.assert_array_equal(found, served)


@pytest.mark.parametrize("estimator", [TextSSLClassifier, HGATClassifier])
def test_finetune_alone_tunes_the_model_of_the_vectors_without_fused_attention(estimator, tiny_bert, monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("fused attention would pick cuDNN on a GPU")

    monkeypatch.setattr(functional, "scaled_dot_product_attention", refuse)
    monkeypatch.setattr(finetune, "KEPT_PIECES", {"cpu": 100})  # so that the backward pass runs the encoder again
    monkeypatch.setattr("dgl_textssl.classifiers.hgat.contrastive.MAX_STEPS", 2)
    options = {"vectors": f"hf:{tiny_bert}", "epochs": 1, "cv": 0, "precision": "bf16", "device": "cpu"}
    model = estimator(**options, finetune=True, random_state=0).fit(TEXTS, LABELS).predictor_
    tuned = model.reader.encoder if model.kind == "hgat" else model.encoder
    assert tuned.transformer.name == str(tiny_bert)
    assert not np.allclose(tuned.text_features(TEXTS), Encoder(tiny_bert).text_features(TEXTS), atol=1e-6)


def test_finetune_does_not_overrule_an_encoder_of_none():
    with pytest.raises(InputError, match="finetune needs an encoder"):
        TextSSLClassifier(finetune=True, encoder="none").fit(TEXTS, LABELS)


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize("error", [FULL, RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")], ids=str)
def test_a_full_gpu_names_the_settings_and_the_run_resumes(error, tmp_path, monkeypatch):
    save = Checkpoint.save
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", lambda *arguments: (save(*arguments), failing(error)()))
        with pytest.raises(LimitError, match=r"ran out of memory.*batch_size \(16\) or hidden \(16\).*kept in .*state"):
            TextSSLClassifier(**BRIEF).fit(TEXTS, LABELS, checkpoint=tmp_path / "state")
    assert (tmp_path / "state").exists()
    resumed = TextSSLClassifier(**BRIEF).fit(TEXTS, LABELS, checkpoint=tmp_path / "state", resume=True)
    assert resumed.history_ == TextSSLClassifier(**BRIEF).fit(TEXTS, LABELS).history_


def test_a_full_gpu_is_named_in_an_audit_and_in_prediction_and_other_errors_pass(monkeypatch):
    model = TextSSLClassifier(**BRIEF, backend="torch").fit(TEXTS, LABELS)
    monkeypatch.setattr(model.predictor_.network, "forward", failing(FULL))
    with pytest.raises(LimitError, match=r"ran out of memory.*device cpu\.$"):
        model.predict(TEXTS)
    monkeypatch.setattr(Trainer, "run", failing(FULL))
    with pytest.raises(LimitError, match=r"lower hidden \(64\), or name a smaller encoder\.$"):
        audit(TEXTS, LABELS, HGATClassifier(vectors="none", device="cpu"))
    monkeypatch.setattr(Trainer, "run", failing(RuntimeError("something else")))
    with pytest.raises(RuntimeError, match="something else"):
        model.fit(TEXTS, LABELS)
