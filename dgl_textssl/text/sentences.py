"""Where sentences end: at sentence marks, and at line ends that are not mere wrapping.

A full stop is judged by Punkt's rules (Kiss and Strunk, 2006) from the sets that ``punkt.py`` learns. They are
applied here because importing NLTK takes longer than a prediction, and its patterns are quadratic on long words.
``csrc/text/sentences.cpp`` decides the common cases in the same way, and a test holds the two together.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from .stop_words import STOP_WORDS
from .words import TEXT_VERSION

_ABBREVIATIONS = """
    mr mrs ms dr prof sr jr st mt gen gov sen rep rev lt col sgt capt messrs inc corp co ltd bros dept univ
    vs etc cf al approx ca fig figs eq vol pp ph.d jan feb apr aug sep sept oct nov dec ave blvd
    bzw usw vgl ggf evtl inkl nr mme mlle sra
"""
ABBREVIATIONS = frozenset(_ABBREVIATIONS.split())
# Titles and other short forms in Hindi and Marathi, Bengali, Gujarati and Tamil, and the Latin initials in Devanagari.
_INDIC = """
    डॉ डा प्रो श्री श्रीमती पं स्व कु सौ रु सं क्र पृ उदा ড ডা মো ডঃ ડૉ ડો પ્રો திரு திருமதி ரூ
    ए बी सी डी ई एफ एच आई जे के एल एम एन ओ पी क्यू आर एस टी यू वी एक्स वाई
"""
_INDIC_ABBREVIATIONS = frozenset(_INDIC.split())
# Capitalised, these open a sentence. "I" is always capitalised, and "A" is often an initial or a grade.
STARTERS = (STOP_WORDS - {"i", "a"}) | {"however", "please", "thanks", "yes", "meanwhile"}
DANGLING = frozenset({"a", "an", "the", "of", "and", "or", "to", "in", "for", "with", "by", "from", "at", "as"})

OPENERS = "\"'`([{<«‹“‘„¿¡*_"
CLOSERS = "\"')]}>»›”’“*_」』）】》"
_CLOSE = f"[{re.escape(CLOSERS)}]*"
_ASCII_MARK = re.compile(rf"[.?!]{_CLOSE}(?=\s)")
_OTHER_MARKS = "。｡！？؟۔।॥։።፧။។៕།\u037e‼⁇⁈⁉"
_MARK = re.compile(
    rf"[.?!…]{_CLOSE}(?=\s)"
    rf"|[{_OTHER_MARKS}][？！?!]*{_CLOSE}"
    r"|．(?!\d)|[?!](?=[\u3040-\u9fff])"
    r"| (?<=[\u0e01-\u0eff]{10} )(?=[\u0e01-\u0eff])"  # Thai and Lao end a sentence with a space
)
# Without these characters, _MARK finds what _ASCII_MARK does, and "…" as well.
OTHER_SCRIPTS = re.compile(rf"[{_OTHER_MARKS}．\u3040-\u9fff\u0e01-\u0eff]")
_NEXT = re.compile(r"\s*(\S{0,32})")
_LEADING_WORD = re.compile(r"[^\W\d_]+(?![\w.-])")
_INITIALS = re.compile(r"(?:[^\W\d_]\.)+[^\W\d_]")
_NUMBER = re.compile(r"-?[.,]?\d[\d,.-]*")
# A bullet, an item's number, or a name and a colon as in mail headers and chats.
_ITEM = re.compile(r"[-*+–—]\s|#+\s|[•◦▪‣·●○■□►→✓]|\(?(?:\d{1,2}|[a-z])[.)]\s|\[?\d\d?:\d\d|[A-Z][\w-]{0,30}:\s")

_NARROWEST_WRAP = 50
_WIDEST_WRAP = 132

_WORD, _ABBREVIATION, _ORDINAL = range(3)


class SentenceSplitter:
    """Cuts a text into sentences, given what Punkt learned beyond the built-in lists."""

    version = 1  # of a splitter that was pickled without one

    def __init__(
        self, abbreviations: Iterable[str] = (), starters: Iterable[str] = (), version: int = TEXT_VERSION
    ) -> None:
        self.version = version
        self.abbreviations = ABBREVIATIONS.union(abbreviations)
        self.starters = STARTERS.union(starters)

    def bounds(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and end of each sentence. Together they cover the text; some hold no word."""
        cuts = {0, len(text)}
        for mark in (_ASCII_MARK if text.isascii() else _MARK).finditer(text):
            start, end = mark.span()
            if text[start] not in ".…" or self.stop_ends_sentence(text, start, end):
                cuts.add(end)
        _add_line_cuts(text, cuts)
        return pairwise(sorted(cuts))

    def stop_ends_sentence(self, text: str, start: int, end: int) -> bool:
        """Whether the full stop or ellipsis at ``start``, whose closing quotes reach ``end``, ends a sentence."""
        before = text[start - 32 if start > 32 else 0 : start].rsplit(None, 1)
        token = before[-1] if before else ""
        kind = _ABBREVIATION if text[start] == "…" else self._kind(token)
        if kind == _WORD and text[end + 1 : end + 2] != ".":
            return True
        following = _NEXT.match(text, end)[1]  # type: ignore[index]
        if following == ".":  # an ellipsis with spaces
            return False
        following = following.lstrip(OPENERS)
        if kind == _WORD:
            return True
        if kind == _ORDINAL:
            opens_line = start == len(token) or text[start - len(token) - 1] in "\r\n"
            return not following[:1].islower() and not (opens_line and len(token) <= 2)
        return _is_starter(self._composed(following), self.starters)

    def _composed(self, token: str) -> str:
        return token if self.version == 1 else unicodedata.normalize("NFC", token)

    def _kind(self, token: str) -> int:
        """What stands before a full stop."""
        token = self._composed(token).lstrip(OPENERS).lower()
        if token in self.abbreviations or (self.version > 1 and _is_rarer_abbreviation(token)):
            return _ABBREVIATION
        if token.isalpha():
            # One Han or Hangul character is a word, not an initial.
            return _ABBREVIATION if len(token) == 1 and token != token.upper() else _WORD
        last = token.rpartition("-")[2]
        if token.endswith(".") or last in self.abbreviations or _INITIALS.fullmatch(last):
            return _ABBREVIATION
        return _ORDINAL if _NUMBER.fullmatch(token) else _WORD


def _is_rarer_abbreviation(token: str) -> bool:
    """Whether it is an Indic abbreviation, or initials with a hyphen ("j.-p") or with combining marks."""
    bare = token.replace(".-", ".")
    if not token.isascii():
        bare = "".join(character for character in bare if unicodedata.category(character)[0] != "M")
    one_letter = len(bare) == 1 and bare != bare.upper()
    return one_letter or token.rpartition(".")[2] in _INDIC_ABBREVIATIONS or bool(_INITIALS.fullmatch(bare))


def _is_starter(token: str, starters: frozenset[str]) -> bool:
    word = _LEADING_WORD.match(token)
    return word is not None and word[0].istitle() and word[0].lower() in starters


def _add_line_cuts(text: str, cuts: set[int]) -> None:
    """Add the offsets of the lines that do not continue the line before them."""
    offset = end = 0
    previous = ""
    for whole in text.splitlines(keepends=True):
        line = whole.rstrip()
        if previous and end not in cuts and not wraps(previous, line):
            cuts.add(offset)
        previous = line
        end = offset + len(line)
        offset += len(whole)


def wraps(line: str, following: str) -> bool:
    """Whether ``following`` is on its own line only because ``line`` was full."""
    body = following.lstrip("> \t")
    length = len(line)
    if not body or length > _WIDEST_WRAP:
        return False
    if (line[0] == ">" or following[0] == ">") and _quote_depth(line) != _quote_depth(following):
        return False
    first = body.partition(" ")[0]
    reach = length + 1 + len(first)
    full = reach >= _NARROWEST_WRAP and reach + 12 >= len(following)
    if first.islower() and first.rstrip(",.").isalpha() and (len(first) > 2 or first.isalpha()):
        # Someone who opens a line with a capital would have opened a new sentence with one too.
        return (
            full
            or (reach >= _NARROWEST_WRAP // 2 and line.lstrip("> ")[:1].isupper())
            or line[-1] == ","
            or line.rpartition(" ")[2] in DANGLING
        )
    if line.rpartition(" ")[2] in DANGLING:
        return not _ITEM.match(body)
    if not full or _ITEM.match(body):
        return False
    is_heading = line.isupper() and not body.isupper()
    return not is_heading and not _is_starter(first, STARTERS)


def _quote_depth(line: str) -> int:
    return line.count(">", 0, len(line) - len(line.lstrip("> ")))
