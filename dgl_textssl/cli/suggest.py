"""``textssl suggest``: the unlabelled rows most worth labelling, as a table to fill in."""

import argparse
import shlex
from typing import Any

from ..data.table import cell_text, flatten
from ..errors import InputError
from .common.classes import LABELS_HELP, with_labels
from .common.hgat import samples_of
from .common.outputs import add_table_arguments, check_not_input, opened, table_format, table_writer
from .common.reading import DATA_HELP, add_reader_arguments, file_rows, read_data
from .common.terminal import say
from .common.training_data import rows_in, take


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("--rows", type=int, default=50, metavar="N", help="how many to suggest (default: 50)")
    add("--labels", action="append", default=[], metavar="FILE", help=LABELS_HELP)
    add("--using", metavar="MODEL", help="take the rows that this model doubts or finds unfamiliar, with its guesses")
    add("--encoder", metavar="NAME", help="what places the texts: a hub model, or none (default: HGAT's)")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add_table_arguments(parser)
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..classifiers.loading import load_predictor
    from ..classifiers.suggest import suggest

    kind = table_format(args, args.using)
    if kind == "csv" and args.out and not args.format:  # it is bound for a spreadsheet
        kind = "excel-csv"
    for path in args.labels:
        check_not_input(args.out, path)
    model = load_predictor(args.using, args.device) if args.using else None
    with opened(args) as file:
        corpus = with_labels(read_data(args, model=model, require_labels=False, keep_cells=True), args)
        train = rows_in(corpus, "train", labelled=False)
        if all(corpus.labels[i] is not None for i in train):
            remedy = "if a column was misread, pass --label-column none or --split-column none"
            raise InputError(f"{args.data} has no training text without a label; {remedy}")
        samples = samples_of(corpus, model.columns if model else None)
        options = {"using": model} if model else {"device": args.device}
        part = take((samples, corpus.labels), train)
        chosen = [train[i] for i in suggest(*part, args.rows, encoder=args.encoder, verbose=True, **options)]
        added: dict[str, list[Any]] = {"row": file_rows(corpus, chosen)}
        if model:
            separator = args.label_separator or model.record.layout.label_separator or "|"
            answers = model.calibration.decide(model.predict_proba([samples[i] for i in chosen]))
            added["guess"] = [separator.join(map(cell_text, labels)) for labels in model.classes.sets(answers)]
        added["label"] = [None] * len(chosen)
        rows = []
        for index, *values in zip(chosen, *added.values(), strict=True):
            cells = {name: cell for name, cell in flatten(corpus.cells[index]).items() if name != corpus.label_column}
            own = {f"data_{name}" if name in added else name: cell for name, cell in cells.items()}
            rows.append(own | dict(zip(added, values, strict=True)))
        names = list(dict.fromkeys(name for row in rows for name in row))
        table_writer(args, kind, corpus.delimiter, corpus.encoding)(file, names, [rows])
    flags = shlex.join(word for path in (*args.labels, args.out or "FILE") for word in ("--labels", str(path)))
    data = "this data beside any other that the model learned from" if model else "the same data and reading flags"
    say(f"Fill in 'label' in these {len(rows):,} rows, then give train {data}, with {flags}")
