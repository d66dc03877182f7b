"""Feeding a packed corpus to the network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..._tensors import to_device
from ...errors import InputError, LimitError
from ...graphs.arrays import members, runs
from ...graphs.packed import PackedCorpus, number_nodes
from ...graphs.tokens import Tokens
from .network import Batch, Output

BATCH_NODES = {"cpu": 1 << 12, "cuda": 1 << 17}  # for scoring: within the cache, or enough to fill the chip


def token_nodes(tokens: Tokens, kept: np.ndarray, by_sentence: bool) -> np.ndarray:
    """Each token's node, counted over all the documents, or -1 where the mask ``kept`` leaves it out of the graph."""
    starts = tokens.sentence_ptr if by_sentence else tokens.token_ptr
    group = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    node = np.full(len(kept), -1)
    node[kept] = number_nodes((group * len(tokens.words) + tokens.ids)[kept])[0]
    return node


def documents_of(rows: np.ndarray, pairs: bool) -> np.ndarray:
    """The numbers of these samples' documents."""
    return (2 * rows[:, None] + [0, 1]).ravel() if pairs else rows


@dataclass(frozen=True)
class Documents:
    """``inputs`` has a row for each word that ``corpus.word`` numbers, and lies on the model's device.

    Rows number samples. With ``pairs``, each is two documents of the corpus.
    """

    corpus: PackedCorpus
    inputs: Tensor
    pairs: bool

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        return self.corpus.sizes(documents_of(rows, self.pairs)).reshape(-1, 1 + self.pairs).sum(1)

    def batch(self, rows: np.ndarray) -> Batch:
        """The documents ``rows``, on the device of ``inputs``."""
        structure, nodes = self.corpus.batch(documents_of(rows, self.pairs))
        device = self.inputs.device
        distinct, word = (to_device(x, device) for x in np.unique(self.corpus.word[nodes], return_inverse=True))
        context = None
        if self.corpus.context.shape[1]:
            context = to_device(self.corpus.context[nodes], device).float()
        return Batch(structure.to(device), self.inputs.index_select(0, distinct), word, context)

    def run(self, model: nn.Module, rows: np.ndarray, regularise: bool = False, seeds: Tensor | None = None) -> Output:
        try:
            return model(self.batch(rows), regularise, seeds)
        except LimitError:
            raise
        except InputError as error:  # the graphs are our own, so the op can only have refused the scores
            raise FloatingPointError(str(error)) from error

    @torch.no_grad()
    def collect(self, model: nn.Module, rows: np.ndarray, field: str) -> Tensor:
        """One field of the network's output for any number of documents, in batches sized by nodes."""
        batches = runs(self.sizes(rows) + 1, BATCH_NODES[self.inputs.device.type]) or [slice(0)]
        return torch.cat([getattr(self.run(model, rows[batch]), field) for batch in batches])

    def context_sample(self, rows: np.ndarray, size: int = 20_000) -> Tensor:
        """The contextual features of about ``size`` nodes, spread over the documents ``rows``."""
        rows = documents_of(rows, self.pairs)
        nodes, _ = members(self.corpus.node_ptr, rows[:: 1 + self.corpus.sizes(rows).sum() // size])
        return torch.from_numpy(self.corpus.context[nodes]).float()
