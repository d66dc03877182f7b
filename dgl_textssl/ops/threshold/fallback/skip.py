"""The skip sampler: sums from sorted prefixes and draws by geometric jumps, in O(n log n + edges).

``csrc/common/sums.h`` and ``csrc/common/walk.h`` explain the two halves.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ... import philox
from ..problem import Batch, Settings
from .pair import MAX_SCORE, is_selected, leaky_lines, shifted_logit
from .seats import Seats


def key_ceiling(key: Tensor) -> Tensor:
    """Keys, rounded up to a grid of quarters that is offset from the round numbers at which keys tend to tie."""
    return ((4 * key.double() - 0.37).ceil() + 0.37).div(4).to(key.dtype)


def chance_bound(score: Tensor, cut: float) -> Tensor:
    """A score's chance of selection, raised by 1% against rounding, then rounded up to three significant bits."""
    score = score.clamp(1e-37, MAX_SCORE)
    chance = (1.01 * score / (score + cut * (1 - score))).clamp(min=2**-60).float()
    return ((chance.view(torch.int32) + 0x1FFFFF) & -0x200000).view(torch.float32).clamp(max=1).to(score.dtype)


class Skip:
    """Works on the graphs of at least ``skip_from`` nodes and leaves zeros for the others."""

    def __init__(self, batch: Batch, seats: Seats, settings: Settings) -> None:
        self.settings = settings
        self.nodes = nodes = (seats.size >= settings.skip_from).nonzero().squeeze(1)
        self.query, self.key = batch.query[nodes], batch.key[nodes]
        self.seats = Seats(*(field[nodes] for field in seats))
        # Numbers for the groups that ascend with the graphs, as do their places in any order by group.
        code = self.seats.graph * len(nodes) + batch.group[nodes].unique(return_inverse=True)[1]
        _, self.label, self.members = code.unique(return_inverse=True, return_counts=True)

    def sums(self, top: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's shifted weights over the other groups: the sum where query + key > 0, and the sum elsewhere."""
        seats, row_top = self.seats, top[self.nodes]
        factors = self._key_factors(torch.where(seats.leads, seats.lead_top, seats.rest_top))
        lead, rest = self._group_sums(self.query, self.key, factors)
        weight = lead * self._row_factors(seats.lead_top, row_top) + rest * self._row_factors(seats.rest_top, row_top)
        return self._spread(weight[0], top), self._spread(weight[1], top)

    def key_sums(self, top: Tensor, factor: Tensor) -> Tensor:
        """For each key, the derivatives of its weights in the other groups' rows, summed with each row's factor."""
        factors = self._row_factors(self.seats.other_top, top[self.nodes]) * factor[self.nodes]
        lead, rest = self._group_sums(self.key, self.query, factors)
        upper, lower = lead * self._key_factors(self.seats.rest_top) + rest * self._key_factors(self.seats.lead_top)
        return self._spread(upper + self.settings.slope * lower, top)

    def draw(self, top: Tensor, total: Tensor, seed: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Parts of (src, dst, u, 1 - u) for the pairs across groups that pass the threshold."""
        seats, nodes, label, count = self.seats, self.nodes, self.label, len(self.nodes)
        top, total, seed, index = top[nodes], total[nodes], seed[seats.graph], nodes - seats.first
        row = torch.arange(count, device=nodes.device)
        start, outsiders = row - index, seats.size - self.members[label]

        # The line, and for each group's members how many outsiders stand before them.
        ceilings = key_ceiling(self.key)
        line = ceilings.argsort(descending=True, stable=True)
        line = line[seats.graph[line].argsort(stable=True)]
        member_label, place = label[line].sort(stable=True)
        group_start = self.members.cumsum(0) - self.members
        outsiders_before = member_label * count + (place - start[place]) - (row - group_start[member_label])

        def score(key: Tensor) -> Tensor:
            logit = shifted_logit(self.query[row], key, top[row], self.settings.slope)
            return logit.clamp(max=1).exp() / total[row]

        rank, ceiling, step = torch.zeros_like(row), key_ceiling(seats.other_top), seed.new_zeros(())
        while len(row):
            words = philox.words(step, index[row], philox.SKIP_STREAM, seed[row])
            bound = chance_bound(score(ceiling), self.settings.cut)
            gap = ((words[:, 0].double() + 0.5) * 2**-32).log() / (-bound.double()).log1p()
            rank = rank + gap.clamp(max=count).long()
            landed = (rank < outsiders[row]).nonzero().squeeze(1)
            row, rank, bound, word = row[landed], rank[landed], bound[landed], words[landed, 1]

            passed = torch.searchsorted(outsiders_before, label[row] * count + rank, right=True)
            column = line[start[row] + rank + passed - group_start[label[row]]]
            u, not_u = philox.uniform(word, top.dtype)
            u, not_u = u * bound, not_u * bound + (1 - bound)
            keep = is_selected(score(self.key[column]), u, not_u, self.settings.cut).nonzero().squeeze(1)
            yield nodes[column[keep]], nodes[row[keep]], u[keep], not_u[keep]
            rank, ceiling, step = rank + 1, ceilings[column], step + 1

    def _key_factors(self, shift: Tensor) -> Tensor:
        gap = (self.key - shift).masked_fill(self.key > shift, 0)  # a clamp may drop the largest key's gradient
        return torch.stack([gap, self.settings.slope * gap]).exp()

    def _row_factors(self, shift: Tensor, top: Tensor) -> Tensor:
        return torch.stack(leaky_lines(self.query, shift.minimum(top), top, self.settings.slope)).exp()

    def _group_sums(self, own: Tensor, other: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        """For each node, the other groups' factors, summed for the leading group and for the rest.

        Row 0 of ``factors`` counts where own + other > 0, and row 1 elsewhere.
        """
        ascending, order = other.sort()
        bend = torch.searchsorted(ascending, -own, right=True)
        factors, leads = factors[:, order].double(), self.seats.leads[order]
        both = torch.stack([factors * leads, factors * ~leads])
        lead, rest = _split_sums(self.seats.graph, order, bend, both) - _split_sums(self.label, order, bend, both)
        return lead.masked_fill(self.seats.leads, 0).to(own.dtype), rest.to(own.dtype)

    def _spread(self, values: Tensor, like: Tensor) -> Tensor:
        return torch.zeros_like(like).index_copy(0, self.nodes, values)


def _split_sums(segment: Tensor, order: Tensor, bend: Tensor, factors: Tensor) -> Tensor:
    """For each node, its segment's upper factors from position ``bend`` of ``order`` on, and its lower ones before."""
    count = len(order)
    sorted_segment, position = segment[order].sort(stable=True)
    before = torch.nn.functional.pad(factors[..., position].cumsum(-1), (1, 0))
    sizes = segment.bincount()
    end = sizes.cumsum(0)[segment]
    split = torch.searchsorted(sorted_segment * (count + 1) + position, segment * (count + 1) + bend)
    upper, lower = before.unbind(-2)
    return torch.stack([upper[:, end] - upper[:, split], lower[:, split] - lower[:, end - sizes[segment]]], dim=-2)
