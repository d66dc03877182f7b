"""The two ways to read: a whole corpus for training, and a stream of texts for prediction."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from . import limits, names
from .columns import Columns, refuse_structure, text_of
from .formats.annotations import read_export
from .formats.header import repeats
from .labels import Label, hidden_splits, label_key, listed, settle_labels
from .layout import Chooser
from .multilabel import read_labels
from .sources import Source, all_rows, check_size, open_source, open_sources
from .table import Layout, Notes, ReadOptions, Row, blaming, cell_text, flatten, quoted, take_rows, whole_characters

_DEFAULTS = ReadOptions()


@dataclass
class Corpus:
    """Texts with what is known of each, and the ``layout`` of the columns that they were read from."""

    texts: list[str]
    labels: list[Any]  # a string for each text, or a list of them if multilabel; None for an unlabelled text
    multilabel: bool = False
    splits: list[str] | None = None  # "train", "val" or "test" for each text, if the source says
    columns: dict[str, list[str]] = field(default_factory=dict)  # the source's other columns
    notes: list[str] = field(default_factory=list)  # what the reader chose, skipped and merged, for the user
    layout: Layout = field(default_factory=Layout)
    split_column: str | None = None
    row_numbers: list[int] = field(default_factory=list, compare=False)  # from 0; skipped rows count too
    second_texts: list[str] | None = None  # if the source holds pairs
    encoding: str | None = field(default=None, compare=False)
    cells: list[dict[str, Any]] = field(default_factory=list, compare=False)  # each row as it is, with keep_cells
    delimiter: str = field(default=",", compare=False)

    @property
    def inputs(self) -> list[Any]:
        """What a classifier takes: the texts, or ``(text, second text)`` pairs."""
        return self.texts if self.second_texts is None else list(zip(self.texts, self.second_texts, strict=True))

    @property
    def label_column(self) -> str | None:
        """The column of labels, unless there are several or none."""
        return self.layout.label_columns[0] if len(self.layout.label_columns) == 1 else None


def _split_of(place: str, value: Any, notes: Notes) -> str:
    if not (text := cell_text(value).strip()):
        notes.count("Rows without a split, used for training", place)
    elif not names.split_name(text):
        remedy = "call it train, val or test, or pass --split-column none"
        raise InputError(f"{place} is in the unknown split {quoted([text])}; {remedy}")
    return names.split_name(text) or "train"


def _sample(rows: list[Row]) -> list[Row]:
    """Rows from all over, since files are often sorted by class, and the first row to have each set of fields."""
    shapes = {tuple(rows[index].fields): index for index in reversed(range(len(rows)))}
    drawn = random.Random(0).sample(range(len(rows)), min(len(rows), 3 * limits.SAMPLE_ROWS))
    return [rows[index] for index in sorted({*drawn, *sorted(shapes.values())[: limits.SAMPLE_ROWS]})]


def _one_example_a_row(rows: dict[int, Row], layout: Layout, split: str | None, notes: Notes) -> dict[int, Row]:
    """Chatbots' files have a record for each class, with a list of its texts. Other lists are parts of one text."""
    name = layout.text_columns[0]
    if len(layout.text_columns) > 1 or not isinstance(flatten(next(iter(rows.values())).fields).get(name), list):
        return rows
    records = [Row(place, flatten(fields)) for place, fields in rows.values()]
    lists = [cell if isinstance(cell := fields.get(name), list) else [cell] for _, fields in records]
    are_texts = names.bare(name) in names.EXAMPLES
    if layout.label_columns:
        keys = [(fields.get(layout.label_columns[0]), fields.get(split or "")) for _, fields in records]
        are_classes = not repeats(list(map(str, keys))) and not isinstance(keys[0][0], list)
        are_texts = are_classes and (are_texts or any(" " in cell_text(text) for text in chain(*lists)))
    notes.add(f"Each list in {name!r} is read as {'several texts' if are_texts else 'the parts of one text'}")
    spread = (Row(row.place, row.fields | {name: x}) for row, own in zip(records, lists, strict=True) for x in own)
    return dict(enumerate(spread)) if are_texts else rows


class _Example(NamedTuple):
    number: int
    place: str
    text: str
    second: str
    split: str
    record: dict[str, Any]


def _example(number: int, row: Row, layout: Layout, label_columns: Sequence[str] = ()) -> _Example:
    record = flatten(row.fields)
    for name in filter(None, (*layout.text_columns, layout.pair_column, *label_columns)):
        refuse_structure(row.place, name, record.get(name, row.fields.get(name)), is_label=name in label_columns)
    text = text_of(row.place, [record.get(name) for name in layout.text_columns])
    second = text_of(row.place, [record.get(layout.pair_column)]) if layout.pair_column else ""
    return _Example(number, row.place, text, second, "train", record)


def _examples(rows: dict[int, Row], layout: Layout, split_column: str | None, notes: Notes) -> list[_Example]:
    """The rows that are data. A row without a text is taken for a footer, unless a row with a text has its label."""

    def key(example: _Example) -> tuple[str, ...]:
        return tuple(label_key(example.record.get(name)) for name in layout.label_columns)

    examples = [_example(number, row, layout, layout.label_columns) for number, row in rows.items()]
    if layout.pair_column and (halves := [each.place for each in examples if bool(each.text) != bool(each.second)]):
        notes.add(f"Pairs that lack one of their texts, skipped: {len(halves):,} ({quoted(halves, 20)})")
        examples = [each for each in examples if bool(each.text) == bool(each.second)]
    kept = []
    in_use = set() if all(each.text for each in examples) else {key(each) for each in examples if each.text}
    for example in examples:
        if not example.text:
            if not any(key(example)) or key(example) not in in_use:
                notes.count("Rows without a text, and without a label that a text has, skipped", example.place)
                continue
            notes.count("Rows with an empty text", example.place)
        if split_column:
            example = example._replace(split=_split_of(example.place, example.record.get(split_column), notes))
        kept.append(example)
    return kept


def _merge_rows(
    examples: list[_Example], labels: list[Label], merge: bool, notes: Notes
) -> tuple[list[_Example], list[Label]]:
    """Some tools write one row for each tag. With ``merge``, a text's rows in one split become its first row."""
    copies = defaultdict(list)
    for index, example in enumerate(examples):
        copies[example.text or index, example.second, example.split].append(index)
    if not merge:
        for group in copies.values():
            if len(group) > 1 and len({label_key(labels[index]) for index in group} - {""}) > 1:
                fact = "Texts that come again under another label (if each row is one tag, pass --merge-rows)"
                notes.count(fact, examples[group[0]].place)
        return examples, labels
    merged: list[Label] = []
    for group in copies.values():
        lists = [row for index in group if (row := listed(labels[index])) is not None]
        merged.append(list(chain.from_iterable(lists)) if lists else None)
    notes.add(f"Rows merged into an earlier row with the same text: {len(examples) - len(copies):,}")
    return [examples[group[0]] for group in copies.values()], merged


def _no_labels(columns: Columns) -> InputError:
    if guess := next((name for name in columns.guesses if name in ("label", "suggested_label")), None):
        return InputError(
            f"{guess!r} holds a model's guesses, and no true labels were found beside them; name "
            f"their column with --label-column, which may be {guess!r} once the guesses are checked"
        )
    return InputError(
        f"no labels were found in its columns ({quoted(columns.names)}); if there are none, train from the class names "
        "with --classes FILE, or get rows to label from 'textssl suggest'; else pass --label-column or --delimiter"
    )


def read_corpus(
    source: Source | list[Source],
    options: ReadOptions = _DEFAULTS,
    *,
    require_labels: bool = True,
    keep_cells: bool = False,
) -> Corpus:
    """Read a file, a folder, standard input (``"-"``), a benchmark (by its name) or a list of these into memory.

    Raises ``InputError`` where the source is ambiguous, empty, or has no label although ``require_labels``.
    """
    notes = Notes()
    sources = source if isinstance(source, list) else [source]
    with blaming("the data" if sources[1:] else sources[0]), ExitStack() as stack:
        table = open_sources(sources, options, notes, stack)
        rows = all_rows(table, notes)
        export = read_export(rows, notes)
        columns = Columns(table.names, _sample(list(rows.values())))
        layout, split = Chooser(columns, options, notes, export).choose(labelled=True)
        rows = _one_example_a_row(rows, layout, split, notes)
        used = {*layout.text_columns, *layout.label_columns, layout.pair_column, split}
        others = [name for name in columns.names if name not in used]
        check_size(8 * len(rows) * len(others))
        examples = _examples(rows, layout, split, notes)
        if not any(example.text for example in examples):
            raise InputError(f"there is no text in {quoted(layout.text_columns)}; name the column with --text-column")
        cells = [[example.record.get(name) for name in layout.label_columns] for example in examples]
        labels, several = read_labels(cells, layout, [example.place for example in examples], notes)
        if marks := set(map(label_key, options.unlabelled)):
            labels = [None if set(map(label_key, listed(label) or [""])) <= marks else label for label in labels]
        if split and (hidden := hidden_splits(labels, [example.split for example in examples])):
            notes.add(f"Left unlabelled, since every label there is one placeholder: {quoted(sorted(hidden))}")
            labels = [None if each.split in hidden else label for each, label in zip(examples, labels, strict=True)]
        if require_labels and not any(labels):
            raise _no_labels(columns)
        if not (layout.label_columns or options.labels):
            options.refuse("no labels were found", "label_separator", "exact_labels", "merge_rows", "unlabelled")
        examples, labels = _merge_rows(examples, labels, layout.merge_rows, notes)
        several |= bool(export and export.multilabel and export.label_columns == list(layout.label_columns))
        labels, multilabel = settle_labels(labels, options.exact_labels, several, notes)
    for example, label in zip(examples, labels, strict=True):
        if label is None and layout.label_columns:
            notes.count("Rows without a label", example.place)
        elif label == []:
            notes.count("Rows of no class (a row is unlabelled if its label is null or empty)", example.place)
    return Corpus(
        texts=[example.text for example in examples],
        labels=labels,
        multilabel=multilabel,
        splits=[example.split for example in examples] if split else None,
        columns={name: [whole_characters(cell_text(each.record.get(name))) for each in examples] for name in others},
        notes=notes.take(),
        layout=layout,
        split_column=split,
        row_numbers=[example.number for example in examples],
        second_texts=[example.second for example in examples] if layout.pair_column else None,
        encoding=notes.encoding,
        cells=[rows[example.number].fields for example in examples] if keep_cells else [],
        delimiter=table.delimiter,
    )


@dataclass
class TextStream:
    """``batches`` gives lists of ``(text, fields)``, one for each row. A pair is a tuple, or None if half is empty."""

    names: list[str]  # of the fields. A later row of a pipe may have more, and so may one with a surplus cell.
    batches: Iterator[list[tuple[Any, dict[str, Any]]]]
    notes: Notes
    delimiter: str


@contextmanager
def stream_texts(
    source: Source, options: ReadOptions = _DEFAULTS, batch_size: int = 512, all_names: bool = True
) -> Iterator[TextStream]:
    """Read a source in constant memory. A batch ends early when a pipe has nothing more for now.

    For ``all_names``, a file that does not declare its fields, such as JSON, is read once more beforehand.
    """
    options.refuse("labels are not read here", "exact_labels", "merge_rows", "unlabelled")
    notes = Notes()
    with ExitStack() as stack:
        with blaming(source):
            table = open_source(source, options, notes, False, stack)
            sample = take_rows(table.rows, table.stalled)
            columns = Columns(table.names, sample)
            layout, _ = Chooser(columns, options, notes).choose(labelled=False)
            fields = dict.fromkeys(chain(table.names, *(row.fields for row in sample)))
            if all_names and not table.names and source != "-" and Path(source).expanduser().is_file():
                again = open_source(source, options, Notes(), False, stack)
                fields |= {name: None for row in again.rows for name in row.fields}
        waiting = iter(sample)

        def pair(row: Row) -> tuple[Any, dict[str, Any]]:
            _, place, text, second, *_ = _example(0, row, layout)
            if layout.pair_column and bool(text) != bool(second):
                notes.count("Pairs that lack one of their texts, left without a label", place)
                return None, row.fields
            if not text:
                notes.count("Rows with an empty text", place)
            return (text, second) if layout.pair_column else text, row.fields

        def batches() -> Iterator[list[tuple[Any, dict[str, Any]]]]:
            rows = chain(waiting, table.rows)
            with blaming(source):
                while batch := take_rows(rows, lambda: not length_hint(waiting) and table.stalled(), batch_size):
                    yield list(map(pair, batch))

        yield TextStream(list(fields), batches(), notes, table.delimiter)
