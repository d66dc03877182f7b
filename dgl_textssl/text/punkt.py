"""Learning a corpus's abbreviations and sentence starters with NLTK's Punkt."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from .sentences import ABBREVIATIONS, CLOSERS, OPENERS, STARTERS

_SAMPLE_TEXTS = 500
_SAMPLE_CHARACTERS = 300_000
_MIN_COUNT = 3


def learn(texts: Sequence[str], version: int) -> tuple[list[str], list[str]]:
    """The abbreviations and the sentence starters of a sample of ``texts``, less the built-in ones."""
    sample = _sample(texts)
    if version > 1:
        sample = [[unicodedata.normalize("NFC", token) for token in tokens] for tokens in sample]
    plausible = _plausible_abbreviations(sample)
    if not plausible:
        return [], []

    from nltk.tokenize.punkt import PunktTrainer

    trainer = PunktTrainer()
    trainer.train_tokens(token for tokens in sample for token in tokens)
    learned = trainer.get_params()
    starters = {word for word in learned.sent_starters if len(word) > 1} - STARTERS
    # A name that often opens sentences also follows "Mr.", so a starter must be known in lower case.
    starters &= {token for tokens in sample for token in tokens}
    return sorted(plausible & learned.abbrev_types), sorted(starters)


def _sample(texts: Sequence[str]) -> list[list[str]]:
    """Punkt's tokens for the openings of texts spread evenly over the corpus."""
    count = min(len(texts), _SAMPLE_TEXTS)
    sample = []
    for index in range(count):
        tokens = []
        for chunk in texts[index * len(texts) // count][: _SAMPLE_CHARACTERS // count].split():
            chunk = chunk[:32].lstrip(OPENERS).rstrip(CLOSERS)
            tokens += [chunk[:-1], chunk[-1]] if chunk.endswith((",", ";", ":", "?", "!")) else [chunk]
        sample.append([token for token in tokens if token])
    return sample


def _plausible_abbreviations(sample: list[list[str]]) -> set[str]:
    """Words that nearly always carry a full stop, and do so in mid-sentence.

    Punkt alone takes any short word that happens to end a few sentences of a small corpus.
    """
    counts = Counter(token.lower() for tokens in sample for token in tokens)
    inside: Counter[str] = Counter()
    for tokens in sample:
        # A lower-case word says that the sentence goes on only where the writer capitalises sentences.
        cased = bool(tokens) and tokens[0][0].isupper()
        for token, following in pairwise(tokens):
            if token[-1] == "." and (following[0] in ",;:0123456789" or (cased and following[0].islower())):
                inside[token[:-1].lower()] += 1
    return {
        word
        for word, count in inside.items()
        if len(word) > 1
        and word.isalpha()
        and counts[word + "."] >= max(_MIN_COUNT, 4 * counts[word])
        and 3 * count >= counts[word + "."]
    }.difference(ABBREVIATIONS, STARTERS)
