"""Both passes on the fused kernels. torch allocates all of the CUDA kernel's memory."""

import torch
from torch import Tensor

from ...errors import InputError
from ..kernels import CudaKernel, Kernel
from .problem import Batch, Kept, Settings, TopK, check_values

FAILED = (
    "select_topk found a query, key, offset or edge that it does not accept, such as NaN. "
    "Call it with backend='torch' to see the bad value."
)


def forward(kernel: Kernel, batch: Batch, settings: Settings) -> TopK:
    query, top = batch.query, TopK.empty(batch.query, settings.k)
    if isinstance(kernel, CudaKernel):
        graphs = len(batch.graph_ptr) - 1
        size = kernel.module.topk_forward_bytes(len(query), len(batch.key), graphs, len(batch.src), settings.k)
        valid, memory = query.new_empty((), dtype=torch.bool), query.new_empty(size, dtype=torch.uint8)
        kernel.run("topk_forward", query, batch, settings.noise, settings.distance, top, valid, memory)
        if settings.raises:
            torch._assert_async(valid, FAILED)
        return top
    try:
        kernel.run("topk_forward", query, batch, settings.noise, settings.distance, top)
        return top
    except kernel.module.Refused:
        pass
    check_values(batch)
    raise InputError("The inputs changed while select_topk was using them. Leave them alone until it returns.")


def backward(kernel: Kernel, kept: Kept, distance: bool) -> tuple[Tensor, Tensor]:
    kept = Kept._make(None if each is None else each.contiguous() for each in kept)
    query, gradients = kept.query, (torch.empty_like(kept.query), torch.empty_like(kept.key))
    if isinstance(kernel, CudaKernel):
        size = kernel.module.topk_backward_bytes(len(query), *kept.key.shape, kept.source.shape[1])
        kernel.run("topk_backward", query, kept, distance, gradients, query.new_empty(size, dtype=torch.uint8))
    else:
        kernel.run("topk_backward", query, kept, distance, gradients)
    return gradients
