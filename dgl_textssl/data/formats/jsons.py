"""JSON Lines, JSON arrays and the objects that wrap them, one record in memory at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

from ...errors import InputError, LimitError
from .. import limits, names
from ..streams import Lines
from ..table import Layout, Notes, ReadOptions, Row, Table, flatten, quoted
from .grid import grid_table

_GAP = re.compile(r"[\s,\ufeff\x1e\x1a\x00]*")
_DECODER = json.JSONDecoder(strict=False)  # a tab or line break typed into a string is only text
_REMARK = re.compile(r"(?:#|//|```).*\n?")
_START = re.compile(r'\s*(\[\s*)?\{\s*("(\\.|[^"\\])*"\s*:|\})|\s*\[\s*(\[\s*)?("(\\.|[^"\\])*"\s*[,\]]|\d+\s*,\s*"|$)')


def is_json(start: str, extension: str) -> bool:
    return bool(start.strip()) and (extension in ("json", "jsonl", "ndjson") or bool(_START.match(start)))


class _Values:
    """JSON values one after another, wherever the line breaks fall."""

    def __init__(self, lines: Lines, notes: Notes) -> None:
        self.lines, self.notes = lines, notes
        self.buffer, self.position = "", 0
        self.line = 1

    def _advance(self, position: int) -> None:
        self.line += self.buffer.count("\n", self.position, position)
        self.position = position

    def _grow(self) -> bool:
        """At least double what is held, so that the attempts to parse a long value add up to linear time."""
        pieces = [self.buffer[self.position :]]
        if len(pieces[0]) > limits.JSON_CHARACTERS:
            raise LimitError(
                f"the value at line {self.line} is longer than the limit of {limits.JSON_CHARACTERS:,} characters; "
                "save the file as JSON Lines, one record a line"
            )
        wanted = min(len(pieces[0]), limits.JSON_CHARACTERS + 1 - len(pieces[0]))
        while wanted >= 0 and (piece := self.lines.piece()):
            pieces.append(piece)
            wanted -= len(piece)
            if wanted >= 0 and self.lines.stalled():
                break
        self.buffer, self.position = "".join(pieces), 0
        return len(pieces) > 1

    def peek(self) -> str:
        """The first character of the next value, or nothing at the end."""
        while True:
            self._advance(_GAP.match(self.buffer, self.position).end())  # type: ignore[union-attr]
            if remark := _REMARK.match(self.buffer, self.position):
                if remark[0].endswith("\n") or not self._grow():
                    self.notes.count("Comments, skipped", f"line {self.line}")
                    self._advance(self.position + len(remark[0]))
            elif self.position < len(self.buffer) or not self._grow():
                return self.buffer[self.position : self.position + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.buffer, self.position)
            except RecursionError:
                raise _too_deep(f"line {self.line}") from None
            except ValueError as error:
                reason, at = getattr(error, "msg", "a number is too long"), getattr(error, "pos", 0)
                if (reason.startswith("Unterminated") or at > len(self.buffer) - 12) and self._grow():
                    continue
                raise InputError(
                    f"the record at line {self.line} is not valid JSON ({reason.removesuffix(' at')}); "
                    "correct or remove it, or pass --input-format if the file is not JSON"
                ) from None
            self._advance(end)
            return value

    def stalled(self) -> bool:
        return bool(_GAP.fullmatch(self.buffer, self.position)) and self.lines.stalled(blank_counts=False)

    def _members(self) -> Iterator[Any]:
        while (start := self.peek()) != "]":
            if not start:
                raise InputError("its JSON array is never closed, so the file was cut short; fetch it again")
            yield self.value()
        self.position += 1

    def records(self) -> Iterator[tuple[str, Any]]:
        numbers, first = count(1), True
        while start := self.peek():
            place = f"line {self.line}"
            if start != "[":
                yield place, self.value()
            else:
                self.position += 1
                members: Iterable[Any] = self._members()
                if self.peek() not in ("{", "[", "]"):  # all the texts, or one row of several
                    members = list(members)
                    if not first or self.peek():
                        yield place, members
                        members = ()
                yield from ((f"record {next(numbers)}", member) for member in members)
            first = False


def _too_deep(place: str) -> LimitError:
    return LimitError(f"{place} is nested deeper than the limit of {limits.NESTING} levels; flatten it")


def _check_depth(place: str, value: Any, depth: int = 1) -> None:
    if depth > limits.NESTING:
        raise _too_deep(place)
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) in (dict, list):
            _check_depth(place, item, depth + 1)


def _are_records(items: list[Any], may_be_lists: bool) -> bool:
    """Lists of one length are rows, such as ``[text, label]``. Those of many lengths are the words of texts."""
    are_rows = may_be_lists and all(isinstance(item, list) and len(item) == len(items[0]) for item in items)
    return are_rows or all(isinstance(item, dict) for item in items)


def _as_record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return {f"column {number}": cell for number, cell in enumerate(item, 1)}
    return item if isinstance(item, dict) else {"text": item}


def _unwrap(whole: dict[str, Any], options: ReadOptions, labelled: bool) -> list[Any] | None:
    """The records inside a file's only object. None if the object is itself a record, as is common in prediction."""
    wanted = {*options.text_columns, *(options.remembered or Layout()).text_columns}
    texts = [key for key in whole if key in wanted or names.rank(key, names.TEXT[:1]) == 0]
    is_task = "data" in whole and "annotations" in whole  # one task of Label Studio's
    if not whole or is_task or any(isinstance(whole[key], str) for key in texts):
        return None
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):  # pandas: orient="split"
        return [whole["columns"], *whole["data"]]
    values = list(whole.values())
    if all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in chain(*values)):  # pandas: orient="columns"
            return [{name: whole[name].get(key) for name in whole} for key in dict.fromkeys(chain(*values))]
        if len(values) == 1:
            return _unwrap(values[0], options, labelled)
        if all(value.keys() == values[0].keys() for value in values) and not all(map(names.split_name, whole)):
            return [{"id": key, **record} for key, record in whole.items()]
    members = flatten(whole)
    lists = {key: value for key, value in members.items() if value and isinstance(value, list)}
    are_columns = any(names.is_known(key) or names.is_text(key) or key in texts for key in lists)
    tables = {key: value for key, value in lists.items() if _are_records(value, may_be_lists=not are_columns)}
    splits = {key: names.split_in(key) for key in tables or lists}
    has_texts_by_split = "train" in splits.values() and all(isinstance(lists[key][0], str) for key in splits)
    if all(splits.values()) and (tables or (has_texts_by_split and not are_columns)):
        return [{**_as_record(item), "split": split} for key, split in splits.items() for item in lists[key]]
    inner = {key: value for key, value in whole.items() if lists.keys() & flatten({key: value})}  # without metadata
    has_text = any(isinstance(value, str) and names.is_text(key) for key, value in members.items())
    has_several = labelled and len(inner) > 1 and not (tables or has_text)
    if len(tables) > 1 or (has_several and dict in map(type, inner.values())):
        raise InputError(f"it holds several lists of records ({quoted(list(tables or inner))}); choose with --records")
    if tables:
        records = next(iter(tables.values()))
        is_record = has_text and not labelled and not any(map(names.is_text, flatten(_as_record(records[0]))))
        return None if is_record else records
    if labelled and list(map(type, inner.values())) == [dict]:
        return _unwrap(next(iter(inner.values())), options, labelled)
    if lists.keys() != whole.keys():
        return _unwrap(inner, options, labelled) if has_several else None
    if not are_columns:
        return [{"text": text, "label": label} for label, texts in lists.items() for text in texts]
    if len(set(map(len, values))) > 1:
        raise InputError(f"its lists ({', '.join(lists)}) differ in length; give each one entry a record")
    return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]


def _chosen(value: Any, wanted: str) -> list[Any]:
    """The records under the key ``wanted``, which may leave out the outer keys of ``outer.inner``."""
    if isinstance(value.get(wanted), dict) and (records := _unwrap(value[wanted], ReadOptions(), labelled=True)):
        return records
    lists = {key: items for key, items in flatten(value).items() if isinstance(items, list)}
    keys = [wanted] if wanted in lists else [key for key in lists if key.endswith(f".{wanted}")]
    if len(keys) != 1:
        raise InputError(f"--records {wanted!r} is not one of its lists, which are {quoted(list(lists), 20)}")
    return lists[keys[0]]


def read_json(lines: Lines, options: ReadOptions, notes: Notes, labelled: bool) -> Table:
    values = _Values(lines, notes)
    records = values.records()
    if (first := next(records, None)) is None:
        return Table(iter(()))
    place, value = first
    if is_whole := isinstance(value, dict) and place.startswith("line") and not (values.stalled() or values.peek()):
        _check_depth(place, value)
        inner = _chosen(value, options.records) if options.records else _unwrap(value, options, labelled)
        if inner is not None:
            records = ((f"record {number}", record) for number, record in enumerate(inner, 1))
            first = next(records, ("record 1", {}))
    kind = next((kind for kind in (dict, list, str) if isinstance(first[1], kind)), dict)
    options.allow("JSON", "encoding", *["records"] * is_whole, *["header", "header_rows"] * (kind is list))

    def checked() -> Iterator[tuple[str, Any]]:
        for place, value in chain([first], records):
            value = kind() if value is None else value
            if not isinstance(value, kind):
                raise InputError(f'{place} is not a record like {{"text": ..., "label": ...}}; correct or remove it')
            if kind is not str:
                _check_depth(place, value)
            yield place, value

    if kind is list:
        return grid_table(checked(), options, notes, stalled=values.stalled)
    return Table((Row(place, _as_record(value)) for place, value in checked()), stalled=values.stalled)
