"""The default network and its training step, from stock DGL parts and from plain PyTorch on padded tensors.

Both compute with the parameters of a copy of our model. Each turns a batch into its own form before the clock starts,
which ours does within the step.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dgl
import dgl.function as fn
import torch
import torch.nn.functional as F
from dgl.nn.functional import edge_softmax
from torch import Tensor, nn

from dgl_textssl.errors import UnavailableError

from .ours import Batch

LEARNING_RATE, WEIGHT_DECAY, SMOOTHING, REG_WEIGHT = 6e-3, 1e-5, 0.1, 0.1  # their values change no step's time
EXCLUDED = -1e30
MAX_PAIRS = 2**25  # in one padded batch, whose step then needs about 3 GB
Forward = Callable[[nn.Module, Any], tuple[Tensor, Tensor]]


def _drop(model: nn.Module, feat: Tensor) -> Tensor:
    return F.dropout(feat, model.dropout, model.training)


def _embed(model: nn.Module, vectors: Tensor, word: Tensor, sentence: Tensor) -> Tensor:
    feat = model.project(vectors).index_select(0, word.flatten()).unflatten(0, word.shape)
    if model.training:
        feat = feat * (torch.rand_like(feat[..., :1]) >= model.word_dropout)
    places = torch.arange(len(model.position), device=feat.device)
    place = sentence.clamp(max=len(places) - 1)[..., None] == places
    return _drop(model, feat + place.to(feat.dtype) @ model.position)


def _convolve(weight: Tensor, feat: Tensor, degree: Tensor, sums: Callable[[Tensor], list[Tensor]]) -> Tensor:
    """Eq. 5-7. ``sums`` adds up each node's messages over the static edges, and then over any learned ones."""
    norm = (1 + degree.detach()).rsqrt()[..., None]
    scaled = feat * norm
    static, *learned = sums(scaled)
    blocks = torch.cat([feat, (static + scaled) * norm, *(total * norm for total in learned)], dim=-1)
    return (blocks @ weight[: blocks.shape[-1]]).relu()


def _chance(selector: nn.Module, score: Tensor) -> Tensor:
    odds = math.pow(selector.threshold / (1 - selector.threshold), selector.temperature)
    return score if odds == 1 else score / (score + odds * (1 - score))


def _relaxed(selector: nn.Module, score: Tensor, noise: Tensor) -> Tensor:
    return (score.logit(1e-7) - noise.logit(1e-7)) / selector.temperature


class Graphs(NamedTuple):
    """A graph for each document. Its edges are the static ones, then every pair across sentences."""

    graphs: list[dgl.DGLGraph]
    vectors: Tensor

    @classmethod
    def of(cls, batch: Batch) -> "Graphs":
        try:
            dgl.graph(([0], [1])).to(batch.vectors.device)
        except dgl.DGLError as error:
            raise UnavailableError(f"this build of DGL cannot use {batch.vectors.device.type}") from error
        graphs, (src, dst, weight) = [], batch.structure.static
        for first, end in batch.structure.graph_ptr.unfold(0, 2, 1).tolist():
            sentence, inside = batch.structure.group[first:end], (dst >= first) & (dst < end)
            new_dst, new_src = (sentence[:, None] != sentence).nonzero().T
            ends = torch.cat([src[inside] - first, new_src]), torch.cat([dst[inside] - first, new_dst])
            graph = dgl.graph(ends, num_nodes=end - first)
            graph.ndata.update(word=batch.word[first:end], sentence=sentence)
            graph.edata["weight"] = F.pad(weight[inside], (0, len(new_src)))
            graphs.append(graph)
        return cls(graphs, batch.vectors)


def stock_forward(model: nn.Module, batch: Graphs) -> tuple[Tensor, Tensor]:
    """Logits and regulariser from ``dgl.batch``, ``edge_softmax`` and ``u_mul_e_sum``."""
    (layer,) = model.layers
    selector, graph = layer.selector, dgl.batch(batch.graphs)
    (src, dst), is_static = graph.edges(), graph.edata["weight"] > 0

    def part(ids: Tensor, weight: Tensor) -> tuple[dgl.DGLGraph, Tensor]:
        return dgl.graph((src[ids], dst[ids]), num_nodes=graph.num_nodes()), weight

    def convolve(weight: Tensor, feat: Tensor, *kinds: tuple[dgl.DGLGraph, Tensor]) -> Tensor:
        def sums(scaled: Tensor) -> list[Tensor]:
            return [dgl.ops.u_mul_e_sum(edges, scaled, values[:, None]) for edges, values in kinds]

        degree = sum(dgl.ops.copy_e_sum(edges, values.detach()) for edges, values in kinds)
        return _drop(model, _convolve(weight, feat, degree, sums))

    static_ids = is_static.nonzero()[:, 0]
    static = part(static_ids, graph.edata["weight"][static_ids])
    first = _embed(model, batch.vectors, graph.ndata["word"], graph.ndata["sentence"])
    feat = convolve(model.first.weight, first, static)

    graph.ndata["query"], graph.ndata["key"] = (selector.attention @ selector.weight) @ feat.T
    graph.apply_edges(fn.u_add_v("key", "query", "logit"))
    score = edge_softmax(graph, F.leaky_relu(graph.edata["logit"], selector.negative_slope))
    noise = torch.rand_like(score)
    chosen = ((noise < _chance(selector, score.detach())) & ~is_static).nonzero()[:, 0]
    prob = _relaxed(selector, score[chosen], noise[chosen]).sigmoid()
    z = _relaxed(selector, score[static_ids], noise[static_ids])

    feat = convolve(layer.conv.weight, feat, static, part(chosen, 1 + prob - prob.detach())) + first
    graph.ndata["h"] = feat * model.gate(feat).sigmoid()
    pooled = torch.cat([dgl.mean_nodes(graph, "h"), dgl.max_nodes(graph, "h")], dim=1)
    return model.classify(pooled), (z.sigmoid() * F.softplus(-z)).mean()


class Padded(NamedTuple):
    """B documents of n places each. ``adjacency[b, v, u]`` weighs the static edge u -> v."""

    vectors: Tensor
    word: Tensor  # [B, n]
    sentence: Tensor  # [B, n]
    real: Tensor  # [B, n], False for padding
    adjacency: Tensor  # [B, n, n]

    @classmethod
    def of(cls, batch: Batch) -> "Padded":
        """The width is that of the batch's largest document, rounded up to a multiple of 16."""
        offsets, (src, dst, weight) = batch.structure.graph_ptr, batch.structure.static
        sizes = offsets.diff()
        width = 16 * math.ceil(int(sizes.max()) / 16)
        if len(sizes) * width**2 > MAX_PAIRS:
            raise UnavailableError(f"{len(sizes) * width**2:,} pairs are too many to store")
        place = torch.arange(width, device=sizes.device)
        # Padding takes the following nodes' words. One shared word would make its gradient's atomic sums collide.
        node = (offsets[:-1, None] + place) % len(batch.word)
        owner = torch.repeat_interleave(sizes)[dst]
        adjacency = weight.new_zeros(len(sizes), width, width)
        adjacency[owner, dst - offsets[owner], src - offsets[owner]] = weight
        return cls(batch.vectors, batch.word[node], batch.structure.group[node], place < sizes[:, None], adjacency)

    def mark_sizes_dynamic(self) -> None:
        """So that ``torch.compile`` makes one program for all batches."""
        for tensor, dims in zip(self, ([0], [1], [1], [1], [1, 2]), strict=True):
            for dim in dims:
                torch._dynamo.maybe_mark_dynamic(tensor, dim)


def padded_forward(model: nn.Module, batch: Padded) -> tuple[Tensor, Tensor]:
    """Logits and regulariser from dense matrices. No shape depends on a value, so a CUDA graph can hold it."""
    (layer,) = model.layers
    selector, static, real = layer.selector, batch.adjacency, batch.real

    def convolve(weight: Tensor, feat: Tensor, degree: Tensor, *kinds: Tensor) -> Tensor:
        return _drop(model, _convolve(weight, feat, degree, lambda scaled: [kind @ scaled for kind in kinds]))

    first, degree = _embed(model, batch.vectors, batch.word, batch.sentence), static.sum(2)
    feat = convolve(model.first.weight, first, degree, static)

    is_static = static > 0
    candidate = (batch.sentence[:, :, None] != batch.sentence[:, None]) & real[:, :, None] & real[:, None]
    query, key = (feat @ (selector.attention @ selector.weight).T).unbind(2)
    logit = F.leaky_relu(query[:, :, None] + key[:, None], selector.negative_slope)
    score = torch.where(candidate | is_static, logit, EXCLUDED).softmax(2)
    noise = torch.rand_like(score)
    z = _relaxed(selector, score, noise)
    prob = z.sigmoid()
    learned = torch.where((noise < _chance(selector, score.detach())) & candidate, 1 + prob - prob.detach(), 0)

    feat = convolve(layer.conv.weight, feat, degree + learned.detach().sum(2), static, learned) + first
    gated, sizes = feat * model.gate(feat).sigmoid(), real.sum(1, keepdim=True)
    mean = (gated * real[:, :, None]).sum(1) / sizes.clamp(min=1)
    peak = torch.where(real[:, :, None], gated, EXCLUDED).amax(1) * (sizes > 0)
    reg_loss = (prob * F.softplus(-z) * is_static).sum() / is_static.sum().clamp(min=1)
    return model.classify(torch.cat([mean, peak], dim=1)), reg_loss


def training(
    model: nn.Module,
    forward: Forward,
    batches: Sequence[tuple[Any, Tensor]],
    *,
    compile_mode: str | None = None,
    capturable: bool = False,
) -> Callable[[], None]:
    """A function that takes a step on each batch: the loss, Adam and the mean of the weights. It never waits."""
    parameters = list(model.train().parameters())
    averages, on_gpu = [parameter.detach().clone() for parameter in parameters], parameters[0].is_cuda
    optimizer = torch.optim.Adam(
        parameters,
        LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        fused=on_gpu or torch.__version__ >= "2.4",
        capturable=capturable and on_gpu,
    )

    def loss(batch: Any, target: Tensor) -> Tensor:
        logits, reg_loss = forward(model, batch)
        fit = F.cross_entropy(logits, target, label_smoothing=SMOOTHING, reduction="sum") / len(target)
        return fit + REG_WEIGHT * reg_loss

    if compile_mode:
        loss = torch.compile(loss, mode=compile_mode, fullgraph=True)
        for batch, _ in batches:
            batch.mark_sizes_dynamic()

    def steps() -> None:
        for batch, target in batches:
            optimizer.zero_grad()
            if compile_mode == "reduce-overhead":
                torch.compiler.cudagraph_mark_step_begin()
            loss(batch, target).backward()
            optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_(averages, parameters, 0.01)

    return steps
