"""Pairs of texts: a network whose learned edges align the two.

The corpus holds the two texts of pair i as the documents 2 i and 2 i + 1.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ...nn.structure import Sources, Structure
from ..common.settings import Settings
from .network import TextSSL

SUMMARY_SITE = -3  # names the summary's dropout noise; the layers' sites count up from 0


class PairNetwork(TextSSL):
    """Each word is compared with the message from its matches in the other text, and each text is pooled apart."""

    def __init__(self, in_feats: int, classes: int, settings: Settings, **inputs: int) -> None:
        super().__init__(in_feats, classes, settings, **inputs)
        hidden, pooled = settings.hidden, self.classify.in_features
        self.compare = nn.ModuleList(nn.Linear(2 * hidden, hidden, bias=False) for _ in self.layers)
        self.combine = nn.Linear(4 * pooled, 2 * hidden)
        self.classify = nn.Linear(2 * hidden, classes)

    @property
    def _top_k(self) -> bool:
        return any(layer.k for layer in self.layers)

    def graphs(self, documents: Structure, nodes: int) -> Structure:
        """With k, each text chooses among the other's words. The sampler needs one graph a pair, with two groups."""
        graph_ptr, text = documents.graph_ptr, documents.owners(nodes)
        if not self._top_k:
            largest = documents.largest and 2 * documents.largest
            return replace(documents, graph_ptr=graph_ptr[::2].contiguous(), group=text, largest=largest)
        # The sources are all the nodes, with the two texts of each pair swapped.
        source_ptr = nn.functional.pad(_swapped(graph_ptr.diff()).cumsum(0), (1, 0))
        shift = nn.functional.pad(_swapped(graph_ptr[:-1]) - source_ptr[:-1], (0, 1))  # padding stays in place
        place = torch.arange(nodes, device=graph_ptr.device)
        sources = place + shift[torch.searchsorted(source_ptr[1:], place, right=True)]
        return replace(documents, group=None, sources=Sources(source_ptr, sources))

    def graph_seeds(self, seeds: Tensor) -> Tensor:
        return torch.stack([seeds, ~seeds], dim=1).flatten() if self._top_k else seeds

    def updated(self, depth: int, structure: Structure, first: Tensor, new: Tensor) -> Tensor:
        message = structure.choices[-1].message(first)
        difference = torch.cat([first * message, (first - message).abs()], dim=1)
        return new + self.compare[depth](difference)

    def scored(self, feat: Tensor, first: Tensor) -> Tensor:
        """The first features, in which a word and its copy in the other text are still alike."""
        return first

    def summarise(self, documents: Tensor, seeds: Tensor | None) -> Tensor:
        one, two = documents.unflatten(0, (-1, 2)).unbind(1)
        return self.drop(self.combine(torch.cat([one, two, one * two, (one - two).abs()], dim=1)), seeds, SUMMARY_SITE)


def _swapped(per_text: Tensor) -> Tensor:
    return per_text.unflatten(0, (-1, 2)).flip(1).flatten()
