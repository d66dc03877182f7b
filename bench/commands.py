"""Every command and the Python calls, on a small input and on ten times as much. Each runs in a process of its own."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgl_textssl.data import read_corpus

from . import measure, records
from .job import cached_bytes, launch
from .tables import figure, markdown, times

SIZES = (300, 3000)
WORDS_EXPLAINED = 0.1  # for each text of the size
# Each checkout imports itself, since it is the current folder.
FIT = """
import json, sys
from dgl_textssl import TextSSLClassifier
rows = [json.loads(line) for line in open(sys.argv[1])]
model = TextSSLClassifier(cv=5, random_state=0, device=sys.argv[2])
print(json.dumps(model.fit([row["text"] for row in rows], [row["label"] for row in rows]).validation_scores_))
"""


class Case(NamedTuple):
    """``arguments`` follow ``python``. ``is_right`` judges the output, given the size."""

    arguments: Sequence[str]
    is_right: Callable[[str, int], bool]


def _scores_above(least: float) -> Callable[[str, int], bool]:
    return lambda out, size: json.loads(out)["micro_f1"] > least


def _has_a_line_a_text(out: str, size: int) -> bool:
    return len(out.splitlines()) == size


def _has_50_lines(out: str, size: int) -> bool:
    return len(out.splitlines()) == 50


def _textssl(line: str, is_right: Callable[[str, int], bool]) -> Case:
    return Case(["-m", "dgl_textssl", *line.split(), "--device", "{device}"], is_right)


# The first case saves the model that later ones open. Each bound lies above what guessing scores.
CASES = {
    "`train`": _textssl("train {news} --out {model} --overwrite --json", _scores_above(0.6)),
    "`fit` with `cv=5`": Case(["-c", FIT, "{news}", "{device}"], _scores_above(0.6)),
    "`train`, pairs": _textssl("train {pairs} --out {other} --overwrite --json", _scores_above(0.58)),
    "`train`, several labels": _textssl("train {tags} --out {other} --overwrite --json", _scores_above(0.1)),
    "`train --classes`": _textssl(
        "train {pile} --classes {classes} --out {other} --overwrite --json",
        lambda out, size: min(each["share"] for each in json.loads(out)["survey"]) > 0,
    ),
    "`predict`": _textssl("predict {model} {new} --format jsonl", _has_a_line_a_text),
    "`evaluate`": _textssl("evaluate {model} {new} --json", _scores_above(0.6)),
    "`explain`": _textssl("explain {model} {text} --json", lambda out, size: len(json.loads(out)["words"]) > size / 20),
    "`audit`": _textssl("audit {news} --format jsonl", _has_a_line_a_text),
    "`suggest`": _textssl("suggest {pile} --format jsonl", _has_50_lines),
    "`suggest --using`": _textssl("suggest {unseen} --using {model} --format jsonl", _has_50_lines),
}


def _drawn(source: str, count: int) -> list[dict[str, Any]]:
    corpus = read_corpus(source)
    columns = {"text": corpus.texts, "label": corpus.labels}
    if corpus.second_texts:
        columns["text_pair"] = corpus.second_texts
    rows = np.random.default_rng(0).permutation(len(corpus.texts))[:count]
    return [{name: values[row] for name, values in columns.items()} for row in rows]


def _inputs(folder: Path, size: int) -> dict[str, str]:
    """The values of the cases' placeholders."""
    news = _drawn("tagmynews", 2 * size)
    unlabelled = [{"text": row["text"]} for row in news]
    tables = {"news": news[:size], "new": news[size:], "pile": unlabelled[:size], "unseen": unlabelled[size:]}
    tables["pairs"] = _drawn("sick", size)
    tables["tags"] = _drawn(os.path.join(os.environ.get("TEXTSSL_DATA", ""), "cooking.txt"), size)
    for name, rows in tables.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "classes.txt").write_text("\n".join(sorted({row["label"] for row in news})))
    words = ". ".join(row["text"] for row in news[size:]).split()[: round(WORDS_EXPLAINED * size)]
    return {file.stem: str(file) for file in folder.glob("*.*")} | {"text": " ".join(words)}


def seconds_of(case: Case, checkout: Path, values: dict[str, str], size: int) -> float:
    """A run that had to add to the cache of vectors is repeated."""
    for _ in range(2):
        before = cached_bytes()
        seconds, _, out = launch(sys.executable, *(x.format(**values) for x in case.arguments), folder=checkout)
        if cached_bytes() == before:
            break
    if not case.is_right(out.decode(), size):
        raise SystemExit(f"Its output is wrong, so its time means nothing: {out.decode()[:300]}")
    return seconds


def _rows(args: argparse.Namespace, folder: Path) -> Iterator[dict[str, Any]]:
    for size in SIZES:
        inputs = _inputs(folder, size) | {"device": args.device, "other": str(folder / "other")}
        for title, case in CASES.items():
            row = {"title": title, "size": size}
            row["seconds"] = seconds_of(case, records.ROOT, inputs | {"model": str(folder / "ours")}, size)
            if args.against:
                try:
                    row["against"] = seconds_of(case, args.against, inputs | {"model": str(folder / "theirs")}, size)
                except SystemExit as error:
                    print(f"{title} is left out for {args.against}: {error}", file=sys.stderr)
            print(f"{title} on {size:,}: {row['seconds']:.1f} s", file=sys.stderr)
            yield row


def table(record: dict[str, Any]) -> str:
    other = record.get("against")
    cells: dict[str, list[str]] = {}
    for row in record["rows"]:
        cells.setdefault(row["title"], []).append(figure(row["seconds"]))
        if other:
            cells[row["title"]].append(times(row["seconds"] / row["against"]) if "against" in row else "-")
    sizes = dict.fromkeys(row["size"] for row in record["rows"])
    head = [name for size in sizes for name in (f"{size:,} texts, s", f"Ratio to {other}")[: 1 + bool(other)]]
    return markdown(["Command", *head], [[title, *own] for title, own in cells.items()])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench commands", description=__doc__)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="a built checkout to time as well")
    parser.add_argument("--device", default=str(measure.default_device()), help="default: a GPU if any")
    args = parser.parse_args(argv)
    device = measure.use(args.device)
    with tempfile.TemporaryDirectory() as folder:
        record: dict[str, Any] = {**records.origin(device), "rows": list(_rows(args, Path(folder)))}
    record["against"] = args.against and records.commit(args.against)
    records.write(records.default_path("commands", device), record)
    print(f"Hardware: {record['hardware']}.\n\n{table(record)}")
