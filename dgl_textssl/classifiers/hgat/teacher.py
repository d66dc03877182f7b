"""Pseudo-labels for the unlabelled texts: a ridge regression's predictions, propagated along the graph's edges."""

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


def _ridge(vectors: np.ndarray, labelled: np.ndarray, known: np.ndarray) -> np.ndarray:
    seen = vectors[labelled].astype(np.float64)
    weight = np.linalg.solve(seen.T @ seen + RIDGE * np.eye(seen.shape[1]), seen.T @ (known - known.mean(0)))
    return vectors @ weight.astype(np.float32)


def _emphasised(vectors: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Stretched along the directions in which the corpus varies most, where a few labels are least misled."""
    values, axes = np.linalg.eigh(gram)
    return unit_length(vectors @ (axes * values.clip(0) ** EMPHASIS).astype(np.float32))


def _trust(adjacency: LinearOperator, vectors: np.ndarray, labelled: np.ndarray, known: np.ndarray) -> float:
    """From 0 to 1: how much smoother over the graph the predictions are than those from shuffled labels.

    Similar texts share a topic, so propagation helps with topic classes and hardly at all with sentiment.
    """
    rng, shuffles = np.random.default_rng(0), max(2, 32 // known.shape[1])
    smoothness = []
    for labels in (known, *(rng.permutation(known) for _ in range(shuffles))):
        walked = guesses = _standardised(_ridge(vectors, labelled, labels))
        for _ in range(4):
            walked = adjacency @ walked
        smoothness.append((guesses * walked).mean())
    return float(np.interp(smoothness[0] / max(np.mean(smoothness[1:]), 1e-9), TRUSTED_FROM_TO, (0, MAX_TRUST)))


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


def pseudo_labels(
    vectors: np.ndarray,
    near: sparse.csr_matrix,
    mentions: sparse.csr_matrix,
    labelled: np.ndarray,
    targets: np.ndarray,
    classes: int,
) -> np.ndarray:
    """``[texts, classes]``, from the ``targets`` of the rows ``labelled`` and the links to texts and to entities.

    The classes are not forced to equal sizes: people label a few of each class, however rare it is.
    """
    known = one_hot(targets, classes).astype(np.float32)
    shares = known.mean(0) if targets.ndim == 2 else None
    adjacency = aslinearoperator(sum(_averaging(near)))
    transition = (1 - ENTITY_SHARE) * adjacency + ENTITY_SHARE * _via_entities(mentions)
    gram = (vectors.T @ vectors).astype(np.float64)
    inverse = np.linalg.inv(gram + REFIT_RIDGE * len(vectors) * np.eye(len(gram))).astype(np.float32)

    def guess(scores: np.ndarray) -> np.ndarray:
        guesses = _sharpened(scores, shares).astype(np.float32)
        guesses[labelled] = known
        return guesses

    spread = _ridge(unit_length(_propagate(adjacency, vectors, SMOOTHING_STEPS, labelled[:0])), labelled, known)
    for _ in range(ROUNDS):
        spread = _propagate(transition, guess(spread), PROPAGATION_STEPS, labelled)
        guesses = guess(spread)
        refitted = vectors @ (inverse @ (vectors.T @ (guesses - guesses.mean(0)))) + guesses.mean(0)
        spread = (1 - REFIT_SHARE) * spread + REFIT_SHARE * refitted
    trust = _trust(adjacency, vectors, labelled, known)
    direct = _ridge(_emphasised(vectors, gram), labelled, known)
    return _sharpened(trust * spread / max(spread.std(), 1e-9) + (1 - trust) * _standardised(direct), shares)
