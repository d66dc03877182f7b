"""Declares the operators under ``torch.ops.dgl_textssl``, with the parts of ``torch.library`` that torch 2.3 has."""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("dgl_textssl", "FRAGMENT")
_register_fake = getattr(torch.library, "register_fake", None) or torch.library.impl_abstract  # its name in torch 2.3


def define(
    schema: str, run: Callable[..., Any], shapes: Callable[..., Any], with_autograd: Callable[..., Any] | None = None
) -> None:
    """``run`` computes the operator on any device, and ``shapes`` stands in for it on fake and meta tensors."""
    name = _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    if with_autograd is not None:
        _library.impl(name, with_autograd, "Autograd")
    _register_fake(f"dgl_textssl::{name}", shapes, lib=_library)
