"""The result of ``select_edges``. Users' pickles name this module, so the class stays here."""

from typing import NamedTuple

from torch import Tensor


class Selection(NamedTuple):
    """The result of :func:`select_edges`."""

    src: Tensor
    dst: Tensor
    score: Tensor
    prob: Tensor
    edge_logit: Tensor
