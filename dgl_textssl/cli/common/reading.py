"""The flags that commands share for reading a file and a saved model."""

import argparse
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from ...data import Corpus, Layout, ReadOptions, read_corpus
from ...data.formats import FORMATS
from ...data.formats.dialect import QUOTES
from ...errors import InputError
from .terminal import say

DATA_HELP = "a file, a folder, - for standard input, or a benchmark's name"


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading the data", "Needed only where the reader's own choice is wrong."
    ).add_argument
    add(
        "--text-column",
        dest="text_columns",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a name or a 1-based number; repeat it to join several columns",
    )
    add("--pair-column", metavar="COLUMN", help="the second text of each pair; 'none' ignores a 'text_pair' column")
    add(
        "--label-column",
        action="append",
        metavar="COLUMN",
        help="a name or a 1-based number; repeat it for columns of 0 and 1, or for several columns of labels",
    )
    add("--split-column", metavar="COLUMN", help="the column that says train, val or test; 'none' ignores it")
    add("--label-separator", metavar="MARK", help="what stands between several labels in one cell")
    add("--merge-rows", action="store_true", help="make the rows of one text a single text with all their labels")
    add("--exact-labels", action="store_true", help="keep apart labels that differ in case, or as 1 and 1.0 do")
    add("--input-format", choices=FORMATS, help="'lines' is one text a line, whatever it holds")
    add("--encoding", metavar="NAME", help="such as utf-8, cp1252 or gb18030")
    add("--delimiter", metavar="MARK", help="one character, or comma, semicolon, tab, bar or space")
    add("--quote", choices=list(QUOTES), help="what encloses a cell")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--header-rows", type=int, metavar="N", help="how many rows the header takes; the first names the columns")
    add("--sheet", help="a workbook's sheet, by name or 1-based number")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder that train saved")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def load_model(args: argparse.Namespace) -> Any:
    import dgl_textssl

    return dgl_textssl.load(args.model, device=args.device)


def load_predictor(args: argparse.Namespace) -> Any:
    """The model without its estimator, which spares the import of scikit-learn."""
    from ...classifiers import loading

    return loading.load_predictor(args.model, args.device)


def read_options(args: argparse.Namespace, remembered: Layout | None = None) -> ReadOptions:
    """The reader's flags, with the layout that a model remembers of its training file."""
    if remembered and args.pair_column is not None and (args.pair_column == "none") == bool(remembered.pair_column):
        takes = "pairs of texts" if remembered.pair_column else "single texts"
        raise InputError(f"the model takes {takes}, so --pair-column {args.pair_column} does not apply; leave it out")
    flags = {option.name: getattr(args, option.name) for option in fields(ReadOptions) if option.name in args}
    return ReadOptions(**flags, remembered=remembered)


def read_data(args: argparse.Namespace, **options: bool) -> Corpus:
    """Read ``args.data`` and tell the user what the reader chose."""
    corpus = read_corpus(args.data, read_options(args), **options)
    for note in corpus.notes:
        say(note)
    return corpus


def file_rows(corpus: Corpus, indices: Iterable[int]) -> list[int]:
    """The rows of some of the corpus's texts, as users are shown them: counted from 1, without the header."""
    numbers = corpus.row_numbers or range(len(corpus.texts))
    return [numbers[index] + 1 for index in indices]
