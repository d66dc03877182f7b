"""Starting without labels: the list of classes, labels from a filled-in file, and what the classes attracted."""

import argparse
import re
import unicodedata
from dataclasses import replace
from typing import Any

from ...data import Corpus, ReadOptions, stream_texts
from ...data.formats import suffix
from ...data.labels import label_key, listed, match_classes, settle_labels
from ...data.splits import duplicate_key
from ...data.table import Notes, cell_text, quoted
from ...errors import InputError
from .reading import file_rows, read_data
from .terminal import printable, say

LABELS_HELP = "a file that suggest wrote, with its labels filled in; repeat it for several"
_NAME = r"(?i:names?|class(es| name)?|labels?|categor(y|ies))"
_HEADER = re.compile(rf"\A{_NAME}\n|(?s:.*?)^{_NAME}(:\s*|\t)(?i:description)\b.*\n", re.MULTILINE)  # with any title


def read_classes(path: str) -> dict[str, str]:
    """Each class's description, from lines of ``NAME`` or ``NAME: DESCRIPTION``, or a spreadsheet's two columns."""
    form = None if suffix(path) in ("csv", "tsv", "xlsx") else "lines"
    with stream_texts(path, ReadOptions(header=False, text_columns=["1"], input_format=form)) as stream:
        rows = ["\t".join(map(cell_text, cells.values())) for batch in stream.batches for _, cells in batch]
    content = "".join(re.sub('^"(.*)"$', r"\1", row.rstrip().replace("\n", " ")) + "\n" for row in rows)
    if header := _HEADER.match(content):
        content = re.sub(r"(?m)^([^\t\n]*\t[^\t\n]*)\t.*", r"\1", content[header.end() :])  # two columns count
    classes: dict[str, tuple[str, str]] = {}
    for line in filter(None, content.split("\n")):
        # A name may hold a colon, as in "LOC:city: a town", and a space may be missing, as in "law:courts".
        name, *rest = re.split(r":\s|:$|：|\t" if re.search(r":\s|:$|：|\t", line) else ":", line, maxsplit=1)
        name, description = name.strip(), " ".join("".join(rest).split())
        if not name or label_key(name) in classes:
            fault = f"the class {name!r} comes twice" if name else f"{quoted([line])} has no name"
            raise InputError(f"{path}: {fault}; give each class one line, as NAME or NAME: DESCRIPTION")
        classes[label_key(name)] = name, description
    if len(classes) < 2:
        raise InputError(f"{path} must list at least two classes, each on a line of its own, and has {len(classes)}")
    return dict(classes.values())


def _outline(text: str) -> str:
    """What is left of a text in any encoding, behind a formula's guard, and in a cell that was cut."""
    return re.sub("[^a-z0-9]", "", unicodedata.normalize("NFC", text).lower())[:1000]


def with_labels(corpus: Corpus, args: argparse.Namespace) -> Corpus:
    """With the labels of ``--labels``. A text is found by itself, or by its row if the spreadsheet has altered it."""
    if not args.labels:
        return corpus
    train = [i for i in reversed(range(len(corpus.texts))) if not corpus.splits or corpus.splits[i] == "train"]
    by_text = {duplicate_key(corpus.texts[i].removeprefix("'")): i for i in train}
    by_row = dict(zip(map(str, file_rows(corpus, train)), train, strict=True))
    flags = {name: getattr(args, name) for name in ("label_separator", "exact_labels")}
    flags |= {"text_columns": corpus.layout.text_columns, "label_column": corpus.label_column or "label"}
    labels, several = list(corpus.labels), corpus.multilabel
    for path in args.labels:
        filled = read_data(argparse.Namespace(data=path, split_column="none", **flags), require_labels=False)
        if not any(filled.labels):
            raise InputError(f"{path} has no label yet; fill in its column {filled.label_column!r}, and save it")
        several |= filled.multilabel
        rows = filled.columns.get("row") or [""] * len(filled.texts)
        for text, label, row in zip(filled.texts, filled.labels, rows, strict=True):
            index = by_text.get(duplicate_key(text.removeprefix("'")), by_row.get(label_key(row)))
            if label is None:
                continue
            if index is None or _outline(text) != _outline(corpus.texts[index]):
                raise InputError(f"{path}: {quoted([text])} is no training text of {args.data}; restore or remove it")
            labels[index] = label
    labels, several = settle_labels(labels, args.exact_labels, several, Notes())
    return replace(corpus, labels=labels, multilabel=several)


def in_classes(corpus: Corpus, classes: dict[str, str], args: argparse.Namespace) -> Corpus:
    """With its labels spelled as the list spells them."""
    found = sorted({label for labels in corpus.labels for label in listed(labels) or ()})
    spelling = match_classes(found, list(classes), args.exact_labels)
    if unknown := [label for label in found if spelling[label] not in classes]:
        remedy = (
            f", or pass --label-column none if {corpus.label_column!r} holds no labels" if corpus.label_column else ""
        )
        raise InputError(f"{args.classes} lacks the labels {quoted(unknown)}; add them to it, correct them{remedy}")
    respelled = [[*map(spelling.get, each)] if isinstance(each, list) else spelling.get(each) for each in corpus.labels]
    return replace(corpus, labels=respelled)


def show_survey(survey: list[dict[str, Any]], samples: list[Any], as_json: bool) -> dict[str, Any]:
    """What each described class attracted: printed, or returned for JSON."""
    found = [each | {"typical": [samples[i].text for i in each["typical"]]} for each in survey]
    for each in () if as_json else found:
        texts = (f"    {' '.join(text.split())[:110]}" for text in dict.fromkeys(each["typical"]))
        print(printable("\n".join([f"{each['label']}: {each['share']:.1%} of the texts, such as", *texts])))
    if found:
        say("The probabilities are not calibrated. That takes labels: 'textssl suggest' lists the rows to start with.")
    return {"survey": found} if found else {}
