"""Sparse structure learning as one DGL layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from .joint import JointConv
from .selector import NOISE, EdgeSelector
from .structure import Structure

if TYPE_CHECKING:
    from dgl import DGLGraph

_SHARED = ("node_type", "static_types", "learned_type", "weight_field", "backend")
# Each setting of the layer, and the halves that hold it.
_OWNERS = {
    **dict.fromkeys(
        ("k", "noise", "temperature", "threshold", "negative_slope", "group_field", "sampler"), ("selector",)
    ),
    **dict.fromkeys(("in_feats", "out_feats", "activation"), ("conv",)),
    **dict.fromkeys(_SHARED, ("selector", "conv")),
}


class LayerOutput(NamedTuple):
    graph: DGLGraph
    feat: Tensor
    reg_loss: Tensor


class SparseStructureLayer(nn.Module):
    """Select new edges (:class:`EdgeSelector`), then pass messages over all edges (:class:`JointConv`).

    With ``k``, each node gains edges from its k best matches, and ``eval()`` uses no noise. Without ``k``, the layer
    is that of Piao et al., "Sparse Structure Learning via Graph Neural Networks for Inductive Document
    Classification", AAAI 2022, Eq. 5-12. In ``eval()`` it then still samples, from a hash of each graph. Either way
    a graph gets the same edges in any batch. The layer computes on the features' device, wherever the graph is.

    Settings are attributes that may change between calls, as in ``layer.temperature = 0.2``.

    .. warning::
        ``dgl.add_self_loop``, ``dgl.add_edges`` and other DGL transforms drop a batch's sizes. The batch then looks
        like one graph, and learned edges join its members. Transform each graph before ``dgl.batch``.
        The layer itself needs no self-loops.

    Parameters
    ----------
    in_feats, out_feats : int
        Sizes of a node's features before and after.
    temperature : float
        With ``k``, it divides the scores. Without, it is the Gumbel-softmax's tau.
    threshold : float
        Without ``k``, the paper's T. At 0.5 a node gains at most one edge on average, at 1 none, at 0 all.
    k : int, optional
        The number of new in-edges for each node. Leave it out for the paper's sampler.
    noise : float
        With ``k``, the scale of the Gumbel noise on the scores in training, which lets a node try other sources.
    score_feats : int, optional
        The size of ``score_feat``, where that differs from ``in_feats``.
    negative_slope : float
        Without ``k``, the slope of Eq. 8's LeakyReLU, between 0 and 1.
    activation : callable or None
        Eq. 5's phi.
    node_type : str, optional
        The nodes to work on. By default the graph's only type, or else ``"word"``.
    static_types : str or list of str, optional
        The given edges. By default every other type that joins ``node_type`` to itself.
    learned_type : str
        The edge type that receives the new edges. It is made if the graph lacks it.
    group_field : str, optional
        An integer node field; edges are learned only between groups. By default ``"sentence"`` or
        ``"group"`` where the graph has one. Without it each node is its own group.
    weight_field : str, optional
        The edge field that holds weights. By default ``"weight"``, or 1 where that is missing.
    backend, sampler : str
        As for :func:`dgl_textssl.ops.select_edges`.

    Examples
    --------
    >>> graph = document_graph("Oil rose. Exxon bid for a rival.")
    >>> layer = SparseStructureLayer(300, 96, k=4)
    >>> graph, feat, reg_loss = layer(graph, torch.randn(graph.num_nodes(), 300))
    >>> feat.shape
    torch.Size([7, 96])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        temperature: float = 0.5,
        threshold: float = 0.5,
        *,
        k: int | None = None,
        noise: float = NOISE,
        score_feats: int | None = None,
        negative_slope: float = 0.2,
        activation: Callable[[Tensor], Tensor] | None = torch.relu,
        node_type: str | None = None,
        static_types: str | Sequence[str] | None = None,
        learned_type: str = "inter",
        group_field: str | None = None,
        weight_field: str | None = None,
        backend: str = "auto",
        sampler: str = "auto",
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {
            "node_type": node_type,
            "static_types": static_types,
            "learned_type": learned_type,
            "weight_field": weight_field,
            "backend": backend,
        }
        self.selector = EdgeSelector(
            in_feats if score_feats is None else score_feats,
            temperature,
            threshold,
            k=k,
            noise=noise,
            negative_slope=negative_slope,
            group_field=group_field,
            sampler=sampler,
            **shared,
        )
        self.conv = JointConv(in_feats, out_feats, activation=activation, **shared)

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(self, _OWNERS[name][0]), name) if name in _OWNERS else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        halves = [self._modules.get(owner) for owner in _OWNERS.get(name, ())]
        if not halves or None in halves:
            super().__setattr__(name, value)
            return
        for half in halves:
            setattr(half, name, value)

    def reset_parameters(self) -> None:
        self.selector.reset_parameters()
        self.conv.reset_parameters()

    def forward(
        self,
        graph: DGLGraph,
        feat: Tensor,
        seed: int | Tensor | None = None,
        *,
        score_feat: Tensor | None = None,
        regularise: bool = True,
    ) -> LayerOutput:
        """Learn edges and update the features.

        Parameters
        ----------
        graph : DGLGraph
            Plain or heterogeneous, batched or not. It is left as it is.
        feat : Tensor
            ``[N, in_feats]``, a row for each node of ``node_type``.
        seed : int or Tensor, optional
            Fixes the noise: one int, or one for each graph.
        score_feat : Tensor, optional
            ``[N, score_feats]``: what the edges are chosen on, in place of ``feat``.
        regularise : bool
            Without it ``reg_loss`` is 0, which saves computing it.

        Returns
        -------
        graph : DGLGraph
            A new heterograph with the learned edges. Pass it to the next layer.
        feat : Tensor
            ``[N, out_feats]``.
        reg_loss : Tensor
            Eq. 12 as a mean over the static edges. Add a multiple of it to the loss, or ignore it. With ``k`` it is 0.
        """
        if torch.compiler.is_compiling():  # DGL graphs cannot be traced
            return torch.compiler.disable(self.forward)(graph, feat, seed, score_feat=score_feat, regularise=regularise)
        scored, width = feat if score_feat is None else score_feat, self.selector.in_feats
        if (score_feat is not None or width != self.conv.in_feats) and getattr(score_feat, "shape", ())[1:] != (width,):
            raise InputError(f"Pass score_feat= with {width} columns, or build the layer with another score_feats=.")
        if isinstance(graph, Structure) or self._halves_need_graphs():
            graph, reg_loss = self.selector(graph, scored, seed, regularise=regularise)
            return LayerOutput(graph, self.conv(graph, feat), reg_loss)
        schema = self.selector.schema
        structure = schema.read(graph, scored, width, rewritten=True)
        structure, reg_loss = self.selector(structure, scored, seed, regularise=regularise)
        graph = self.selector.write(graph, structure)
        if len(structure.learned.src) > len(structure.choices[-1].score) and graph.device == feat.device:
            # Writing merged old and new edges. A gradient with respect to the graph's weights must pass through those.
            structure = replace(structure, learned=schema.edges(graph, [schema.locate(graph)[2]]))
        return LayerOutput(graph, self.conv(structure, feat), reg_loss)

    def _halves_need_graphs(self) -> bool:
        """Whether a user's code or names stand between the halves, which then each get a DGL graph."""
        selector, conv = self.selector, self.conv
        if type(selector).forward is not EdgeSelector.forward or type(conv).forward is not JointConv.forward:
            return True
        hooked = any(half._forward_hooks or half._forward_pre_hooks for half in (selector, conv))
        return hooked or replace(selector.schema, group_field=None) != conv.schema
