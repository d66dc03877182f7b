"""Weights that overflow only after an epoch's last step, so that validation or prediction meets them first."""

import pytest

from dgl_textssl import TextSSLClassifier
from dgl_textssl.errors import ModelError
from dgl_textssl.training.loop import Trainer
from tests.classifiers.corpora import QUICK, corpus
from tests.install.test_runtime import needs_kernels


@pytest.mark.parametrize("k", [0, 2])
def test_training_keeps_the_epoch_before(k, monkeypatch):
    epoch = Trainer.epoch

    def overflowing_in_the_second(self, *arguments):
        loss = epoch(self, *arguments)
        for parameter in self.update.parameters if self.history else ():
            parameter.data *= 1e30
        return loss

    monkeypatch.setattr(Trainer, "epoch", overflowing_in_the_second)
    with pytest.warns(RuntimeWarning, match="epoch 2. Training stopped and kept epoch 1"):
        TextSSLClassifier(**QUICK | {"k": k, "epochs": 3, "cv": 0, "average": False}).fit(*corpus(60))


@needs_kernels
def test_prediction_names_the_cause():
    texts, labels = corpus(30)
    model = TextSSLClassifier(**QUICK | {"epochs": 1, "cv": 0}).fit(texts, labels)
    model.predictor_.weights = {name: array * 1e30 for name, array in model.predictor_.weights.items()}
    with pytest.raises(ModelError, match="lower learning rate"):
        model.predict(texts)
