"""The top-k selector: each node takes the k candidates whose keys best match its query."""

from .neighbours import knn, knn_graph, nearest
from .problem import MAX_NOISE, Settings, TopK
from .select import select_best, select_topk

__all__ = ["MAX_NOISE", "Settings", "TopK", "knn", "knn_graph", "nearest", "select_best", "select_topk"]
