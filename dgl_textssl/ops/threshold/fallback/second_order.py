"""The backward pass under ``create_graph=True``, for every back end.

It writes the outputs again as plain PyTorch functions of query and key, for the edges that were selected, and lets
autograd differentiate those as often as it likes. The sorted sums keep that at O(n log n + edges).
"""

import torch
from torch import Tensor

from ..problem import Batch, Picked, Settings
from .pair import leaky_lines, selector_logit
from .passes import sort_existing
from .seats import Seats
from .skip import Skip


def backward(batch: Batch, picked: Picked, grads: list[Tensor], settings: Settings) -> tuple[Tensor, Tensor]:
    # Views, so that each input gets its own gradient even if both are one tensor.
    query, key = (each.view_as(each) if each.requires_grad else each.detach().requires_grad_() for each in batch[:2])
    batch = batch._replace(query=query, key=key)
    seats, (_, order, is_inner) = Seats.of(batch._replace(key=key.detach())), sort_existing(batch)
    inner = order[is_inner]
    top = seats.other_top.scatter_reduce(0, batch.dst[inner], key.detach()[batch.src[inner]], "amax")

    def logit(src: Tensor, dst: Tensor) -> Tensor:
        return torch.where(key[src] > -query[dst], *leaky_lines(query[dst], key[src], top[dst], settings.slope))

    upper, lower = Skip(batch, seats, settings._replace(skip_from=0)).sums(top)
    total = (upper + lower).index_add(0, batch.dst[inner], logit(batch.src[inner], batch.dst[inner]).exp())
    log_total = (total.detach().clamp(min=1) + (total - total.detach())).log()

    def log_score_and_selector(src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        """The selector's logit lacks its noise, which is a constant."""
        log_score, one = logit(src, dst) - log_total[dst], top.new_ones(())
        return log_score, selector_logit(log_score, one, one, settings.temperature)

    log_score, selector = log_score_and_selector(picked.src, picked.dst)
    # sigmoid(z + d) from the saved p = sigmoid(z), where d is 0 but has the selector's derivatives.
    prob, growth = picked.prob.detach(), (selector - selector.detach()).exp()
    prob = prob * growth / (1 + prob * (growth - 1))
    joins = batch.src != batch.dst  # a self-loop has no gradient
    outputs = log_score.exp(), prob, log_score_and_selector(batch.src[joins], batch.dst[joins])[1]
    grad_query, grad_key = torch.autograd.grad(outputs, (query, key), (*grads[:2], grads[2][joins]), create_graph=True)
    return grad_query, grad_key
