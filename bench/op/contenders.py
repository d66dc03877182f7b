"""The ways to compute one selection, at temperature 0.5, threshold 0.5 and slope 0.2.

A contender is built once for a workload, untimed. The rivals use that to store their masks or candidate edges,
though training would pay for those again with every batch. The kernel and the fallback prepare nothing.
A contender that is ``fixed`` pads its edges with -1 to the workload's capacity, so that a CUDA graph can hold it.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_textssl.errors import UnavailableError
from dgl_textssl.ops import SKIP_FROM, Selection, select_edges

from ..measure import true_places
from .workloads import Workload

TEMPERATURE, SLOPE, EXCLUDED = 0.5, 0.2, -1e30
MAX_PAIRS = 2**27  # a rival then needs about 4 GB


class Ours:
    stored: tuple[Tensor, ...] = ()

    def __init__(self, work: Workload, backend: str, fixed: bool = False) -> None:
        self.work, self.graph_ptr, self.seed = work, work.graph_ptr, None
        self.options: dict[str, object] = {"group": work.group, "edges": (work.src, work.dst), "backend": backend}
        if fixed:
            self.graph_ptr = work.graph_ptr.to(work.query.device)
            self.seed = work.group.new_zeros(())
            # With graph_ptr on the device, only the caller knows that no graph needs the skip sampler.
            sampler = "exhaustive" if work.sizes.max() < SKIP_FROM else "auto"
            self.options |= {"capacity": work.capacity, "seed": self.seed, "sampler": sampler}

    def __call__(self) -> Selection:
        if self.seed is not None:
            self.seed += 1
        return select_edges(self.work.query, self.work.key, self.graph_ptr, **self.options)


def _selection(src: Tensor, dst: Tensor, score: Tensor, u: Tensor) -> Selection:
    """Eq. 10, where ``score`` and ``u`` list the new edges and then the existing ones."""
    logit = (score.logit(1e-12) - u.logit(1e-12)) / TEMPERATURE
    return Selection(src, dst, score[: len(src)], logit[: len(src)].sigmoid(), logit[len(src) :])


def _check_size(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise UnavailableError(f"{pairs:,} pairs are too many to store")


class Padded:
    """A [B, n, n] softmax, then one uniform a pair against its chance. Logarithms are taken for edges only."""

    def __init__(self, work: Workload, fixed: bool = False) -> None:
        self.work, self.capacity, device = work, work.capacity if fixed else None, work.query.device
        sizes, width = work.sizes.to(device), int(work.sizes.max())
        _check_size(len(sizes) * width**2)
        real = torch.arange(width, device=device) < sizes[:, None]
        self.node = (work.graph_ptr[:-1, None].to(device) + torch.arange(width, device=device)) * real
        self.is_ragged, group = not real.all(), work.group[self.node]
        self.candidate = (group[:, :, None] != group[:, None]) & real[:, :, None] & real[:, None]
        self.mask = torch.where(self.candidate, 0, EXCLUDED)
        place = real.flatten().nonzero().squeeze(1)
        self.existing = place[work.dst] * width + place[work.src] % width
        self.mask.view(-1)[self.existing] = 0
        self.candidate.view(-1)[self.existing] = False

    @property
    def stored(self) -> tuple[Tensor, ...]:
        return self.mask, self.candidate

    def __call__(self) -> Selection:
        query, key = self.padded(self.work.query), self.padded(self.work.key)
        score = F.leaky_relu_((self.mask + query[:, :, None]).add_(key[:, None]), SLOPE).softmax(2).view(-1)
        u = torch.rand_like(score)
        pair, src, dst = self.edges_among(u < score)
        both = torch.cat([pair, self.existing])
        return _selection(src, dst, score.index_select(0, both), u.index_select(0, both))

    def padded(self, values: Tensor) -> Tensor:
        return (values.index_select(0, self.node.view(-1)) if self.is_ragged else values).view(self.node.shape)

    def edges_among(self, hit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The place in [B, n, n], the source and the destination of each candidate that was hit."""
        hit, candidate = hit.view(-1), self.candidate.view(-1)
        if self.capacity is None:
            pair = hit.nonzero().squeeze(1)
            pair = pair[candidate[pair]]
            return pair, *self.ends(pair)
        found = true_places(hit & candidate, self.capacity)
        pair, padding = found.clamp(min=0), found < 0
        src, dst = self.ends(pair)
        return pair, src.masked_fill(padding, -1), dst.masked_fill(padding, -1)

    def ends(self, pair: Tensor) -> tuple[Tensor, Tensor]:
        width = self.node.shape[1]
        row = pair // width
        dst = self.node.view(-1)[row]
        return dst - row % width + pair % width, dst

    def from_totals(self, query: Tensor, key: Tensor, log_total: Tensor, hit: Tensor) -> Selection:
        """Score the edges again from their rows' sums, so that no [B, n, n] floats are kept for backward."""
        work, (pair, src, dst) = self.work, self.edges_among(hit)
        src_ids, dst_ids = torch.cat([src, work.src]), torch.cat([dst, work.dst])
        logit = query.index_select(0, dst_ids.clamp(min=0)) + key.index_select(0, src_ids.clamp(min=0))
        rows = torch.cat([pair, self.existing]) // self.node.shape[1]
        log_score = F.leaky_relu(logit, SLOPE) - log_total.view(-1).index_select(0, rows)
        score = log_score.masked_fill(src_ids < 0, -1).exp()
        # A selected pair's u is uniform below its chance.
        u = torch.rand_like(score) * F.pad(score[: len(pair)].detach(), (0, len(work.src)), value=1)
        return _selection(src, dst, score, u)


def _chances(query: Tensor, key: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    logit = F.leaky_relu(query[:, :, None] + key[:, None], SLOPE)
    logit = logit + mask if mask.is_floating_point() else logit.masked_fill(mask, EXCLUDED)
    log_total = logit.logsumexp(2, keepdim=True)
    return log_total, (logit - log_total).detach().exp()


class CompiledSoftmax(Padded):
    """The faster arrangement on a CPU, where compiled code is slow to draw noise and to write booleans."""

    def __init__(self, work: Workload) -> None:
        super().__init__(work)
        torch.compiler.reset()
        self.chances = torch.compile(_chances, dynamic=False, fullgraph=True)

    def __call__(self) -> Selection:
        query, key = self.work.query, self.work.key
        log_total, chance = self.chances(self.padded(query), self.padded(key), self.mask)
        return self.from_totals(query, key, log_total, torch.rand_like(chance) < chance)


class CompiledWhole(Padded):
    """The arrangement for a GPU: one compiled function of fixed shapes, which stores only booleans for the pairs."""

    def __init__(self, work: Workload, mode: str | None = None) -> None:
        super().__init__(work, fixed=True)
        self.mask, self.replays = self.mask < 0, mode == "reduce-overhead"
        torch.compiler.reset()
        for tensor in self.mask, self.candidate, self.node, self.existing, work.src, work.dst:
            torch._dynamo.mark_static_address(tensor)  # or each replay would begin by copying it
        self.compiled = torch.compile(self.select, dynamic=False, fullgraph=True, mode=mode)

    def select(self, query: Tensor, key: Tensor) -> Selection:
        log_total, chance = _chances(self.padded(query), self.padded(key), self.mask)
        return self.from_totals(query, key, log_total, torch.rand_like(chance) < chance)

    def __call__(self) -> Selection:
        if self.replays:
            torch.compiler.cudagraph_mark_step_begin()
        return self.compiled(self.work.query, self.work.key)


class StockDgl:
    """``u_add_v`` and ``edge_softmax`` over a graph that stores every pair of each softmax, sorted by destination."""

    def __init__(self, work: Workload) -> None:
        import dgl

        self.work, device = work, work.query.device
        _check_size(int(work.sizes.square().sum()))
        parts = [self._pairs(first, end) for first, end in work.graph_ptr.unfold(0, 2, 1).tolist()]
        self.src, degree, self.candidate = (torch.cat(column) for column in zip(*parts, strict=True))
        self.dst = torch.repeat_interleave(degree.int())
        self.existing = (~self.candidate).nonzero().squeeze(1)
        row_ptr = F.pad(degree.cumsum(0), (1, 0)).int()
        ids = torch.arange(len(self.src), dtype=torch.int32, device=device)
        try:
            self.graph = dgl.graph(("csc", (row_ptr, self.src, ids)), num_nodes=len(degree), idtype=torch.int32)
            self.graph.create_formats_()
        except dgl.DGLError as error:
            raise UnavailableError(f"this build of DGL cannot use {device.type}") from error
        # The graph's three formats hold six arrays of this size between them.
        self.stored: tuple[Tensor, ...] = (self.candidate, *[ids] * 6)

    def _pairs(self, first: int, end: int) -> tuple[Tensor, Tensor, Tensor]:
        work = self.work
        other = work.group[first:end, None] != work.group[first:end]
        member, inside = other.clone(), (work.dst >= first) & (work.dst < end)
        member[work.dst[inside] - first, work.src[inside] - first] = True
        column = torch.arange(first, end, dtype=torch.int32, device=other.device)
        return column.masked_select(member), member.sum(1), other.masked_select(member)

    def __call__(self) -> Selection:
        from dgl import ops

        logit = F.leaky_relu(ops.u_add_v(self.graph, self.work.key, self.work.query), SLOPE)
        score = ops.edge_softmax(self.graph, logit)
        u = torch.rand_like(score)
        edge = (u < score).nonzero().squeeze(1)
        edge = edge[self.candidate[edge]]
        both = torch.cat([edge, self.existing])
        src, dst = self.src[edge].long(), self.dst[edge].long()
        return _selection(src, dst, score.index_select(0, both), u.index_select(0, both))


Contender = Ours | Padded | StockDgl
CONTENDERS: dict[str, Callable[[Workload], Contender]] = {
    "kernel": partial(Ours, backend="fused"),
    "fallback": partial(Ours, backend="torch"),
    "padded": Padded,
    "compiled": lambda work: CompiledSoftmax(work) if work.query.is_cpu else CompiledWhole(work),
    "dgl": StockDgl,
}
# For a GPU only. The harness captures those named so; "reduce-overhead" records its own CUDA graphs.
REPLAYED: dict[str, Callable[[Workload], Contender]] = {
    "kernel captured": partial(Ours, backend="fused", fixed=True),
    "padded captured": partial(Padded, fixed=True),
    "compiled captured": CompiledWhole,
    "compiled reduce-overhead": partial(CompiledWhole, mode="reduce-overhead"),
}
