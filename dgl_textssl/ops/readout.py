"""From the features of each graph's nodes to one vector for the graph."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .features import kernel_for, run


def readout(feat: Tensor, graph_ptr: Tensor, gate_logit: Tensor | None = None, backend: str = "auto") -> Tensor:
    """The sum of ``feat``, ``[B, F]``; or the mean beside the maximum of ``feat * sigmoid(gate_logit)``, ``[B, 2 F]``.

    The result is float32 or better, and an empty graph gets zeros. Nodes after the last graph are padding.
    """
    dtype = torch.promote_types(feat.dtype, torch.float32)
    feat, gate_logit = feat.to(dtype), None if gate_logit is None else gate_logit.to(dtype)
    if kernel := kernel_for(backend, feat, "readout"):
        graph_ptr = graph_ptr.to(feat.device, torch.int64).contiguous()
        return _Readout.apply(kernel, graph_ptr, feat.contiguous(), gate_logit)
    owner = torch.searchsorted(graph_ptr, torch.arange(len(feat), device=feat.device), right=True) - 1
    zeros = feat.new_zeros(len(graph_ptr), feat.shape[1])  # the last row takes the padding
    if gate_logit is None:
        return zeros.index_add(0, owner, feat)[:-1]
    feat = feat * gate_logit.sigmoid()
    peak = zeros.scatter_reduce(0, owner[:, None].expand_as(feat), feat, "amax", include_self=False)
    return torch.cat([zeros.index_add(0, owner, feat)[:-1] / graph_ptr.diff().clamp(min=1)[:, None], peak[:-1]], dim=1)


class _Readout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, graph_ptr: Tensor, feat: Tensor, gate_logit: Tensor | None) -> Tensor:
        graphs, width = len(graph_ptr) - 1, feat.shape[1]
        gate = None if gate_logit is None else gate_logit.sigmoid().contiguous()
        out = feat.new_empty(graphs, width if gate is None else 2 * width)
        winner = feat.new_empty(graphs, width, dtype=torch.int32)
        if len(feat):
            run(kernel, "readout_forward", feat, gate, *feat.shape, graph_ptr, graphs, out, winner)
        else:  # an empty gate has a null address, which the kernel would take for no gate
            out.zero_()
        ctx.kernel = kernel
        ctx.save_for_backward(graph_ptr, feat, gate, winner)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        graph_ptr, feat, gate, winner = ctx.saved_tensors
        grads = torch.empty_like(feat), None if gate is None else torch.empty_like(gate)
        inputs = feat, gate, *feat.shape, graph_ptr, len(winner)
        run(ctx.kernel, "readout_backward", *inputs, grad.contiguous(), winner, *grads)
        return None, None, *grads
