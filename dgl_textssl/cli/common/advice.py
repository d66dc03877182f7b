"""Which model suits the data. HGAT is advised or chosen only for data like that on which it was measured to lead."""

import argparse
from pathlib import Path

from ...classifiers.common import storage
from ...classifiers.common.settings import PRESETS
from ...data import Corpus
from .flags import flag
from .settings import foreign_settings
from .training_data import rows_in

FEW_LABELS = 50  # for each class, on average
MANY_UNLABELLED, TIMES_LABELLED = 250, 3  # HGAT's lead comes from the unlabelled texts
SHORT_TEXT = 40  # words, on average


def _suited(corpus: Corpus) -> tuple[str, str]:
    """The model, and the reason."""
    words = sum(len(text.split()) for text in corpus.texts)
    if corpus.multilabel or corpus.second_texts is not None or words > SHORT_TEXT * len(corpus.texts):
        return "textssl", "HGAT is known to lead only on short single texts with one label each"
    labels = [corpus.labels[row] for row in rows_in(corpus, "train")]
    classes, unlabelled = len(set(labels)), corpus.labels.count(None)
    counts = f"{len(labels):,} training texts have a label, and {unlabelled:,} texts have none"
    enough = max(MANY_UNLABELLED, TIMES_LABELLED * len(labels))
    if classes > 1 and len(labels) <= FEW_LABELS * classes and unlabelled >= enough:
        return "hgat", f"only {counts}"
    return "textssl", f"{counts}; HGAT leads with up to {FEW_LABELS} labels a class and {enough:,} unlabelled texts"


def chosen_model(corpus: Corpus, args: argparse.Namespace, checkpoint: Path) -> tuple[str, str]:
    """The model for ``--labels`` without ``--model``, and the reason."""
    from ...training.checkpoint import read_checkpoint

    if args.resume and (found := read_checkpoint(checkpoint)):
        return found[1]["run"]["model"], "the run began with it"
    if args.resume and storage.is_model(Path(args.out)) and not args.overwrite:
        return storage.read(args.out)[0]["model"], "the run began with it"
    for model, other in zip(PRESETS, reversed(PRESETS), strict=True):
        if own := foreign_settings(args, other):
            return model, f"only it has {flag(own[0])}"
    return _suited(corpus)


def advice(corpus: Corpus, args: argparse.Namespace) -> list[str]:
    is_default = getattr(args, "model", "textssl") == "textssl" and getattr(args, "preset", "default") == "default"
    model, reason = _suited(corpus)
    line = f"--model hgat can gain a few points here: {reason}."
    return [line] if is_default and model == "hgat" else []
