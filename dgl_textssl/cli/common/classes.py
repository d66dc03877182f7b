"""Starting without labels: the list of classes, labels from a filled-in file, and what the classes attracted."""

import argparse
import re
from dataclasses import replace
from itertools import groupby
from string import ascii_lowercase
from typing import Any

from ...data import Corpus, ReadOptions, names, stream_texts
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
_CELL = 32_000  # characters that a spreadsheet's cell is sure to hold
_CLASS = re.compile(r"(?i)(class|label|category|intent|topic)?[ _]?names?|classes|intents")
_DESCRIPTION = re.compile(r"(?i)(descri\w+|definition|meaning|explanation|keywords|beschreibung|erklärung)s?( \(.*\))?")
_OTHER_HEAD = re.compile(r"(?i)[ _]id$|^(code|number|examples?)$")
_BULLET = re.compile(r"\s*(?:[-*+–—](?![\d.])(?: \[.\])?|[•·‣■-◿→✓➤]|[(\[]?\d+(?:[.)\]、](?!\d)| [-–] )|\(?\w\) )\s*")
_NUMBER = re.compile(r"(?i)\s*[#(]?(?P<section>(\d+\.)*)(?P<count>\d+|[a-z]+(?=[.)]))([.)]|(?!\t))(\s[-–]*)*\s(?!:)")
_TITLE = re.compile(r"#+ .*|\*\*.*\*\*|[^\W\d][^.):]*[:：]")
_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = [tens.translate(str.maketrans("ivx", "xlc")) + unit for tens in _UNITS for unit in _UNITS][1:]


def _below_header(lines: list[str]) -> list[str] | None:
    """The lines below a header, with only their name and description. None if there is no header."""
    for number, line in enumerate(lines):
        mark = next((mark for mark in "\t|;,:" if mark in line), "\t")
        heads = {at: head.strip(" *#") for at, head in enumerate(line.split(mark)) if head.strip()}
        described = [at for at, head in heads.items() if _DESCRIPTION.fullmatch(head)]
        named = [at for at, head in heads.items() if _CLASS.fullmatch(head)]
        named += [at for at, head in heads.items() if any(names.bare(head) in tier for tier in names.LABEL)]
        others = sorted(heads.keys() - {*named, *described}, key=lambda at: (names.is_id(heads[at]), at))
        if number == 0 and named and len(heads) == 1:
            return lines[1:]
        is_plain = named and all(names.is_known(heads[at]) or _OTHER_HEAD.search(heads[at]) for at in others)
        may_be_header = number == 0 or mark in "\t|" or (named and described)  # below a title, more is needed
        if may_be_header and len(heads) > 1 and (named or others) and (described or is_plain):
            kept = [(named or others)[0], *(described or [at for at in others if names.is_text(heads[at])])[:1]]
            rows = (dict(enumerate(row.split(mark, max(heads)))) for row in lines[number + 1 :] if row.strip("|-: "))
            return ["\t".join(row.get(at, "").strip('"| ') for at in kept) for row in rows]
    return None


def _is_numbered(lines: list[str]) -> bool:
    """Whether the lines count up from the start of each section, as i, ii and 1.1, 1.2, 2.1 do, and 5.1, 7.1 do not."""
    numbers = [number for line in lines if (number := _NUMBER.match(line))]
    runs = [[number["count"].lower() for number in run] for _, run in groupby(numbers, lambda each: each["section"])]
    digits = list(map(str, range(len(lines) + 1)))
    orders = digits, digits[1:], list(ascii_lowercase), _ROMAN
    is_in_order = any(all(run == order[: len(run)] for run in runs) for order in orders)
    return is_in_order and len(numbers) > len(runs) and len(numbers) == len(lines)


def _without_bullets(path: str, lines: list[str]) -> list[str]:
    """The entries, if the lines are a list with bullets or numbers. A title above it must be marked as one."""
    items = lines[1:] if lines and _TITLE.fullmatch(lines[0]) else lines
    is_numbered = _is_numbered(items)
    marks = [(is_numbered and _NUMBER.match(line)) or _BULLET.match(line) for line in items]
    entries = [mark.string[mark.end() :] for mark in marks if mark]
    if len(set(entries)) < max(len(entries), 2):  # "2 stars" and "3 stars", or "+ve" and "-ve"
        return lines
    if not all(marks):
        raise InputError(
            f"{path}: only some lines have a bullet or number; give one to each class, and end a title with ':'"
        )
    return entries


def read_classes(path: str) -> dict[str, str]:
    """Each class's description, from lines of ``NAME`` or ``NAME: DESCRIPTION``, or a spreadsheet's two columns."""
    form = None if suffix(path) in ("csv", "tsv", "xlsx") else "lines"
    with stream_texts(path, ReadOptions(header=False, text_columns=["1"], input_format=form)) as stream:
        rows = ["\t".join(map(cell_text, cells.values())) for batch in stream.batches for _, cells in batch]
    lines = [re.sub('^"(.*)"$', r"\1", row.rstrip().replace("\n", " ")) for row in rows if row.strip()]
    body = _below_header(lines)
    if body is None and all(re.match(r"\d+[\t,]", line) for line in lines[-2:] or [""]):
        raise InputError(f"{path}: its numbers may be ids or classes; add the header id,name or else name,description")
    classes: dict[str, tuple[str, str]] = {}
    for line in _without_bullets(path, list(filter(str.strip, lines if body is None else body))):
        # A name may hold a colon, as in "LOC:city: a town", and a space may be missing, as in "law:courts".
        line = re.sub(r"^\s*(\*\*|`)(.+?)\1", r"\2", line)  # Markdown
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


def _unguarded(text: str) -> str:
    """Without the apostrophes that guard against formulas."""
    return re.sub("(?<![^;,\n])'+", "", text)


def _as_cell(text: str) -> str:
    """A text as Excel counts it, in which a character past U+FFFF, such as an emoji, takes two places."""
    return re.sub("[\U00010000-\U0010ffff]", r"\g<0>\g<0>", _unguarded(text))[:_CELL]


def _is_left_of(cell: str, text: str) -> bool:
    """Whether ``cell`` is ``text`` in place, but for lost characters and for accented letters that were changed."""
    return len(cell) == len(text) and all(
        saved == own or (not own.isascii() and (saved in "?\ufffd" or max(saved, own) < _PAST_LATIN))
        for saved, own in zip(cell, text, strict=True)
    )


def _whole_texts(corpus: Corpus) -> list[str]:
    return [each if isinstance(each, str) else "\n".join(each) for each in corpus.inputs]


def _remedy(corpus: Corpus) -> str:
    return f", or pass --label-column none if {corpus.label_column!r} holds no labels" if corpus.label_column else ""


def distinct(labels: list[Any]) -> list[str]:
    return sorted({label for each in labels for label in listed(each) or ()})


def with_labels(corpus: Corpus, args: argparse.Namespace) -> Corpus:
    """With the labels of ``--labels``. A damaged text is found by its row, if it matches there and nowhere else."""
    if not args.labels:
        return corpus
    texts, labels, several = _whole_texts(corpus), list(corpus.labels), corpus.multilabel
    train = rows_in(corpus, "train", labelled=False)[::-1]
    by_text = {duplicate_key(_unguarded(texts[i])): i for i in train}
    cells = {i: _as_cell(texts[i]) for i in train}
    by_row = dict(zip(map(str, file_rows(corpus, train)), train, strict=True))
    flags = {name: getattr(args, name) for name in ("label_separator", "exact_labels", "merge_rows", "unlabelled")}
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
            if (index := by_text.get(duplicate_key(_unguarded(text)))) is None:
                index, cell = by_row.get(label_key(row)), _as_cell(text)
                if index is None or {own for own in cells.values() if _is_left_of(cell, own)} != {cells[index]}:
                    remedy = "restore or remove it, and save the file as xlsx or CSV UTF-8, which lose no characters"
                    raise InputError(f"{path}: {quoted([text])} is no training text of {args.data}; {remedy}")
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
