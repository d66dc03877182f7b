"""The exhaustive sampler: every pair of a graph, one padded tile of bounded size at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ... import philox
from ..problem import Batch, Settings
from .pair import is_selected, shifted_logit

CPU_TILE, DEVICE_TILE = 2**18, 2**24  # pairs: what stays in cache, and what keeps an accelerator busy


class Tile(NamedTuple):
    graph: Tensor  # [G, 1, 1]
    rows: Tensor  # [G, R, 1] nodes; padding repeats a graph's last node
    columns: Tensor  # [G, 1, C], with C a multiple of 4
    other: Tensor  # [G, R, C] whether both are real and in different groups


class Exhaustive:
    """Works on the graphs below ``skip_from`` nodes and leaves zeros for the others."""

    def __init__(self, batch: Batch, settings: Settings) -> None:
        self.batch, self.settings = batch, settings

    def sums(self, top: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's shifted weights over the other groups: the sum where query + key > 0, and the sum elsewhere."""
        upper, lower = torch.zeros_like(top), torch.zeros_like(top)
        for tile in self._tiles():
            weight, above = self._weights(tile, top), self._above(tile)
            upper.index_add_(0, tile.rows.flatten(), (weight * above).sum(2).flatten())
            lower.index_add_(0, tile.rows.flatten(), (weight * ~above).sum(2).flatten())
        return upper, lower

    def key_sums(self, top: Tensor, factor: Tensor) -> Tensor:
        """For each key, the derivatives of its weights in the other groups' rows, summed with each row's factor."""
        result = torch.zeros_like(top)
        for tile in self._tiles():
            term = self._weights(tile, top) * factor[tile.rows]
            term = torch.where(self._above(tile), term, term * self.settings.slope)
            result.index_add_(0, tile.columns.flatten(), term.sum(1).flatten())
        return result

    def draw(self, top: Tensor, total: Tensor, seed: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Parts of (src, dst, u, 1 - u) for the pairs across groups that pass the threshold."""
        for tile in self._tiles():
            quad = torch.arange(tile.columns.shape[2] // 4, device=top.device)
            row = tile.rows - self.batch.graph_ptr[tile.graph]
            words = philox.words(quad, row, philox.PAIR_STREAM, seed[tile.graph])
            u, not_u = philox.uniform(words.flatten(2), top.dtype)
            score = self._weights(tile, top) / total[tile.rows]
            g, r, c = (is_selected(score, u, not_u, self.settings.cut) & tile.other).nonzero(as_tuple=True)
            yield tile.columns[g, 0, c], tile.rows[g, r, 0], u[g, r, c], not_u[g, r, c]

    def _weights(self, tile: Tile, top: Tensor) -> Tensor:
        query, key = self.batch.query[tile.rows], self.batch.key[tile.columns]
        return shifted_logit(query, key, top[tile.rows], self.settings.slope).clamp_(max=0).exp_().mul_(tile.other)

    def _above(self, tile: Tile) -> Tensor:
        return self.batch.key[tile.columns] > -self.batch.query[tile.rows]

    def _tiles(self) -> Iterator[Tile]:
        """Small graphs of like size share a tile; a large graph is cut into blocks of rows."""
        graph_ptr, group = self.batch.graph_ptr, self.batch.group
        budget = CPU_TILE if group.is_cpu else DEVICE_TILE
        sizes, graphs = graph_ptr.diff().sort(descending=True, stable=True)
        widths = [size for size in sizes.tolist() if size > 1]
        at = sum(width >= self.settings.skip_from for width in widths)
        while at < len(widths):
            width = widths[at]
            count = min(max(1, budget // width**2), len(widths) - at)
            graph, size = graphs[at : at + count, None, None], sizes[at : at + count, None, None]
            column = torch.arange(4 * math.ceil(width / 4), device=group.device)
            columns = graph_ptr[graph] + column.minimum(size - 1)
            for row in column[:width, None].split(max(1, budget // width)):
                rows = graph_ptr[graph] + row.minimum(size - 1)
                yield Tile(graph, rows, columns, (group[rows] != group[columns]) & (row < size) & (column < size))
            at += count
