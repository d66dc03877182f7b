"""Capturing a function of fixed shapes as a CUDA graph, and replaying it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class CaptureFailed(Exception):
    """Nothing of the function has run on the device, so the caller can do its work in another way."""


class CudaGraphs:
    """One graph for each key. They share their memory, so a result is valid only until the next call."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._replays: dict[Hashable, Callable[[], Any] | None] = {}
        self._stream: Any = None
        self._pool: Any = None

    def run(self, key: Hashable, function: Callable[[], Any]) -> Any:
        """Do the work of ``function`` exactly once.

        A key's first call runs as it is, which loads kernels and makes the optimiser's state. The second is
        captured. So a key that comes only once costs no capture.
        """
        if key not in self._replays:
            self._replays[key] = None
            with self._side_stream():
                return function()
        try:
            replay = self._replays[key] = self._replays[key] or self._capture(function)
        except RuntimeError as error:
            first: BaseException = error
            while isinstance(first.__context__, RuntimeError):  # ending a broken capture raises once more
                first = first.__context__
            raise CaptureFailed(str(first).strip().partition("\n")[0].rstrip(".")) from error
        return replay()

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured, and cuBLAS prepares itself for each stream apart."""
        self._stream = self._stream or torch.cuda.Stream(self.device)
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)

    def _capture(self, function: Callable[[], Any]) -> Callable[[], Any]:
        graph = torch.cuda.CUDAGraph()
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        # thread_local, because NCCL's watchdog and the user's other threads may call CUDA meanwhile.
        with self._side_stream(), torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = function()

        def replay() -> Any:
            with torch.cuda.device(self.device):
                graph.replay()
            return result

        return replay
