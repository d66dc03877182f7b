"""Entities as a dictionary from runs of words to titles: mined from a corpus, or learned from annotations."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ..._forks import cached_property
from ...text import STOP_WORDS

Spot = tuple[str, ...]
Document = Sequence[Sequence[str]]  # the words of each sentence

MOST_ENTITIES = 20_000
LONGEST_SPOT = 8
_PHRASE_TEXTS = 3
_PHRASE_DICE = 0.2  # how much of its words' use a phrase must account for
_COMMON_SHARE = 0.1  # a word in more of the texts than this names nothing in particular
_COMMON_TEXTS = 100


@dataclass(frozen=True)
class Linker:
    """``spots`` gives each known run of words its entity's place in ``titles``."""

    titles: list[str]
    spots: dict[Spot, int]

    @cached_property
    def _longest(self) -> dict[str, int]:
        return {spot[0]: len(spot) for spot in sorted(self.spots, key=len)}

    def mentions(self, words: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        """Each entity in a sentence, with its first word and the one past its last. The longest spot wins."""
        start = 0
        while start < len(words):
            for stop in range(min(start + self._longest.get(words[start], 0), len(words)), start, -1):
                if (entity := self.spots.get(tuple(words[start:stop]))) is not None:
                    yield entity, start, stop
                    start = stop - 1
                    break
            start += 1

    def link(self, document: Document) -> list[int]:
        return sorted({entity for words in document for entity, _, _ in self.mentions(words)})


def _most_used(counts: Counter) -> list:
    """In alphabetical order, which tells nothing of the texts."""
    return sorted(sorted(counts, key=lambda item: (-counts[item], item))[:MOST_ENTITIES])


def mine(documents: Sequence[Document]) -> Linker:
    """The content words that several texts share, and the runs of two or three of them that belong together."""
    texts = Counter(word for document in documents for word in set(chain.from_iterable(document)))
    content = {word for word, n in texts.items() if n > 1 and word[0].isalpha() and word not in STOP_WORDS}
    phrases: Counter[Spot] = Counter()
    for document in documents:
        runs = (run for words in document for size in (2, 3) for run in _runs(words, size))
        phrases.update(set(filter(content.issuperset, runs)))
    common = max(_COMMON_SHARE * len(documents), _COMMON_TEXTS)
    found: Counter[Spot] = Counter({(word,): texts[word] for word in content if texts[word] <= common})
    for phrase, n in phrases.items():
        if n >= _PHRASE_TEXTS and n * len(phrase) >= _PHRASE_DICE * sum(texts[word] for word in phrase):
            found[phrase] = n
    spots = _most_used(found)
    return Linker([" ".join(spot) for spot in spots], {spot: entity for entity, spot in enumerate(spots)})


def _runs(words: Sequence[str], size: int) -> Iterable[Spot]:
    return zip(*(words[shift:] for shift in range(size)), strict=False)


def imitate(documents: Sequence[Document], annotated: Sequence[Iterable[tuple[Spot, str]]]) -> Linker:
    """A linker for texts that have no annotations, from the ``(spot, title)`` pairs of ``documents``.

    A spot gets its usual title, provided that it was annotated in at least half of the texts that have it.
    """
    pairs = [set(found) for found in annotated]
    titles = _most_used(Counter(title for found in pairs for title in {title for _, title in found}))
    number = {title: entity for entity, title in enumerate(titles)}
    usual: dict[Spot, int] = {}
    linked: Counter[Spot] = Counter()
    for (spot, title), n in sorted(Counter(chain.from_iterable(pairs)).items(), key=lambda pair: (-pair[1], pair[0])):
        if title in number and 0 < len(spot) <= LONGEST_SPOT:
            usual.setdefault(spot, number[title])
            linked[spot] += n
    eager = Linker(titles, usual)
    seen: Counter[Spot] = Counter()
    for document in documents:
        seen.update({tuple(words[start:stop]) for words in document for _, start, stop in eager.mentions(words)})
    return Linker(titles, {spot: entity for spot, entity in usual.items() if 2 * linked[spot] >= seen[spot]})
