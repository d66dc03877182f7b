"""Users' files and the benchmark corpora, as records.

Bytes (``sources``) become text (``streams``) and a table (``formats``), its columns get their roles (``layout``,
``columns``), and its rows become texts, labels and splits (``corpus``, ``labels``, ``multilabel``).
"""

from .corpus import Corpus, read_corpus, stream_texts
from .table import Layout, ReadOptions

__all__ = ["Corpus", "Layout", "ReadOptions", "read_corpus", "stream_texts"]
