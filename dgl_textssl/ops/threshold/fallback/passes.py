"""The forward and backward pass. The samplers supply the sums and draws over pairs across groups."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ... import philox
from ..problem import Batch, Picked, Settings
from .exhaustive import Exhaustive
from .pair import SELF_LOOP_LOGIT, selector_gain, selector_logit, shifted_logit
from .seats import Seats
from .skip import Skip


class Saved(NamedTuple):
    """What the backward pass needs. A row is one node's softmax, and has three numbers.

    ``top`` is its largest key, whose logit shifts it; ``total`` its shifted denominator, at least 1; and
    ``share`` the part of its scores where query + key > 0.
    """

    order: Tensor  # [E] the existing edges, ordered by dst
    rows: Tensor  # [3, N] top, total and share
    score: Tensor  # [E] the ordered edges' scores
    inner: Tensor  # [E] whether such an edge adds a term to its row: same group, no self-loop, no repeat


def sort_existing(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The existing edges as ascending ``dst * N + src``, and the ``order`` and ``inner`` of :class:`Saved`."""
    existing, order = (batch.dst * len(batch.query) + batch.src).sort(stable=True)
    inner = ((batch.group[batch.src] == batch.group[batch.dst]) & (batch.src != batch.dst))[order]
    inner[1:] &= existing[1:] != existing[:-1]
    return existing, order, inner


def _samplers(batch: Batch, seats: Seats, settings: Settings) -> list[Exhaustive | Skip]:
    if len(batch.query) >= settings.skip_from and (seats.size >= settings.skip_from).any():
        return [Exhaustive(batch, settings), Skip(batch, seats, settings)]
    return [Exhaustive(batch, settings)]


def forward(batch: Batch, seed: Tensor, settings: Settings) -> tuple[Picked, Tensor, Saved]:
    query, key, _, _, src, dst = batch
    nodes, seats = len(query), Seats.of(batch)
    samplers = _samplers(batch, seats, settings)

    # A row holds the other groups, and the distinct in-neighbours from its own: the inner edges.
    existing, order, inner = sort_existing(batch)
    src, dst = src[order], dst[order]
    top = seats.other_top.scatter_reduce(0, dst[inner], key[src[inner]], "amax")

    # Eq. 9's denominator, in two parts for the two sides of the LeakyReLU.
    logit = shifted_logit(query[dst], key[src], top[dst], settings.slope).clamp(max=0)
    weight, above = logit.exp() * inner, key[src] > -query[dst]
    upper = torch.zeros_like(top).index_add(0, dst, weight * above)
    lower = torch.zeros_like(top).index_add(0, dst, weight * ~above)
    for sampler in samplers:
        more_upper, more_lower = sampler.sums(top)
        upper, lower = upper + more_upper, lower + more_lower
    total = (upper + lower).clamp(min=1)

    # Eq. 10 for the existing edges.
    log_score, first = logit - total.log()[dst], seats.first[dst]
    noise = philox.uniform(philox.pair_word(dst - first, src - first, seed[seats.graph[dst]]), query.dtype)
    edge_logit = torch.empty_like(logit)
    edge_logit[order] = selector_logit(log_score, *noise, settings.temperature).masked_fill(src == dst, SELF_LOOP_LOGIT)
    saved = Saved(order, torch.stack([top, total, upper / total]), log_score.exp(), inner)

    # Eq. 11.
    parts = [] if settings.cut == math.inf else [part for each in samplers for part in each.draw(top, total, seed)]
    if not parts:
        return Picked.empty(batch, 0), edge_logit, saved
    src, dst, u, not_u = (torch.cat(column) for column in zip(*parts, strict=True))
    drawn, keep = (dst * nodes + src).sort()
    if len(existing):
        keep = keep[existing[torch.searchsorted(existing, drawn).clamp(max=len(existing) - 1)] != drawn]
    src, dst = src[keep], dst[keep]
    log_score = shifted_logit(query[dst], key[src], top[dst], settings.slope) - total.log()[dst]
    prob = selector_logit(log_score, u[keep], not_u[keep], settings.temperature).sigmoid()
    return Picked(src, dst, log_score.exp(), prob), edge_logit, saved


def backward(
    batch: Batch, picked: Picked, saved: Saved, grads: list[Tensor], settings: Settings
) -> tuple[Tensor, Tensor]:
    """Every output depends on the inputs through its log s alone, and d log s_vj / d a_vi = [i = j] - s_vi."""
    query, key, slope, temperature = batch.query, batch.key, settings.slope, settings.temperature
    top, total, share = saved.rows
    grad_score, grad_prob, grad_logit = grads
    src = torch.cat([batch.src[saved.order], picked.src])
    dst = torch.cat([batch.dst[saved.order], picked.dst])

    # The gradient at each edge's log s, and its sum over each row.
    on_existing = grad_logit[saved.order] * selector_gain(saved.score, temperature)
    on_logit = grad_prob * picked.prob * (1 - picked.prob)
    on_picked = grad_score * picked.score + on_logit * selector_gain(picked.score, temperature)
    grad = torch.cat([on_existing, on_picked]).masked_fill(src == dst, 0)
    row_grad = torch.zeros_like(query).index_add(0, dst, grad)

    # A softmax ignores a common shift, so the query matters only through the bend of the LeakyReLU.
    above = key[src] > -query[dst]
    grad_query = (1 - slope) * (torch.zeros_like(query).index_add(0, dst, grad * above) - row_grad * share)

    inner_score = torch.cat([saved.score * saved.inner, torch.zeros_like(picked.score)])
    term = grad - row_grad[dst] * inner_score
    grad_key = torch.zeros_like(key).index_add(0, src, torch.where(above, term, slope * term))
    for sampler in _samplers(batch, Seats.of(batch), settings):
        grad_key -= sampler.key_sums(top, row_grad / total)
    return grad_query, grad_key
