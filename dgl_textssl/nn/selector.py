"""The layer's first half: choosing edges, by top-k or with the paper's sampler (Eq. 8-12)."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..ops.arguments import SEARCHES, read_choice
from ..ops.entropy import mean_entropy
from ..ops.threshold import MIN_TEMPERATURE, SKIP_FROM, edge_capacity, select_edges, select_padded
from ..ops.topk import TopK, select_best, select_nearest
from .checkpointing import in_reentrant_checkpoint, refuse_gradient
from .schema import Features, Graph, Relation, Schema, SchemaModule
from .structure import Choice, Edges, Structure

NOISE = 0.1
# The settings that only one selector reads, with their defaults.
SAMPLER_SETTINGS = {"threshold": 0.5, "negative_slope": 0.2, "sampler": "auto"}
TOPK_SETTINGS = {"noise": NOISE, "metric": "cosine", "search": "exact", "gate": None}
SALT_BITS = 64
PATIENCE = 50  # training calls without a gradient, after which the selector warns


class SelectorOutput(NamedTuple):
    graph: Graph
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

    With ``metric="euclidean"``, minus the squared distance takes the cosine's place. Each graph's features are first
    centred and scaled to a mean squared length of 1, so that their origin and their unit do not matter.

    Without ``k``, it is the paper's sampler:

    .. math::
        s_{vj} = \operatorname{softmax}_j \operatorname{LeakyReLU}(a^\top [W h_v \| W h_j]), \qquad
        \hat p_{vj} = \operatorname{sigmoid}((\operatorname{logit} s_{vj} + g_1 - g_0) / \tau)

    An edge :math:`j \to v` is added where :math:`\hat p_{vj} > T`. It weighs 1 and has :math:`\hat p`'s gradient.

    The parameters are those of :class:`SparseStructureLayer`.

    .. warning::
        A selector learns only through its edges' weights. Pass them to what follows, as ``edge_weight=``.

    Examples
    --------
    >>> graph = document_graph("Oil rose. Exxon bid for a rival.")
    >>> graph, reg_loss = EdgeSelector(8, k=2)(graph, torch.randn(graph.num_nodes(), 8))
    >>> graph.num_edges("inter")
    14
    """

    salt: Tensor
    skip_from: Tensor
    _first_call = True
    _calls_without_gradient: int | None = 0  # None once a gradient has come

    def __init__(
        self,
        in_feats: int,
        temperature: float = 0.5,
        threshold: float = 0.5,
        *,
        k: int | None = None,
        noise: float = NOISE,
        metric: str = "cosine",
        search: str = "exact",
        gate: float | None = None,
        scorer: str = "full",
        negative_slope: float = 0.2,
        node_type: str | None = None,
        static_types: str | Sequence[str] | None = None,
        learned_type: str | Relation = "inter",
        group_field: str | None = None,
        weight_field: str | None = None,
        backend: str = "auto",
        sampler: str = "auto",
    ) -> None:
        super().__init__(Schema(node_type, static_types, learned_type, group_field, weight_field))
        self.in_feats, self.temperature, self.backend = in_feats, temperature, backend
        self.threshold, self.negative_slope, self.sampler = threshold, negative_slope, sampler
        self.k, self.noise, self.metric, self.search, self.gate = k, noise, metric, search, gate
        self._check_settings()
        if scorer != "full" and (scorer != "diagonal" or k is None):
            raise InputError(f"scorer must be 'full', or with k 'diagonal'; got {scorer!r}.")
        shape = (in_feats, in_feats) if scorer == "full" else (in_feats,)
        self.weight = nn.Parameter(torch.empty(shape))
        if k is None:
            self.attention = nn.Parameter(torch.empty(2, in_feats))
            # A state_dict must carry all that decides the edges in eval(). These are floats, as averaging expects.
            self.register_buffer("salt", torch.empty(SALT_BITS))
            self.register_buffer("skip_from", torch.empty(()))
        else:
            self.relation = nn.Parameter(torch.empty(shape))
            self.log_scale = nn.Parameter(torch.empty(()))
            if gate is None:
                self.log_gate = nn.Parameter(torch.empty(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.k is None:
            nn.init.xavier_uniform_(self.weight)
            nn.init.xavier_uniform_(self.attention)
            self.salt.copy_(to_signs(self.salt.new_empty((), dtype=torch.int64).random_()))
            self.skip_from.fill_(SKIP_FROM)
            self._skip_from = SKIP_FROM  # a copy on the host, since reading the buffer would wait for the GPU
            return
        # Zeros would give the same edges, but spectral_norm divides by the weight's norm.
        (nn.init.eye_ if self.weight.dim() == 2 else nn.init.ones_)(self.weight)
        for name in "relation", "log_scale", "log_gate":
            if hasattr(self, name):
                nn.init.zeros_(getattr(self, name))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        _upgrade_buffers(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if self.k is None and prefix + "skip_from" in state_dict:
            self._skip_from = round(float(state_dict[prefix + "skip_from"]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        _upgrade_buffers(state["_buffers"], "")
        super().__setstate__({"k": None, **TOPK_SETTINGS, **state})

    def extra_repr(self) -> str:
        names = ["threshold"] if self.k is None else ["k", *TOPK_SETTINGS]
        return ", ".join([str(self.in_feats), *(f"{name}={getattr(self, name)!r}" for name in ("temperature", *names))])

    def forward(
        self, graph: Graph, feat: Features, seed: int | Tensor | None = None, *, regularise: bool = True
    ) -> SelectorOutput:
        """Return the graph with its new edges, and the regulariser. The arguments are the layer's."""
        if torch.compiler.is_dynamo_compiling():  # DGL graphs cannot be traced
            return torch.compiler.disable(self.forward)(graph, feat, seed, regularise=regularise)
        self._check_settings()  # they may have been set since the last call
        if hasattr(self, "attention") != (self.k is None):
            raise InputError("The two selectors have different parameters. To turn k on or off, build a new layer.")
        if self.k is not None and self.gate is None and not hasattr(self, "log_gate"):
            raise InputError("This layer was built with a fixed gate. To learn the gate, build a new layer.")
        structure, feat = self.schema.read(graph, feat, self.in_feats, rewritten=True)
        with torch.autocast(feat.device.type, enabled=False):
            feat = feat if feat.dtype == torch.float64 else feat.float()
            if self.k is None:
                choice, reg_loss = self._sample(structure, feat, seed, regularise)
            else:
                choice, reg_loss = self._take_best(structure, feat, seed, self.k), feat.new_zeros(())
        if self.training and not structure.padded and structure.num_nodes:
            self._expect_gradient(choice.edges.weight)
        return SelectorOutput(self.write(graph, structure.with_choice(choice)), reg_loss)

    def write(self, graph: Graph, structure: Structure) -> Graph:
        """The ``structure`` that this selector made, in the form of the caller's ``graph``."""
        cut_off = self.training and in_reentrant_checkpoint()
        if isinstance(graph, Structure):
            src, dst, weight = structure.learned
            return replace(structure, learned=Edges(src, dst, refuse_gradient(weight))) if cut_off else structure
        schema = self.schema
        graph = schema.write(graph, structure)
        if cut_off:
            data = graph.edges[schema.locate(graph)[2]].data
            data.update({field: refuse_gradient(data[field]) for field in schema.weight_fields})
        return graph

    def _expect_gradient(self, weight: Tensor) -> None:
        if self._calls_without_gradient is None or not weight.requires_grad:
            return
        weight.register_hook(lambda _: setattr(self, "_calls_without_gradient", None))
        self._calls_without_gradient += 1
        if self._calls_without_gradient == PATIENCE and any(each.requires_grad for each in self.parameters()):
            warnings.warn(
                f"No gradient has reached the learned edges' weights in {PATIENCE} training calls, so the selector is "
                "not learning. Pass the weights to the next convolution, or call selector.requires_grad_(False).",
                RuntimeWarning,
                stacklevel=2,
            )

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
        read_choice("metric", self.metric, ("cosine", "euclidean"))
        gate = self.gate
        if gate is not None and (isinstance(gate, bool) or not isinstance(gate, Real) or not 0 <= gate < math.inf):
            raise InputError(f"gate must be a finite number of 0 or more, or None to learn it; got {gate!r}.")
        read_choice("search", self.search, SEARCHES)
        if k is None and self.schema.two_types:
            raise InputError("The paper's sampler works within one node type. Give k to learn edges between two.")
        for name, default in (TOPK_SETTINGS if k is None else SAMPLER_SETTINGS).items():
            if getattr(self, name) != default:
                raise InputError(
                    f"{name} has no effect {'without' if k is None else 'with'} k. Leave it at {default!r}."
                )

    def _take_best(self, structure: Structure, feat: Tensor, seed: Any, k: int) -> Choice:
        scale = self.log_scale.to(feat.dtype).exp() / self.temperature
        options: dict[str, Any] = {"group": structure.group, "seed": seed, "search": self.search}
        if self.metric == "cosine":
            query, key = _unit_rows(self._project(feat)).unbind(1)
            query = query * scale
            select: Callable[..., TopK] = select_best
            if self._first_call and not structure.padded and (structure.num_nodes or 0) > k + 1:
                self._first_call = False
                _warn_if_parallel(key)
        else:
            query, key = self._project(_standardised(feat, structure)).unbind(1)
            select = partial(select_nearest, scale=scale)
        if (sources := structure.sources) is None:
            options["edges"] = structure.ends()
        else:
            key = key.index_select(0, sources.nodes)
            options |= {"key_ptr": sources.ptr, "edges": structure.ends_among(sources, len(feat))}
        select = partial(select, query, key, structure.graph_ptr, k, **options)
        # Unchecked, since the checked kernel answers a NaN with an assertion that ends the process's use of CUDA.
        top = select(noise=self.noise if self.training else 0.0, backend=self.backend, raises=False)

        if structure.padded:
            dst = torch.arange(feat.shape[0], device=feat.device)[:, None].masked_fill(top.index < 0, -1)
            src, dst, score = top.index.flatten(), dst.flatten(), top.weight.flatten()
        else:
            present = top.index + top.weight >= 0  # neither a missing source (-1) nor a failure (NaN)
            dst, rank = present.nonzero(as_tuple=True)
            if not len(dst) and top.weight.isnan().any():
                select(backend="torch")  # raises on the host, and names the bad value
            src, score = top.index[dst, rank], top.weight[dst, rank]
        if sources is not None:
            src = nn.functional.pad(sources.nodes, (0, 1), value=-1)[src]  # -1 stays -1
        gate = self.log_gate.to(feat.dtype).exp() if self.gate is None else self.gate
        return Choice(Edges(src, dst, score * gate), score)

    def _project(self, feat: Tensor) -> Tensor:
        """``[N, 2, in_feats]``: each node as a query and as a key."""
        weight, relation = self.weight.to(feat.dtype), self.relation.to(feat.dtype)
        if weight.dim() == 1:
            return feat[:, None] * (1 + torch.stack([weight + relation, weight]))
        return (feat @ torch.cat([weight + relation, weight]).T).unflatten(1, (2, -1)) + feat[:, None]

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
        return Choice(Edges(chosen.src, chosen.dst, _StraightThrough.apply(chosen.prob)), chosen.score), reg_loss


class _StraightThrough(torch.autograd.Function):
    """``1 + (prob - prob.detach())`` in one launch. A NaN stays NaN."""

    @staticmethod
    def forward(ctx: Any, prob: Tensor) -> Tensor:
        return prob.clamp(1, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def _unit_rows(vectors: Tensor) -> Tensor:
    """Scale to length 1. A row of zeros gets no gradient, where ``normalize`` would give it one of 1e12."""
    squares = vectors.square().sum(-1, keepdim=True)
    return vectors * torch.threshold(squares, 0, torch.inf).rsqrt()


def _standardised(feat: Tensor, structure: Structure) -> Tensor:
    """Each graph's rows less their mean, over their root mean square distance from it."""
    owner, slots = structure.owners(feat.shape[0]), structure.graph_ptr.shape[0] + 1
    sizes = feat.new_zeros(slots).index_add(0, owner, feat.new_ones(owner.shape)).clamp(min=1)

    def means(rows: Tensor) -> Tensor:
        sums = rows.new_zeros(slots, rows.shape[1]).index_add(0, owner, rows)
        return (sums / sizes[:, None]).index_select(0, owner)

    feat = feat - means(feat.detach())
    feat = feat - means(feat)  # far from the origin, the first mean is only rough
    return feat * torch.threshold(means(feat.square().sum(1, keepdim=True)), 0, torch.inf).rsqrt()


@torch.no_grad()
def _warn_if_parallel(unit_rows: Tensor) -> None:
    if unit_rows.var(0).sum().item() < 100 * torch.finfo(unit_rows.dtype).eps:
        warnings.warn(
            "All nodes' features point almost the same way, so rounding decides which have the highest cosine. "
            "If they share a large offset, subtract their mean, or pass metric='euclidean'.",
            RuntimeWarning,
            stacklevel=2,
        )


def to_signs(salt: Tensor) -> Tensor:
    """The salt of the sampler's evaluation noise, as floats whose signs are its bits.

    Averaging checkpoints and casting a model pass every buffer through floating point, which cannot hold an int64.
    """
    return ((salt.long() >> torch.arange(SALT_BITS, device=salt.device)) & 1) * 2.0 - 1


def from_signs(signs: Tensor) -> Tensor:
    return ((signs > 0).long() << torch.arange(SALT_BITS, device=signs.device)).sum()


def _upgrade_buffers(tensors: dict[str, Any], prefix: str) -> None:
    """The first release saved ``salt`` and ``skip_from`` as one int64 each."""
    if isinstance(old := tensors.get(prefix + "salt"), Tensor) and not old.dim():
        tensors[prefix + "salt"] = to_signs(old)
    if isinstance(old := tensors.get(prefix + "skip_from"), Tensor) and not old.is_floating_point():
        tensors[prefix + "skip_from"] = old.float()
