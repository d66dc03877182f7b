"""``textssl explain``: why a saved model labels one text as it does."""

import argparse
import json
import os
import sys
from importlib import import_module
from typing import Any

from ..classifiers import loading
from ..data.labels import match_classes
from ..data.streams import read_text
from ..data.table import Notes, blaming, quoted
from ..errors import InputError
from ..report.explanation import top_words
from ..report.files import check_page_path
from ..report.markup import NOT_CALIBRATED, percent
from .common.outputs import check_not_input
from .common.reading import add_model_arguments
from .common.terminal import format_table, say

_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("text", metavar="TEXT", help="the text itself, or - to read it from standard input")
    add("--out", metavar="FILE.html", help="write the page")
    add("--overwrite", action="store_true", help="let --out replace a file that is not a page of textssl's")
    add("--json", action="store_true", help="print the data in place of the summary")
    add("--label", metavar="CLASS", help="explain this class, not the predicted one")
    add("--column", action="append", default=[], metavar="NAME=VALUE", help="a cell of another column of the model's")
    add("--encoding", metavar="NAME", help="of standard input, such as utf-8, cp1252 or gb18030")


def _with_columns(text: str, cells: list[str], model: Any) -> Any:
    """``text`` is the cell of the model's first text column. With the other ``cells``, it makes a row."""
    layout, nodes = model.record.layout, model.columns or []
    joined, pair = layout.text_columns[1:], layout.pair_column
    known = [*joined, *filter(None, [pair]), *nodes]
    row = {name: value for name, _, value in (cell.partition("=") for cell in cells)}
    if not set(row) <= set(known) or not all("=" in cell for cell in cells):
        raise InputError(
            f"--column takes NAME=VALUE for the model's further text and node columns: {quoted(known) or 'none'}"
        )
    if missing := [name for name in joined if name not in row]:
        say(f"In training the text was joined with {quoted(missing)}; add that with --column NAME=VALUE")
    if pair and pair not in row:
        raise InputError(f"the model takes pairs of texts; give the second with --column '{pair}=TEXT'")
    return dict.fromkeys(missing) | row | {next(iter(layout.text_columns), "text"): text}


def _summary(data: dict[str, Any]) -> str:
    classes = [
        [row["label"], percent(row["probability"]), "predicted" if row["label"] in data["predicted"] else ""]
        for rank, row in enumerate(data["classes"])
        if rank < _SHOWN or row["label"] in data["predicted"]
    ]
    tables = [[["Class", "Probability", ""], *classes]]
    for explained in data["contributions"] if data["words"] else ():
        ranked = top_words(data, explained["words"])
        ends = [row for row in ranked[:_SHOWN] if row[1] > 0] + [row for row in ranked[-_SHOWN:] if row[1] < 0]
        rows = [[f"{word} ({len(at)} times)" if len(at) > 1 else word, f"{total:+.2f}"] for word, total, at in ends]
        tables.append([["Word", f"Log-odds of {explained['label']}"], *rows])
    return "\n\n".join(map(format_table, tables))


def run(args: argparse.Namespace) -> None:
    if args.out is not None:
        check_page_path(args.out, args.overwrite)
        if args.text == "-":
            check_not_input(args.out, "-")
    text, notes = args.text, Notes()
    if text == "-":
        with blaming("-"):
            text = read_text(sys.stdin.buffer, args.encoding, notes)
    elif os.path.isfile(text):
        say(f"TEXT is explained as it stands. For the content of that file, pass - and add < {text}")
    for note in notes.take():
        say(note)
    model = loading.load_predictor(args.model, args.device)
    label = None if args.label is None else match_classes([args.label], model.classes_.tolist())[args.label]
    (sample,) = model.samples([_with_columns(text, args.column, model)])
    # The estimator's method calls the same function, and importing it would take a third of the command's time.
    explanation = import_module(f"..classifiers.{model.kind}.explain", __package__).explain(model, sample, label)
    if args.out is not None:
        explanation.save(args.out, overwrite=args.overwrite)
        say(f"Wrote {args.out}.")
    if not explanation.data["calibrated"]:
        say(NOT_CALIBRATED)
    print(json.dumps(explanation.data) if args.json else _summary(explanation.data))
