"""The paper's sampler (Eq. 8-11): a pair becomes an edge where its noisy score passes a threshold."""

from .problem import MIN_TEMPERATURE
from .select import SKIP_FROM, edge_capacity, select_edges, select_padded

__all__ = ["MIN_TEMPERATURE", "SKIP_FROM", "edge_capacity", "select_edges", "select_padded"]
