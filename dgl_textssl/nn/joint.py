"""The layer's second half: local and global joint message passing (Eq. 5-7)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..ops.arguments import BACKENDS, read_choice
from ..ops.messages import gather_messages
from .schema import Features, Graph, Relation, Schema, SchemaModule, breaks_compile


class JointConv(SchemaModule):
    r"""Pass messages over static and learned edges: the second half of :class:`SparseStructureLayer`.

    .. math::
        h'_v = \phi(h_v W_1 + t_v W_2 + m_v W_3), \qquad
        t_v = \frac{h_v}{d_v} + \sum_{u \to v \text{ static}} \frac{e_{uv} h_u}{\sqrt{d_u d_v}}, \qquad
        m_v = \sum_{u \to v \text{ learned}} \frac{e_{uv} h_u}{\sqrt{d_u d_v}}

    :math:`d_v` is 1 plus the weighted in-degree over both kinds of edge, and has no gradient.
    The parameters are those of :class:`SparseStructureLayer`.

    Examples
    --------
    >>> graph = document_graph("Oil rose. Exxon bid for a rival.")
    >>> feat = JointConv(8, 4)(graph, torch.randn(graph.num_nodes(), 8))
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        *,
        activation: Callable[[Tensor], Tensor] | None = torch.relu,
        node_type: str | None = None,
        static_types: str | Sequence[str] | None = None,
        learned_type: str | Relation = "inter",
        weight_field: str | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__(Schema(node_type, static_types, learned_type, None, weight_field))
        read_choice("backend", backend, BACKENDS)
        self.in_feats, self.out_feats, self.activation, self.backend = in_feats, out_feats, activation, backend
        self.weight = nn.Parameter(torch.empty(3 * in_feats, out_feats))  # W1, W2 and W3, stacked for one product
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)

    def extra_repr(self) -> str:
        return f"{self.in_feats}, {self.out_feats}"

    def forward(self, graph: Graph, feat: Features) -> Tensor:
        """Turn ``[N, in_feats]`` features into ``[N, out_feats]``."""
        if breaks_compile(graph):
            return torch.compiler.disable(self.forward)(graph, feat)
        structure, feat = self.schema.read(graph, feat, self.in_feats)
        # An empty selection still passes its zero gradient on, which DistributedDataParallel waits for.
        needed = structure.learned.src.shape[0] or structure.learned.weight.requires_grad
        kinds = [structure.static, structure.learned] if needed else [structure.static]
        messages = gather_messages(feat, kinds, read_choice("backend", self.backend, BACKENDS))
        if structure.senders:
            messages = messages[: -structure.senders]
        result = messages @ (self.weight if needed else self.weight[: messages.shape[1]])
        return result if self.activation is None else self.activation(result)
