"""The fused edge selectors: tensors in, tensors out, no DGL."""

from .._install import needing_full

with needing_full(__name__):
    from . import backends, self_check
    from .selection import Selection
    from .threshold import SKIP_FROM, select_edges
    from .topk import TopK, knn, knn_graph, nearest, select_topk

__all__ = ["SKIP_FROM", "Selection", "TopK", "knn", "knn_graph", "nearest", "select_edges", "select_topk"]

backends.check_with(self_check.fault)
