"""Checks the arguments that edge selectors share, and brings them to the device."""

import contextlib
import math
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, LimitError

MAX_NODES = 2**31 - 1  # node numbers are 32-bit words of Philox's counter
MAX_COUNT = 2**48
ALWAYS_FITS = 2**28  # bytes
BACKENDS = ("auto", "fused", "torch")
SEARCHES = ("exact", "approximate")
_INTEGERS = frozenset({torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8})


def is_traced(tensor: Tensor) -> bool:
    """Whether the tensor may have no memory for a kernel to read: it is being compiled, or is fake or meta."""
    return torch.compiler.is_compiling() or type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def as_ids(ids: Tensor, device: torch.device) -> Tensor:
    """Contiguous int64 on ``device``."""
    if ids.dtype == torch.int64 and ids.device == device:
        return ids.contiguous()
    to_gpu = device.type == "cuda" and ids.is_cpu
    if to_gpu and torch.cuda.is_current_stream_capturing():
        raise InputError(
            "A CUDA graph would replay a copy from host memory that is gone by then. "
            "Move graph_ptr, group, edges and a seed tensor to the GPU before the capture."
        )
    # A copy to the GPU need not wait, unless the caller could overwrite its pinned source meanwhile.
    return ids.to(device, torch.int64, non_blocking=to_gpu and not ids.is_pinned()).contiguous()


def as_floats(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Both as float32, or as float64 if either is."""
    for nodes in query.shape[0], key.shape[0]:
        if nodes > MAX_NODES:
            raise LimitError(f"One call takes at most {MAX_NODES:,} nodes, not {nodes:,}. Split the batch.")
    if query.dtype is key.dtype is torch.float32:
        return query, key
    dtype = torch.float64 if torch.float64 in (query.dtype, key.dtype) else torch.float32
    return query.to(dtype), key.to(dtype)


def describe(value: Any) -> str:
    return f"{value.dtype} of shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def read_integers(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            value = torch.as_tensor(value, dtype=None if len(value) else torch.int64, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a tensor or list of integers, not {describe(value)}.") from error
    if value.dim() != 1 or value.dtype not in _INTEGERS:
        raise InputError(f"{name} must be one-dimensional and hold integers, not {describe(value)}.")
    return value


def read_offsets(graph_ptr: Any, name: str = "graph_ptr") -> Tensor:
    graph_ptr = read_integers(name, graph_ptr)
    if graph_ptr.shape[0] == 0:
        raise InputError(f"{name} is empty. Give B + 1 offsets for B graphs, the first being 0.")
    return graph_ptr


def read_per_node(name: str, values: Any, nodes: int) -> Tensor:
    values = read_integers(name, values)
    if values.shape[0] != nodes:
        raise InputError(f"{name} has {values.shape[0]} entries for {nodes} nodes. Give one for each node.")
    return values


def read_choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, not {value!r}.")
    return value


def read_count(name: str, value: Any, things: str, least: int, most: float = MAX_COUNT) -> Any:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral, torch.SymInt)) or value < least:
        raise InputError(f"{name} must be a number of {things}, whole and {least} or more, not {value!r}.")
    if not isinstance(value, torch.SymInt) and int(value) > most:
        raise LimitError(f"{name} is over {most:,}, and no memory holds so many {things}. Lower it.")
    return value if isinstance(value, (int, torch.SymInt)) else int(value)


def read_edges(edges: Any, query: Tensor) -> tuple[Tensor, Tensor]:
    if edges is None:
        none = query.new_empty(0, dtype=torch.int64)
        return none, none
    try:
        src, dst = edges
    except (TypeError, ValueError) as error:
        raise InputError(f"edges must be a pair (src, dst) of integer tensors, not {describe(edges)}.") from error
    src, dst = read_integers("src of edges", src), read_integers("dst of edges", dst)
    if src.shape != dst.shape:
        raise InputError(f"edges has {src.shape[0]} sources and {dst.shape[0]} destinations. Give one of each an edge.")
    return src, dst


def read_number(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, (float, int, numbers.Real)) or not (low <= float(value) <= high and value != math.inf):
        allowed = f"finite number of at least {low:g}" if high == math.inf else f"number from {low:g} to {high:g}"
        raise InputError(f"{name} must be a {allowed}, not {value!r}.")
    return float(value)


def read_seed(seed: Any, graphs: int, device: torch.device | str) -> Tensor:
    """One seed for each graph, or a single one for the kernel to expand. A new tensor is made on ``device``."""
    if seed is None:
        return torch.randint(-(2**63), 2**63 - 1, (graphs,), device=device)
    if isinstance(seed, (int, numbers.Integral)):
        value = int(seed)
        if not -(2**63) <= value < 2**63:
            value = (value + 2**63) % 2**64 - 2**63
        return torch.full((), value, dtype=torch.int64, device=device)
    if isinstance(seed, Tensor) and seed.dim() == 0 and seed.dtype in _INTEGERS:
        return seed
    seed = read_integers("seed", seed)
    if seed.shape[0] != graphs:
        raise InputError(f"seed has {seed.shape[0]} entries for {graphs} graphs. Give one for each graph, or one int.")
    return seed


def check_offsets(graph_ptr: Tensor, nodes: int, padded: bool, name: str = "graph_ptr") -> int:
    """Check the values of ``graph_ptr``, which waits for a GPU, and return the number of nodes in its graphs."""
    end = int(graph_ptr[-1])
    ends_well = end <= nodes if padded else end == nodes
    if graph_ptr[0] != 0 or not ends_well or (graph_ptr[1:] < graph_ptr[:-1]).any():
        raise InputError(
            f"{name} must start at 0, never decrease and end at {'or before ' * padded}the number of nodes, "
            f"{nodes}; it is {graph_ptr.cpu().numpy()}. Use 0 followed by the cumulative sum of the graphs' sizes."
        )
    return end


def check_entries(name: str, values: Tensor, limit: float) -> None:
    values = values.detach()
    if values.numel() and not all(end.abs() <= limit for end in values.aminmax()):
        place = (~(values.abs() <= limit)).nonzero()[0].tolist()
        raise InputError(
            f"{name}{place} is {float(values[tuple(place)]):g}, but entries must be finite and within ±{limit:g}. "
            "Check the features for NaN; if training diverged, lower the learning rate."
        )


def check_edges(src: Tensor, dst: Tensor, src_ptr: Tensor, dst_ptr: Tensor, padded: bool) -> None:
    """Check that each edge lies within one graph, or is padding. This waits for a GPU."""

    def first(bad: Tensor) -> str:
        edge = int(bad.nonzero()[0])
        return f"Edge {edge} ({int(src[edge])} -> {int(dst[edge])})"

    sources, nodes = int(src_ptr[-1]), int(dst_ptr[-1])
    bad = (src < 0) | (src >= sources) | (dst < 0) | (dst >= nodes)
    if padded:
        bad &= (src != -1) | (dst != -1)
    if bad.any():
        limit = nodes if sources == nodes else f"{sources} in src and {nodes} in dst"
        raise InputError(f"{first(bad)} is out of range: node ids must be at least 0 and below {limit}.")
    bad = torch.bucketize(src, src_ptr, right=True) != torch.bucketize(dst, dst_ptr, right=True)
    if bad.any():
        raise InputError(
            f"{first(bad)} crosses from one graph to another. "
            "Number the nodes through the whole batch, in the order of graph_ptr."
        )


def shortage(size: float, device: torch.device) -> str | None:
    """None if a result of ``size`` bytes is within the device's memory, and otherwise both sizes in words."""
    if size <= ALWAYS_FITS or size <= (memory := _memory(device)):
        return None
    return f"{size / 1e9:,.1f} GB of memory where there is {memory / 1e9:,.1f} GB"


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for container_limit in "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes":
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(container_limit).read_text()))
    return min(limits, default=2**36)
