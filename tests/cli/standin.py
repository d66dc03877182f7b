"""A classifier that counts its class names in a text, so that the commands' tests need no training."""

import sys
from types import SimpleNamespace

import numpy as np

from dgl_textssl.classifiers import loading
from dgl_textssl.classifiers.common.calibration import Calibration
from dgl_textssl.classifiers.common.labels import Classes
from dgl_textssl.cli import main
from dgl_textssl.data import Layout


class Counting:
    def __init__(self, classes=("oil", "ship", "tea"), multilabel=False):
        self.classes_, self.multilabel_ = np.array(classes), multilabel
        self.predictor_, self.columns, self.record = self, None, SimpleNamespace(layout=Layout())
        self.classes = Classes(self.classes_, "lists" if multilabel else "single")
        self.calibration = Calibration({"graph": 1.0}, thresholds=[0.4] * len(classes) * multilabel)

    def was_trained_on(self, texts):
        return np.zeros(len(texts), bool)

    def predict_proba(self, texts):
        counts = np.array([[1.0 + 2 * each.text.count(str(name)) for name in self.classes_] for each in texts])
        return counts / counts.sum(axis=1, keepdims=True)

    def logits(self, texts):
        self.texts, chances = texts, self.predict_proba(texts)
        return {"graph": np.log(chances / (1 - chances) if self.multilabel_ else chances)}

    def evaluate(self, logits, true):
        texts, labels = self.texts, [list(row) if self.multilabel_ else row[0] for row in true]
        plain = [each.texts if each.texts[1:] else each.text for each in texts]
        self.scored = list(zip(plain, labels, strict=True))
        row = {"precision": 0.5, "recall": 1.0, "f1": np.float32(0.75), "support": np.int64(1200)}
        scores = {"accuracy": 0.5, "macro_f1": 0.25, "documents": len(texts), "classes": {self.classes_[0]: row}}
        return scores | {"coverage": [{"min_confidence": 0.9, "answered": 0.25, "accuracy": 1.0}]}


def use(monkeypatch, *args, **kwargs):
    model = Counting(*args, **kwargs)
    monkeypatch.setattr("dgl_textssl.classifiers.common.metrics.evaluate", Counting.evaluate)
    monkeypatch.setattr(loading, "load_predictor", lambda path, device: model)
    return model


if __name__ == "__main__":
    loading.load_predictor = lambda path, device: Counting()
    sys.exit(main())
