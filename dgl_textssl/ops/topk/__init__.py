"""The top-k selector: each node takes the k candidates whose keys best match its query."""

from .problem import MAX_FUSED_K, TopK
from .select import select_topk, select_topk_unchecked

__all__ = ["MAX_FUSED_K", "TopK", "select_topk", "select_topk_unchecked"]
