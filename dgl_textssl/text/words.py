"""The words of a stretch of text, and their normal form."""

import functools
import unicodedata
from collections.abc import Callable, Iterator

import regex

ChunkWords = Callable[[str], tuple[str, ...]]

MAX_WORD_LENGTH = 64
# A model keeps the version of the text rules that it was trained with. docs/text.md says how they differ.
TEXT_VERSION = 4

_APOSTROPHE = "['’ʼ＇´`]"
_INVISIBLE = r"[\p{Cf}--\u200b]"  # soft hyphens, joiners, direction marks; a zero-width space does part words
_MARK = rf"[\p{{M}}\uff9e\uff9f{_INVISIBLE}]"
_SYLLABIC = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_UNSPACED = rf"[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}ーｰ\uff9e\uff9f[{_SYLLABIC}--\p{{N}}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}--ʼ]"
_ENDS = rf"(?![{_LETTER}\p{{M}}])"
_NOT = rf"[nN]{_APOSTROPHE}[tT]{_ENDS}"
_PICTURE = r"[\p{Extended_Pictographic}--[©®™‼⁉\p{L}]][\p{Emoji_Modifier}\ufe0e\ufe0f\U000e0020-\U000e007f]*+"

_WORD_RULES = rf"""
      {_NOT}
    | {_APOSTROPHE}(?i:s|re|ve|ll|d|m){_ENDS}(?!{_APOSTROPHE}{_ENDS})
    | (?i:can(?=not{_ENDS}))
    | (?P<initials>[\p{{Lu}}\p{{Ll}}]\p{{M}}*+(?:\.[\p{{Lu}}\p{{Ll}}]\p{{M}}*+{_ENDS}){{1,8}}+\.?)
    | [cC](?:\+\+|\#){_ENDS}
    | {_LETTER}(?:(?!{_NOT})[{_LETTER}{_MARK}]|(?<=\d)[.,](?=\d)){{0,{MAX_WORD_LENGTH}}}+
      (?:(?!{_NOT})[{_LETTER}{_MARK}]++)?
    | [\p{{Katakana}}&&\p{{L}}][[\p{{Katakana}}&&\p{{L}}]ーｰ{_MARK}]*+
    # A cluster that no word boundary can split: leading vowel, consonant, stacked consonants, marks, trailing vowels.
    | [เ-ไເ-ໄ]?[{_SYLLABIC}&&\p{{L}}](?:[\u17d2\u1039]\p{{L}}|[ะาำๅະາຳ{_MARK}]){{0,8}}+
    | [{_UNSPACED}&&[\p{{L}}\p{{N}}]]{_MARK}*+
    | (?P<question>[?？؟⁇⁈]++) | (?P<exclamation>[!！‼⁉]++)
    | \p{{Regional_Indicator}}{{2}} | {_PICTURE}(?:\u200d{_PICTURE}){{0,8}}+
"""
# Eyes, perhaps a tear and a nose, and a mouth. Where the mouth is also a letter or a slash, no word may touch the eyes.
_SIGN_RULES = rf"""
    | (?P<emoticon>[:;=]'?-?(?:\)++|\(++){_ENDS} | (?<!{_LETTER})[:;]-?(?:D++|[pP]++|[/|](?![/|])){_ENDS})
    | (?<!{_LETTER})<3{_ENDS}(?![.,]\d)
    | \p{{Sc}}
"""
_ALL_RULES = _WORD_RULES + _SIGN_RULES + "| [%％&＆§]"
_RULES = {1: _WORD_RULES, 2: _WORD_RULES + _SIGN_RULES, 3: _ALL_RULES, 4: _ALL_RULES}
# Also Arabic's stretching stroke and optional vowel signs, and the dot that folding leaves on Turkish "İ".
_IGNORED = regex.compile(
    r"[\p{Cf}\p{Cs}\p{Cc}\p{Variation_Selector}\u0640\u064b-\u0652]|(?<=i)\u0307|^\s+|\s$", regex.V1
)
_APOSTROPHES = str.maketrans(dict.fromkeys(_APOSTROPHE[1:-1], "'"))


@functools.cache
def _word_pattern(version: int) -> regex.Pattern:
    """Compiled on first use, since that takes longer than all else that a plain text needs."""
    return regex.compile(_RULES[version], regex.VERBOSE | regex.V1)


def fold(word: str) -> str:
    """The form in which words are compared: NFKC, case-folded, without invisible characters, cut to length."""
    if word.isascii() and word.isalnum():
        return word[:MAX_WORD_LENGTH].lower()
    # Cut first: putting a long run of combining marks in order takes quadratic time.
    word = unicodedata.normalize("NFKC", word[: 4 * MAX_WORD_LENGTH].translate(_APOSTROPHES))
    return unicodedata.normalize("NFKC", _IGNORED.sub("", word.casefold()))[:MAX_WORD_LENGTH]


def word_spans(text: str, start: int, end: int, version: int) -> Iterator[tuple[str, int, int]]:
    """Each word of ``text[start:end]``, with its offsets in ``text``. These rules define what a word is."""
    for match in _word_pattern(version).finditer(text[start:end]):
        if match.lastgroup is None:
            word = fold(match[0]).replace(" ", "")  # a ligature may unfold into a phrase
        elif match.lastgroup == "initials":
            word = fold(match[0].rstrip(".") + ".")
        elif match.lastgroup == "emoticon":  # ":-)))" and "=)" are ":)"
            eyes = match[0][0].replace("=", ":")
            tear = "'" if "'" in match[0] else ""
            word = eyes + tear + match[0][-1].lower()
        else:
            word = "?" if match.lastgroup == "question" else "!"
        if word:
            yield word, start + match.start(), start + match.end()


class _ChunkCache(dict[str, tuple[str, ...]]):
    """The words of each run of characters between spaces. No rule looks across a space, and most runs recur."""

    def __init__(self, version: int) -> None:
        self.version = version

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        words = tuple([word for word, _, _ in word_spans(chunk, 0, len(chunk), self.version)])
        if len(chunk) <= 32:
            if len(self) >= 100_000:
                self.clear()
            self[chunk] = words
        return words


@functools.cache
def chunk_words(version: int) -> ChunkWords:
    """From a run of characters without spaces to the words that :func:`word_spans` finds in it, many times faster."""
    return _ChunkCache(version).__getitem__
