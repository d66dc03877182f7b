"""Sentences, words and their vectors. Importing this costs neither torch, transformers nor NLTK."""

from .encoder import Encoder, restore_encoder
from .stop_words import NEGATIONS, STOP_WORDS
from .tokenizer import Tokenizer
from .vectors import WordVectors, check_vectors, names_transformer, open_vectors, restore_vectors, unsuited

__all__ = [
    "NEGATIONS",
    "STOP_WORDS",
    "Encoder",
    "Tokenizer",
    "WordVectors",
    "check_vectors",
    "names_transformer",
    "open_vectors",
    "restore_encoder",
    "restore_vectors",
    "unsuited",
]
