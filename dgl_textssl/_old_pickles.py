"""Estimators that version 0.1.0 pickled name its internal modules and attributes. These tables map them to today's.

Later pickles hold the saved format and the estimator's public name, so the tables need no new entries.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module, where its classes are under ``classifiers/``.
_CLASSES = {
    "classifiers.hgat": {"HGATClassifier": "hgat.classifier.HGATClassifier"},
    "classifiers.hgat_entities": {"Entities": "hgat.entities.Entities"},
    "classifiers.hgat_reader": {"Reader": "hgat.reader.Reader", "Vocabulary": "hgat.reader.Vocabulary"},
    "classifiers.hgat_runner": {"Surroundings": "hgat.forward.MessageCache"},
    "classifiers.inputs": {"Classes": "common.labels.Classes"},
    "classifiers.lexicon": {"Lexicon": "common.lexicon.Lexicon"},
    "classifiers.linear": {"LinearPath": "textssl.linear.LinearPath"},
    "classifiers.textssl": {"TextSSLClassifier": "textssl.classifier.TextSSLClassifier"},
    "models.hgat": {"HGAT": "hgat.network.HGAT"},
    "models.textssl": {"TextSSL": "textssl.network.TextSSL"},
    "text.entities": {"Linker": "hgat.linker.Linker"},
    "training.calibration": {"Calibration": "common.calibration.Calibration"},
}
_STILL_PACKAGES = ("classifiers.hgat", "classifiers.textssl")  # each one's __init__ calls module_getattr

# An old estimator's attributes, and the fields of ``Predictor`` and ``Record`` that hold them.
PREDICTOR_FIELDS = {
    "settings_": "settings",
    "_classes": "classes",
    "_tokenizer": "tokenizer",
    "_device": "device",
    "_model": "network",
    "_calibration": "calibration",
    "_lexicon": "lexicon",
    "_encoder": "encoder",
    "_linear": "linear",
    "_reader": "reader",
    "_surroundings": "cache",
}
RECORD_FIELDS = {
    "preset": "preset",
    "class_weight": "class_weight",
    "_seed": "seed",
    "_data_digest": "data_digest",
    "history_": "history",
    "best_epoch_": "best_epoch",
    "validation_scores_": "validation_scores",
}


def module_getattr(module: str) -> Callable[[str], Any]:
    """The ``__getattr__`` with which an old module finds its classes."""
    classes = _CLASSES[module.removeprefix(f"{__package__}.")]

    def find(name: str) -> Any:
        if name not in classes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, current = classes[name].rpartition(".")
        return getattr(import_module(f"{__package__}.classifiers.{home}"), current)

    return find


def register_modules() -> None:
    """Make the old modules importable, at no cost until a pickle asks for a class."""
    sys.modules[f"{__package__}.models"] = ModuleType(f"{__package__}.models")
    for name in (f"{__package__}.{old}" for old in _CLASSES if old not in _STILL_PACKAGES):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = module_getattr(name)
