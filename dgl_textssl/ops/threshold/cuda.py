"""The two passes on the fused CUDA kernel. torch allocates; ``csrc/cuda/call.h`` describes each step."""

import torch
from torch import Tensor

from ..cuda import CudaKernel
from .checks import check_edges_fit, check_result_fits, explain_refusal
from .problem import Batch, Picked, Saved, Settings, Upstream

FAILED = (
    "select_edges found more edges than its capacity, or a query, key, offset or edge that it does not accept. "
    "Call it without capacity to see the number of edges or the bad value."
)


class CudaPasses:
    def __init__(self, kernel: CudaKernel) -> None:
        self.kernel = kernel

    def forward(self, batch: Batch, seed: Tensor, settings: Settings) -> tuple[Picked, Tensor, Saved]:
        query, edges, count = batch.query, batch.src.shape[0], settings.capacity
        if count is None:
            check_result_fits(batch, settings)
        guard, queue = self.kernel.queue(query)
        with guard:
            saved, edge_logit = Saved.empty(query, edges), query.new_empty(edges)
            call = self.kernel.module.Call(queue, batch, saved, settings)
            memory = query.new_empty(call.forward_bytes(), dtype=torch.uint8)
            call.count(seed, edge_logit, memory)
            if count is None:
                count = call.wait_for_count()
                if count < 0:
                    explain_refusal(batch, settings)
                check_edges_fit(count, query.device, settings)
            picked = Picked.empty(query, count)
            call.write(picked)
            if settings.capacity is not None and settings.raises:
                torch._assert_async(saved.status[0], FAILED)
        return picked, edge_logit, saved

    def backward(
        self, batch: Batch, picked: Picked, saved: Saved, upstream: Upstream, settings: Settings
    ) -> tuple[Tensor, Tensor]:
        query = batch.query
        guard, queue = self.kernel.queue(query)
        with guard:
            gradients = torch.empty_like(query), torch.empty_like(query)
            call = self.kernel.module.Call(queue, batch, saved, settings)
            memory = query.new_empty(call.backward_bytes(picked.src.shape[0]), dtype=torch.uint8)
            call.backward(picked, upstream, gradients, memory)
        return gradients
