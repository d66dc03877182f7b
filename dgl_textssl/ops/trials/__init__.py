"""The self-check's fixed batches. A trial runs one family of kernels forward and backward, and names each result.

Rounding differs between devices, so no pair in these batches lies near a threshold or a tie. A test holds them to that.
"""

from . import features, threshold, topk

TRIALS = {"select_edges": threshold.trial, "select_topk": topk.trial, **features.TRIALS}
