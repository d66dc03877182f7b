"""Which texts to label next: the typical ones of many small clusters, and above all those in doubt."""

import copy
import os
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

from .._devices import resolve_device
from .._progress import progress
from ..data.splits import duplicate_key
from ..errors import InputError
from ..text import Encoder
from ..text.transformer import unit_length
from .common.labels import Classes, as_labels, one_hot
from .common.plan import encoder_name
from .common.predictor import Predictor
from .common.resolve import resolve
from .common.samples import Sample, as_samples
from .common.settings import is_small_encoder
from .hgat.build import POOL, latent_vectors
from .hgat.graph import DOCUMENT, nearest
from .hgat.reader import centred
from .hgat.teacher import teacher_inputs
from .hgat.teaching import Labelled, pseudo_labels, smoothed
from .loading import load_predictor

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
    texts = [texts[i] for i in known + free]
    encoder = encoder_name(resolve("hgat", "default", {"encoder": encoder} if encoder else {}))
    device = str(resolve_device(device))
    if encoder in ("none", "words"):
        words = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True).fit_transform(texts)
        vectors = unit_length(words @ latent_vectors(words, 0)).astype(np.float32)
    else:
        opened = Encoder(encoder, device)
        opened = opened.compact() if is_small_encoder(encoder) else opened  # as HGAT's, whose cache it then shares
        with progress("Encoding", verbose) as advance:
            vectors = opened.text_features(texts, advance, cache=True)
    chosen = _choose(vectors, [labels[i] for i in known], min(rows, len(free)))
    return [free[i] for i in chosen]


def _predictor(using: Any, encoder: Any, device: Any) -> Predictor:
    is_folder = isinstance(using, str | os.PathLike)
    if encoder is not None or not (is_folder or device == "auto"):
        raise InputError(f"The model that is used has its own {'encoder' if encoder else 'device'}. Leave that out.")
    model = load_predictor(using, device) if is_folder else getattr(using, "predictor_", using)
    if not isinstance(model, Predictor):
        raise InputError(f"using takes a fitted model or its folder; got {using!r}. Fit it, or load one.")
    return model


def _needed(model: Predictor, samples: list[Sample], count: int) -> list[int]:
    """The places of samples that the model doubts or finds unfamiliar. Each pick lowers the need for those like it."""
    model = copy.copy(model)
    model.use_cache()  # or each of the three questions would encode the texts
    confidence = rankdata(model.calibration.confidence(model.predict_proba(samples))) / len(samples)
    need = -np.log((confidence + 0.01) / 1.01) - np.log((model.familiarity(samples) + 0.01) / 1.01)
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


def _choose(vectors: np.ndarray, labels: Sequence[Any], count: int) -> list[int]:
    """Places among the unlabelled texts, whose ``vectors`` follow those of the texts that have ``labels``."""
    origin = vectors.sum(0) / np.float32(len(vectors) + 1)
    vectors = centred(vectors, origin)
    near, known = nearest(vectors, vectors, 10), len(labels)
    points = unit_length(smoothed(near.scipy(), vectors, 0.8))[known:]
    weight = np.ones(len(points))
    if len({label for row in labels for label in row}) > 1:
        classes = Classes.of([row[0] if len(row) == 1 else row for row in labels], labels)
        truth = one_hot(classes.encode(labels), len(classes)).astype(np.float32)
        labelled = Labelled(np.arange(known), truth, np.ones(known, np.float32))
        inputs = teacher_inputs(vectors, {DOCUMENT: near}, vectors)
        chances = np.sort(pseudo_labels(*inputs, labelled, origin, vectors[:0], classes.multilabel)[1][known:])
        sure = abs(2 * chances - 1).mean(1) if classes.multilabel else chances[:, -1] - chances[:, -2]
        weight = (1.001 - sure) ** 2
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(points, sample_weight=weight)
    chosen: list[int] = []
    for centre in clusters.cluster_centers_[np.argsort(-np.bincount(clusters.labels_, weight, count))]:
        likeness = points @ centre
        likeness[chosen] = -np.inf
        chosen.append(int(likeness.argmax()))
    return chosen
