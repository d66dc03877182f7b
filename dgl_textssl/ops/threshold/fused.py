"""Both passes on the fused kernels. torch allocates; ``csrc/cuda/call.h`` describes each step on a GPU."""

import torch
from torch import Tensor

from ..kernels import CudaKernel, Kernel
from .checks import check_capacity, check_edges_fit, check_result_fits, explain_refusal
from .problem import Batch, Picked, Settings, Upstream


def forward(kernel: Kernel, batch: Batch, seed: Tensor, settings: Settings, saved: Tensor) -> tuple[Picked, Tensor]:
    """Check the batch's values and fill ``saved``. Return the new edges and the existing edges' logits."""
    query, count = batch.query, settings.capacity
    edge_logit = query.new_empty(batch.src.numel())
    if count is None or not isinstance(kernel, CudaKernel):  # the check may wait for a GPU
        check_result_fits(batch, settings)
    if isinstance(kernel, CudaKernel):
        guard, queue = kernel.queue(query)
        with guard:
            call = kernel.module.Call(queue, batch, saved, settings)
            memory = saved.new_empty(call.forward_bytes())
            call.count(seed, memory)
            if count is None:
                count = call.wait_for_count()
                if count < 0:
                    explain_refusal(batch, settings)
                check_edges_fit(count, query.device, settings)
            picked = Picked.empty(batch, count)
            call.write(picked, edge_logit)
        return picked, edge_logit

    def allocate(found: int) -> Picked:
        check_capacity(found, settings)
        return Picked.empty(batch, count or found)

    try:
        picked = kernel.module.forward(batch, seed, settings, torch.get_num_threads(), edge_logit, saved, allocate)
        return picked, edge_logit
    except kernel.module.Refused:
        pass
    explain_refusal(batch, settings)


def backward(
    kernel: Kernel, batch: Batch, picked: Picked, saved: Tensor, upstream: Upstream, settings: Settings
) -> tuple[Tensor, Tensor]:
    """The gradients of query and key."""
    query = batch.query
    gradients = torch.empty_like(query), torch.empty_like(query)
    if isinstance(kernel, CudaKernel):
        guard, queue = kernel.queue(query)
        with guard:
            call = kernel.module.Call(queue, batch, saved, settings)
            memory = saved.new_empty(call.backward_bytes(torch.are_deterministic_algorithms_enabled()))
            call.backward(picked, upstream, gradients, memory)
        return gradients
    try:
        kernel.module.backward(batch, picked, saved, upstream, settings, torch.get_num_threads(), gradients)
        return gradients
    except kernel.module.Refused:
        pass
    explain_refusal(batch, settings)
