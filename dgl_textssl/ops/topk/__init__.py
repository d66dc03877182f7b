"""The top-k selector: each node takes the k candidates whose keys best match its query."""

from .neighbours import knn, knn_graph, nearest
from .problem import MAX_FUSED_K, TopK
from .select import select_best, select_nearest, select_topk

__all__ = ["MAX_FUSED_K", "TopK", "knn", "knn_graph", "nearest", "select_best", "select_nearest", "select_topk"]
