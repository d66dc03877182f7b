"""A CUDA graph without a GPU: record a function on the emulated CUDA back end, then replay it on new inputs.

Use it through the ``record`` fixture::

    def test_a_step(record):
        step()                      # warm up, as before a real capture: optimisers make their state here
        graph = record(step)        # runs it once, and raises Waited if it waits or copies from the host
        assert len(graph.launches) <= 100
        batch.copy_(other_batch)    # new contents, in the same tensors
        graph.replay()              # no Python of step() runs; graph.result holds the new values

The record holds every aten call, those of the backward pass and the optimiser too, and every launch and memset of
our own kernels. A replay repeats them on the same memory, with the Python numbers of the recording. So, as in a real
graph, a seed, a rate or a shape that came from the host stays frozen, and torch's own random numbers are drawn afresh.

Unlike a real capture, recording also runs the function. ``launches`` counts an aten call as one launch unless it only
allocates, makes a view or has no elements; on a GPU a few take two or more. Every tensor counts as being on the GPU.
"""

import ctypes
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from dgl_textssl.ops import backends
from tests.ops import simt

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Waited(AssertionError):
    """The function did something that a CUDA graph cannot capture."""


class Graph:
    """``result`` is what the function returned, and ``launches`` the name of each launch, in order."""

    def __init__(self):
        self.result, self.launches, self.steps, self.memory = None, [], [], []
        self.overwritten = []

    def undo(self):
        """Put back what the recording wrote in place, since a real capture runs nothing."""
        for tensor, earlier in reversed(self.overwritten):
            tensor.copy_(earlier)

    def replay(self):
        with torch.no_grad():
            for step in self.steps:
                step()
        return self.result


def record(module, state, function, *arguments, **options):
    """Run ``function(*arguments, **options)`` and return its Graph. ``module`` and ``state`` come from simt.build."""
    with recording(module, state) as graph:
        graph.result = function(*arguments, **options)
    return graph


@contextmanager
def recording(module, state):
    """The Graph of what the block does."""
    recorder, waits = _Recorder(ctypes.CDLL(module.__file__)), state.waits
    with ExitStack() as stack:
        # No guard pages, since those are copies; and no CPU kernel, whose work the record would miss.
        stack.enter_context(mock.patch.object(backends, "_cpu_kernel", simt.Emulated(module, at_end=None)))
        stack.enter_context(mock.patch.object(backends, "_cpu", "a CUDA graph is being recorded"))
        for name in "tolist", "numpy", "cpu":  # these do not reach the dispatcher
            stack.enter_context(mock.patch.object(torch.Tensor, name, _forbidden(name)))
        stack.enter_context(mock.patch.object(torch.Tensor, "data_ptr", _keeping(recorder.graph)))
        recorder.shim.simt_record(True)
        stack.callback(recorder.shim.simt_record, False)
        with recorder:
            yield recorder.graph
        recorder.take_kernels()
    if state.waits != waits:
        raise Waited("a kernel's launcher waits for its stream")


def _keeping(graph):
    """``Tensor.data_ptr``, which first notes the tensor's contents, since a kernel may write wherever it can read."""
    data_ptr = torch.Tensor.data_ptr

    def address(tensor):
        with _disable_current_modes():
            if tensor.is_contiguous() and not tensor.is_inference():
                graph.overwritten.append((tensor.data, tensor.data.clone()))
        return data_ptr(tensor)

    return address


def _forbidden(name):
    def refuse(*_, **__):
        raise Waited(f"Tensor.{name}() reads from the GPU")

    return refuse


class _Recorder(TorchDispatchMode):
    def __init__(self, shim):
        super().__init__()
        self.graph, self.shim, self.taken = Graph(), shim, shim.simt_recorded()

    def take_kernels(self):
        """Add what the emulator has run since the last aten call."""
        for index in range(self.taken, self.shim.simt_recorded()):
            self.graph.steps.append(partial(_run_kernel, self.shim, index))
            self.graph.launches.append("kernel")
            self.taken += 1

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        _refuse_waits(op, name, args, kwargs)
        self.take_kernels()
        inputs = _aliases((args, kwargs))
        given = dict(zip((each.name for each in op._schema.arguments), inputs[0], strict=False)) | inputs[1]
        written = [
            given.get(each.name) for each in op._schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        self.graph.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(written) if tensor is not None]
        result = op(*args, **kwargs)
        outputs = _aliases(result)
        self.graph.memory += [inputs, outputs]  # the kernels hold bare addresses
        is_view = op.is_view or name in UNMARKED_VIEWS or torch.Tag.inplace_view in op.tags
        is_empty = isinstance(result, torch.Tensor) and not result.numel()
        if op.namespace != "profiler" and not is_view and not is_empty and name not in ALLOCATIONS:
            self.graph.steps.append(partial(_run_aten, op, *inputs, outputs))
            self.graph.launches.append(name)
        return result


def _refuse_waits(op, name, args, kwargs):
    if name == "lift_fresh":
        raise Waited("a tensor made from Python or NumPy data is a copy from the host: use torch.full or fill_")
    if name in INDEXING:
        waits = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    elif name == "repeat_interleave":
        waits = kwargs.get("output_size") is None
    else:
        waits = torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
    if waits:
        raise Waited(f"{op} reads a value from the GPU")


def _aliases(tree):
    """The same memory under new tensors, so that autograd sees no further owner and their shapes stay fixed."""
    with torch.no_grad():
        return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def _run_aten(op, args, kwargs, outputs):
    for kept, new in zip(tree_leaves(outputs), tree_leaves(op(*args, **kwargs)), strict=True):
        if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
            kept.copy_(new)


def _run_kernel(shim, index):
    assert shim.simt_replay(index) == 0, "a replayed launch failed"
