"""What only HGAT takes from a file: categorical columns, ids, and the texts that have no label to learn from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...classifiers.common.samples import Sample, as_samples
from ...data import Corpus
from ...data.names import bare
from ...data.table import flatten, quoted
from ...errors import InputError
from .reading import file_rows
from .terminal import say

KEPT_OUT = 10  # one in this many labelled test texts stays out of the graph, for the inductive accuracy


def _matching(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """The file's own spelling of each wanted column that it has."""
    names = list(names)
    folded = {bare(name): name for name in names}
    return {name: name if name in names else folded[bare(name)] for name in wanted if bare(name) in folded}


def node_columns(corpus: Corpus, wanted: Sequence[str]) -> list[str]:
    found = _matching(wanted, corpus.columns)
    if missing := [name for name in wanted if name not in found]:
        have = f"which are {quoted(list(corpus.columns))}" if corpus.columns else "and there is none"
        raise InputError(f"--node-column {quoted(missing)} must name a column beside text, label and split, {have}.")
    return list(dict.fromkeys(found.values()))


def tell_missing(columns: Sequence[str], names: Sequence[str]) -> None:
    found = _matching(columns, names)
    # "outer.inner" is a field of a nested object, of which only the outer name is known before the rows are read.
    if missing := [name for name in columns if name not in found and name.split(".")[0] not in names]:
        say(f"The file lacks the model's node columns {quoted(missing)}, so its texts are labelled without them")


def with_columns(corpus: Corpus, columns: Sequence[str]) -> list[Sample]:
    """The texts with their cells in those of ``columns`` that the file has, and an id: its own or the row's number."""
    cells: dict[str, Sequence[Any]] = {"id": corpus.row_numbers or range(len(corpus.texts))}
    cells |= {name: corpus.columns[own] for name, own in _matching(["id", *columns], corpus.columns).items()}
    rows = file_rows(corpus, range(len(corpus.texts)))
    return [Sample.of(text, {name: cells[name][i] for name in cells}, rows[i]) for i, text in enumerate(corpus.texts)]


def samples_of(corpus: Corpus, columns: Sequence[str] | None) -> list[Sample]:
    """The rows as a saved model takes them, which reads these node ``columns`` or none."""
    if not columns:
        return as_samples(corpus.inputs)
    tell_missing(columns, list(corpus.columns))
    return with_columns(corpus, columns)


def with_fields(text: str, fields: Mapping[str, Any], columns: Sequence[str]) -> Sample:
    values = flatten(dict(fields))
    return Sample.of(text, {name: values[own] for name, own in _matching(columns, values).items()})


def _is_new(corpus: Corpus, seed: int) -> dict[int, bool]:
    """For each labelled test row, whether it stays out. Copies of one text stay out together or not at all."""
    rows = [i for i, split in enumerate(corpus.splits or ()) if split == "test" and corpus.labels[i] is not None]
    distinct = list(dict.fromkeys(corpus.texts[i] for i in rows))
    new = set(distinct[seed % KEPT_OUT :: KEPT_OUT]) if len(distinct) >= KEPT_OUT else set()
    return {i: corpus.texts[i] in new for i in rows}


def unlabelled_rows(corpus: Corpus, seed: int) -> list[int]:
    """The rows outside the train split that join the graph, always without their labels."""
    new = _is_new(corpus, seed)
    rows = enumerate(zip(corpus.labels, corpus.splits or (), strict=False))
    return [i for i, (label, split) in rows if not new.get(i, split == "train" or label is not None)]


def accuracies(classifier: Any, corpus: Corpus, samples: Sequence[Any], seed: int) -> dict[str, Any]:
    """The test accuracy on the texts that were in the graph, and on those that the model had never seen."""
    seen = {text for text, split in zip(corpus.texts, corpus.splits or (), strict=False) if split == "train"}
    # A row that stayed out is not new if a copy of it went in.
    seen.update(corpus.texts[i] for i in unlabelled_rows(corpus, seed))
    new = {i: corpus.texts[i] not in seen for i in _is_new(corpus, seed)}
    scores: dict[str, Any] = {}
    for name, wanted in ("transductive", False), ("inductive", True):
        if rows := [i for i in new if new[i] == wanted]:
            texts, labels = [samples[i] for i in rows], [corpus.labels[i] for i in rows]
            scores |= {f"{name}_accuracy": classifier.score(texts, labels), f"{name}_documents": len(rows)}
    return scores


def describe_accuracies(scores: Mapping[str, Any]) -> str:
    meanings = {"transductive": "were in the network, without labels", "inductive": "the model had never seen"}
    return "".join(
        f"\n  {name}: {scores[f'{name}_accuracy']:.2%} on the {scores[f'{name}_documents']:,} texts that {meaning}"
        for name, meaning in meanings.items()
        if f"{name}_accuracy" in scores
    )
