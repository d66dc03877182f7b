"""Both passes on the fused kernels. torch allocates all of the CUDA kernel's memory."""

from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ..kernels import CudaKernel, Kernel
from .problem import Batch, Settings, TopK, check_values

TURN_BYTES = 2**29  # of working memory for the rows that the CUDA kernel filters at once


def forward(kernel: Kernel, batch: Batch, settings: Settings) -> TopK:
    query, top = batch.query, TopK.empty(batch.query, settings.k)
    call = batch, settings.noise, settings, top
    if isinstance(kernel, CudaKernel):
        size = kernel.module.topk_forward_bytes(*call, TURN_BYTES, query.get_device())
        kernel.run("topk_forward", query, *call, TURN_BYTES, query.new_empty(size, dtype=torch.uint8))
        return top
    try:
        kernel.run("topk_forward", query, *call)
        return top
    except kernel.module.Refused:
        pass
    check_values(batch, settings.padded)
    raise InputError("The inputs changed while select_topk was using them. Leave them alone until it returns.")


def backward(kernel: Kernel, kept: tuple[Any, ...], distance: bool) -> tuple[Tensor, Tensor]:
    kept = tuple([None if each is None else each.contiguous() for each in kept])
    query, key, index = kept[:3]
    gradients = torch.empty_like(query), torch.empty_like(key)
    if isinstance(kernel, CudaKernel):
        size = kernel.module.topk_backward_bytes(len(query), *key.shape, index.shape[1])
        kernel.run("topk_backward", query, kept, distance, gradients, query.new_empty(size, dtype=torch.uint8))
    else:
        kernel.run("topk_backward", query, kept, distance, gradients)
    return gradients
