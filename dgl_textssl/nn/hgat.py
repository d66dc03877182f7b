"""Heterogeneous graph convolution with type-level and node-level attention (Hu et al., EMNLP 2019)."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._dgl import DGLGraph
from ..errors import InputError
from .hgat_edges import Neighbourhoods, node_counts, targets_come_first


def weighted_sums(table: Tensor, index: Tensor, ptr: Tensor, weight: Tensor) -> Tensor:
    """A CSR matrix times ``table``, differentiable in both, with no ``[edges, features]`` tensor in either pass."""
    if not len(index):
        return table[:0].sum(0).expand(len(ptr) - 1, -1)
    return functional.embedding_bag(index, table, ptr[:-1], mode="sum", per_sample_weights=weight.to(table.dtype))


class HGATConv(nn.Module):
    r"""HGAT's layer, for any DGL heterograph or sampled block. Time and memory are linear in the edges.

    With :math:`z_u = h_u W_{\tau(u)}`, :math:`\tilde A = M^{-1/2} (A + I) M^{-1/2}` over the edges of all types,
    and :math:`\sigma` a LeakyReLU:

    .. math::
        \alpha_{v\tau} &= \mathrm{softmax}_\tau \,
            \sigma(\mu_\tau^T [z_v \| \textstyle\sum_{u \in \tau} \tilde A_{vu} z_u]) \\
        \beta_{vu} &= \mathrm{softmax}_{u \in N(v) \cup v} \, \sigma(\nu^T \alpha_{v\tau(u)} [z_v \| z_u]) \\
        h'_v &= \phi(\textstyle\sum_u (\gamma \beta_{vu} + (1 - \gamma) \tilde A_{vu}) z_u + b)

    Parameters
    ----------
    in_feats : dict of str to int
        Each node type's number of features.
    out_feats : int
    type_attention : bool
        Without it, :math:`\alpha = 1`.
    node_attention : bool
        Without it, :math:`\beta_{vu} = \alpha_{v\tau(u)} \tilde A_{vu}`. With neither, the layer is a plain
        heterogeneous graph convolution.
    mix : float
        :math:`\gamma`. The paper's equations have 1, and its authors' code 0.1.
    negative_slope : float
    activation : callable or None
        :math:`\phi`.
    bias : bool

    Examples
    --------
    >>> graph = dgl.heterograph({("user", "buys", "item"): ([0, 1], [0, 0]), ("item", "sold", "user"): ([0], [1])})
    >>> conv = HGATConv({"user": 8, "item": 3}, 4)
    >>> conv(graph, {"user": torch.randn(2, 8), "item": torch.randn(1, 3)})["user"].shape
    torch.Size([2, 4])
    """

    def __init__(
        self,
        in_feats: Mapping[str, int],
        out_feats: int,
        *,
        type_attention: bool = True,
        node_attention: bool = True,
        mix: float = 1.0,
        negative_slope: float = 0.2,
        activation: Callable[[Tensor], Tensor] | None = torch.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(in_feats, Mapping) or not in_feats:
            raise InputError("in_feats must give each node type's number of features, as in {'user': 8, 'item': 3}.")
        if not 0 <= mix <= 1:
            raise InputError(f"mix must be from 0 to 1; got {mix!r}.")
        self.in_feats, self.out_feats = dict(in_feats), out_feats
        self.type_attention, self.node_attention = type_attention, node_attention
        self.mix, self.negative_slope, self.activation = mix, negative_slope, activation
        # By position, since a node type's name need not be a valid attribute.
        self.weights = nn.ParameterList(torch.empty(size, out_feats) for size in in_feats.values())
        self.mu = nn.Parameter(torch.empty(2, len(in_feats), out_feats)) if type_attention else None
        self.nu = nn.Parameter(torch.empty(2, out_feats)) if node_attention else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.weights:
            nn.init.xavier_uniform_(weight)
        for vectors in (self.mu, self.nu):
            if vectors is not None:
                nn.init.normal_(vectors, std=(2 * self.out_feats) ** -0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_feats}, {self.out_feats}"

    def forward(
        self, graph: DGLGraph, feat: Mapping[str, Tensor], edge_weight: Mapping[Any, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """New features for each node type of ``graph``, on the device of ``feat``.

        Parameters
        ----------
        graph : DGLGraph
            Messages follow its edges' direction. The layer adds the self-loops.
        feat : dict of str to Tensor
            ``[nodes, in_feats[type]]``, dense or sparse. For a block, those of its source nodes.
        edge_weight : dict of edge type to Tensor, optional
            The entries of :math:`A`, 1 where left out. An edge of weight 2 counts as two edges.
        """
        if torch.compiler.is_dynamo_compiling():  # DGL graphs cannot be traced
            return torch.compiler.disable(self.forward)(graph, feat, edge_weight)
        if torch.compiler.is_compiling():
            raise InputError("HGATConv needs a DGL graph, which cannot be exported. Save its state_dict instead.")
        self._check(graph, feat, edge_weight)
        projected = [
            self._project(feat[name], weight) if name in graph.ntypes else weight[:0]
            for name, weight in zip(self.in_feats, self.weights, strict=True)
        ]
        edges = Neighbourhoods.of(graph, list(self.in_feats), edge_weight, projected[0].device)
        result = self.aggregate(edges, torch.cat(projected))
        _, sizes = node_counts(graph, list(self.in_feats))
        parts = zip(self.in_feats, result.split(sizes), strict=True)
        return {name: part for name, part in parts if name in graph.ntypes}

    def _check(self, graph: DGLGraph, feat: Mapping[str, Tensor], edge_weight: Any) -> None:
        if not isinstance(feat, Mapping):
            raise InputError(f"feat must be a dict with a tensor for each of the node types {graph.ntypes}.")
        if not (edge_weight is None or isinstance(edge_weight, Mapping)):
            raise InputError(f"edge_weight must be a dict with a tensor for any of the edge types {graph.etypes}.")
        if graph.is_block and not targets_come_first(graph):
            raise InputError(
                "The layer adds self-loops, so a block's destination nodes must also be its first source nodes. "
                "Make it with dgl.to_block, and leave include_dst_in_src on."
            )
        for name, count in zip(graph.ntypes, node_counts(graph, graph.ntypes)[0], strict=True):
            if name not in self.in_feats or name not in feat:
                raise InputError(f"The graph has the node type {name!r}. Give it an entry in both in_feats and feat.")
            shape = (count, self.in_feats[name])
            if feat[name].shape != shape:
                raise InputError(f"feat[{name!r}] must have the shape {shape}; got {tuple(feat[name].shape)}.")

    @staticmethod
    def _project(feat: Tensor, weight: Tensor) -> Tensor:
        if feat.layout == torch.strided:
            return feat @ weight
        with torch.autocast(feat.device.type, enabled=False):
            return torch.sparse.mm(feat, weight)

    def aggregate(self, edges: Neighbourhoods, z: Tensor) -> Tensor:
        """The targets' outputs, from the sources' projected features ``z``."""
        with torch.autocast(z.device.type, enabled=False):
            z = z.to(torch.promote_types(z.dtype, torch.float32))  # a hub's sum needs more than half precision
            result = weighted_sums(z, edges.src, edges.ptr, self._attend(edges, z))
        result = result if self.bias is None else result + self.bias
        result = result.to(self.weights[0].dtype)
        return result if self.activation is None else self.activation(result)

    def _attend(self, edges: Neighbourhoods, z: Tensor) -> Tensor:
        """What each edge's message is multiplied by."""
        # Both scores are linear in z before the LeakyReLU, so an edge needs a few numbers of each end, not features.
        src, dst, targets, types = edges.src, edges.dst, len(edges.own), len(self.in_feats)
        weight, scale = edges.weight.to(z.dtype), edges.degree.to(z.dtype).rsqrt()
        adjacency = weight * scale[src] * scale[edges.own][dst]
        node_type = edges.node_types()
        slot = dst * types + node_type[src]
        alpha = z.new_ones(targets, types)
        if self.mu is not None:
            target_term, source_term = (z @ self.mu.flatten(0, 1).T.to(z.dtype)).split(types, dim=1)
            terms = adjacency * source_term.gather(1, node_type[:, None])[:, 0].index_select(0, src)
            pooled = z.new_zeros(targets * types).index_add(0, slot, terms).view(targets, types)
            type_score = target_term.index_select(0, edges.own) + pooled
            alpha = functional.leaky_relu(type_score, self.negative_slope).softmax(1)
        edge_alpha = alpha.flatten().index_select(0, slot)
        if self.nu is None:
            beta = edge_alpha * adjacency
        else:
            query, key = self.nu.to(z.dtype) @ z.T
            pair = query.index_select(0, edges.own[dst]) + key.index_select(0, src)
            score = functional.leaky_relu(edge_alpha * pair, self.negative_slope).masked_fill(weight == 0, -torch.inf)
            largest = z.new_zeros(targets).scatter_reduce(0, dst, score.detach(), "amax", include_self=False)
            numerator = weight * (score - largest[dst]).exp()
            beta = numerator / z.new_zeros(targets).index_add(0, dst, numerator).index_select(0, dst)
        return beta if self.mix == 1 else self.mix * beta + (1 - self.mix) * adjacency
