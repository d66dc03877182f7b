"""Pseudo-labels for the unlabelled texts: a ridge regression's and the class names' scores, spread over the graph."""

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ...text.transformer import unit_length
from ..common.labels import one_hot

RIDGE = 2.0
SHARPNESS = 3.0  # the spread of the logits that the scores are scaled to
NEIGHBOUR_SHARE = 0.8  # the share of a text's label that comes from its neighbours
ENTITY_SHARE = 0.15  # the share of that which comes from the texts with the same entities
REFIT_SHARE = 0.3  # the share of a round's result that comes from a regression on all the guesses
REFIT_RIDGE = 0.002  # for each text
SMOOTHING_STEPS = 2
PROPAGATION_STEPS = 5
ROUNDS = 3
EMPHASIS = 0.3
TRUSTED_FROM_TO = (1.25, 1.75)
MAX_TRUST = 0.75
NAME_ROUNDS = 5
NAME_SHARE = 0.4  # the share of a round's result that the names keep, or the classes would drift to other clusters
NAMES_SMOOTH_FROM_TO = (0.2, 0.35)
NAME_WORTH = 10  # with so many labels, a class's labels count as much as its name


def _propagate(adjacency: LinearOperator, start: np.ndarray, steps: int, fixed: np.ndarray) -> np.ndarray:
    """Personalised PageRank from ``start``, whose rows ``fixed`` stay as they are."""
    values = start
    for _ in range(steps):
        values = (1 - NEIGHBOUR_SHARE) * start + NEIGHBOUR_SHARE * (adjacency @ values)
        values[fixed] = start[fixed]
    return values


def _sharpened(scores: np.ndarray, shares: np.ndarray | None) -> np.ndarray:
    """Probabilities of one class a text; or with several labels, of each, so that it has its share of the texts."""
    if shares is None:
        scores = scores - scores.mean(1, keepdims=True)
        return special.softmax(scores * (SHARPNESS / max(scores.std(), 1e-9)), axis=1)
    cuts = np.array([np.quantile(column, 1 - share) for column, share in zip(scores.T, shares, strict=True)])
    probabilities = special.expit(2 * SHARPNESS * (scores - cuts) / scores.std(0).clip(1e-9))
    return np.where((shares == 0) | (shares == 1), shares, probabilities).astype(np.float32)


def _standardised(scores: np.ndarray) -> np.ndarray:
    scores = scores - scores.mean(0)
    return scores / max(scores.std(), 1e-9)


def _contrast(scores: np.ndarray) -> np.ndarray:
    """Standardised over a text's classes, so that a large class stays ahead of a small one."""
    return _standardised(scores.T).T


def ridge_weights(seen: np.ndarray, known: np.ndarray) -> np.ndarray:
    seen = seen.astype(np.float64)
    weight = np.linalg.solve(seen.T @ seen + RIDGE * np.eye(seen.shape[1]), seen.T @ (known - known.mean(0)))
    return weight.astype(np.float32)


def _ridge(vectors: np.ndarray, labelled: np.ndarray, known: np.ndarray) -> np.ndarray:
    return vectors @ ridge_weights(vectors[labelled], known)


def _refitted(vectors: np.ndarray, gram: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """What a regression on all the ``guesses`` makes of them."""
    weight = np.linalg.solve(
        gram + REFIT_RIDGE * len(vectors) * np.eye(len(gram)), vectors.T @ (guesses - guesses.mean(0))
    )
    return vectors @ weight.astype(np.float32) + guesses.mean(0)


def _smoothness(adjacency: LinearOperator, scores: np.ndarray) -> float:
    walked = scores = _standardised(scores)
    for _ in range(4):
        walked = adjacency @ walked
    return (scores * walked).mean()


def _emphasised(vectors: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Stretched along the directions in which the corpus varies most, where a few labels are least misled."""
    values, axes = np.linalg.eigh(gram)
    return unit_length(vectors @ (axes * values.clip(0) ** EMPHASIS).astype(np.float32))


def _trust(adjacency: LinearOperator, vectors: np.ndarray, labelled: np.ndarray, known: np.ndarray) -> float:
    """From 0 to 1: how much smoother over the graph the predictions are than those from shuffled labels.

    Similar texts share a topic, so propagation helps with topic classes and hardly at all with sentiment.
    """
    rng, shuffles = np.random.default_rng(0), max(2, 32 // known.shape[1])
    labellings = known, *(rng.permutation(known) for _ in range(shuffles))
    smoothness = [_smoothness(adjacency, _ridge(vectors, labelled, labels)) for labels in labellings]
    shuffled = max(float(np.mean(smoothness[1:])), 1e-9)
    return float(np.interp(smoothness[0] / shuffled, TRUSTED_FROM_TO, (0, MAX_TRUST)))


def trust_in_neighbours(
    vectors: np.ndarray, near: sparse.csr_matrix, labelled: np.ndarray, targets: np.ndarray, classes: int
) -> float:
    """The weight that :func:`pseudo_labels` gives to propagation, for the same arguments."""
    return _trust(
        aslinearoperator(sum(_averaging(near))), vectors, labelled, one_hot(targets, classes).astype(np.float32)
    )


def _averaging(links: sparse.spmatrix) -> tuple[sparse.csr_matrix, sparse.dia_matrix]:
    """The rows scaled to a sum of at most 1, and on a diagonal what each one lacks of that."""
    total = np.asarray(links.sum(1), np.float32).ravel()
    return (sparse.diags(1 / total.clip(1)) @ links).tocsr(), sparse.diags(1 - total.clip(max=1))


def _via_entities(mentions: sparse.csr_matrix) -> LinearOperator:
    """A step from texts to their entities and back. Multiplied out, it would be n x n."""
    (to_texts, isolated), (to_entities, _) = _averaging(mentions), _averaging(mentions.T)
    return aslinearoperator(to_texts) @ aslinearoperator(to_entities) + aslinearoperator(isolated)


def smoothed(near: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    """``values`` propagated over the links between texts, taken both ways."""
    return _propagate(sum(_averaging(near.maximum(near.T))), values, PROPAGATION_STEPS, np.zeros(0, int))


def _from_names(
    vectors: np.ndarray, near: sparse.csr_matrix, labelled: np.ndarray, known: np.ndarray, matches: np.ndarray
) -> np.ndarray:
    """Each round moves a class towards the texts that it attracts, unless the graph does not follow the names."""
    matches = _contrast(matches)
    scores = start = _contrast(smoothed(near, matches))
    for _ in range(NAME_ROUNDS):
        guesses = special.softmax(2 * SHARPNESS * _contrast(scores), axis=1)
        guesses[labelled] = known
        moved = _contrast(vectors @ unit_length(guesses.T @ vectors).T) + 0.1 * _contrast(guesses)
        scores = NAME_SHARE * start + (1 - NAME_SHARE) * _contrast(smoothed(near, moved))
    spread = smoothed(near, _sharpened(scores, None))
    scores = _contrast(spread + _refitted(vectors, vectors.T @ vectors, _sharpened(spread, None)))
    trust = np.interp(_smoothness(sum(_averaging(near.maximum(near.T))), matches), NAMES_SMOOTH_FROM_TO, (0, 1))
    return _contrast(trust * scores + (1 - trust) * matches)


def pseudo_labels(
    vectors: np.ndarray,
    near: sparse.csr_matrix,
    mentions: sparse.csr_matrix,
    labelled: np.ndarray,
    targets: np.ndarray,
    classes: int,
    matches: np.ndarray | None = None,
) -> np.ndarray:
    """``[texts, classes]``, from the ``targets`` of the rows ``labelled`` and the links to texts and to entities.

    ``matches`` has each text's similarity to each class's description, with which no row needs a label.
    The classes are not forced to equal sizes: people label a few of each class, however rare it is.
    """
    known = one_hot(targets, classes).astype(np.float32)
    shares = known.mean(0) if targets.ndim == 2 and len(known) else None
    scores = _from_labels(vectors, near, mentions, labelled, known, shares) if len(known) else 0 * np.asarray(matches)
    if matches is None:
        return _sharpened(scores, shares)
    weight = known.sum(0) / (known.sum(0) + NAME_WORTH)
    if shares is not None:
        scores = weight * scores / scores.std(0).clip(1e-9) + (1 - weight) * _contrast(matches)
        return _sharpened(scores, shares.clip(0.5 / len(known)))
    named = _from_names(vectors, near, labelled, known, matches)
    # Labels say nothing of a class that has none, so they count by those of the classes that the text seems to be in.
    weight = _sharpened(named, None) @ weight[:, None]
    return _sharpened(weight * _contrast(scores) + (1 - weight) * named, None)


def _from_labels(
    vectors: np.ndarray,
    near: sparse.csr_matrix,
    mentions: sparse.csr_matrix,
    labelled: np.ndarray,
    known: np.ndarray,
    shares: np.ndarray | None,
) -> np.ndarray:
    adjacency = aslinearoperator(sum(_averaging(near)))
    transition = (1 - ENTITY_SHARE) * adjacency + ENTITY_SHARE * _via_entities(mentions)
    gram = (vectors.T @ vectors).astype(np.float64)

    def guess(scores: np.ndarray) -> np.ndarray:
        guesses = _sharpened(scores, shares).astype(np.float32)
        guesses[labelled] = known
        return guesses

    spread = _ridge(unit_length(_propagate(adjacency, vectors, SMOOTHING_STEPS, labelled[:0])), labelled, known)
    for _ in range(ROUNDS):
        spread = _propagate(transition, guess(spread), PROPAGATION_STEPS, labelled)
        spread = (1 - REFIT_SHARE) * spread + REFIT_SHARE * _refitted(vectors, gram, guess(spread))
    trust = _trust(adjacency, vectors, labelled, known)
    direct = _ridge(_emphasised(vectors, gram), labelled, known)
    return trust * spread / max(spread.std(), 1e-9) + (1 - trust) * _standardised(direct)
