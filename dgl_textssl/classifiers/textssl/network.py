"""TextSSL: a projection, one round of message passing, structure-learning layers and a readout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...nn.joint import JointConv
from ...nn.layer import SparseStructureLayer
from ...nn.structure import Choice, Structure
from ...ops.dropout import dropout
from ...ops.embedding import embed
from ...ops.readout import readout
from ..common.lexicon import INPUT_LENGTH
from ..common.settings import Settings

POSITIONS = 4  # the first, second and third sentence, and all later ones


class Batch(NamedTuple):
    """Document graphs on the network's device. ``context`` has an encoder's features of each node, if there is one.

    The nodes' inputs are ``vectors[word]``, so each distinct word is projected once, or ``vectors`` without ``word``.
    """

    structure: Structure
    vectors: Tensor
    word: Tensor | None
    context: Tensor | None = None


class Output(NamedTuple):
    """``documents`` and ``nodes`` are the last features. ``choices`` has the edges that each layer added."""

    logits: Tensor
    reg_loss: Tensor
    documents: Tensor
    nodes: Tensor
    choices: list[Choice]


class TextSSL(nn.Module):
    """With a ``vocabulary`` size, the network learns word vectors, and a batch's ``vectors`` are word numbers."""

    context_mean: Tensor
    context_scale: Tensor

    def __init__(
        self, in_feats: int, classes: int, settings: Settings, *, vocabulary: int = 0, context_feats: int = 0
    ) -> None:
        super().__init__()
        hidden, backend = settings.hidden, settings.backend
        self.dropout, self.word_dropout = settings.dropout, settings.word_dropout
        self.residual = settings.residual
        self.backend = backend
        self.project: nn.Embedding | nn.Linear
        if vocabulary:
            self.project = nn.Embedding(vocabulary, hidden, padding_idx=0)
            self.project.weight.data *= 0.02
        else:
            self.project = nn.Linear(in_feats, hidden)
        self.context = nn.Linear(context_feats, hidden, bias=False) if context_feats else None
        self.register_buffer("context_mean", torch.zeros(context_feats))
        self.register_buffer("context_scale", torch.ones(context_feats))
        self.position = nn.Parameter(torch.zeros(POSITIONS, hidden)) if settings.positions else None
        self.first = JointConv(hidden, hidden, activation=None, backend=backend)
        selection: dict[str, Any] = {"k": settings.k} if settings.k else {"threshold": settings.threshold}
        self.layers = nn.ModuleList(
            SparseStructureLayer(hidden, hidden, settings.temperature, activation=None, backend=backend, **selection)
            for _ in range(settings.layers - 1)
        )
        if settings.graph == "random":  # flat scores, so each candidate is as likely as any other
            for layer in self._learners():
                layer.selector.requires_grad_(False).attention.data.zero_()
        self.gate = nn.Linear(hidden, hidden) if settings.readout == "gated" else None
        self.classify = nn.Linear(hidden if self.gate is None else 2 * hidden, classes)

    def standardise_context(self, sample: Tensor) -> None:
        """Encoders have a few huge dimensions. Scale all alike, so that a vector has about ``INPUT_LENGTH``."""
        if len(sample) > 1:
            self.context_mean = sample.mean(0)
            self.context_scale = INPUT_LENGTH * sample.shape[1] ** -0.5 / sample.std(0).clamp(min=1e-3)

    def _learners(self) -> list[SparseStructureLayer]:
        return [layer for layer in self.layers if isinstance(layer, SparseStructureLayer)]

    def drop(self, feat: Tensor, seeds: Tensor | None, site: int, relu: bool = True, plus: Any = None) -> Tensor:
        return dropout(feat, self.dropout if self.training else 0.0, relu, self.backend, seeds, site, plus)

    def embed(self, batch: Batch, seeds: Tensor | None = None) -> Tensor:
        """The nodes' first features."""
        extra = None
        if self.context is not None and batch.context is not None:
            context = (batch.context - self.context_mean) * self.context_scale
            extra = self.context(self.drop(context, seeds, 0, relu=False))
        bias = getattr(self.project, "bias", None)  # left to the kernel, which also sums its gradient
        table = self.project(batch.vectors) if bias is None else batch.vectors @ self.project.weight.T
        rates: Any = {"word_rate": self.word_dropout * self.training, "rate": self.dropout * self.training}
        terms = table, batch.word, self.position, batch.structure.group, extra
        return embed(*terms, bias=bias, seed=seeds, backend=self.backend, **rates)

    # The steps in which the network for pairs differs.

    def graphs(self, documents: Structure, nodes: int) -> Structure:
        """The graphs within which edges are learned."""
        return documents

    def graph_seeds(self, seeds: Tensor) -> Tensor:
        """A seed for each of those graphs, from one for each sample."""
        return seeds

    def scored(self, feat: Tensor, first: Tensor) -> Tensor:
        """The features on which edges are scored."""
        return feat

    def updated(self, depth: int, structure: Structure, first: Tensor, new: Tensor) -> Tensor:
        """A layer's result, from the output ``new`` of its convolution."""
        return new

    def summarise(self, documents: Tensor, seeds: Tensor | None) -> Tensor:
        """The vectors to classify, from those of the documents."""
        return documents

    def forward(
        self,
        batch: Batch,
        regularise: bool = False,
        seeds: Tensor | None = None,
        *,
        edges: Sequence[Choice] | None = None,
        first: Tensor | None = None,
    ) -> Output:
        """``seeds``, with at least one int64 for each graph, fixes the noise of the learned edges and of dropout.

        For explanations, ``edges`` repeats an earlier output's ``choices``, and ``first`` replaces :meth:`embed`.
        """
        first = self.embed(batch, seeds) if first is None else first
        structure = self.graphs(batch.structure, len(first))
        new, losses = self.first(structure, first), []
        for depth, layer in enumerate(self._learners()):
            feat = self.drop(new, seeds, 1 + depth)
            if edges is None:
                seed = None
                if seeds is not None:
                    seed = self.graph_seeds(seeds + depth if depth else seeds)[: len(structure.graph_ptr) - 1]
                scored = self.scored(feat, first)
                structure, new, loss = layer(structure, feat, seed, score_feat=scored, regularise=regularise)
                losses.append(loss)
            else:
                structure = structure.with_choice(edges[depth])
                new = layer.conv(structure, feat)
            new = self.updated(depth, structure, first, new)
        feat = self.drop(new, seeds, 1 + len(self.layers), plus=first if self.residual else None)
        losses = losses or [feat.new_zeros(())]
        reg_loss = losses[0] if len(losses) == 1 else torch.stack(losses).mean()
        gate = () if self.gate is None else (self.gate.weight, self.gate.bias)
        documents = self.summarise(readout(feat, batch.structure.graph_ptr, gate, self.backend), seeds)
        return Output(self.classify(documents), reg_loss, documents, feat, list(structure.choices))
