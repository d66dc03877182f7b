"""What ``train`` and ``inspect`` advise. It is given only for data like that on which it was measured."""

import argparse

from ...data import Corpus
from .training_data import rows_in

FEW_LABELS = 50  # for each class, on average
MANY_UNLABELLED, TIMES_LABELLED = 2000, 10  # HGAT's lead comes from the unlabelled texts
SHORT_TEXT = 40  # words, on average


def advice(corpus: Corpus, args: argparse.Namespace) -> list[str]:
    is_default = getattr(args, "model", "textssl") == "textssl" and getattr(args, "preset", "default") == "default"
    if corpus.multilabel or corpus.second_texts is not None or not is_default:
        return []
    labels = [corpus.labels[row] for row in rows_in(corpus, "train")]
    unlabelled = corpus.labels.count(None)
    are_few = len(set(labels)) > 1 and len(labels) <= FEW_LABELS * len(set(labels))
    are_short = sum(len(text.split()) for text in corpus.texts) <= SHORT_TEXT * len(corpus.texts)
    if not (are_few and are_short and unlabelled >= max(MANY_UNLABELLED, TIMES_LABELLED * len(labels))):
        return []
    return [
        f"There are only {len(labels):,} labelled training texts, and {unlabelled:,} texts have no label. "
        "Where classes are subjects, --model hgat can gain a point or two from those."
    ]
