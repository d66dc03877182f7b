"""Which columns hold the text, the label and the split, judged by their names and then by their contents."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..errors import InputError, LimitError
from . import limits, names
from .formats.header import is_number, is_time, repeats
from .multilabel import label_group
from .predictions import input_names
from .streams import check_length
from .table import Row, cell_text, flatten, quoted, structured, whole_characters

_STRUCTURE = re.compile(r"""\[?\{\s*["']|\[\[["'\d]|\((ROOT)? ?\(.*\) ?\)$""")  # objects, nested lists, parse trees
_BLANK = re.compile(r"[\s\u200b-\u200f\u2060\ufeff]*")  # white space, and characters of no width


def refuse_structure(place: str, name: str, cell: Any, is_label: bool) -> None:
    """Refuse an object or a nested list as a text or a label. A known format has unwrapped its own by now."""
    value = structured(cell) if is_label else cell
    if value and (isinstance(value, dict) or (isinstance(value, list) and {dict, list} & set(map(type, value)))):
        raise InputError(
            f"{name!r} holds a structure at {place}, {quoted([cell_text(value)])}; put plain text there, "
            "or choose with --text-column and --label-column, where a nested field is outer.inner"
        )


def text_of(place: str, values: Sequence[Any]) -> str:
    """The text of a row's text cells. A blank line parts them, so that a title stays a sentence of its own."""
    parts = [" ".join(map(cell_text, value)) if isinstance(value, list) else cell_text(value) for value in values]
    text = "\n\n".join(part.strip() for part in parts if not _BLANK.fullmatch(part))
    check_length(len(text), f"the text of {place}")
    return whole_characters(text.replace("\r\n", "\n").replace("\r", "\n"))


def _might_be_classes(values: list[str]) -> bool:
    is_tiny = len(values) < 10 and not any(value[-1].isdigit() for value in values)
    return max(map(len, values)) <= 60 and (is_tiny or len(set(values)) < 0.95 * len(values))


def ambiguous_labels(candidates: Sequence[str]) -> InputError:
    return InputError(
        f"the labels could be in {quoted(candidates)}; choose with --label-column, "
        "and repeat it if several columns hold labels"
    )


class Columns:
    """The columns of a table, as a sample of its rows shows them."""

    def __init__(self, declared: Sequence[str], sample: Sequence[Row]) -> None:
        self._rows = [flatten(row.fields) for row in sample]
        seen = Counter(name for row in self._rows for name in row)
        if len(seen) > 100:  # rare keys are data and not columns, as in {"scores": {"some word": 1}}
            seen = Counter({name: n for name, n in seen.items() if 100 * n > len(sample) or names.is_known(name)})
        self.names = list(seen or declared)
        if len(self.names) > limits.COLUMNS:
            raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} columns; keep those that matter")
        self.own = input_names(self.names)
        self.guesses = [name for name in self.names if name not in self.own]
        self._values: dict[str, list[str]] = {name: [] for name in self.names}  # cells that may be texts or labels
        for row in self._rows:
            for name, value in row.items():
                text = cell_text(value).strip()
                is_named_text = isinstance(value, str) and names.bare(name) in names.TEXT[1]  # a log's JSON "message"
                if name in seen and text and (is_named_text or not (_STRUCTURE.match(text) or is_time(text))):
                    self._values[name].append(text[:2000])

    def find(self, wanted: str, flag: str) -> str:
        """The column that the user means by a name, in any case, or by a 1-based number."""
        if wanted in self.names and not (wanted.isdecimal() and all(name.isdecimal() for name in self.names)):
            return wanted
        if wanted.isdecimal() and len(wanted) < 9 and 1 <= int(wanted) <= len(self.names):
            return self.names[int(wanted) - 1]
        alike = [name for name in self.names if names.bare(name) == names.bare(wanted)]
        alike = alike or [name for name in self.names if name.endswith(f".{wanted}")]
        if len(alike) != 1:
            raise InputError(f"{flag} {wanted!r} is not one of its columns, which are {quoted(self.names, 20)}")
        return alike[0]

    def match(self, wanted: str) -> str | None:
        """The user's own column that has this name, in any case, or had it before ``predict`` renamed it."""
        exact = [name for name, was in self.own.items() if wanted in (name, was)]
        alike = [name for name, was in self.own.items() if names.bare(was) == names.bare(wanted)]
        return next(iter(exact + alike), None)

    def _prose(self, name: str) -> float:
        """How much a column looks like writing: its distinct values' letters, which count four times in a phrase."""
        values = list(dict.fromkeys(self._values[name]))[:200]
        letters = sum(
            sum(map(str.isalpha, value)) * (1 if value.isascii() and " " not in value else 4) for value in values
        )
        return letters * len(set(self._values[name])) / max(len(values), 1)

    def text(self, taken: Sequence[str | None]) -> str:
        if not (free := [name for name in self.own if name not in taken]):
            raise InputError("it has no column of text; name one with --text-column")
        prose = {name: self._prose(name) / (100 if names.is_id(name) else 1) for name in free}
        most = max(prose.values())

        def merit(name: str) -> tuple[int, float]:
            rank = names.rank(name, names.TEXT)
            is_list = names.bare(name) in names.EXAMPLES and any(isinstance(row.get(name), list) for row in self._rows)
            if rank == 0 or is_list:
                return 3, prose[name]
            if rank is not None and prose[name] >= most / 4:
                return 2, prose[name]
            return int(names.rank(name, names.LABEL) not in (0, 1)), prose[name]

        best = max(free, key=merit)
        is_written = any(re.search(r"[^\W\d]| ", value) for value in self._values[best]) or not self._rows
        if len(self.names) > 1 and merit(best)[0] < 2 and not (merit(best)[0] and is_written):
            raise InputError(f"none of its columns ({quoted(self.names)}) looks like text; name one with --text-column")
        return best

    def other_texts(self, taken: Sequence[str]) -> list[str]:
        """The further columns that are named as texts, or that mostly hold several words."""

        def is_writing(name: str) -> bool:
            phrases = sum(" " in value or not value.isascii() for value in self._values[name])
            return (names.is_text(name) or 2 * phrases > len(self._values[name])) and not names.is_label(name)

        return list(filter(is_writing, self._plain(taken)))

    def split(self, taken: Sequence[str | None]) -> list[str]:
        for name in sorted(self.names, key=lambda name: names.bare(name) != "split"):
            if name in taken or not self._values[name] or names.is_label(name):
                continue
            found = set(map(names.split_name, set(self._values[name])))
            is_named = names.bare(name) in names.SPLIT
            if names.bare(name) == "split" or (
                None not in found and (is_named or ("train" in found and len(self.names) > 2))
            ):
                return [name]
        return []

    def _same_classes(self, first: str, second: str) -> bool:
        pairs = {(cell_text(row.get(first)), cell_text(row.get(second))) for row in self._rows}
        return len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})

    def _is_bookkeeping(self, name: str) -> bool:
        """Whether a column tells who handled a row, when, or how far along it is."""
        word, values = names.last_word(name), set(self._values[name])
        states = names.STATES.intersection(map(names.bare, values)) if re.search("(?i)stat(us|e)", name) else ()
        is_status = len(states) >= min(2, len(values))  # also true where the column has no usable value
        is_handler = re.search("[.-]suggestion$", name) or (word in names.HANDLER and not names.is_label(name))
        return bool(is_handler) or is_status or (word in names.TIME and any(map(is_number, values - {"0", "1"})))

    def _plain(self, taken: Sequence[str | None]) -> list[str]:
        """The columns whose values alone may show them to be labels."""
        return [name for name in self.own if not (name in taken or names.is_id(name) or self._is_bookkeeping(name))]

    def other_labels(self, labels: Sequence[str], taken: Sequence[str | None]) -> list[str]:
        """The columns of classes that divide the rows in another way than the columns ``labels`` do."""
        found = [name for name in self._plain(taken) if repeats(self._values[name]) and len({*self._values[name]}) > 1]
        return [name for name in found if not any(self._same_classes(name, label) for label in labels)]

    def labels(self, taken: Sequence[str | None]) -> list[str]:
        free = [name for name in self.own if name not in taken]
        ranks = {name: rank for name in free if (rank := names.rank(self.own[name], names.LABEL)) is not None}
        # One word of a name, as in "label_confidence", counts only where the values agree.
        agree = [name for name in ranks if repeats(self._values[name]) and not self._is_bookkeeping(name)]
        if ranks := {name: rank for name, rank in ranks.items() if rank < len(names.LABEL) or name in agree}:
            best = sorted((name for name in ranks if ranks[name] == min(ranks.values())), key=names.is_id)
        elif self.guesses:  # the user may have corrected the guesses, so no other column is taken unasked
            return []
        else:
            free = self._plain(taken)
            best = self.other_labels([], taken) or [name for name in free if repeats(self._values[name])]
            best = best or [name for name in free if _might_be_classes(self._values[name])]  # few rows, or many classes
        is_one_choice = all(self._same_classes(best[0], other) for other in best[1:])
        kin = [name for name in self.own if name not in taken and not names.is_id(name)]
        kin = [name for name in kin if not ranks or names.is_label(name)]
        cells = {
            name: [cell_text(row.get(name))[:100] for row in self._rows]
            for name in kin
            if len(best) > 1 or name[-1:].isdigit()
        }
        if best and (group := label_group(best[:1] if is_one_choice else best, cells)):
            return group
        if not is_one_choice:
            raise ambiguous_labels(best)
        return best[:1]
