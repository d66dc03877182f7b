"""The text itself: a row for each sentence, and an element for each word."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any

from markupsafe import Markup

from .markup import css_classes, inline_name, note, tag, truncate

MAX_WORDS = 10_000  # a page shows the passages of a longer text that contribute most
PASSAGE_WORDS = 250  # a longer sentence is cut into several rows
_MAX_GAP = 200
_LEADING_PUNCTUATION = re.compile(r"(?<=\s)\S*\Z")

Words = Sequence[Mapping[str, Any]]


def sentence_runs(words: Words, size: int) -> Iterator[range]:
    """Each sentence as a range of words. A longer one than ``size`` is cut into several."""
    for _, group in groupby(range(len(words)), lambda i: words[i]["sentence"]):
        sentence = list(group)
        yield from (range(i, min(i + size, sentence[-1] + 1)) for i in sentence[::size])


def choose_passages(words: Words, weights: Sequence[float]) -> list[range]:
    """The rows to show, as ranges of words in reading order."""
    ranked = sorted(sentence_runs(words, PASSAGE_WORDS), key=lambda run: -max(weights[i] for i in run))
    kept = [run for run, total in zip(ranked, accumulate(map(len, ranked)), strict=True) if total <= MAX_WORDS]
    return sorted(kept, key=lambda passage: passage.start)


def _row_start(text: str, words: Words, i: int) -> int:
    """The offset of the row whose first word is ``i``. It takes an opening quote, but no full stop before it."""
    if i in (0, len(words)):
        return len(text) if i else 0
    stop = words[i]["start"]
    leading = _LEADING_PUNCTUATION.search(text, max(words[i - 1]["end"], stop - _MAX_GAP), stop)
    return leading.start() if leading else stop


def _gap(text: str) -> str:
    return truncate(re.sub(r"\s+", " ", text), _MAX_GAP)


def _row(text: str, words: Words, passage: range, first_unread: int | None) -> Iterator[str]:
    position = _row_start(text, words, passage.start)
    for i in passage:
        word = words[i]
        written = text[word["start"] : word["end"]]
        kind = css_classes(w=True, absent=not written, dropped=word.get("node", 0) is None)
        yield _gap(text[position : word["start"]])
        if i == first_unread:
            yield tag("span", "the sentence part stops reading here", id="stop")
        yield tag("span", truncate(written or word["word"], _MAX_GAP), class_=kind)
        position = word["end"]
    yield _gap(text[position : _row_start(text, words, passage.stop)])


def _rows(text: str, words: Words, passages: Sequence[range], first_unread: int | None = None) -> Iterator[Markup]:
    if not words:
        yield tag("p", _gap(text), dir="auto")
        yield note("This text has no words.")
    done = 0
    for passage in [*passages, range(len(words), len(words))]:
        if passage.start > done:
            yield tag("p", f"{passage.start - done:,} words left out", class_="note skipped")
        if passage:
            number = tag("span", words[passage.start]["sentence"] - words[0]["sentence"] + 1, class_="number")
            yield tag("div", number, tag("p", _row(text, words, passage, first_unread), dir="auto"), class_="row")
        done = passage.stop


def passages_html(data: Mapping[str, Any], passages: Sequence[range]) -> Iterator[Markup]:
    """Each text of a pair stands under its name, and counts its own sentences."""
    text, words = data["text"], data["words"]
    if "second_start" not in data:
        first_unread = bisect_left(words, data.get("sentence_part_end", math.inf), key=lambda word: word["start"])
        yield from _rows(text, words, passages, first_unread)
        return
    halves = {"First text": (0, data["second_start"]), "Second text": (data["second_start"], len(text) + 1)}
    for (name, (start, end)), column in zip(halves.items(), data.get("columns", ["", ""]), strict=True):
        first, stop = (bisect_left(words, offset, key=lambda word: word["start"]) for offset in (start, end))
        own = [{**word, "start": word["start"] - start, "end": word["end"] - start} for word in words[first:stop]]
        rows = [range(row.start - first, row.stop - first) for row in passages if first <= row.start < stop]
        title = tag("h3", name, " ", inline_name(column) if column else None)
        yield tag("div", title, _rows(text[start:end], own, rows), class_="half", role="group", aria_label=name)
