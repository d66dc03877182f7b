"""An extension module in which one function gives a wrong result."""

import ctypes

import torch

# For each function of the binding: its family, and where among its arguments one of its outputs is.
# An output that is passed by address comes with its number of floats.
PLANTS = {
    "write": ("select_edges", lambda a: a[0].prob),
    "backward": ("select_edges", lambda a: a[2][1]),
    "topk_forward": ("select_topk", lambda a: a[3].weight),
    "topk_backward": ("select_topk", lambda a: a[2][1]),
    "gather_forward": ("messages", lambda a: (a[-2], a[1] * a[2])),
    "gather_backward": ("messages", lambda a: (a[-2], a[1] * a[2])),
    "attention_forward": ("scores", lambda a: (a[-2], a[3])),
    "attention_backward": ("scores", lambda a: (a[-2], a[4] * a[4])),
    "directions_forward": ("scores", lambda a: (a[-2], a[3] * a[4])),
    "directions_backward": ("scores", lambda a: (a[-3], a[3] * a[4])),
    "dropout": ("dropout", lambda a: (a[-2], a[2] * a[3])),
    "embed_forward": ("embedding", lambda a: (a[-2], a[2] * a[3])),
    "embed_backward": ("embedding", lambda a: (a[-3], a[8] * a[3])),
    "readout_forward": ("readout", lambda a: (a[-2], a[5] * a[3])),
    "readout_backward": ("readout", lambda a: (a[-4], a[2] * a[3])),
    "mean_entropy": ("entropy", lambda a: (a[-2], a[3])),
    "cross_entropy": ("entropy", lambda a: (a[-2], a[4] * a[5])),
    "adam_step": ("adam", lambda a: (a[0][0][0], a[0][0][2])),
    "gather_batch": ("batch", lambda a: (a[-2], a[4])),
}


class Planted:
    """After ``function`` has run, one of its outputs is 1% too small. ``calls`` counts how often that was."""

    def __init__(self, native, function, owner=None):
        self.native, self.function, self.owner, self.calls = native, function, owner or self, 0

    def __getattr__(self, name):
        member = getattr(self.native, name)
        if name == "Call":
            return lambda *arguments: Planted(member(*arguments), self.function, self)
        if name != self.function:
            return member

        def call(*arguments):
            member(*arguments)
            output = PLANTS[name][1](arguments)
            if isinstance(output, tuple):
                address, count = output
                output = torch.frombuffer((ctypes.c_float * count).from_address(address), dtype=torch.float32)
            output.data.mul_(0.99)
            self.owner.calls += 1

        return call
