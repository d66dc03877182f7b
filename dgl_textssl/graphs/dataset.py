"""Texts as a DGL dataset."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .._dgl import require_dgl
from ..errors import InputError
from ..text import Tokenizer
from .document import heterograph
from .packed import WINDOW, pack
from .tokens import Tokens

try:
    from dgl import DGLGraph
    from dgl.data import DGLDataset
except ModuleNotFoundError:  # the name must still import; the constructor says what is missing
    DGLDataset = object


class DocumentDataset(DGLDataset):
    """The graphs of many texts, as :func:`document_graph` makes them, for ``GraphDataLoader``.

    Parameters
    ----------
    texts : list of str
    labels : list, optional
        One for each text. With labels an item is ``(graph, class number)``, without them a graph.
    window : int
        As for :func:`document_graph`.

    Attributes
    ----------
    words : list of str
        What ``ndata["word"]`` indexes, in every graph.
    classes : list
        The sorted labels, which the class numbers index.

    Examples
    --------
    >>> dataset = DocumentDataset(["Oil rose.", "Wheat fell. Oil too."], ["crude", "grain"])
    >>> graph, label = dataset[1]
    >>> graph.num_nodes(), dataset.classes[label]
    (4, 'grain')
    """

    def __init__(self, texts: Iterable[str], labels: Iterable[Any] | None = None, *, window: int = WINDOW) -> None:
        require_dgl("DocumentDataset")
        tokens = Tokens.of(texts, Tokenizer())
        self.classes: list[Any] = []
        self._targets = None
        if labels is not None:
            given = [label.item() if isinstance(label, np.generic | torch.Tensor) else label for label in labels]
            if len(given) != len(tokens) or not all(isinstance(x, str | int | float) and x == x for x in given):
                raise InputError(f"Give one string or number as the label of each of the {len(tokens)} texts, or none.")
            self.classes = sorted(set(given), key=lambda label: (isinstance(label, str), label))
            number = {label: i for i, label in enumerate(self.classes)}
            self._targets = [number[label] for label in given]
        self.words = tokens.words
        self._corpus = pack(tokens, window=window)
        super().__init__(name="documents", raw_dir="")

    def _download(self) -> None:
        """DGL would make a folder to download into."""

    def process(self) -> None:
        """DGL's hook for building the graphs, which the constructor has done."""

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def __len__(self) -> int:
        return len(self._corpus)

    def __getitem__(self, index: int) -> DGLGraph | tuple[DGLGraph, torch.Tensor]:
        row = range(len(self))[operator.index(index)]
        graph = heterograph(self._corpus, np.array([row]))
        return graph if self._targets is None else (graph, torch.tensor(self._targets[row]))
