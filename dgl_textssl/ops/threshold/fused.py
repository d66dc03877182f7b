"""Both passes on the fused kernels. torch allocates; ``csrc/cuda/call.h`` describes each step on a GPU."""

import torch
from torch import Tensor

from ..kernels import CudaKernel, Kernel
from .checks import check_capacity, check_edges_fit, check_result_fits, explain_refusal
from .problem import Batch, Picked, Saved, Settings, Upstream

FAILED = (
    "select_edges found more edges than its capacity, or a query, key, offset or edge that it does not accept. "
    "Call it without capacity to see the number of edges or the bad value."
)


def forward(kernel: Kernel, batch: Batch, seed: Tensor, settings: Settings) -> tuple[Picked, Tensor, Saved]:
    """Check the batch's values, then return the new edges, the existing edges' logits and the saved rows."""
    if isinstance(kernel, CudaKernel):
        return _cuda_forward(kernel, batch, seed, settings)
    check_result_fits(batch, settings)
    query, edges = batch.query, batch.src.shape[0]
    edge_logit, saved = query.new_empty(edges), Saved.empty(query, edges)

    def allocate(count: int) -> Picked:
        check_capacity(count, settings)
        return Picked.empty(query, settings.capacity or count)

    try:
        picked = kernel.module.forward(batch, seed, settings, torch.get_num_threads(), edge_logit, saved, allocate)
    except kernel.module.Refused:
        explain_refusal(batch, settings)
    return picked, edge_logit, saved


def _cuda_forward(kernel: CudaKernel, batch: Batch, seed: Tensor, settings: Settings) -> tuple[Picked, Tensor, Saved]:
    query, edges, count = batch.query, batch.src.shape[0], settings.capacity
    if count is None:
        check_result_fits(batch, settings)
    guard, queue = kernel.queue(query)
    with guard:
        saved, edge_logit = Saved.empty(query, edges), query.new_empty(edges)
        call = kernel.module.Call(queue, batch, saved, settings)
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
    kernel: Kernel, batch: Batch, picked: Picked, saved: Saved, upstream: Upstream, settings: Settings
) -> tuple[Tensor, Tensor]:
    """The gradients of query and key."""
    query = batch.query
    gradients = torch.empty_like(query), torch.empty_like(query)
    if isinstance(kernel, CudaKernel):
        guard, queue = kernel.queue(query)
        with guard:
            call = kernel.module.Call(queue, batch, saved, settings)
            memory = query.new_empty(call.backward_bytes(picked.src.shape[0]), dtype=torch.uint8)
            call.backward(picked, upstream, gradients, memory)
        return gradients
    try:
        kernel.module.backward(batch, picked, saved, upstream, settings, torch.get_num_threads(), gradients)
    except kernel.module.Refused:
        explain_refusal(batch, settings)
    return gradients
