"""The two passes on the fused CPU kernel."""

import torch
from torch import Tensor

from ..cpu import CpuKernel
from .checks import check_capacity, check_result_fits, explain_refusal
from .problem import Batch, Picked, Saved, Settings, Upstream


class CpuPasses:
    def __init__(self, kernel: CpuKernel) -> None:
        self.module = kernel.module

    def forward(self, batch: Batch, seed: Tensor, settings: Settings) -> tuple[Picked, Tensor, Saved]:
        check_result_fits(batch, settings)
        query, edges = batch.query, batch.src.shape[0]
        edge_logit, saved = query.new_empty(edges), Saved.empty(query, edges)

        def allocate(count: int) -> Picked:
            check_capacity(count, settings)
            return Picked.empty(query, settings.capacity or count)

        try:
            picked = self.module.forward(batch, seed, settings, torch.get_num_threads(), edge_logit, saved, allocate)
        except self.module.Refused:
            explain_refusal(batch, settings)
        return picked, edge_logit, saved

    def backward(
        self, batch: Batch, picked: Picked, saved: Saved, upstream: Upstream, settings: Settings
    ) -> tuple[Tensor, Tensor]:
        gradients = torch.empty_like(batch.query), torch.empty_like(batch.key)
        try:
            self.module.backward(batch, picked, saved, upstream, settings, torch.get_num_threads(), gradients)
        except self.module.Refused:
            explain_refusal(batch, settings)
        return gradients
