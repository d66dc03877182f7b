"""Calls into the CPU extension."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor


class CpuKernel:
    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def run(self, name: str, like: Tensor, *arguments: Any) -> None:
        """Run one of the extension's functions on torch's threads."""
        getattr(self.module, name)(*arguments, torch.get_num_threads())
