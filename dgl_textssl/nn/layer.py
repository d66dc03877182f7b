"""Sparse structure learning as one DGL layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from .joint import JointConv
from .schema import Features, Graph, Relation, breaks_compile
from .selector import SAMPLER_SETTINGS, TOPK_SETTINGS, EdgeSelector
from .structure import Structure

# The layer's arguments that its halves take, and hold as attributes.
SHARED = ("node_type", "static_types", "learned_type", "weight_field", "backend")
SETTINGS = {
    "selector": ("k", "temperature", "group_field", *TOPK_SETTINGS, *SAMPLER_SETTINGS, *SHARED),
    "conv": ("in_feats", "out_feats", "activation", *SHARED),
}


class LayerOutput(NamedTuple):
    graph: Graph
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
        ``dgl.add_self_loop``, PyG's ``to_dgl`` and most other transforms drop a batch's sizes. The batch then looks
        like one graph, and learned edges join its members. Transform each graph before ``dgl.batch``, and bring a PyG
        batch in with :meth:`Structure.from_edge_index`. The layer itself needs no self-loops.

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
        With ``k``, the scale of the Gumbel noise on the scores in training. At about 1, a node tries unlike sources.
    metric : {"cosine", "euclidean"}
        With ``k``, what a good match is. Choose ``"euclidean"`` for coordinates.
    search : {"exact", "approximate"}
        With ``k``, as for :func:`dgl_textssl.ops.select_topk`. ``"approximate"`` is for one huge graph.
    gate : float, optional
        With ``k``, the summed weight of a node's new edges. By default it is learned, from 1. The training loss may
        mislead it where the given edges are noisy, so try 0.3, 1 and 3 on validation data.
    scorer : {"full", "diagonal"}
        With ``k``, whether the selector learns two matrices or, for wide features, two weights for each feature.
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
    learned_type : str or (str, str, str)
        The edge type that receives the new edges. It is made if the graph lacks it. With ``k``, ``(source, name,
        target)`` may join two node types. The given edges are then those into ``target`` from either type.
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
        noise: float = 0.0,
        metric: str = "cosine",
        search: str = "exact",
        gate: float | None = None,
        scorer: str = "full",
        score_feats: int | None = None,
        negative_slope: float = 0.2,
        activation: Callable[[Tensor], Tensor] | None = torch.relu,
        node_type: str | None = None,
        static_types: str | Sequence[str] | None = None,
        learned_type: str | Relation = "inter",
        group_field: str | None = None,
        weight_field: str | None = None,
        backend: str = "auto",
        sampler: str = "auto",
    ) -> None:
        super().__init__()
        given = locals()
        selector, conv = ({name: given[name] for name in names} for names in SETTINGS.values())
        self.selector = EdgeSelector(in_feats if score_feats is None else score_feats, scorer=scorer, **selector)
        self.conv = JointConv(**conv)

    def __getattr__(self, name: str) -> Any:
        if name in SETTINGS["selector"]:
            return getattr(self.selector, name)
        return getattr(self.conv, name) if name in SETTINGS["conv"] else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        halves = [getattr(self, half) for half, names in SETTINGS.items() if name in names]
        for holder in halves or [super()]:
            holder.__setattr__(name, value)

    def reset_parameters(self) -> None:
        self.selector.reset_parameters()
        self.conv.reset_parameters()

    def forward(
        self,
        graph: Graph,
        feat: Features,
        seed: int | Tensor | None = None,
        *,
        score_feat: Features | None = None,
        regularise: bool = True,
    ) -> LayerOutput:
        """Learn edges and update the features.

        Parameters
        ----------
        graph : DGLGraph or Structure
            Plain or heterogeneous, batched or not. It is left as it is.
        feat : Tensor or dict
            ``[N, in_feats]``, a row for each node of ``node_type``. Between two node types, that for each by name.
        seed : int or Tensor, optional
            Fixes the noise: one int, or one for each graph.
        score_feat : Tensor or dict, optional
            ``[N, score_feats]``: what the edges are chosen on, in place of ``feat``.
        regularise : bool
            Without it ``reg_loss`` is 0, which saves computing it.

        Returns
        -------
        graph : DGLGraph or Structure
            A new heterograph, or a new ``Structure``, with the learned edges. Pass it to the next layer.
        feat : Tensor
            ``[N, out_feats]``. Between two node types, these are the target's.
        reg_loss : Tensor
            Eq. 12 as a mean over the static edges. Add a multiple of it to the loss, or ignore it. With ``k`` it is 0.
        """
        if breaks_compile(graph):
            return torch.compiler.disable(self.forward)(graph, feat, seed, score_feat=score_feat, regularise=regularise)
        selector, conv = self.selector, self.conv
        scored, width = feat if score_feat is None else score_feat, selector.in_feats
        fits = isinstance(score_feat, Mapping) or getattr(score_feat, "shape", ())[1:] == (width,)
        if not fits and (score_feat is not None or width != conv.in_feats):
            raise InputError(f"Pass score_feat= with {width} columns, or build the layer with another score_feats=.")
        if isinstance(graph, Structure) or self._halves_need_graphs():
            graph, reg_loss = selector(graph, scored, seed, regularise=regularise)
            return LayerOutput(graph, conv(graph, feat), reg_loss)

        schema = selector.schema
        structure, scored = schema.read(graph, scored, width, rewritten=True)
        feat = scored if score_feat is None else schema.features(graph, feat, conv.in_feats)
        structure, reg_loss = selector(structure, scored, seed, regularise=regularise)
        written = selector.write(graph, structure)
        if len(structure.learned.src) > len(structure.choices[-1].score) and graph.device == feat.device:
            # Writing merged old and new edges. A gradient with respect to the graph's weights must pass through those.
            structure = replace(structure, learned=schema.edges(written, [schema.locate(written)[2]]))
        return LayerOutput(written, conv(structure, feat), reg_loss)

    def _halves_need_graphs(self) -> bool:
        """Whether a user's code or names stand between the halves, which then each get a DGL graph."""
        selector, conv = self.selector, self.conv
        if type(selector).forward is not EdgeSelector.forward or type(conv).forward is not JointConv.forward:
            return True
        hooked = any(half._forward_hooks or half._forward_pre_hooks for half in (selector, conv))
        return hooked or replace(selector.schema, group_field=None) != conv.schema
