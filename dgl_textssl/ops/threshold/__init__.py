"""The paper's sampler (Eq. 8-11): a pair becomes an edge where its noisy score passes a threshold."""

from .problem import Settings
from .select import SKIP_FROM, edge_capacity, sample, select_edges

__all__ = ["SKIP_FROM", "Settings", "edge_capacity", "sample", "select_edges"]
