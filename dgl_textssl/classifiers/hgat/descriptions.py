"""Classes that are known by their names. Each one's description joins the graph as a text that only receives."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.table import quoted
from ...errors import InputError
from ..common.dataset import Dataset, read_dataset
from ..common.labels import Classes, as_labels
from ..common.plan import Request
from ..common.samples import Sample, is_missing
from ..common.settings import HOLDOUT_SETTINGS

NEED_LABELS = ("finetune", "adaptive_neighbours", "cv", "class_weight", "sample_weight")
MIN_HOLDOUT = 30  # fewer texts would choose the epoch by chance
TYPICAL_TEXTS = 3
TOO_FEW = 0.05  # of the share that each class would have if all were equal


def _wordings(descriptions: Any) -> dict[Any, str]:
    """Each class with its description, or else its name in words."""
    if not isinstance(descriptions, Mapping) or len(descriptions) < 2:
        raise InputError(
            "descriptions must be a dict of at least two classes, as in {'sport': 'football', 'law': None}."
        )
    wordings: dict[Any, str] = {}
    for (name, text), label in zip(descriptions.items(), as_labels(list(descriptions), len(descriptions)), strict=True):
        if label is None or not (is_missing(text) or isinstance(text, str)):
            raise InputError(f"A class needs a name, and a string or None to describe it; got {name!r}: {text!r}.")
        wording = ("" if is_missing(text) else text.strip()) or str(name).replace("_", " ")
        if label[0] in wordings or wording in wordings.values():
            raise InputError(f"The class {name!r} repeats another's name or description. Give each its own.")
        wordings[label[0]] = wording
    return wordings


def read_described(request: Request, X: Any, y: Any, validation: Any, sample_weight: Any) -> Dataset:
    if not request.settings.self_training:
        raise InputError("Descriptions teach through pseudo-labels. Set self_training above 0, such as to 0.5.")
    wordings = _wordings(y.descriptions)
    data = read_dataset(request, X, y.labels, validation, sample_weight, semi_supervised=True, names=list(wordings))
    if not data.learnable:
        raise InputError("There are no training texts. Give the texts that the classes are to be found in.")
    classes = data.classes.values.tolist()
    if odd := sorted(set(classes) ^ set(wordings), key=str):
        raise InputError(f"The labels and the descriptions differ in {quoted(odd)}. List every class, spelled alike.")
    weights = {"class_weight": request.class_weight == "balanced", "sample_weight": sample_weight is not None}
    given = {**request.given, **weights}
    holdout = [name for name in HOLDOUT_SETTINGS if validation is None and given.get(name) not in (None, 0, "last")]
    if not len(data.labelled) and (idle := [*filter(given.get, NEED_LABELS), *holdout]):
        raise InputError(f"No text has a label, and {quoted(idle)} cannot work without. Leave it out, or label some.")
    if validation is None and len(data.val) < MIN_HOLDOUT and not holdout:
        data = replace(data, train=data.labelled, val=data.val[:0])
    names = sorted(wordings, key=classes.index)  # as listed: a column with gaps turns the class 1 into 1.0
    descriptions = tuple(wordings[name] for name in names)
    return replace(data, classes=Classes.restore(names, data.classes.form), descriptions=descriptions)


def with_descriptions(data: Dataset) -> tuple[Dataset, np.ndarray]:
    """``data`` with a further sample for each description, labelled with its class, and the rows of those."""
    samples = data.samples + [Sample((text,)) for text in data.descriptions]
    labels = data.labels + [(name,) for name in data.classes.values.tolist()[: len(data.descriptions)]]
    rows = np.arange(len(data.samples), len(samples))
    return replace(data, samples=samples, labels=labels, targets=data.classes.encode(labels)), rows


def survey(data: Dataset, rows: np.ndarray, logits: np.ndarray) -> list[dict[str, Any]]:
    """Each class's share of the texts ``rows``, and the places in ``X`` of the texts that it is surest of."""
    margins = logits if data.classes.multilabel else logits - np.sort(logits)[:, -2:].mean(1, keepdims=True)
    found = [
        {"label": name, "share": float((margin > 0).mean()), "typical": rows[best[margin[best] > 0]].tolist()}
        for name, margin in zip(data.classes.values.tolist(), margins.T, strict=True)
        for best in [np.argsort(-margin)[:TYPICAL_TEXTS]]
    ]
    if rare := [each["label"] for each in found if each["share"] < TOO_FEW / len(found)]:
        remedy = "If such texts are among these, label a few, or describe them in their own words."
        warnings.warn(f"Almost no text falls to {quoted(rare)}. {remedy}", stacklevel=6)
    return found
