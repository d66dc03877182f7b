"""The clock, CUDA graphs and the memory gauge that every benchmark of speed shares.

Validate a contender first, wrap it in :func:`captured` if it is to be replayed, then pass it to :func:`time_calls`.
"""

import ctypes
import gc
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import TypedDict, TypeVar

import numpy as np
import torch

from dgl_textssl.errors import TextSSLError, UnavailableError
from dgl_textssl.training.capture import collector_off

Work = Callable[[], object]
Result = TypeVar("Result")

CALLS, SLOW_CALLS = 20, 3  # the least that are timed; the second where one call is slow
WARM_UP = 4  # mode="reduce-overhead" compiles in the first call, records in the second and replays from the third
TURNS = 4
HAS_NONZERO_STATIC = torch.__version__ >= "2.7"  # surely so on CUDA too


class Timing(TypedDict):
    """Seconds for one call. ``median`` and its quartiles ``low`` and ``high`` last until the device has finished.

    ``host`` lasts until the call returns. ``device`` is the GPU's own time, and None on a CPU. Both are medians.
    """

    median: float
    low: float
    high: float
    host: float
    device: float | None
    calls: int


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use(device: torch.device | str) -> torch.device:
    """Make ``device`` current, since events, streams and CUDA graphs belong to the current GPU."""
    device = torch.device(device)
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise SystemExit(f"torch finds no GPU {device}. Run `textssl doctor`, or pass --device cpu.")
    if device.index is not None:
        torch.cuda.set_device(device)
    return torch.device("cuda", torch.cuda.current_device())


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def obstacles() -> tuple[type[Exception], ...]:
    """The errors which say that a contender cannot run here. Any other error stops the benchmark."""
    from torch._dynamo.exc import BackendCompilerFailed

    return TextSSLError, torch.cuda.OutOfMemoryError, BackendCompilerFailed


def skipped(obstacle: Exception) -> dict[str, str]:
    """What a record holds in place of that contender's figures."""
    return {"skipped": str(obstacle).strip().partition("\n")[0]}


def time_calls(
    works: Mapping[str, Work], device: torch.device, seconds: float = 0.0, slow: float = 1.0
) -> dict[str, Timing]:
    """Warm each work up, then time at least ``CALLS`` calls of it, and more if they fit into ``seconds``.

    A work of which one call takes ``slow`` seconds gets ``SLOW_CALLS``. The works take turns, a block of calls each,
    so that a busy spell of the machine hits all alike.
    """
    counts = {}
    for name, work in works.items():
        each = _warm_up(work, device)
        counts[name] = SLOW_CALLS if each >= slow else max(CALLS, math.ceil(seconds / each))
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in works}
    for turn in range(TURNS):
        for name, work in works.items():
            samples[name] += [_time_one(work, device) for _ in range(turn, counts[name], TURNS)]
    timings = {}
    for name, work in works.items():
        host, wall = np.transpose(samples[name])
        low, median, high = np.quantile(wall, [0.25, 0.5, 0.75]).tolist()
        on_host, on_device = float(np.median(host)), None
        if device.type == "cuda":
            on_device = _device_seconds(work, device, on_host, min(counts[name], CALLS))
        timings[name] = Timing(median=median, low=low, high=high, host=on_host, device=on_device, calls=len(wall))
    return timings


def _time_one(work: Work, device: torch.device) -> tuple[float, float]:
    """Seconds until the call returns, and until the device has finished."""
    start = perf_counter()
    work()
    returned = perf_counter()
    finish(device)
    return returned - start, perf_counter() - start


def _warm_up(work: Work, device: torch.device) -> float:
    """About the seconds of a warm call. The first call may compile, so it never decides how many are timed."""
    _time_one(work, device)
    times = [_time_one(work, device)[1]]
    while len(times) < WARM_UP - 1 and (device.type == "cuda" or times[-1] < 1):
        times.append(_time_one(work, device)[1])
    return min(times)


def _device_seconds(work: Work, device: torch.device, host: float, calls: int) -> float:
    """The time between two CUDA events around a call that was queued while the GPU was busy.

    The GPU then never idles for a launch. A call that reads a device value cannot be queued ahead, so for such a
    call this includes the host's time after the first read.
    """
    cycles, times = int(3e9 * (min(host, 0.02) + 1e-4)), []  # longer than the host needs, at any GPU's clock rate
    for _ in range(calls):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(cycles)
        start.record()
        work()
        end.record()
        finish(device)
        times.append(start.elapsed_time(end) / 1000)
    return float(np.median(times))


def captured(work: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
    """A function that replays ``work`` as one CUDA graph. On a CPU it is ``work`` itself, so that tests can run it.

    Each replay overwrites and returns the same tensors. ``work`` must have fixed shapes and read no device value, and
    no autograd graph from an earlier call may be alive, since that would tie backward to the default stream.
    """
    if device.type != "cuda":
        return work
    gc.collect()
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP - 1):
            work()
        _refuse_waits(work)
    finish(device)
    graph = torch.cuda.CUDAGraph()
    with collector_off(), torch.cuda.graph(graph, stream=stream):
        result = work()

    def replay(inputs: object = work) -> Result:  # the graph holds only addresses, so this keeps the tensors alive
        graph.replay()
        return result

    return replay


def needs_own_process(contender: str) -> bool:
    """``mode="reduce-overhead"`` frees cuBLAS's workspaces, at which the process's other CUDA graphs still point."""
    return contender.endswith("reduce-overhead")


def _refuse_waits(work: Work) -> None:
    """Find a wait before the capture does, because a failed capture can leave CUDA unusable for later contenders."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise UnavailableError("it waits for the GPU, so it cannot be captured") from error
    finally:
        torch.cuda.set_sync_debug_mode(before)


def true_places(mask: torch.Tensor, capacity: int) -> torch.Tensor:
    """``nonzero`` of the flattened mask for a rival that is captured: ``capacity`` places, padded with -1."""
    mask = mask.flatten()
    if HAS_NONZERO_STATIC:
        return torch.nonzero_static(mask, size=capacity).squeeze(1)
    ranks = torch.arange(1, capacity + 1, dtype=torch.int32, device=mask.device)
    places = torch.searchsorted(mask.cumsum(0, dtype=torch.int32), ranks)
    return places.masked_fill(places == len(mask), -1)


def peak_bytes(work: Work, device: torch.device) -> int | None:
    """How far one call raises the GPU's allocations or the process's resident memory. None where that is unknown."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
        before = _status_bytes("VmRSS")
    except (AttributeError, OSError, TypeError):
        return None
    work()
    return _status_bytes("VmHWM") - before


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
