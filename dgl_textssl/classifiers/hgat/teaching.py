"""Fitting the teacher to a pile of texts, from the classes' names, from some labels, or from both.

Each round guesses the texts' classes, and then scores every text by the names, the classes' centroids, the classes'
shares and its neighbours' guesses. Three measures of the pile, each from 0 to 1, weigh those against each other:

- ``trust``: how well the classes follow the links between similar texts. Subjects do, and sentiment does not.
- ``density``: how many texts a class has. In a small class, most of a text's neighbours belong to other classes.
- ``evenness``: how far the pile is from being mostly one class. A name's mean cosine with the pile is high both for a
  vague name and for a common class, so it is kept only where one class seems to prevail.

Pairs of constants are for such a measure's 0 and 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ...graphs.sparse import Csr
from .graph import nearest
from .reader import centred
from .teacher import Teacher, kernel

ROUNDS = 8
STEPS = 5  # of each spreading over the links
TRUSTED_FROM_TO = (0.12, 0.16)  # the share of the scores that four steps over the links between 1,000 texts leave
ABOVE_CHANCE_FROM_TO = (1.2, 2)  # how much more of the labels' scores spreading leaves than of shuffled labels'
SKEWED_FROM_TO = (0.1, 0.4)  # how far the largest share lies on the way from an equal share to the whole pile
HALF_DENSE = 30  # texts a class
NAME_WORTH = 30  # with so many labels, a class's labels count as much as a name that is always right
NAME_ROWS, LABEL_ROWS = 2, 4  # in a centroid, a name and a labelled text count as so many texts
START, NAME, CENTROID, SHARE, VOTE = 3, 2.9, (2, 16), 4.5, 6  # the logits of each kind of evidence
FIRST_CORRECTION, CORRECTION, DENSE_CORRECTION = 17, (6.5, 24), 4.7  # those of an error on a labelled text
NAME_FADING, MEAN_FADING = 0.97, 0.85  # what an even pile takes from the names' weight, and from their mean cosines
FIRST_SPREADING, VOTE_SPREADING = 0.95, 0.85  # the neighbours' share in the first correction, and in the votes
WHITENING = 50  # in a dense pile, a direction with a fiftieth of the variance counts half
SOFTNESS = 0.4  # from logits that decide to logits that are about calibrated
SHARPNESS = 6  # with several labels, the logits of one standard deviation of a label's scores
RIDGE = 0.2
MOST_ANCHORS = 2048  # the labelled texts of the kernel regression, and the texts on which trust is measured


class Labelled(NamedTuple):
    """Some ``rows`` of the pile, with their classes as rows of 0 and 1."""

    rows: np.ndarray
    truth: np.ndarray
    weights: np.ndarray


def _between(ends: tuple[float, float], measure: float) -> float:
    return ends[0] + measure * (ends[1] - ends[0])


def _contrast(scores: np.ndarray) -> np.ndarray:
    """Without what all classes of a text, or all texts of a class, have in common."""
    scores = scores - scores.mean(0)
    return scores - scores.mean(1, keepdims=True)


def _spread(scores: np.ndarray) -> float:
    return max(float(np.sqrt(_contrast(scores).var(1, ddof=1).mean())), 1e-6)


def _walk(links: sparse.csr_matrix) -> sparse.csr_matrix:
    """One step over the links, taken both ways. A text without links stays where it is."""
    links = links.maximum(links.T)
    total = np.asarray(links.sum(1)).ravel()
    return (sparse.diags(1 / total.clip(1)) @ links + sparse.diags(1 - total.clip(max=1))).tocsr()


def smoothed(near: sparse.csr_matrix, values: np.ndarray, share: float) -> np.ndarray:
    """Personalised PageRank, in which the ``share`` of a text's values comes from its neighbours."""
    walk, result = _walk(near), values
    for _ in range(STEPS):
        result = (1 - share) * values + share * (walk @ result)
    return result


def _trust(vectors: np.ndarray, scores: np.ndarray) -> float:
    """Even meaningless scores are smoother in a larger pile, by about the fourth root of its size."""
    rows = np.random.default_rng(0).permutation(len(vectors))[:MOST_ANCHORS]
    walk = _walk(nearest(vectors[rows], vectors[rows], 10).scipy())
    scores = _contrast(scores[rows])
    walked = walk @ (walk @ scores)
    left = (scores * (walk @ (walk @ walked))).sum() / max((scores**2).sum(), 1e-9)
    return float(np.interp(left / (len(rows) / 1000) ** 0.25, TRUSTED_FROM_TO, (0, 1)))


class Pile:
    """``vectors`` and ``near`` come from ``teacher_inputs``, for the texts of the pool.

    The texts' own vectors have had their mean ``origin`` taken away. Those of the classes' ``names``, if any, have not.
    """

    def __init__(self, vectors: np.ndarray, near: Csr, labelled: Labelled, origin: np.ndarray, names: np.ndarray):
        count, classes, categories = len(vectors), labelled.truth.shape[1], vectors.shape[1] - len(origin)
        self.centre = np.r_[0 * origin, vectors[:, len(origin) :].mean(0)]
        self.vectors = vectors = centred(vectors, self.centre)
        self.neighbours, self.labelled = near.shape[1], labelled
        self.near = sparse.csr_matrix((near.data, near.indices, near.indptr), (count, count))
        self.origin = np.pad(origin, (0, categories))
        self.radius = float(np.sqrt(1 - origin @ origin))  # how far a text lay from the origin
        self.names = np.zeros((classes, vectors.shape[1]), np.float32)
        self.names[: len(names), : len(origin)] = names
        self.matches = vectors @ self.names.T

        rng = np.random.default_rng(0)
        chosen = rng.permutation(len(labelled.rows))[:MOST_ANCHORS]
        self.anchors = anchors = Labelled(*(part[chosen] for part in labelled))
        self.to_anchors = kernel(vectors, vectors[anchors.rows])
        self.inverse = np.linalg.inv(self.to_anchors[anchors.rows] + np.diag(RIDGE / anchors.weights))

        self.name_weight = 1.0  # against that of the labels
        evidence = self.matches / _spread(self.matches)
        if len(chosen):
            nearest_name = (self.matches[anchors.rows] + self.names @ self.origin / 2).argmax(1)
            right = np.count_nonzero(anchors.truth[np.arange(len(chosen)), nearest_name])
            worth = NAME_WORTH * self.names.any() * (right + 3) / (len(chosen) + 3)  # people label the mistakes first
            self.name_weight = float(worth / (worth + len(labelled.rows) / classes))
            learned = self._learned(anchors.truth)
            evidence = self.name_weight * evidence + (1 - self.name_weight) * learned / _spread(learned)
        self.trust = _trust(vectors, evidence)
        if len(chosen) >= 5 * classes:  # in a pile of sharp clusters any scores are smooth, even those of moods
            shuffles = (rng.permutation(anchors.truth) for _ in range(1 + 16 // classes))
            true, *chance = (smoothed(self.near, self._learned(each), 1).var() for each in (anchors.truth, *shuffles))
            ratio = true / (np.mean(chance) + 1e-12)
            self.trust *= float(np.interp(ratio, ABOVE_CHANCE_FROM_TO, (self.name_weight, 1)))
        self.density = count / (count + HALF_DENSE * classes)

    def _learned(self, truth: np.ndarray) -> np.ndarray:
        return _contrast(self.to_anchors @ (self.inverse @ (truth - truth.mean(0))))

    def _errors(self, logits: np.ndarray) -> np.ndarray:
        """The kernel regression's weights for what ``logits`` get wrong."""
        return self.inverse @ (self.anchors.truth - special.softmax(SOFTNESS * logits[self.anchors.rows], axis=1))

    def teach(self) -> tuple[Teacher, np.ndarray]:
        """The teacher, and the logits that it gives each text of the pile."""
        vectors, trust, (rows, truth, weights) = self.vectors, self.trust, self.labelled
        reach = trust * self.density
        # Uncentred, the vectors would lie about this mean. Where the classes' own centroids can be trusted it is
        # shrunk, the more so with an encoder whose vectors all point one way.
        mean = self.origin * self.radius ** (trust - 1)
        names = self.names.T * (self.name_weight / _spread(self.matches))
        counted = np.ones((len(vectors), 1), np.float32)
        counted[rows, 0] = LABEL_ROWS * weights
        # The directions in which the pile varies most count for less, as in a discriminant analysis.
        variances, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
        damping = 1 / (1 + WHITENING * reach * variances.clip(0))
        whitening = (axes * damping) @ axes.T / np.average(damping, weights=variances.clip(1e-9))

        logits = START * smoothed(self.near, vectors @ names + mean @ names, reach)
        corrections = FIRST_CORRECTION * self.to_anchors @ self._errors(logits)
        # Beside names, a few labels say where the classes lie, and nothing of how common they are.
        corrections -= self.name_weight * corrections.mean(0)
        logits += smoothed(self.near, corrections, FIRST_SPREADING * trust)
        for _ in range(ROUNDS):
            guesses = special.softmax(logits, axis=1)
            guesses[rows] = truth
            shares = np.average(guesses, 0, vectors.any(1) + 1e-9).astype(np.float32)  # a blank text has no class
            skew = (shares.max() - shares.mean()) / (1 - shares.mean())
            evenness = float(np.interp(skew, SKEWED_FROM_TO, (1, 0)))

            sums = vectors.T @ (counted * guesses) + NAME_ROWS / self.radius * self.names.T
            centroids = whitening @ sums
            scales = _between(CENTROID, trust) / np.sqrt((centroids * sums).sum(0).clip(1e-6))
            named = NAME * (1 - NAME_FADING * reach * evenness) * names
            weight = named + scales * centroids
            bias = mean @ (weight - MEAN_FADING * trust * evenness * named)
            bias += trust * SHARE * (1 - reach * evenness) * shares
            votes = VOTE * min(trust, 2 * reach) * smoothed(self.near, guesses, VOTE_SPREADING * reach)
            own = scales * counted * guesses  # what each text adds to its centroid, which would confirm any guess
            logits = vectors @ weight + bias + self.near @ votes - own
            correction = _between((_between(CORRECTION, trust), DENSE_CORRECTION), reach)
            errors = correction * self._errors(logits)
            shift = self.name_weight * self.to_anchors.mean(0) @ errors
            bias -= shift
            logits += self.to_anchors @ errors - shift
        weight, bias, votes, errors = (SOFTNESS * part for part in (weight, bias, votes[: self.neighbours], errors))
        return Teacher(self.centre, weight, bias, votes, vectors[self.anchors.rows], errors), SOFTNESS * logits


def pseudo_labels(
    vectors: np.ndarray, near: Csr, labelled: Labelled, origin: np.ndarray, names: np.ndarray, multilabel: bool
) -> tuple[Teacher | None, np.ndarray]:
    """The teacher, unless a text may have several labels, and the probabilities of the pile's texts.

    Several labels share a text among them, and to have none is a further class. Each label then goes to the texts
    that score best, as many as its share of the labelled ones. One that has only its name counts as the rarest.
    """
    if not multilabel:
        teacher, logits = Pile(vectors, near, labelled, origin, names).teach()
        return teacher, special.softmax(logits, axis=1)
    truth = np.c_[labelled.truth, ~labelled.truth.any(1)]
    names = np.r_[names, names.mean(0, keepdims=True)] if len(names) else names
    shared = labelled._replace(truth=truth / truth.sum(1, keepdims=True))
    scores = _contrast(Pile(vectors, near, shared, origin, names).teach()[1])[:, :-1]
    shares = labelled.truth.sum(0) / max(len(truth), 1)
    shares = shares.clip(shares.min(where=shares > 0, initial=0.5) * bool(len(names)))
    cuts = np.array([np.quantile(column, 1 - share) for column, share in zip(scores.T, shares, strict=True)])
    chances = special.expit(SHARPNESS * (scores - cuts) / scores.std(0).clip(1e-9))
    return None, np.where((shares == 0) | (shares == 1), shares, chances)
