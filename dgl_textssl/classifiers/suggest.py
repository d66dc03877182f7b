"""Which texts to label next: the typical ones of many small clusters, and above all those in doubt."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

from .._devices import resolve_device
from .._progress import progress
from ..data.splits import duplicate_key
from ..errors import InputError
from ..text import Encoder
from ..text.transformer import unit_length
from .common.labels import Classes, as_labels
from .common.plan import encoder_name
from .common.samples import as_samples
from .common.settings import with_preset
from .hgat.build import POOL, latent_vectors
from .hgat.graph import nearest
from .hgat.reader import centred
from .hgat.teacher import pseudo_labels, smoothed


def suggest(
    texts: Any, labels: Any = None, rows: int = 50, *, encoder: Any = None, device: Any = "auto", verbose: bool = False
) -> list[int]:
    """The positions of the ``rows`` unlabelled texts that are most worth labelling, best first.

    ``labels`` is as for ``fit``. None of the texts is blank, or a duplicate of another or of a labelled one, so there
    may be fewer than ``rows``. They come from a sample of 16,384, and are the same each time. ``encoder`` is by
    default HGAT's, and ``"none"`` uses the texts' own words.

    >>> suggest(["oil prices", "Oil  prices", "wheat harvest", "wheat mill"], ["crude", None, None, "grain"])
    [2]
    """
    if not isinstance(rows, Integral) or not 1 <= rows <= POOL // 2:
        raise InputError(f"rows must be a whole number from 1 to {POOL // 2:,}; got {rows!r}.")
    texts = [sample.text for sample in as_samples(texts)]
    labels = as_labels([None] * len(texts) if labels is None else labels, len(texts))
    known = [i for i, label in enumerate(labels) if label is not None]
    first = {duplicate_key(texts[i]): i for i in [*reversed(range(len(texts))), *known] if texts[i].strip()}
    free = np.random.default_rng(0).permutation([i for i in first.values() if labels[i] is None])[:POOL].tolist()
    if not free:
        raise InputError("Every text has a label, repeats one that has, or is blank. Add texts without a label.")
    texts = [texts[i] for i in known + free]
    encoder = encoder_name(with_preset("hgat", "default", {"encoder": encoder} if encoder else {}))
    device = str(resolve_device(device))
    if encoder in ("none", "words"):
        words = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True).fit_transform(texts)
        vectors = unit_length(words @ latent_vectors(words, 0)).astype(np.float32)
    else:
        with progress("Encoding", verbose) as advance:
            vectors = Encoder(encoder, device).text_features(texts, advance, cache=True)
    chosen = _choose(centred(vectors, vectors.mean(0)), [labels[i] for i in known], min(rows, len(free)))
    return [free[i] for i in chosen]


def _choose(vectors: np.ndarray, labels: Sequence[Any], count: int) -> list[int]:
    """Places among the unlabelled texts, whose ``vectors`` follow those of the texts that have ``labels``."""
    near, known = nearest(vectors, vectors, 10).scipy(), len(labels)
    points = unit_length(smoothed(near, vectors))[known:]
    weight = np.ones(len(points))
    if len({label for row in labels for label in row}) > 1:
        classes = Classes.of([row[0] if len(row) == 1 else row for row in labels], labels)
        links = near, sparse.csr_matrix((len(vectors), 0))
        chances = np.sort(
            pseudo_labels(vectors, *links, np.arange(known), classes.encode(labels), len(classes))[known:]
        )
        sure = abs(2 * chances - 1).mean(1) if classes.multilabel else chances[:, -1] - chances[:, -2]
        weight = (1.001 - sure) ** 2
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(points, sample_weight=weight)
    chosen: list[int] = []
    for centre in clusters.cluster_centers_[np.argsort(-np.bincount(clusters.labels_, weight, count))]:
        likeness = points @ centre
        likeness[chosen] = -np.inf
        chosen.append(int(likeness.argmax()))
    return chosen
