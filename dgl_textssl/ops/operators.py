"""Ties the selectors into autograd, ``torch.compile`` and ``torch.export``, with the ``torch.library`` of torch 2.3.

One ``autograd.Function`` serves every call. Eager code runs the two passes from it directly, because on a batch of
short texts the dispatcher would cost as much as the kernel. Tracing, fake and meta tensors reach the same passes
through opaque operators under ``torch.ops.dgl_textssl``. Saved programs name those, so a schema may only gain
arguments with defaults. torch's cache of compiled code knows a backward pass only by the forward call, so the
backward operator may change between releases only where that call does too.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
    """A selector's passes. Its inputs begin with query and key, and so do the tensors that it keeps."""

    forward: Callable[..., Sequence[Tensor]]  # inputs, settings -> outputs
    keep: Callable[..., tuple[Sequence[Tensor], Sequence[Any]]]  # those and the outputs -> kept tensors and settings
    backward: Callable[..., tuple[Tensor, Tensor]]  # those and the outputs' gradients -> gradients of query and key


def run(selector: Selector, inputs: Sequence[Any], settings: Any) -> Sequence[Tensor]:
    if (inputs[0].requires_grad or inputs[1].requires_grad) and torch.is_grad_enabled():
        return _Select.apply(inputs[0], inputs[1], selector, inputs, settings)
    return selector.forward(inputs, settings)


def define_selector(
    name: str, signature: str, kept_settings: str, selector: Selector, read: Callable, shapes: Callable
) -> None:
    """Define the operators ``name`` and ``name_backward``.

    ``read`` splits the operator's arguments into inputs and settings. ``kept_settings`` is the schema of the settings
    that the selector keeps for its backward pass.
    """

    def backward(kept: Sequence[Tensor], settings: Sequence[Any], grads: Sequence[Any]) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled():  # create_graph needs a pass that autograd can see into
            return selector.backward(kept, settings, grads)
        return getattr(torch.ops.dgl_textssl, f"{name}_backward")(kept, grads, *settings)

    def with_autograd(*arguments: Any) -> Sequence[Tensor]:
        def forward(*_: Any) -> Sequence[Tensor]:
            with torch._C._AutoDispatchBelowAutograd():
                return getattr(torch.ops.dgl_textssl, name)(*arguments)

        return run(Selector(forward, selector.keep, backward), *read(arguments))

    define(name + signature, lambda *arguments: selector.forward(*read(arguments)), shapes, with_autograd)
    define(
        f"{name}_backward(Tensor[] kept, Tensor?[] grads, {kept_settings}) -> (Tensor, Tensor)",
        torch.no_grad()(lambda kept, grads, *settings: selector.backward(kept, settings, grads)),
        lambda kept, *_: tuple(each.new_empty(each.shape) for each in kept[:2]),
    )


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, selector: Selector, inputs: Any, settings: Any) -> Any:
        outputs = selector.forward(inputs, settings)
        kept, ctx.settings = selector.keep(inputs, settings, outputs)
        ctx.selector = selector
        ctx.set_materialize_grads(False)
        # Tensors made under inference_mode, such as cached keys or ids, cannot be saved as they are.
        if any(map(Tensor.is_inference, kept)):
            kept = [each.clone() if each.is_inference() else each for each in kept]
        ctx.save_for_backward(*kept)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return *ctx.selector.backward(ctx.saved_tensors, ctx.settings, grads), None, None, None
