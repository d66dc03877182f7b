"""The automatic validation split, and the folds of cross-validation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError


def duplicate_key(text: str) -> str:
    """Texts that differ only in case and spacing are duplicates."""
    return " ".join(text.casefold().split())


def _strata(texts: Sequence[str], classes: list[tuple[Hashable, ...]], seed: int | None) -> list[list[list[int]]]:
    """The groups of duplicates in random order, listed under the rarest class of each."""
    sizes = Counter(name for names in classes for name in names)
    groups = defaultdict(list)
    for index, text in enumerate(texts):
        groups[duplicate_key(text)].append(index)
    members = list(groups.values())
    strata = defaultdict(list)
    for position in np.random.default_rng(seed).permutation(len(members)):
        group = members[position]
        strata[min((name for index in group for name in classes[index]), key=sizes.__getitem__)].append(group)
    return list(strata.values())


def _as_tuples(labels: Sequence[Hashable]) -> list[tuple[Hashable, ...]]:
    return [(label or (label,)) if isinstance(label, tuple) else (label,) for label in labels]


def folds(texts: Sequence[str], labels: Sequence[Hashable], count: int, seed: int | None) -> NDArray[np.int64]:
    """Each text's fold, stratified as in :func:`holdout`. Duplicates share a fold."""
    groups = [group for stratum in _strata(texts, _as_tuples(labels), seed) for group in stratum]
    if len(groups) < count:
        raise InputError(f"there are only {len(groups)} different labelled texts for {count} folds; use fewer folds")
    fold = np.empty(len(texts), np.int64)
    for number, group in enumerate(groups):
        fold[group] = number % count
    return fold


def holdout(
    texts: Sequence[str], labels: Sequence[Hashable], fraction: float, seed: int | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Sorted indices of the training and the validation texts, the latter about ``fraction`` of each class.

    Duplicates stay on one side, and every class keeps a training text, so validation may be empty.
    A tuple is the set of a text's labels, and such a text is stratified by the rarest of them.
    """
    classes = _as_tuples(labels)
    left = Counter(name for names in classes for name in names)
    held = np.zeros(len(texts), dtype=bool)
    carried = 0.0  # what rounding left over, so that many small classes still add up to the fraction
    for stratum in _strata(texts, classes, seed):
        wanted = fraction * sum(map(len, stratum)) + carried
        for group in stratum:
            if wanted < len(group) / 2:
                continue
            taken = Counter(name for index in group for name in classes[index])
            if all(left[name] > count for name, count in taken.items()):
                left.subtract(taken)
                held[group] = True
                wanted -= len(group)
        carried = min(max(wanted, -0.5), 0.5)
    return np.flatnonzero(~held), np.flatnonzero(held)
