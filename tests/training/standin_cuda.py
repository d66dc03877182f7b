"""The parts of ``torch.cuda`` that a capture uses, on the emulator, so that the real ``CudaGraphs`` runs on a CPU."""

import gc
import weakref
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from dgl_textssl.training import capture, steps
from dgl_textssl.training.capture import CudaGraphs
from tests.ops.replay import recording


class StandinCuda:
    """``tamper(record)`` may spoil each record, and ``on_capture()`` runs inside each capture."""

    def __init__(self, monkeypatch, module, state):
        self.module, self.state = module, state
        self.alive, self.launches, self.replays, self.collector_was_on = weakref.WeakSet(), [], 0, False
        self.tamper, self.on_capture = lambda record: None, lambda: None
        self.streams, main = [], SimpleNamespace(wait_stream=lambda other: None)
        monkeypatch.setattr(capture, "_idle_streams", defaultdict(list))
        parts = {"Stream": self.stream, "current_stream": lambda device: main, "graph": self.capture}
        parts |= {"device": nullcontext, "stream": nullcontext, "CUDAGraph": self.graph, "graph_pool_handle": object}
        for name, part in parts.items():
            monkeypatch.setattr(torch.cuda, name, part)
        original = steps.Steps.__init__

        def init(instance, *arguments):
            original(instance, *arguments)
            instance.graphs = CudaGraphs(instance.device)

        monkeypatch.setattr(steps.Steps, "__init__", init)

    def stream(self, device):
        self.streams.append(SimpleNamespace(wait_stream=lambda other: None))
        return self.streams[-1]

    def graph(self):
        graph = _Graph(self)
        self.alive.add(graph)
        return graph

    @contextmanager
    def capture(self, graph, pool, stream, capture_error_mode):
        self.collector_was_on |= gc.isenabled()
        self.on_capture()
        with recording(self.module, self.state) as graph.record:  # which raises at a wait or a copy
            yield
        graph.record.undo()
        self.launches.append(graph.record.launches)
        self.tamper(graph.record)


class _Graph:
    def __init__(self, cuda):
        self.cuda, self.record = cuda, None

    def replay(self):
        self.cuda.replays += 1
        self.record.replay()
