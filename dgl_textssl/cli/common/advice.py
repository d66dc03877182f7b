"""What ``train`` and ``inspect`` advise. Each piece is given only for data like that on which it was measured."""

import argparse
from collections import Counter

from ...data import Corpus
from .training_data import rows_in

FEW_LABELS = 50  # for each class, on average
MANY_UNLABELLED, TIMES_LABELLED = 2000, 5  # HGAT's lead comes from the unlabelled texts
SHORT_TEXT = 40  # words, on average
RARE, IMBALANCE = 50, 10  # a rare class has fewer texts than the first, and the largest has so many times more


def advice(corpus: Corpus, args: argparse.Namespace) -> list[str]:
    is_default = getattr(args, "model", "textssl") == "textssl" and getattr(args, "preset", "default") == "default"
    sizes = Counter(str(corpus.labels[row]) for row in rows_in(corpus, "train"))
    if corpus.multilabel or corpus.second_texts is not None or not is_default or len(sizes) < 2:
        return []
    lines = []
    unlabelled = corpus.labels.count(None)
    are_short = sum(len(text.split()) for text in corpus.texts) <= SHORT_TEXT * len(corpus.texts)
    are_few = sizes.total() <= min(FEW_LABELS * len(sizes), unlabelled / TIMES_LABELLED)
    if are_short and are_few and unlabelled >= MANY_UNLABELLED:
        lines.append(
            f"There are only {sizes.total():,} labelled training texts, and {unlabelled:,} texts have no label. "
            "Where classes are subjects, --model hgat gains several points from those."
        )
    (_, most), *_, (rarest, fewest) = sizes.most_common()
    if fewest < RARE and most >= IMBALANCE * fewest and not getattr(args, "class_weight", None):
        lines.append(
            f"The class {rarest!r} has {fewest:,} of the training texts, and the largest has {most:,}. "
            "If rare classes matter, train with --class-weight balanced."
        )
    return lines
