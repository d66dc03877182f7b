"""HGAT: a stack of ``HGATConv`` over one graph, run on only the nodes that an answer depends on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..._tensors import to_device
from ...nn.hgat import HGATConv, weighted_sums
from ...nn.hgat_edges import Neighbourhoods
from ...ops.dropout import dropout
from ..common.settings import Settings
from .graph import Features

ATTENTIONS = {"dual": (True, True), "type": (True, False), "node": (False, True), "none": (False, False)}


class Inputs(NamedTuple):
    """Some nodes' features: dense columns, then sparse ones in CSR form."""

    dense: Tensor
    ptr: Tensor
    column: Tensor
    value: Tensor

    @classmethod
    def of(cls, features: Features, device: torch.device) -> Inputs:
        matrix = features.sparse
        parts = features.dense, matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data
        return cls(*(to_device(part, device) for part in parts))


@dataclass(frozen=True)
class ReceptiveField:
    """Each layer's edges, whose targets are the next layer's sources, and the first layer's inputs."""

    layers: Sequence[Neighbourhoods]
    inputs: Sequence[Inputs]


class HGAT(nn.Module):
    """The first node type is the documents'."""

    def __init__(self, in_feats: Mapping[str, int], classes: int, settings: Settings) -> None:
        super().__init__()
        self.dropout, self.residual, mix = settings.dropout, settings.residual, settings.attention_mix
        by_type, by_node = ATTENTIONS[settings.attention]
        widths = [settings.hidden] * (settings.layers - 1) + [classes]
        inputs = [in_feats, *(dict.fromkeys(in_feats, width) for width in widths[:-1])]
        self.convs = [
            HGATConv(sizes, width, type_attention=by_type, node_attention=by_node, mix=mix, activation=None)
            for sizes, width in zip(inputs, widths, strict=True)
        ]
        self.layers = nn.ModuleList(self.convs)

    @staticmethod
    def _project(inputs: Inputs, weight: Tensor) -> Tensor:
        split = inputs.dense.shape[1]
        if not len(inputs.column):
            return inputs.dense @ weight[:split]
        # Shifted indices instead of a slice of the weight, whose gradient would be built twice.
        projected = weighted_sums(weight, inputs.column + split, inputs.ptr, inputs.value)
        return projected + inputs.dense @ weight[:split] if split else projected

    def _aggregate(self, conv: HGATConv, edges: Neighbourhoods, z: Tensor) -> Tensor:
        """With ``residual``, a node's own message is added once more, or its many neighbours would drown it."""
        result = conv.aggregate(edges, z)
        return result + z.index_select(0, edges.own) if self.residual else result

    def messages(self, field: ReceptiveField) -> list[Tensor]:
        """The projected features of each layer's sources."""
        found = [torch.cat(list(map(self._project, field.inputs, self.convs[0].weights)))]
        for (conv, after), (edges, later) in zip(pairwise(self.convs), pairwise(field.layers), strict=True):
            hidden = dropout(self._aggregate(conv, edges, found[-1]), self.dropout * self.training, relu=True)
            found.append(torch.cat(list(map(torch.matmul, hidden.split(later.counts), after.weights))))
        return found

    def forward(self, field: ReceptiveField) -> Tensor:
        """The logits of the field's last targets."""
        return self._aggregate(self.convs[-1], field.layers[-1], self.messages(field)[-1])
