"""Fine-tuning: the encoder runs inside each training step, and gives the nodes the features that a frozen one would."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..._progress import Advance
from ..._tensors import to_device
from ...graphs.arrays import Spool, members, offsets
from ...graphs.tokens import Tokens
from ...text import Encoder
from ...text.encoder import written_sentence
from ...training.steps import PRECISIONS
from .batches import Documents, documents_of, token_nodes
from .network import Batch, Output, TextSSL
from .predictor import TextSSLPredictor

RATE_TIMES_WIDTH = 0.03  # the default learning rate: 4e-5 for BERT's base size, and more for narrower encoders
PASS_PIECES = {"cpu": 384, "cuda": 8192}  # in one pass of the encoder; small passes waste less on padding
KEPT_PIECES = {"cpu": 4096, "cuda": 16384}  # a step keeps the activations of so many, and recomputes the others


def fastest_precision(device: torch.device) -> str:
    """Half precision where the device multiplies in it natively; elsewhere it is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # older torch cannot tell
    return "bf16" if capabilities.get("avx512_bf16") else "fp32"


@dataclass(frozen=True)
class Windows:
    """A corpus as the encoder's inputs. A node's features are a weighted sum of the states of some pieces.

    ``document_ptr`` cuts the windows into documents. ``piece_ptr`` cuts ``pieces`` into windows, and ``summand_ptr``
    cuts the summands likewise. A summand has its piece's ``position`` in the window, its ``node`` in the document,
    and a ``weight``.
    """

    document_ptr: np.ndarray
    piece_ptr: np.ndarray
    summand_ptr: np.ndarray
    pieces: np.ndarray
    position: np.ndarray
    node: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(
        cls, predictor: TextSSLPredictor, texts: list[str], tokens: Tokens, documents: Documents, advance: Advance
    ) -> Windows:
        encoder, by_sentence = predictor.encoder, predictor.settings.graph != "cooccurrence"
        assert encoder is not None
        before, after = encoder.transformer.tokenizer.frame
        nodes = token_nodes(tokens, np.isin(tokens.ids, documents.corpus.word), by_sentence)
        share = (nodes >= 0) / np.bincount(nodes + 1)[nodes + 1]  # a node is the mean of its tokens
        spools = pieces, position, node, weight = Spool(np.int32), Spool(np.int32), Spool(np.int32), Spool(np.float32)
        per_document = np.zeros(len(texts), np.int64)
        per_window, token = [], 0
        for document, text in enumerate(texts):
            for spans in filter(None, predictor.tokenizer.spans(text)):
                own = np.arange(token, token + len(spans))
                token += len(spans)
                for ids, words, first, last in encoder.sentence_windows(written_sentence(text, spans)):
                    counts = (last - first) * (nodes[own[words]] >= 0)
                    owner = np.repeat(own[words], counts)
                    pieces.append(np.array([*before, *ids, *after]))
                    position.append(
                        np.repeat(first - offsets(counts)[:-1], counts) + np.arange(len(owner)) + len(before)
                    )
                    node.append(nodes[owner] - documents.corpus.node_ptr[document])
                    weight.append(share[owner] / np.repeat(counts, counts))  # and a token the mean of its pieces
                    per_window.append((len(before) + len(ids) + len(after), len(owner)))
                    per_document[document] += 1
            advance(document + 1, len(texts))
        lengths, summands = np.array(per_window, np.int64).reshape(-1, 2).T
        return cls(offsets(per_document), offsets(lengths), offsets(summands), *(spool.finish() for spool in spools))


class EncoderAndNetwork(nn.Module):
    """All that fine-tuning trains and a checkpoint holds."""

    def __init__(self, encoder: Encoder, network: TextSSL) -> None:
        super().__init__()
        self.network, self.dim = network, encoder.dim
        self.encoder = encoder.transformer.module()
        self.padding = self.encoder.config.pad_token_id or 0
        # The token embeddings stay fixed, or the pieces that training never sees would drift apart from the others.
        self.encoder.get_input_embeddings().requires_grad_(False)

    def forward(self, *arguments: Any) -> Output:
        return self.network(*arguments)

    def summands(self, ids: Tensor, mask: Tensor, place: Tensor, weight: Tensor) -> Tensor:
        """The weighted states at some places of a padded batch of windows."""
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return states.flatten(0, 1).index_select(0, place).float() * weight[:, None]


@dataclass(frozen=True)
class EncodedDocuments(Documents):
    """Documents whose batches get their contextual features from ``model``'s encoder as it is at that moment."""

    windows: Windows
    model: EncoderAndNetwork

    def batch(self, rows: np.ndarray) -> Batch:
        return super().batch(rows)._replace(context=self._context(documents_of(rows, self.pairs)))

    def _context(self, documents: np.ndarray) -> Tensor:
        all_windows, device = self.windows, self.inputs.device
        windows, counts = members(all_windows.document_ptr, documents)
        node_ptr = offsets(self.corpus.sizes(documents))
        first_node = np.repeat(node_ptr[:-1], counts)
        lengths = all_windows.piece_ptr[windows + 1] - all_windows.piece_ptr[windows]
        context = torch.zeros(node_ptr[-1], self.model.dim, device=device)
        done = 0
        waiting = np.argsort(-lengths, kind="stable")  # windows of like length share a pass
        while len(waiting):
            width = lengths[waiting[0]]
            taken, waiting = np.split(waiting, [max(PASS_PIECES[device.type] // width, 1)])
            mask = np.arange(width) < lengths[taken, None]
            ids = np.full(mask.shape, self.model.padding)
            ids[mask] = all_windows.pieces[members(all_windows.piece_ptr, windows[taken])[0]]
            summands, per_window = members(all_windows.summand_ptr, windows[taken])
            place = np.repeat(np.arange(len(taken)) * width, per_window) + all_windows.position[summands]
            node = np.repeat(first_node[taken], per_window) + all_windows.node[summands]
            inputs = [to_device(x, device) for x in (ids, mask.astype(np.int64), place, all_windows.weight[summands])]
            done += mask.size
            if done > KEPT_PIECES[device.type] and torch.is_grad_enabled():
                values = checkpoint(self.model.summands, *inputs, use_reentrant=False)
            else:
                values = self.model.summands(*inputs)
            context.index_add_(0, to_device(node, device), values)
        return context

    def _sample_documents(self, rows: np.ndarray, nodes: int) -> np.ndarray:
        """The documents of some of ``rows``, with about so many nodes in all."""
        return documents_of(rows[:: 1 + self.sizes(rows).sum() // nodes], self.pairs)

    @torch.no_grad()
    def context_sample(self, rows: np.ndarray, size: int = 3000) -> Tensor:
        return self._context(self._sample_documents(rows, size))

    def seconds_for(self, rows: np.ndarray, precision: str) -> float:
        """An estimate of one epoch on ``rows``, from the encoder's forward and backward pass on a sample."""
        device = self.inputs.device
        parameters = [each for each in self.model.encoder.parameters() if each.requires_grad]
        sample = self._sample_documents(rows, 2 * PASS_PIECES[device.type])
        if not (nodes := self.corpus.sizes(sample).sum()):
            return 0.0
        for _ in range(2):  # the first pass loads kernels
            start = time.perf_counter()
            with torch.enable_grad(), torch.autocast(device.type, PRECISIONS[precision], enabled=precision != "fp32"):
                total = self._context(sample).sum()
            torch.autograd.grad(total, parameters, materialize_grads=True)[0].sum().item()
            seconds = time.perf_counter() - start
        return seconds * self.sizes(rows).sum() / nodes
