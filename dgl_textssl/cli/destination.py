"""Where ``textssl train`` keeps its checkpoint and its model, and how it resumes, so that no work is lost."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .._files import check_writable, holds_model, locked
from ..classifiers import loading
from ..classifiers.common import storage
from ..errors import ModelError
from ..report import check_page_path
from ..training import distributed
from ..training.checkpoint import check_is_ours, discard
from .outputs import check_not_input
from .terminal import say
from .training_data import TrainingData

if TYPE_CHECKING:
    from ..classifiers.common.estimator import TextClassifier
    from ..classifiers.common.run import Run


@dataclass(frozen=True)
class Destination:
    """Under ``torchrun``, only the ``first`` process writes."""

    out: Path
    checkpoint: Path
    first: bool


@contextmanager
def claimed(args: argparse.Namespace, first: bool) -> Iterator[Destination]:
    """Keep other runs out, and refuse now what could not be written after training."""
    out = Path(os.path.abspath(args.out))
    checkpoint = storage.checkpoint_for(out)
    if not first:
        yield Destination(out, checkpoint, first)
        return
    storage.check_target(out, overwrite=True)
    if args.report is not None:
        check_page_path(args.report, args.overwrite, future_folder=out)
        check_not_input(args.report, args.data)
    out.parent.mkdir(parents=True, exist_ok=True)
    check_writable(checkpoint.parent)
    with locked(checkpoint, wait=0):  # before any advice to overwrite or resume, which would harm a live run
        storage.check_target(out, args.overwrite or args.resume)
        check_is_ours(checkpoint)
        if checkpoint.exists() and not (args.resume or args.overwrite):
            raise ModelError(f"{checkpoint} holds an unfinished run. Go on with --resume, or restart with --overwrite.")
        yield Destination(out, checkpoint, first)


def _take_up_model(destination: Destination, classifier: "TextClassifier", run: "Run") -> bool:
    """Give ``classifier`` the model that ``run`` has already saved, unless it can finish from its own checkpoint."""
    predictor = loading.load_predictor(destination.out, run.device)
    if not run.made_model(predictor):
        storage.check_target(destination.out, overwrite=False)
    if destination.checkpoint.exists():
        if run.made_checkpoint(destination.checkpoint):
            return False
        say(f"{destination.checkpoint} holds another, unfinished run, and is left alone.")
    classifier.predictor_, classifier.split_ = predictor, run.split(None)
    return True


@contextmanager
def trained(
    destination: Destination, args: argparse.Namespace, classifier: "TextClassifier", data: TrainingData
) -> Iterator[None]:
    """Fit and save ``classifier``. The checkpoint outlasts the block, so that ``--resume`` can still do its work."""
    out, checkpoint, first = destination.out, destination.checkpoint, destination.first
    checked_run = partial(classifier.run_class, classifier.get_params(), *data.given, data.validation)
    try:
        with distributed.joined(args.device):
            saved = first and args.resume and not args.overwrite and holds_model(out)
            finished = distributed.from_first(saved and _take_up_model(destination, classifier, checked_run()))
            if first and not args.resume and checkpoint.exists():
                checked_run()  # a run that cannot start must not cost the old one
                discard(checkpoint)
            if not finished:
                classifier.fit(*data.given, validation=data.validation, checkpoint=checkpoint, resume=args.resume)
        if saved:
            say(f"This run had finished: its model is in {args.out}.")
        elif first:
            classifier.predictor_.record.layout = data.corpus.layout
            classifier.save(out, overwrite=args.overwrite)
            say(f"Saved epoch {classifier.best_epoch_} of {len(classifier.history_)} in {args.out}.")
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt("run the same command with --resume to go on") from None
    if first and not finished:
        discard(checkpoint)
