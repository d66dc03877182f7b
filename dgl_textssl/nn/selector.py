"""The layer's first half: choosing edges, by top-k or with the paper's sampler (Eq. 8-12)."""

import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..ops import topk
from ..ops.arguments import BACKENDS, SEARCHES, read_choice, read_number
from ..ops.entropy import mean_entropy
from ..ops.scores import attention_terms, directions
from ..ops.threshold import SKIP_FROM, Settings, edge_capacity, sample
from ..ops.threshold.problem import MIN_TEMPERATURE, NEVER_SKIP, SAMPLERS, skip_from_for
from .checkpointing import in_reentrant_checkpoint, refuse_gradient
from .schema import Features, Graph, Relation, Schema, SchemaModule, breaks_compile
from .standardise import standardised
from .structure import Choice, Edges, Structure, under_autocast

# The settings that only one selector reads, with their defaults.
SAMPLER_SETTINGS = {"threshold": 0.5, "negative_slope": 0.2, "sampler": "auto"}
TOPK_SETTINGS = {"noise": 0.0, "metric": "cosine", "search": "exact", "gate": None}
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
    centred and scaled to a mean squared length of 1, outliers aside, so that their origin and unit do not matter.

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
    _calls_without_gradient: int | None = 0  # None once a gradient has come

    def __init__(
        self,
        in_feats: int,
        temperature: float = 0.5,
        threshold: float = 0.5,
        *,
        k: int | None = None,
        noise: float = 0.0,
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
        if state.setdefault("k", None) is None:  # these have no effect on the sampler, and must be at their defaults
            state |= TOPK_SETTINGS
        super().__setstate__(TOPK_SETTINGS | state)

    def extra_repr(self) -> str:
        names = ["threshold"] if self.k is None else ["k", *TOPK_SETTINGS]
        return ", ".join([str(self.in_feats), *(f"{name}={getattr(self, name)!r}" for name in ("temperature", *names))])

    def forward(
        self, graph: Graph, feat: Features, seed: int | Tensor | None = None, *, regularise: bool = True
    ) -> SelectorOutput:
        """Return the graph with its new edges, and the regulariser. The arguments are the layer's."""
        if breaks_compile(graph):
            return torch.compiler.disable(self.forward)(graph, feat, seed, regularise=regularise)
        self._check_settings()  # they may have been set since the last call
        if hasattr(self, "attention") != (self.k is None):
            raise InputError("The two selectors have different parameters. To turn k on or off, build a new layer.")
        if self.k is not None and self.gate is None and not hasattr(self, "log_gate"):
            raise InputError("This layer was built with a fixed gate. To learn the gate, build a new layer.")
        structure, feat = self.schema.read(graph, feat, self.in_feats, rewritten=True)
        if torch.compiler.is_compiling():  # no shape may depend on a value
            structure = replace(structure, padded=True)
        mixed = under_autocast()
        with torch.autocast(feat.device.type, enabled=False) if mixed else nullcontext():
            feat = feat if feat.dtype == torch.float64 else feat.float()
            if self.k is None:
                choice, reg_loss = self._sample(structure, feat, seed, regularise, mixed)
            else:
                choice, reg_loss = self._take_best(structure, feat, seed, self.k, mixed), feat.new_zeros(())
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
        read_number("temperature", self.temperature, MIN_TEMPERATURE, math.inf)
        read_number("threshold", self.threshold, 0, 1)
        read_number("negative_slope", self.negative_slope, 0, 1)
        read_number("noise", self.noise, 0, topk.MAX_NOISE)
        read_choice("metric", self.metric, ("cosine", "euclidean"))
        gate = self.gate
        if gate is not None and (isinstance(gate, bool) or not isinstance(gate, Real) or not 0 <= gate < math.inf):
            raise InputError(f"gate must be a finite number of 0 or more, or None to learn it; got {gate!r}.")
        read_choice("search", self.search, SEARCHES)
        read_choice("sampler", self.sampler, SAMPLERS)
        read_choice("backend", self.backend, BACKENDS)
        if k is None and self.schema.two_types:
            raise InputError("The paper's sampler works within one node type. Give k to learn edges between two.")
        for name, default in (TOPK_SETTINGS if k is None else SAMPLER_SETTINGS).items():
            if getattr(self, name) != default:
                raise InputError(
                    f"{name} has no effect {'without' if k is None else 'with'} k. Leave it at {default!r}."
                )

    def _take_best(self, structure: Structure, feat: Tensor, seed: Any, k: int, mixed: bool) -> Choice:
        query, key, distance = self._queries_and_keys(structure, feat)
        if (sources := structure.sources) is None:
            key_ptr, edges = None, structure.ends()
        else:
            key = key.index_select(0, sources.nodes)
            key_ptr, edges = sources.ptr, structure.ends_among(sources, len(feat))
        noise = float(self.noise) if self.training else 0.0
        spare = query.shape[1] - feat.shape[1]
        settings = topk.Settings(
            int(k), noise, self.backend, raises=False, distance=distance, search=self.search, spare=spare
        )
        select = partial(topk.select_best, query, key, structure.graph_ptr, key_ptr, structure.group, edges, seed)
        top = select(settings)
        src, score = top.index.flatten(), top.weight.flatten()
        if structure.padded:
            dst = torch.arange(feat.shape[0], device=src.device)[:, None].masked_fill(top.index < 0, -1).flatten()
        elif not score.numel() or (least := score.detach().min().item()) > 0:
            dst = torch.arange(score.numel(), device=src.device).floor_divide_(k)
        else:  # a missing source weighs 0, and after a failure all weigh NaN
            if math.isnan(least) and (not mixed or feat.isfinite().all()):
                select(settings._replace(backend="torch", raises=True))  # its error names the bad value
            present = (src >= 0).nonzero()[:, 0]
            src, dst, score = src[present], present // k, score.index_select(0, present)
        if sources is not None:
            src = nn.functional.pad(sources.nodes, (0, 1), value=-1)[src]  # -1 stays -1
        gate = self.log_gate.to(feat.dtype).exp() if self.gate is None else self.gate
        return Choice(Edges(src, dst, score * gate), score)

    def _queries_and_keys(self, structure: Structure, feat: Tensor) -> tuple[Tensor, Tensor, bool]:
        """Also whether a score is minus their squared distance, in place of their dot product."""
        maps = torch.cat([self.relation, self.weight]).to(feat.dtype)
        full = maps.dim() == 2
        if self.metric == "euclidean":
            (centred, shifted), (relation, weight) = standardised(feat, structure), maps.chunk(2)
            key = shifted + (shifted @ weight.T if full else shifted * weight)
            query = key + (centred @ relation.T if full else centred * relation)
            length = (self.log_scale.to(feat.dtype).exp() / self.temperature).sqrt()
            return query * length, key * length, True
        # For unit vectors cos = 1 - |query - key|^2 / 2, and the difference keeps the digits of a cosine near 1.
        # The classifier's own graphs have no such features, and take the dot product as its twin in C++ does.
        distance = structure.num_nodes is not None
        mapped = nn.functional.linear(feat, maps) if full else feat.repeat(1, 2) * maps
        query, key = directions(feat, mapped, self.log_scale, (0.5 if distance else 1) / self.temperature, self.backend)
        return query, key, distance

    def _sample(
        self, structure: Structure, feat: Tensor, seed: Any, regularise: bool, mixed: bool
    ) -> tuple[Choice, Tensor]:
        if seed is None and not self.training:
            seed = structure.content_seeds(feat.shape[0], from_signs(self.salt))
        query, key = attention_terms(feat, self.attention, self.weight, self.backend)
        skip_from = skip_from_for(self.sampler, self._skip_from)
        if structure.largest is not None and structure.largest < skip_from:
            skip_from = NEVER_SKIP  # or the op would launch the skip sampler's kernels for nothing
        numbers = float(self.temperature), float(self.threshold), float(self.negative_slope)
        settings = Settings(*numbers, skip_from, self.backend)
        if structure.padded:
            capacity = edge_capacity(feat.shape[0], self.temperature, self.threshold)
            settings = settings._replace(capacity=capacity, raises=False)
        select = partial(sample, query, key, structure.graph_ptr, structure.group, structure.ends(), seed)
        try:
            chosen = select(settings)
        except InputError:
            if not mixed or feat.isfinite().all():
                raise
            chosen = select(settings._replace(capacity=1, raises=False))  # a loop that weighs NaN
        if regularise:
            static = structure.static
            logit = chosen.edge_logit[: len(static.src)] if len(structure.learned.src) else chosen.edge_logit
            reg_loss = mean_entropy(logit, static.src, static.dst, self.backend)
        else:
            reg_loss = query.new_zeros(())
        weight = 1 + (chosen.prob - chosen.prob.detach())
        return Choice(Edges(chosen.src, chosen.dst, weight), chosen.score), reg_loss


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
