"""What ``train`` and ``inspect`` advise where the labels call for other flags than the defaults."""

import argparse
import shlex
from collections import Counter
from dataclasses import fields

from ...data import Corpus, ReadOptions
from ...data.labels import listed
from .flags import flag
from .training_data import rows_in

FEW_LABELS = 50  # for each class, on average
MANY_UNLABELLED = 100  # if they also outnumber the labelled texts
RARE, IMBALANCE = 50, 10  # a rare class has fewer texts than the first, and the largest has so many times more


def _reader_flags(args: argparse.Namespace) -> list[str]:
    """Those that were given, as they would be typed."""
    words = []
    for option in fields(ReadOptions):
        name, value = flag(option.name.replace("columns", "column")), getattr(args, option.name, None)
        if value is True or (value is False and option.default is None):
            words.append(name if value else name.replace("--", "--no-"))
        elif value:
            words += [word for each in (value if isinstance(value, list) else [value]) for word in (name, str(each))]
    return words


def advice(corpus: Corpus, args: argparse.Namespace) -> list[str]:
    labelled, unlabelled = rows_in(corpus, "train"), corpus.labels.count(None)
    sizes = Counter(label for row in labelled for label in listed(corpus.labels[row]) or ())
    lines: list[str] = []
    if len(sizes) < 2:
        return lines
    causes = []
    if len(labelled) < FEW_LABELS * len(sizes):
        causes.append(f"there are only {len(labelled):,} labelled training texts for {len(sizes):,} classes")
    if unlabelled >= max(MANY_UNLABELLED, len(labelled)):
        causes.append(f"{unlabelled:,} texts have no label")
    if causes and corpus.second_texts is None and getattr(args, "model", None) != "hgat":
        command = ["textssl", "train", args.data, *_reader_flags(args), "--model", "hgat", "--out", "hgat-model"]
        lines.append(
            f"{' and '.join(causes).capitalize()}. HGAT often does much better from few labels, and learns from "
            f"unlabelled texts too: {shlex.join(command)}"
        )
    (_, most), *_, (rarest, fewest) = sizes.most_common()
    if fewest < RARE and most >= IMBALANCE * fewest and not getattr(args, "class_weight", None):
        lines.append(
            f"The class {rarest!r} has {fewest:,} of the training texts, and the largest has {most:,}. "
            "If rare classes matter, train with --class-weight balanced."
        )
    return lines
