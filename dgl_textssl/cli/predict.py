"""``textssl predict``: one labelled row for each row of the input, as it arrives."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..classifiers.common.samples import as_samples
from ..data import stream_texts
from ..data.table import cell_text
from ..errors import InputError
from .common.flags import flag, refuse
from .common.hgat import tell_missing, with_fields
from .common.outputs import add_table_arguments, opened, table_format, table_writer
from .common.reading import add_model_arguments, add_reader_arguments, read_options
from .common.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="FILE", help="a file, a folder, or - for standard input")
    add_table_arguments(parser)
    parser.add_argument("--top-k", type=int, metavar="K", help="add the K likeliest classes with their probabilities")
    parser.add_argument(
        "--min-confidence", type=float, default=0.0, metavar="P", help="leave the label empty below this probability"
    )
    parser.add_argument("--cut-off", type=float, metavar="P", help="with several labels, give each that is so likely")
    parser.add_argument(
        "--min-familiarity",
        type=float,
        metavar="P",
        help="add how like the training texts each text is, and leave the label empty below P, such as 0.05",
    )
    add_reader_arguments(parser)


def _check_numbers(args: argparse.Namespace) -> None:
    if args.top_k is not None and args.top_k < 1:
        raise InputError(f"--top-k must be 1 or more, not {args.top_k}")
    for name, usual in ("min_confidence", 0.9), ("cut_off", 0.9), ("min_familiarity", 0.05):
        if not 0 <= (value := getattr(args, name) or 0) <= 1:
            raise InputError(f"{flag(name)} must be from 0 to 1, such as {usual}, not {value:g}")


class _Labeller:
    """Adds the answers to rows. An input column with one of their names is kept as ``input_NAME``."""

    def __init__(self, model: Any, args: argparse.Namespace, separator: str | None) -> None:
        self.model, self.classes = model, model.classes.values.tolist()
        self.top_k = min(args.top_k or 0, len(self.classes))
        self.min_confidence = args.min_confidence
        self.min_familiarity = args.min_familiarity
        self.rows = self.unanswered = self.unfamiliar = 0
        # Where a class holds the separator, a cell gets a JSON list instead.
        self.separator = None if any(separator and separator in str(name) for name in self.classes) else separator
        self.answers = ["label", "probability"]
        if self.min_familiarity is not None:
            model.familiarity([])  # a model without it is refused before anything is written
            self.answers.append("familiarity")
        self.answers += [f"{part}_{rank}" for rank in range(1, self.top_k + 1) for part in ("label", "probability")]
        self._taken = re.compile(f"(input_)*({'|'.join(self.answers)})", re.IGNORECASE)

    def rename(self, name: str) -> str:
        return f"input_{name}" if self._taken.fullmatch(name) else name

    def _cell(self, labels: list[Any]) -> Any:
        if not self.model.classes.multilabel:
            return labels[0]
        return self.separator.join(map(cell_text, labels)) if self.separator and labels else labels  # no class is []

    def __call__(self, batch: list[tuple[Any, dict[str, Any]]]) -> Iterator[dict[str, Any]]:
        model = self.model
        if model.columns:
            texts = [with_fields(text, fields, model.columns) for text, fields in batch]
        else:
            texts = as_samples([("", "") if text is None else text for text, _ in batch])
        probabilities = model.predict_proba(texts)
        decided = model.classes.sets(model.calibration.decide(probabilities))
        confidences = model.calibration.confidence(probabilities).round(6).tolist()  # as they are written
        familiarities = [None] * len(batch)
        if self.min_familiarity is not None:
            familiarities = model.familiarity(texts).round(6).tolist()
        self.rows += len(batch)
        rows = zip(batch, probabilities, decided, confidences, familiarities, strict=True)
        for (text, fields), chances, labels, confidence, familiarity in rows:
            kept = {self.rename(name): value for name, value in fields.items()}
            if not any(text or ()):  # a blank text, a blank pair or half a pair
                yield kept | dict.fromkeys(self.answers)
                continue
            unsure = confidence < self.min_confidence
            self.unanswered += unsure
            unfamiliar = familiarity is not None and familiarity < self.min_familiarity
            self.unfamiliar += unfamiliar
            values = [None if unsure or unfamiliar else self._cell(labels), confidence]
            if familiarity is not None:
                values.append(familiarity)
            for index in (-chances).argsort(kind="stable")[: self.top_k]:
                values += [self.classes[index], round(float(chances[index]), 6)]
            yield kept | dict(zip(self.answers, values, strict=True))


def run(args: argparse.Namespace) -> None:
    from ..classifiers import loading

    _check_numbers(args)
    kind = table_format(args, args.model)
    model = loading.load_predictor(args.model, args.device)
    if not model.classes.multilabel:
        refuse(args, "the model gives one label a text, for which there is --min-confidence", "cut_off")
    if args.cut_off is not None:
        model.calibration = replace(model.calibration, thresholds=[args.cut_off] * len(model.classes))
    if kind == "jsonl" or not model.classes.multilabel:
        refuse(args, "no cell of the output holds several labels", "label_separator")
    options = read_options(args, model)
    separator = args.label_separator or model.record.layout.label_separator or "|"
    label = _Labeller(model, args, None if kind == "jsonl" else separator)
    with opened(args) as file, stream_texts(args.data, options, all_names=kind != "jsonl") as stream:
        for note in stream.notes.take(counts=False):
            say(note)
        if model.columns:
            tell_missing(model.columns, stream.names)
        write = table_writer(args, kind, stream.delimiter, stream.notes.encoding)
        names = [*map(label.rename, stream.names), *label.answers]
        write(file, names, (list(label(batch)) for batch in stream.batches))
    for note in stream.notes.take():
        say(note)
    if args.min_confidence:
        say(f"Left without a label, below {args.min_confidence:g}: {label.unanswered:,} of {label.rows:,} rows")
    if args.min_familiarity:
        say(f"Left without a label, as unlike the training texts: {label.unfamiliar:,} of {label.rows:,} rows")
