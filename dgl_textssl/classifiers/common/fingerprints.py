"""64-bit hashes of texts, by which a model recognises those that it was trained on without holding them."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from .samples import Sample


def fingerprints(samples: Iterable[Sample]) -> np.ndarray:
    """One for each sample, whatever its white space. Models store them, so the hashed bytes must never change."""
    texts = ("\n".join(" ".join(text.split()) for text in sample.texts) for sample in samples)
    digests = b"".join(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<i8")
