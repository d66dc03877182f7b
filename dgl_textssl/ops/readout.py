"""From the features of each graph's nodes to one vector for the graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

from .features import kernel_for, run


def readout(feat: Tensor, graph_ptr: Tensor, gate: Sequence[Tensor] = (), backend: str = "auto") -> Tensor:
    """The sum of ``feat``, ``[B, F]``; or the mean beside the maximum of ``feat * sigmoid(linear(feat, *gate))``.

    The result is float32 or better, and an empty graph gets zeros. Nodes after the last graph are padding.
    """
    feat = feat if feat.dtype == torch.float64 else feat.float()
    if len(feat) and (kernel := kernel_for(backend, feat, "readout")):  # an empty gate would pass for no gate
        graph_ptr = graph_ptr.to(feat.device, torch.int64).contiguous()
        return _Readout.apply(kernel, graph_ptr, feat.contiguous(), *(gate or (None, None)))
    owner = torch.searchsorted(graph_ptr, torch.arange(len(feat), device=feat.device), right=True) - 1
    zeros = feat.new_zeros(len(graph_ptr), feat.shape[1])  # the last row takes the padding
    if not gate:
        return zeros.index_add(0, owner, feat)[:-1]
    feat = feat * linear(feat, *gate).to(feat.dtype).sigmoid()
    peak = zeros.scatter_reduce(0, owner[:, None].expand_as(feat), feat, "amax", include_self=False)
    return torch.cat([zeros.index_add(0, owner, feat)[:-1] / graph_ptr.diff().clamp(min=1)[:, None], peak[:-1]], dim=1)


class _Readout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, graph_ptr: Tensor, feat: Tensor, weight: Tensor | None, bias: Any) -> Tensor:
        graphs, width = len(graph_ptr) - 1, feat.shape[1]
        logit = None if weight is None else linear(feat, weight, bias).float()
        out = feat.new_empty(graphs, width if logit is None else 2 * width)
        winner, slope = feat.new_empty(graphs, width, dtype=torch.int32), torch.empty_like(out)
        run(kernel, "readout_forward", feat, logit, *feat.shape, graph_ptr, graphs, winner, slope, out)
        ctx.kernel = kernel
        ctx.save_for_backward(graph_ptr, feat, weight, logit, winner, slope)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        graph_ptr, feat, weight, logit, winner, slope = ctx.saved_tensors
        inputs = feat, logit, *feat.shape, graph_ptr, len(winner), winner, slope, grad.contiguous()
        grad_feat, grad_logit, grad_bias = torch.empty_like(feat), torch.empty_like(feat), feat.new_empty(feat.shape[1])
        run(ctx.kernel, "readout_backward", *inputs, grad_feat, grad_logit, grad_bias)
        if weight is None:
            return None, None, grad_feat, None, None
        return None, None, grad_feat.addmm_(grad_logit, weight.float()), grad_logit.T @ feat, grad_bias
