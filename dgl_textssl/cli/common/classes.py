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
from .training_data import rows_in

LABELS_HELP = "a file that suggest wrote, with its labels filled in; repeat it for several"
_PAST_LATIN = "\u0370"
_TELLING = 10  # so many ASCII letters and digits tell two texts apart
_NAME = r"(?i:names?|class(es| name)?|labels?|categor(y|ies))"


def _below_header(lines: list[str]) -> list[str]:
    """Without any title and header, and with only the two columns that the header names."""
    for number, line in enumerate(lines):
        heads = [head.strip() for head in re.split("[:\t]", line)]
        names = [i for i, head in enumerate(heads) if re.fullmatch(_NAME, head)]
        descriptions = [i for i, head in enumerate(heads) if re.match(r"(?i)descriptions?\b", head)]
        if names and descriptions and "\t" in line:
            rows = (dict(enumerate(row.split("\t"))) for row in lines[number + 1 :])
            return [f"{row.get(names[0], '')}\t{row.get(descriptions[0], '')}" for row in rows]
        if names and (descriptions or (number == 0 and len(heads) == 1)):
            return lines[number + 1 :]
    return lines


def read_classes(path: str) -> dict[str, str]:
    """Each class's description, from lines of ``NAME`` or ``NAME: DESCRIPTION``, or a spreadsheet's two columns."""
    form = None if suffix(path) in ("csv", "tsv", "xlsx") else "lines"
    with stream_texts(path, ReadOptions(header=False, text_columns=["1"], input_format=form)) as stream:
        rows = ["\t".join(map(cell_text, cells.values())) for batch in stream.batches for _, cells in batch]
    lines = [re.sub('^"(.*)"$', r"\1", row.rstrip().replace("\n", " ")) for row in rows if row.strip()]
    classes: dict[str, tuple[str, str]] = {}
    for line in filter(str.strip, _below_header(lines)):
        # A name may hold a colon, as in "LOC:city: a town", and a space may be missing, as in "law:courts".
        name, *rest = re.split(r":\s|:$|：|\t" if re.search(r":\s|:$|：|\t", line) else ":", line, maxsplit=1)
        name, description = name.strip(), " ".join("".join(rest).split())
        is_name = bool(name.strip("{["))  # as JSON starts
        if not is_name or label_key(name) in classes:
            fault = f"the class {name!r} comes twice" if is_name else f"{quoted([line])} has no name"
            raise InputError(f"{path}: {fault}; give each class one line, as NAME or NAME: DESCRIPTION")
        classes[label_key(name)] = name, description
    if len(classes) < 2:
        raise InputError(f"{path} must list at least two classes, each on a line of its own, and has {len(classes)}")
    return dict(classes.values())


def _key(text: str) -> str:
    """The same for duplicates, and with or without the apostrophes that guard against formulas."""
    return duplicate_key(re.sub("(?<![^;,\n])'+", "", text))


def _may_be(cell: str, text: str) -> bool:
    """Whether ``cell`` is what another encoding, the guards against formulas or a cut left of ``text``."""
    cell, text = (unicodedata.normalize("NFC", each).lower() for each in (cell, text))
    outline, own = (re.sub("[^a-z0-9]", "", each)[:1000] for each in (cell, text))
    foreign = {letter for letter in cell if letter >= _PAST_LATIN and letter.isalpha()} - set(text)
    return outline == own and (len(outline) >= _TELLING or not foreign)


def _whole_texts(corpus: Corpus) -> list[str]:
    return [each if isinstance(each, str) else "\n".join(each) for each in corpus.inputs]


def _remedy(corpus: Corpus) -> str:
    return f", or pass --label-column none if {corpus.label_column!r} holds no labels" if corpus.label_column else ""


def distinct(labels: list[Any]) -> list[str]:
    return sorted({label for each in labels for label in listed(each) or ()})


def with_labels(corpus: Corpus, args: argparse.Namespace) -> Corpus:
    """With the labels of ``--labels``. A text is found by itself, or by its row if the spreadsheet has altered it."""
    if not args.labels:
        return corpus
    texts, labels, several = _whole_texts(corpus), list(corpus.labels), corpus.multilabel
    train = rows_in(corpus, "train", labelled=False)[::-1]
    by_text = {_key(texts[i]): i for i in train}
    by_row = dict(zip(map(str, file_rows(corpus, train)), train, strict=True))
    flags = {name: getattr(args, name) for name in ("label_separator", "exact_labels", "merge_rows")}
    flags |= {"text_columns": corpus.layout.text_columns, "pair_column": corpus.layout.pair_column or "none"}
    for path in args.labels:
        source = argparse.Namespace(data=path, label_column="label", split_column="none", **flags)
        filled = read_data(source, require_labels=False)
        if not any(filled.labels):
            raise InputError(f"{path} has no label yet; fill in its column 'label', and save it")
        several |= filled.multilabel
        rows = filled.columns.get("row") or [""] * len(filled.texts)
        for text, label, row in zip(_whole_texts(filled), filled.labels, rows, strict=True):
            if label is None:
                continue
            index = by_text.get(_key(text), by_row.get(label_key(row)))
            if index is None or not _may_be(text, texts[index]):
                raise InputError(f"{path}: {quoted([text])} is no training text of {args.data}; restore or remove it")
            old, new = distinct([labels[index]]), distinct([label])
            if old and set(map(label_key, old)) != set(map(label_key, new)):
                fault = f"{quoted([text])} is labelled {quoted(new)}, but already has {quoted(old)}"
                raise InputError(f"{path}: {fault}; correct one of the two{_remedy(corpus)}")
            labels[index] = label
        say(f"Labels from {path}: {len(rows) - filled.labels.count(None):,}")
    labels, several = settle_labels(labels, args.exact_labels, several, Notes())
    return replace(corpus, labels=labels, multilabel=several)


def in_classes(corpus: Corpus, classes: dict[str, str], args: argparse.Namespace) -> Corpus:
    """With its labels spelled as the list spells them."""
    say(f"The {len(classes):,} classes of {args.classes}: {quoted(list(classes), 20)}")
    spelling = match_classes(distinct(corpus.labels), list(classes), args.exact_labels)
    if unknown := [label for label, name in spelling.items() if name not in classes]:
        fault = f"{args.classes} lacks the labels {quoted(unknown)}"
        raise InputError(f"{fault}; add them, correct them, part several with --label-separator{_remedy(corpus)}")
    respelled = [[*map(spelling.get, each)] if isinstance(each, list) else spelling.get(each) for each in corpus.labels]
    return replace(corpus, labels=respelled)


def show_survey(survey: list[dict[str, Any]], samples: list[Any], as_json: bool) -> dict[str, Any]:
    """What each described class attracted: printed, or returned for JSON."""
    found = [each | {"typical": [samples[i].text for i in each["typical"]]} for each in survey]
    for each in () if as_json else found:
        texts = (f"    {' '.join(text.split())[:110]}" for text in dict.fromkeys(each["typical"]))
        print(printable("\n".join([f"{each['label']}: {each['share']:.1%} of the texts, such as", *texts])))
    if found:
        say("The probabilities are not calibrated. That takes more labels: 'textssl suggest' lists rows to label.")
    return {"survey": found} if found else {}
