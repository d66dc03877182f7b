"""Suggestions without a model: the typical texts of many small clusters, and above all those in doubt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

from .._devices import resolve_device
from .._progress import progress
from ..text import Encoder
from ..text.rows import unit_length
from .common.labels import Classes, one_hot
from .common.plan import encoder_name
from .common.resolve import resolve
from .common.settings import is_small_encoder
from .hgat.build import latent_vectors
from .hgat.graph import DOCUMENT, nearest
from .hgat.reader import centred
from .hgat.teacher import teacher_inputs
from .hgat.teaching import Labelled, pseudo_labels, smoothed


def placed(texts: list[str], encoder: Any, device: Any, verbose: bool) -> np.ndarray:
    """The texts' unit vectors, from ``encoder`` or else from HGAT's."""
    name = encoder_name(resolve("hgat", "default", {"encoder": encoder} if encoder else {}))
    is_compact = is_small_encoder(name) and not str(device).startswith("cuda")  # as HGAT's, whose cache it shares
    device = str(resolve_device(device))
    if name in ("none", "words"):
        words = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True).fit_transform(texts)
        return unit_length(words @ latent_vectors(words, 0)).astype(np.float32)
    encoder = Encoder(name).compact() if is_compact else Encoder(name, device)
    with progress("Encoding", verbose) as advance:
        return encoder.text_features(texts, advance, cache=True)


def typical(vectors: np.ndarray, labels: Sequence[Any], count: int) -> list[int]:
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
