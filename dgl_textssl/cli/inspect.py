"""``textssl inspect``: how a file is read, what it holds and what in it is suspect."""

import argparse
import json
from collections import Counter, defaultdict
from typing import Any

from ..data import Corpus, read_corpus
from ..data.labels import listed
from ..data.splits import duplicate_key
from ..data.table import quoted
from .common.advice import advice
from .common.reading import DATA_HELP, add_reader_arguments, label_doubt, read_options
from .common.terminal import format_table, printable

_SHOWN_CLASSES = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reader_arguments(parser)


def _survey(corpus: Corpus) -> dict[str, Any]:
    labels = list(map(listed, corpus.labels))
    counts = Counter(label for row in labels for label in row or ())
    copies = defaultdict(list)
    seconds = corpus.second_texts or [""] * len(labels)
    for index, (text, second) in enumerate(zip(corpus.texts, seconds, strict=True)):
        if text:
            copies[duplicate_key(text), duplicate_key(second)].append(index)
    repeated = [group for group in copies.values() if len(group) > 1]
    splits = corpus.splits or ["train"] * len(labels)
    trained = {label for row, split in zip(labels, splits, strict=True) if split == "train" for label in row or ()}
    return {
        "records": len(corpus.texts),
        "labels": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        "multilabel": corpus.multilabel,
        "splits": corpus.splits and dict(Counter(corpus.splits)),
        "text_columns": list(corpus.layout.text_columns),
        "label_column": corpus.label_column,
        "encoding": corpus.encoding,
        "first_text": corpus.texts[0][:200],
        "label_columns": list(corpus.layout.label_columns),
        "pair_column": corpus.layout.pair_column,
        "split_column": corpus.split_column,
        "other_columns": list(corpus.columns),
        "unlabelled": labels.count(None),
        "empty_texts": corpus.texts.count(""),
        "duplicates": sum(len(group) - 1 for group in repeated),
        "duplicates_across_splits": sum(len({splits[index] for index in group}) > 1 for group in repeated),
        "duplicates_with_different_labels": sum(
            len({frozenset(row) for index in group if (row := labels[index]) is not None}) > 1 for group in repeated
        ),
        "classes_of_one": sorted(label for label, count in counts.items() if count == 1),
        "classes_not_in_training": sorted(counts.keys() - trained) if "train" in splits else [],
        "notes": corpus.notes,
    }


def _describe(survey: dict[str, Any], corpus: Corpus) -> str:
    lines = [*corpus.notes, "", f"Records: {survey['records']:,}"]
    if splits := ", ".join(f"{count:,} {split}" for split, count in (survey["splits"] or {}).items()):
        lines[-1] += f" ({splits})"
    lines.append(f"First text: {corpus.texts[0][:70]!r}" + ("..." if len(corpus.texts[0]) > 70 else ""))
    if corpus.second_texts:
        lines.append(f"Its second text: {quoted(corpus.second_texts[:1])}")
    lines.append(f"Classes: {len(survey['labels']):,}" + (", several a text" if corpus.multilabel else ""))
    if classes := [[label, f"{count:,}"] for label, count in survey["labels"].items()]:
        lines += ["", format_table([["Class", "Texts"], *classes[:_SHOWN_CLASSES]])]
    if len(classes) > _SHOWN_CLASSES:
        lines.append("... --json lists all")
    suspects = {
        "Unlabelled texts": survey["unlabelled"],
        "Empty texts": survey["empty_texts"],
        "Repeats of an earlier text": survey["duplicates"],
        "Texts in more than one split": survey["duplicates_across_splits"],
        "Texts repeated with different labels": survey["duplicates_with_different_labels"],
        "Classes of one text": quoted(survey["classes_of_one"]),
        "Classes with no training text": quoted(survey["classes_not_in_training"]),
    }
    lines += ["", *(f"{title}: {found}" for title, found in suspects.items() if found)]
    return "\n".join([*lines, "", *survey["advice"]]).strip()


def run(args: argparse.Namespace) -> None:
    corpus = read_corpus(args.data, read_options(args), require_labels=False)
    if not args.exact_labels and (doubt := label_doubt(corpus)):
        corpus.notes.append(doubt)
    survey = _survey(corpus) | {"advice": advice(corpus, args)}
    print(json.dumps(survey, indent=2) if args.json else printable(_describe(survey, corpus)))
