"""``textssl audit``: the rows of a file, with the likeliest wrong label first."""

from __future__ import annotations

import argparse
import os
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from ..classifiers.common.settings import HOLDOUT_SETTINGS
from ..data import Corpus
from ..data.table import flatten
from ..errors import InputError
from .common.flags import refuse
from .common.outputs import add_table_arguments, opened, table_format, table_writer
from .common.reading import DATA_HELP, add_reader_arguments, file_rows, read_data
from .common.settings import add_classifier_arguments, check_settings, new_classifier
from .common.terminal import format_table, say
from .common.training_data import samples_for

if TYPE_CHECKING:
    from ..classifiers.audit import Finding

ANSWERS = ("row", "suggested_label", "label_probability", "suggested_probability", "conflicts_with_rows")
_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_table_arguments(parser)
    add_classifier_arguments(parser)
    add_reader_arguments(parser)


def _input_cells(corpus: Corpus, flat: bool) -> list[dict[str, Any]]:
    """Each text's cells, such that the output can be read as the input was. A ``flat`` row has no nested fields."""
    rows, column = [flatten(row) if flat else dict(row) for row in corpus.cells], corpus.label_column
    for row, label in zip(rows, corpus.labels, strict=True):
        if column in row and (corpus.layout.merge_rows or isinstance(row[column], list)):
            row[column] = label
    return rows


def _output_names(cells: list[dict[str, Any]]) -> dict[str, str]:
    """The input's columns and their names in the output. An earlier audit's answers give way to the new ones."""
    names = list(dict.fromkeys(chain.from_iterable(cells)))
    if set(ANSWERS) <= set(names):
        return {name: name for name in names if name not in ANSWERS}
    renamed = {name: name for name in names}
    for name in filter(renamed.__contains__, ANSWERS):
        while renamed[name] in (*ANSWERS, *names):
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def _rows(
    findings: list[Finding], corpus: Corpus, cells: list[dict[str, Any]], joined: bool
) -> Iterator[dict[str, Any]]:
    """With ``joined``, a list becomes one cell, unless a label holds the separator."""
    separator, numbers = corpus.layout.label_separator or "|", file_rows(corpus, range(len(corpus.texts)))
    names = _output_names(cells)
    for finding in findings:
        suggested, conflicts = finding.suggested_label, [numbers[row] for row in finding.conflicts]
        if joined and corpus.multilabel and suggested and not any(separator in label for label in suggested):
            suggested = separator.join(suggested)
        chances = round(finding.label_probability, 6), round(finding.suggested_probability, 6)
        answers = numbers[finding.row], suggested, *chances, " ".join(map(str, conflicts)) if joined else conflicts
        own = {names[name]: value for name, value in cells[finding.row].items() if name in names}
        yield own | dict(zip(ANSWERS, answers, strict=True))


def _summary(findings: list[Finding], estimate: dict[str, int], multilabel: bool) -> Iterator[str]:
    doubted = [finding for finding in findings if finding.suggested_label != finding.label]
    yield f"The model suggests another label for {len(doubted):,} of {len(findings):,} labelled texts."
    if estimate:
        yield "Labels that are really wrong: about {wrong:,} (90% range: {low:,} to {high:,}).".format(**estimate)
        yield f"By that estimate, stop after {estimate['stop']:,} rows: later ones are under 10% likely to be wrong."
    if conflicting := sum(bool(finding.conflicts) for finding in findings):
        yield f"{conflicting:,} texts have a duplicate with another label; see the column conflicts_with_rows."
    confused: Counter[tuple[str, str]] = Counter()
    for finding in doubted:
        given, suggested = ({*x} if multilabel else {x} for x in (finding.label, finding.suggested_label))
        removed, added = sorted(given - suggested) or ["(missing)"], sorted(suggested - given) or ["(nothing)"]
        confused.update((old, new) for old in removed for new in added)
    if confused:
        rows = [[*pair, f"{count:,}"] for pair, count in confused.most_common(_SHOWN)]
        yield from format_table([["Labelled", "Suggested", "Texts"], *rows]).splitlines()


def run(args: argparse.Namespace) -> None:
    refuse(args, "audit holds out each fold in turn", *HOLDOUT_SETTINGS)
    if args.carry_encoder is not None:
        raise InputError("--carry-encoder does not apply, since audit saves no model; leave it out")
    if args.cv == 0 or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("audit needs --cv of 2 or more, and runs in one process, without torchrun")
    check_settings(args)
    kind = table_format(args)
    with opened(args) as file:  # first, so that an output that cannot be written costs no training
        corpus = read_data(args, keep_cells=True)
        check_settings(args, pairs=corpus.second_texts is not None)
        samples, columns = samples_for(args, corpus)
        write = table_writer(args, kind, corpus.delimiter, corpus.encoding)

        from ..classifiers.audit import audit_and_estimate

        findings, estimate = audit_and_estimate(samples, corpus.labels, new_classifier(args, columns))
        cells = _input_cells(corpus, kind != "jsonl")
        rows = list(_rows(findings, corpus, cells, kind != "jsonl"))
        write(file, [*_output_names(cells).values(), *ANSWERS], [rows])
    for line in _summary(findings, estimate, corpus.multilabel):
        say(line)
