"""Capturing a function of fixed shapes as a CUDA graph, checking its first replay, and replaying it."""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch
from torch import Tensor

Function = Callable[[], Tensor | None]  # a step; if it leaves the update undone, it returns its gradients and loss
State = Mapping[str, Sequence[Tensor]]  # all that a function changes in place, in named groups

# How far a replay may land from the eager call, as a share of how far that call moved a group. A GPU's sums have no
# fixed order, and their rounding can tip an edge over its threshold, so two right steps differ a little.
TOLERANCE = 0.1

# cuBLAS keeps tens of megabytes for each stream that it has ever seen, so a fit takes an earlier one's stream. Fits
# that run at once need one each: a capture would take in the other's work, and their graphs would share that memory.
_idle_streams: defaultdict[torch.device, list[Any]] = defaultdict(list)
_one_capture = Lock()  # torch begins a capture by waiting for the whole GPU, which would break another thread's


class CaptureFailed(Exception):
    """The function's work is not done and its state is as it was, so the caller can do it in another way."""


class ReplayDiffers(CaptureFailed):
    """A graph was captured, and its first replay was wrong."""


@contextmanager
def collector_off() -> Iterator[None]:
    """For a capture, which breaks if the garbage collector destroys an older graph in the middle of it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class CudaGraphs:
    """One graph for each key. They share their memory, so a result is valid only until the next call."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, Function] = {}
        self._stream: Any = None
        self._pool: Any = None

    def run(self, key: Hashable, function: Function, state: Callable[[], State]) -> Tensor | None:
        """Do the work of ``function`` exactly once.

        A key's first call runs as it is, which loads its kernels. Only the second is captured and checked.
        """
        if key in self._graphs:
            return self._graphs[key]()
        if key in self._seen:
            return self._capture_and_check(key, function, state())
        self._seen.add(key)
        with self._side_stream():
            return function()

    def release(self) -> None:
        """Destroy the graphs and give their memory back."""
        self._graphs.clear()
        if self._stream is not None:
            _idle_streams[self.device].append(self._stream)
        self._stream = self._pool = None

    def _capture_and_check(self, key: Hashable, function: Function, state: State) -> Tensor | None:
        """Run the function eagerly, put its state and torch's generator back, and do the same by a replay."""
        before = _values(state)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), self._side_stream():
            result = function()
        wanted = _values(state, result)
        if not all(values.isfinite().all() for values in wanted.values()):  # such a step proves nothing
            return result
        _restore(state, before)
        replay = self._capture(function)
        found = _values(state, result := replay())
        for name, right in wanted.items():
            moved = (right - before.get(name, 0)).float().norm()
            if not (found[name] - right).float().norm() <= TOLERANCE * moved:
                _restore(state, before)
                raise ReplayDiffers(name)
        self._graphs[key] = replay
        return result

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured, and cuBLAS prepares itself for each stream apart."""
        self._stream = self._stream or (_idle_streams[self.device] or [torch.cuda.Stream(self.device)]).pop()
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)

    def _capture(self, function: Function) -> Function:
        """A function that replays ``function``'s work."""
        graph: Any = torch.cuda.CUDAGraph()
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        try:
            with _one_capture, collector_off(), self._side_stream():
                # thread_local, because NCCL's watchdog and the user's other threads may call CUDA meanwhile.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    result = function()
                return lambda: graph.replay() or result  # on the graph's own device, whichever is current
        except RuntimeError as error:
            first: BaseException = error
            while isinstance(first.__context__, RuntimeError):  # ending a broken capture raises once more
                first = first.__context__
            raise CaptureFailed(str(first).strip().partition("\n")[0].rstrip(".")) from error


@torch.no_grad()
def _values(state: State, result: Tensor | None = None) -> dict[str, Tensor]:
    """A flat copy of each group."""
    groups = state if result is None else {**state, "gradients": [result[:-1]], "loss": [result[-1]]}
    return {name: torch.cat([tensor.flatten() for tensor in group]) for name, group in groups.items()}


@torch.no_grad()
def _restore(state: State, values: Mapping[str, Tensor]) -> None:
    for name, group in state.items():
        for tensor, piece in zip(group, values[name].split([tensor.numel() for tensor in group]), strict=True):
            tensor.copy_(piece.view_as(tensor))
