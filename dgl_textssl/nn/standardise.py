"""Gives each graph's features an origin and a unit that neither outliers nor padding points can move."""

import torch
from torch import Tensor

from .structure import Structure

OUTLIER = 10  # times the median distance from a typical point


def standardised(feat: Tensor, structure: Structure) -> tuple[Tensor, Tensor]:
    """The rows less their graph's mean, and less its smallest row, both in units of the root mean square spread.

    Outliers count in neither the mean nor the spread. The second result is for differences between rows: whatever else
    the graph holds, a row loses no digits when a smaller one is taken from it.
    """
    values, owner = feat.detach(), structure.owners(feat.shape[0])
    smallest, typical = (values[rows] for rows in _least_and_median(values.abs().amax(1), owner))
    reach = (values - typical).abs().amax(1)
    radius = reach[_least_and_median(reach, owner, upper=True)[1], None]
    inside = reach[:, None] <= OUTLIER * radius

    def sums(rows: Tensor) -> Tensor:
        totals = rows.new_zeros(structure.graph_ptr.shape[0] + 1, rows.shape[1])
        return totals.index_add(0, owner, rows).index_select(0, owner)

    count, unit = sums(inside.to(feat.dtype)), torch.threshold(radius, 0, torch.inf)
    centred = (feat - typical) / unit  # near 1, so that no square overflows or vanishes
    centred = centred - sums(centred.where(inside, 0)) / count
    squares = sums(centred.where(inside, 0).square().sum(1, keepdim=True)) / count
    factor = torch.threshold(squares, 0, torch.inf).rsqrt()
    return centred * factor, (feat - smallest) / unit * factor


def _least_and_median(values: Tensor, owner: Tensor, upper: bool = False) -> tuple[Tensor, Tensor]:
    """For each node, the nodes of its graph with the least and the median value. Equal values count once."""
    order = values.argsort()
    owners, by_graph = owner[order].sort(stable=True)
    order = order[by_graph]
    rank = ((values[order] != values[order.roll(1)]) | (owners != owners.roll(1))).cumsum(0)
    first, last = torch.searchsorted(owners, owner), torch.searchsorted(owners, owner, right=True) - 1
    return order[first], order[torch.searchsorted(rank, (rank[first] + rank[last] + int(upper)) // 2)]
