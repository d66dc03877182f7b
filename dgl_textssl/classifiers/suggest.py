"""Which texts to label next: those that a model doubts or finds unfamiliar, or without a model the typical ones."""

import copy
import os
from numbers import Integral
from typing import Any

import numpy as np

from ..data.splits import duplicate_key
from ..errors import InputError
from . import loading
from .common.labels import as_labels
from .common.predictor import Predictor
from .common.samples import Sample, as_samples
from .hgat.graph import POOL

CANDIDATES = 5  # a model's suggestions are picked from so many times their number


def suggest(
    texts: Any,
    labels: Any = None,
    rows: int = 50,
    *,
    using: Any = None,
    encoder: Any = None,
    device: Any = "auto",
    verbose: bool = False,
) -> list[int]:
    """The positions of the ``rows`` unlabelled texts that are most worth labelling, best first.

    ``labels`` is as for ``fit``. None of the texts is blank, or a duplicate of another or of a labelled one, so there
    may be fewer than ``rows``. They come from a sample of 16,384, and are the same each time. ``encoder`` is by
    default HGAT's, and ``"none"`` uses the texts' own words.

    ``using`` is a fitted classifier or predictor, or a model's folder. The texts are then those that it doubts or finds
    unfamiliar, and none whose label it has learned.

    >>> suggest(["oil prices", "Oil  prices", "wheat harvest", "wheat mill"], ["crude", None, None, "grain"])
    [2]
    """
    if not isinstance(rows, Integral) or not 1 <= rows <= POOL // 2:
        raise InputError(f"rows must be a whole number from 1 to {POOL // 2:,}; got {rows!r}.")
    model = None if using is None else _predictor(using, encoder, device)
    samples = model.samples(texts) if model else as_samples(texts)
    texts = [sample.text for sample in samples]
    labels = as_labels([None] * len(texts) if labels is None else labels, len(texts))
    if model:
        labels = [() if seen else label for seen, label in zip(model.was_trained_on(samples), labels, strict=True)]
    known = [i for i, label in enumerate(labels) if label is not None]
    first = {duplicate_key(texts[i]): i for i in [*reversed(range(len(texts))), *known] if texts[i].strip()}
    free = np.random.default_rng(0).permutation([i for i in first.values() if labels[i] is None])[:POOL].tolist()
    if not free:
        raise InputError("Every text has a label, repeats one that has, or is blank. Add texts without a label.")
    if model:
        return [free[i] for i in _needed(model, [samples[i] for i in free], min(rows, len(free)))]
    from .typical import placed, typical  # only now, since a model's suggestions need neither torch nor scikit-learn

    vectors = placed([texts[i] for i in known + free], encoder, device, verbose)
    chosen = typical(vectors, [labels[i] for i in known], min(rows, len(free)))
    return [free[i] for i in chosen]


def _predictor(using: Any, encoder: Any, device: Any) -> Predictor:
    is_folder = isinstance(using, str | os.PathLike)
    if encoder is not None or not (is_folder or device == "auto"):
        raise InputError(f"The model that is used has its own {'encoder' if encoder else 'device'}. Leave that out.")
    model = loading.load_predictor(using, device) if is_folder else getattr(using, "predictor_", using)
    if not isinstance(model, Predictor):
        raise InputError(f"using takes a fitted model or its folder; got {using!r}. Fit it, or load one.")
    return model


def _needed(model: Predictor, samples: list[Sample], count: int) -> list[int]:
    """The places of samples that the model doubts or finds unfamiliar. Each pick lowers the need for those like it."""
    model = copy.copy(model)
    model.use_cache()  # or each of the three questions would encode the texts
    confidence = model.calibration.confidence(model.predict_proba(samples))
    rank = np.searchsorted(np.sort(confidence), confidence, "right") / len(samples)
    need = -np.log((rank + 0.01) / 1.01) - np.log((model.familiarity(samples) + 0.01) / 1.01)
    candidates = np.argsort(-need, kind="stable")[: CANDIDATES * count]
    vectors = model.text_vectors([samples[i].text for i in candidates])
    likeness = np.zeros(len(candidates))
    chosen: list[int] = []
    for _ in range(count):
        worth = need[candidates] * (1 - likeness**2)
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
        likeness = np.maximum(likeness, vectors @ vectors[chosen[-1]])
    return candidates[chosen].tolist()
