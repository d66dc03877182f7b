"""``textssl suggest``: the unlabelled rows most worth labelling, as a table to fill in."""

import argparse
import shlex

from ..data.columns import flatten
from ..data.table import Notes
from ..errors import InputError
from .common.classes import LABELS_HELP, with_labels
from .common.outputs import add_table_arguments, check_not_input, opened, table_format, table_writer
from .common.reading import DATA_HELP, add_reader_arguments, file_rows, read_data
from .common.terminal import say
from .common.training_data import rows_in, take


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--rows", type=int, default=50, metavar="N", help="how many to suggest (default: 50)")
    add("--labels", action="append", default=[], metavar="FILE", help=LABELS_HELP)
    add("--encoder", metavar="NAME", help="what places the texts: a hub model, or none (default: HGAT's)")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add_table_arguments(parser)
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..classifiers.suggest import suggest

    kind, notes = table_format(args), Notes()
    if kind == "csv" and args.out and not args.format:  # it is bound for a spreadsheet
        kind = "excel-csv"
    for path in args.labels:
        check_not_input(args.out, path)
    with opened(args) as file:
        corpus = with_labels(read_data(args, require_labels=False, keep_cells=True), args)
        train = rows_in(corpus, "train", labelled=False)
        if all(corpus.labels[i] is not None for i in train):
            remedy = "if a column was misread, pass --label-column none or --split-column none"
            raise InputError(f"{args.data} has no training text without a label; {remedy}")
        part = take((corpus.inputs, corpus.labels), train)
        chosen = [train[i] for i in suggest(*part, args.rows, encoder=args.encoder, device=args.device, verbose=True)]
        rows = []
        for index, number in zip(chosen, file_rows(corpus, chosen), strict=True):
            cells = {name: cell for name, cell in flatten(corpus.cells[index]).items() if name != corpus.label_column}
            own = {f"data_{name}" if name in ("row", "label") else name: cell for name, cell in cells.items()}
            rows.append(own | {"row": number, "label": None})
        names = list(dict.fromkeys(name for row in rows for name in row))
        table_writer(args, kind, corpus.delimiter, corpus.encoding)(file, names, [rows], notes)
    flags = shlex.join(word for path in (*args.labels, args.out or "FILE") for word in ("--labels", str(path)))
    for note in notes.take():
        say(note)
    say(f"Fill in 'label' in these {len(rows):,} rows, then give train the same data and reading flags, with {flags}")
