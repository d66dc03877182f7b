"""The layer's first half: choosing edges, by top-k or with the paper's sampler (Eq. 8-12)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..ops.entropy import mean_entropy
from ..ops.threshold import MIN_TEMPERATURE, SKIP_FROM, edge_capacity, select_edges, select_padded
from ..ops.topk import select_topk, select_topk_unchecked
from .checkpointing import in_reentrant_checkpoint, refuse_gradient
from .salt import BITS, from_signs, to_signs
from .schema import SchemaModule
from .structure import Choice, Edges, Structure

if TYPE_CHECKING:
    from dgl import DGLGraph

NOISE = 0.1
# The settings that only one selector reads, with their defaults.
SAMPLER_SETTINGS = {"threshold": 0.5, "negative_slope": 0.2, "sampler": "auto"}
TOPK_SETTINGS = {"noise": NOISE}


class SelectorOutput(NamedTuple):
    graph: DGLGraph
    reg_loss: Tensor


class EdgeSelector(SchemaModule):
    r"""Learn edges between the groups of each graph: the first half of :class:`SparseStructureLayer`.

    With ``k``, node v gains edges from the k candidates j with the highest scores:

    .. math::
        s_{vj} = \frac{c}{\tau} \cos\big((I + W + R) h_v, (I + W) h_j\big), \qquad
        e_{vj} = g \operatorname{softmax}_{j \in \text{top } k} s_{vj}

    W is ``weight``, R is ``relation``, c is ``exp(log_scale)`` and g is ``exp(log_gate)``. Untrained, this is the
    cosine nearest-neighbour graph, and weight decay draws it back there. R lets a node seek sources unlike itself,
    and g lets the network shut the new edges off.

    Without ``k``, it is the paper's sampler:

    .. math::
        s_{vj} = \operatorname{softmax}_j \operatorname{LeakyReLU}(a^\top [W h_v \| W h_j]), \qquad
        \hat p_{vj} = \operatorname{sigmoid}((\operatorname{logit} s_{vj} + g_1 - g_0) / \tau)

    An edge :math:`j \to v` is added where :math:`\hat p_{vj} > T`. It weighs 1 and has :math:`\hat p`'s gradient.

    Either selector learns only if what follows uses the edges' weights. The parameters are those of
    :class:`SparseStructureLayer`.

    Examples
    --------
    >>> graph = document_graph("Oil rose. Exxon bid for a rival.")
    >>> graph, reg_loss = EdgeSelector(8, k=2)(graph, torch.randn(graph.num_nodes(), 8))
    >>> graph.num_edges("inter")
    14
    """

    salt: Tensor
    skip_from: Tensor

    def __init__(
        self,
        in_feats: int,
        temperature: float = 0.5,
        threshold: float = 0.5,
        *,
        k: int | None = None,
        noise: float = NOISE,
        negative_slope: float = 0.2,
        node_type: str | None = None,
        static_types: str | Sequence[str] | None = None,
        learned_type: str = "inter",
        group_field: str | None = None,
        weight_field: str | None = None,
        backend: str = "auto",
        sampler: str = "auto",
    ) -> None:
        super().__init__(node_type, static_types, learned_type, group_field, weight_field)
        self.in_feats, self.temperature, self.threshold, self.k, self.noise = in_feats, temperature, threshold, k, noise
        self.negative_slope, self.backend, self.sampler = negative_slope, backend, sampler
        self._check_settings()
        self.weight = nn.Parameter(torch.empty(in_feats, in_feats))
        if k is None:
            self.attention = nn.Parameter(torch.empty(2, in_feats))
            # A state_dict must carry all that decides the edges in eval(). These are floats, as averaging expects.
            self.register_buffer("salt", torch.empty(BITS))
            self.register_buffer("skip_from", torch.empty(()))
        else:
            self.relation = nn.Parameter(torch.empty(in_feats, in_feats))
            self.log_scale, self.log_gate = nn.Parameter(torch.empty(())), nn.Parameter(torch.empty(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.k is None:
            nn.init.xavier_uniform_(self.weight)
            nn.init.xavier_uniform_(self.attention)
            self.salt.copy_(to_signs(self.salt.new_empty((), dtype=torch.int64).random_()))
            self.skip_from.fill_(SKIP_FROM)
            self._skip_from = SKIP_FROM  # a copy on the host, since reading the buffer would wait for the GPU
        else:
            nn.init.eye_(self.weight)  # zeros would give the same edges, but spectral_norm divides by the weight's norm
            for parameter in self.relation, self.log_scale, self.log_gate:
                nn.init.zeros_(parameter)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        _upgrade_buffers(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if self.k is None and prefix + "skip_from" in state_dict:
            self._skip_from = round(float(state_dict[prefix + "skip_from"]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        _upgrade_buffers(state["_buffers"], "")
        super().__setstate__({"k": None, **TOPK_SETTINGS, **state})

    def extra_repr(self) -> str:
        own = f"threshold={self.threshold}" if self.k is None else f"k={self.k}, noise={self.noise}"
        return f"{self.in_feats}, temperature={self.temperature}, {own}"

    def forward(
        self, graph: DGLGraph, feat: Tensor, seed: int | Tensor | None = None, *, regularise: bool = True
    ) -> SelectorOutput:
        """Return the graph with its new edges, and the regulariser. The arguments are the layer's."""
        if torch.compiler.is_compiling():  # DGL graphs cannot be traced
            return torch.compiler.disable(self.forward)(graph, feat, seed, regularise=regularise)
        self._check_settings()  # they may have been set since the last call
        if hasattr(self, "attention") != (self.k is None):
            raise InputError("The two selectors have different parameters. To turn k on or off, build a new layer.")
        structure = self.schema.read(graph, feat, self.in_feats, rewritten=True)
        with torch.autocast(feat.device.type, enabled=False):
            feat = feat if feat.dtype == torch.float64 else feat.float()
            if self.k is None:
                choice, reg_loss = self._sample(structure, feat, seed, regularise)
            else:
                choice, reg_loss = self._take_best(structure, feat, seed, self.k), feat.new_zeros(())
        return SelectorOutput(self.write(graph, structure.with_choice(choice)), reg_loss)

    def write(self, graph: DGLGraph | Structure, structure: Structure) -> DGLGraph | Structure:
        """The ``structure`` that this selector made, in the form of the caller's ``graph``."""
        if isinstance(graph, Structure):
            return structure
        schema = self.schema
        graph = schema.write(graph, structure)
        if self.training and in_reentrant_checkpoint():
            data = graph.edges[schema.locate(graph)[2]].data
            data.update({field: refuse_gradient(data[field]) for field in schema.weight_fields})
        return graph

    def _check_settings(self) -> None:
        k = self.k
        if k is not None and (not isinstance(k, Integral) or isinstance(k, bool) or k < 1):
            raise InputError(f"k must be a whole number of 1 or more, or None for the paper's sampler; got {k!r}.")
        if not MIN_TEMPERATURE <= self.temperature < math.inf:
            raise InputError(f"temperature must be at least {MIN_TEMPERATURE}, such as 0.5; got {self.temperature}.")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must lie between 0 (every edge) and 1 (none); got {self.threshold}.")
        if not 0 <= self.noise < math.inf:
            raise InputError(f"noise must be a finite number of 0 or more, such as {NOISE}; got {self.noise}.")
        for name, default in (TOPK_SETTINGS if k is None else SAMPLER_SETTINGS).items():
            if getattr(self, name) != default:
                raise InputError(
                    f"{name} has no effect {'without' if k is None else 'with'} k. Leave it at {default!r}."
                )

    def _take_best(self, structure: Structure, feat: Tensor, seed: Any, k: int) -> Choice:
        weight, relation = self.weight.to(feat.dtype), self.relation.to(feat.dtype)
        both = feat @ torch.cat([weight + relation, weight]).T
        query, key = _unit_rows(both.unflatten(1, (2, -1)) + feat[:, None]).unbind(1)
        query = query * (self.log_scale.to(feat.dtype).exp() / self.temperature)
        problem = query, key, structure.graph_ptr, k
        options: dict[str, Any] = {"group": structure.group, "edges": structure.ends(), "seed": seed}
        # Unchecked, since the checked kernel answers a NaN with an assertion that ends the process's use of CUDA.
        top = select_topk_unchecked(*problem, noise=self.noise * self.training, backend=self.backend, **options)
        if structure.padded:
            dst = torch.arange(len(feat), device=feat.device)[:, None].masked_fill(top.index < 0, -1)
            src, dst, score = top.index.flatten(), dst.flatten(), top.weight.flatten()
        else:
            present = top.index + top.weight >= 0  # neither a missing source (-1) nor a failure (NaN)
            dst, rank = present.nonzero(as_tuple=True)
            if not len(dst) and top.weight.isnan().any():
                select_topk(*problem, backend="torch", **options)  # raises on the host, and names the bad value
            src, score = top.index[dst, rank], top.weight[dst, rank]
        return Choice(Edges(src, dst, score * self.log_gate.to(feat.dtype).exp()), score)

    def _sample(self, structure: Structure, feat: Tensor, seed: Any, regularise: bool) -> tuple[Choice, Tensor]:
        if seed is None and not self.training:
            seed = structure.content_seeds(len(feat), from_signs(self.salt))
        # a . [W h_v || W h_j] = (a_1 W) h_v + (a_2 W) h_j: one [N, 2] product, with no W h in memory.
        query, key = ((self.attention.to(feat.dtype) @ self.weight.to(feat.dtype)) @ feat.T).unbind()
        # The op launches the skip sampler's kernels unless it is told that no graph is large enough for them.
        small = structure.largest is not None and structure.largest < self._skip_from
        options: dict[str, Any] = {
            "group": structure.group,
            "edges": structure.ends(),
            "temperature": self.temperature,
            "threshold": self.threshold,
            "negative_slope": self.negative_slope,
            "seed": seed,
            "backend": self.backend,
            "skip_from": len(feat) + 1 if small else self._skip_from,
        }
        if structure.padded:
            capacity = edge_capacity(len(feat), self.temperature, self.threshold)
            chosen = select_padded(query, key, structure.graph_ptr, capacity=capacity, **options)
        else:
            chosen = select_edges(query, key, structure.graph_ptr, sampler=self.sampler, **options)
        if regularise:
            static = structure.static
            logit = chosen.edge_logit[: len(static.src)] if len(structure.learned.src) else chosen.edge_logit
            reg_loss = mean_entropy(logit, static.src, static.dst, self.backend)
        else:
            reg_loss = query.new_zeros(())
        weight = 1 + (chosen.prob - chosen.prob.detach())
        return Choice(Edges(chosen.src.long(), chosen.dst.long(), weight), chosen.score), reg_loss


def _unit_rows(vectors: Tensor) -> Tensor:
    """Scale to length 1. A row of zeros gets no gradient, where ``normalize`` would give it one of 1e12."""
    squares = vectors.square().sum(-1, keepdim=True)
    return vectors * torch.threshold(squares, 0, torch.inf).rsqrt()


def _upgrade_buffers(tensors: dict[str, Any], prefix: str) -> None:
    """The first release saved ``salt`` and ``skip_from`` as one int64 each."""
    if isinstance(old := tensors.get(prefix + "salt"), Tensor) and not old.dim():
        tensors[prefix + "salt"] = to_signs(old)
    if isinstance(old := tensors.get(prefix + "skip_from"), Tensor) and not old.is_floating_point():
        tensors[prefix + "skip_from"] = old.float()
