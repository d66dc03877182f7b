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
    sizes = values.abs().sum(1) + values.abs().amax(1)  # either alone may be equal in all rows
    smallest, typical = values[_least_and_median(sizes, owner)].unbind()
    centred = feat - typical
    reach = centred.detach().abs().amax(1)
    radius = reach[_least_and_median(reach, owner, upper=True)[1], None]
    outside = ~(reach[:, None] <= OUTLIER * radius)

    def sums(rows: Tensor) -> Tensor:
        totals = rows.new_zeros(structure.graph_ptr.shape[0] + 1, rows.shape[1])
        return totals.index_add_(0, owner, rows.masked_fill(outside, 0)).index_select(0, owner)

    count, unit = sums(torch.ones_like(radius)), torch.threshold(radius, 0, torch.inf)
    centred = centred / unit  # near 1, so that no square overflows or vanishes
    centred = centred - sums(centred) / count
    factor = torch.threshold(sums(centred.square().sum(1, keepdim=True)) / count, 0, torch.inf).rsqrt()
    return centred * factor, (feat - smallest) / unit * factor


def _least_and_median(sizes: Tensor, owner: Tensor, upper: bool = False) -> Tensor:
    """``[2, N]``: for each node, the nodes of its graph with the least and the median size. Equal sizes count once."""
    # A size's leading 32 bits order as it does, so one sort goes by graph and then by size.
    base = owner << 32
    codes, order = (base + sizes[:, None].view(torch.int32)[:, -1]).sort(stable=True)
    rank = (codes != codes.roll(1)).cumsum(0)
    first, last = torch.searchsorted(codes, base - 2**31), torch.searchsorted(codes, base + 2**31) - 1
    return order[torch.stack([first, torch.searchsorted(rank, (rank[first] + rank[last] + int(upper)) // 2)])]
