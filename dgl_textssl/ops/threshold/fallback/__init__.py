"""The op in plain PyTorch, for any device and for float64: the kernels' readable twin. Read ``passes.py`` first.

Its loops depend on the graphs' sizes and on the draws, so it waits for a GPU even when the call has a capacity.
"""

from .padding import backward, forward
from .second_order import differentiable_backward

__all__ = ["backward", "differentiable_backward", "forward"]
