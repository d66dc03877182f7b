"""Ties the selectors into autograd, ``torch.compile`` and ``torch.export``, with the ``torch.library`` of torch 2.3.

One ``autograd.Function`` serves every call. Eager code runs the two passes from it directly, because on a batch of
short texts the dispatcher would cost as much as the kernel. Tracing, fake and meta tensors reach the same passes
through opaque operators under ``torch.ops.dgl_textssl``. Saved programs name those, so a schema may only gain
arguments with defaults.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .arguments import is_traced

_library = torch.library.Library("dgl_textssl", "FRAGMENT")
_register_fake = getattr(torch.library, "register_fake", None) or torch.library.impl_abstract  # its name in torch 2.3


def define(
    schema: str, run: Callable[..., Any], shapes: Callable[..., Any], with_autograd: Callable[..., Any] | None = None
) -> None:
    """``run`` computes the operator on any device, and ``shapes`` stands in for it on fake and meta tensors."""
    name = _library.define(schema)
    _library.impl(name, torch._disable_dynamo(run), "CompositeExplicitAutograd")  # or it is traced after a graph break
    if with_autograd is not None:
        _library.impl(name, torch._disable_dynamo(with_autograd), "Autograd")
    _register_fake(f"dgl_textssl::{name}", shapes, lib=_library)


class Selector(NamedTuple):
    """A selector's passes. Its ``arguments`` are those of its operator, and begin with query and key."""

    name: str  # of the operator
    results: int  # how many of the outputs are for the caller; the rest are for the backward pass
    forward: Callable[..., Sequence[Tensor]]  # arguments -> outputs
    keep: Callable[..., tuple[Sequence[Tensor], Any]]  # arguments, outputs -> tensors and settings for backward
    backward: Callable[..., tuple[Tensor, Tensor]]  # those, the outputs' gradients, whether to use an operator


def select(selector: Selector, query: Tensor, key: Tensor, *rest: Any) -> Sequence[Tensor]:
    if is_traced(query):
        return getattr(torch.ops.dgl_textssl, selector.name)(query, key, *rest)
    return run(selector, query, key, rest)


def run(selector: Selector, query: Tensor, key: Tensor, rest: Sequence[Any]) -> Sequence[Tensor]:
    """An eager call."""
    if (query.requires_grad or key.requires_grad) and torch.is_grad_enabled():
        return _Select.apply(query, key, rest, selector, False)
    return selector.forward(query, key, *rest)


def define_selector(selector: Selector, signature: str, shapes: Callable[..., Any]) -> None:
    def with_autograd(query: Tensor, key: Tensor, *rest: Any) -> Sequence[Tensor]:
        return _Select.apply(query, key, rest, selector, True)

    define(selector.name + signature, selector.forward, shapes, with_autograd)


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, rest: Sequence[Any], selector: Selector, traced: bool
    ) -> tuple[Tensor, ...]:
        if traced:
            with torch._C._AutoDispatchBelowAutograd():
                outputs = getattr(torch.ops.dgl_textssl, selector.name)(query, key, *rest)
            ctx.mark_non_differentiable(*outputs[selector.results :])
        else:
            outputs = selector.forward(query, key, *rest)
        tensors, ctx.settings = selector.keep((query, key, *rest), outputs)
        ctx.selector, ctx.traced = selector, traced
        ctx.set_materialize_grads(False)
        # Tensors made under inference_mode, such as cached keys or ids, cannot be saved as they are.
        if any(map(Tensor.is_inference, tensors)):
            tensors = [each.clone() if each.is_inference() else each for each in tensors]
        ctx.save_for_backward(*tensors)
        return tuple(outputs if traced else outputs[: selector.results])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        opaque = ctx.traced and not torch.is_grad_enabled()  # create_graph needs a pass that autograd can see into
        return *ctx.selector.backward(ctx.saved_tensors, ctx.settings, grads, opaque), None, None, None
