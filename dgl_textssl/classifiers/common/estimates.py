"""How long an encoder will take on a corpus, from a timed sample."""

import time
from collections.abc import Sequence

from ...text import Encoder

TIMED_CHARACTERS = 10_000
LONGEST_TIMED = 1_000  # characters of one text


def seconds_to_encode(encoder: Encoder, texts: Sequence[str]) -> float:
    """One pass over all ``texts``, if none of them is in the cache."""
    step = 1 + sum(min(len(text), LONGEST_TIMED) for text in texts) // TIMED_CHARACTERS
    sample, seconds = [text[:LONGEST_TIMED] for text in texts[::step]], 0.0
    windows = [ids for text in sample for ids, _ in encoder.text_windows(text)]
    for timed in windows[:1], windows:  # the first pass loads the model
        start = time.perf_counter()
        list(encoder.transformer.run(timed))
        seconds = time.perf_counter() - start
    return seconds * sum(map(len, texts)) / max(sum(map(len, sample)), 1)
