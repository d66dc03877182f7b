"""The flags that commands share for reading a file and a saved model."""

import argparse
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from typing import Any

from ...data import Corpus, ReadOptions, read_corpus
from ...data.formats import FORMATS
from ...data.formats.dialect import QUOTES
from ...data.labels import placeholders
from ...data.table import cell_text, quoted
from ...errors import InputError
from .terminal import say

DATA_HELP = "a file, a folder, - for standard input, or a benchmark's name"
_DEVICE_HELP = "cpu, cuda or cuda:N (default: the CPU; an encoder other than a plain BERT takes a GPU if there is one)"


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    about = "Needed only where the reader's own choice is wrong. A COLUMN is a name or a 1-based number."
    add = parser.add_argument_group("reading the data", about).add_argument
    repeatable = partial(add, action="append", default=[])
    repeatable("--text-column", dest="text_columns", metavar="COLUMN", help="repeat it to join several columns")
    add("--pair-column", metavar="COLUMN", help="the second text of each pair; 'none' ignores a 'text_pair' column")
    repeatable("--label-column", metavar="COLUMN", help="repeat it for columns of 0 and 1 or labels; 'none' reads none")
    add("--split-column", metavar="COLUMN", help="the column that says train, val or test; 'none' ignores it")
    add("--label-separator", metavar="MARK", help="what stands between several labels in one cell")
    add("--merge-rows", action="store_true", help="make the rows of one text a single text with all their labels")
    repeatable("--unlabelled", metavar="LABEL", help="a label that means none, such as NA or -1")
    add("--exact-labels", action="store_true", help="make each label a class as it is written, and merge none")
    add("--input-format", choices=FORMATS, help="'lines' is one text a line, whatever it holds")
    add("--encoding", metavar="NAME", help="such as utf-8, cp1252 or gb18030")
    add("--delimiter", metavar="MARK", help="the mark itself, or comma, semicolon, tab, bar or space")
    add("--quote", choices=list(QUOTES), help="what encloses a cell")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--header-rows", type=int, metavar="N", help="how many rows the header takes; the first names the columns")
    add("--sheet", help="a workbook's sheet, by name or 1-based number")
    add("--records", metavar="KEY", help="which key of a JSON object holds the records")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder that train saved")
    parser.add_argument("--device", default="auto", help=_DEVICE_HELP)


def read_options(args: argparse.Namespace, model: Any = None) -> ReadOptions:
    """The reader's flags, with what a ``model``'s predictor remembers of its training file."""
    remembered = model.record.layout if model else None
    if remembered and args.pair_column is not None and (args.pair_column == "none") == bool(remembered.pair_column):
        takes = "pairs of texts" if remembered.pair_column else "single texts"
        raise InputError(f"the model takes {takes}, so --pair-column {args.pair_column} does not apply; leave it out")
    flags = {option.name: getattr(args, option.name) for option in fields(ReadOptions) if option.name in args}
    classes = list(map(cell_text, model.classes.values.tolist())) if model else []
    return ReadOptions(**flags, remembered=remembered, known_classes=classes)


def placeholder_doubt(labels: Iterable[str]) -> str | None:
    if not (found := placeholders(labels)):
        return None
    remedy = f"pass --unlabelled {shlex.quote(found[0])} if so, or --exact-labels if it is a class"
    return f"The label {found[0]!r} seems to mean that a row has no label; {remedy}"


def label_doubt(corpus: Corpus) -> str | None:
    """Why the labels seem to be something other than one class each."""
    if corpus.multilabel:  # a tag such as "null" that ever stands beside another is a class
        accompanied = {label for row in corpus.labels if row and row[1:] for label in row}
        return placeholder_doubt(dict.fromkeys(row[0] for row in corpus.labels if row and row[0] not in accompanied))
    counts = Counter(filter(None, corpus.labels))
    otherwise = "or pass --exact-labels to make each a class"
    for mark in ",;|#":
        joined = [each for each in counts if mark in each and counts.keys() >= set(map(str.strip, each.split(mark)))]
        # Half a star is "4,5" in much of Europe.
        if 4 * len(joined) >= len(counts) and not all(label.endswith(",5") for label in joined):
            return f"Labels such as {quoted(joined[:3])} look joined; pass --label-separator '{mark}', {otherwise}"
    scores = [label for label in counts if re.fullmatch(r"-?\d*[.,]\d+(e-\d+)?", label)]
    are_rare = 5 * sum(counts[label] == 1 for label in scores) > len(scores)  # unlike codes such as 2.1
    if len(scores) > 20 and (are_rare or re.search("(?i)score|similar|rating", corpus.label_column or "")):
        return f"Labels such as {quoted(scores[:3])} look like scores, not classes; round them, {otherwise}"
    return placeholder_doubt(counts)


def read_data(args: argparse.Namespace, sources: list[Any] | None = None, model: Any = None, **options: bool) -> Corpus:
    """Read ``sources`` or else ``args.data``, as any ``model`` does, and tell the user what the reader chose."""
    corpus = read_corpus(sources or args.data, read_options(args, model), **options)
    if not args.exact_labels and (doubt := label_doubt(corpus)):
        raise InputError(doubt)
    for note in corpus.notes:
        say(note)
    return corpus


def file_rows(corpus: Corpus, indices: Iterable[int]) -> list[int]:
    """The rows of some of the corpus's texts, as users are shown them: counted from 1, without the header."""
    numbers = corpus.row_numbers or range(len(corpus.texts))
    return [numbers[index] + 1 for index in indices]
