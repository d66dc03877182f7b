"""Guard pages for native code: it is handed copies of its tensors that touch a page which cannot be accessed."""

import ctypes
import mmap

import torch

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Copy:
    """As much of a tensor as the bindings read."""

    def __init__(self, tensor, at_end):
        assert tensor.is_contiguous()
        self.tensor, self.nbytes, self.numel, self.size = tensor, tensor.nbytes, tensor.numel, tensor.size
        room = -(-self.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        self.memory = mmap.mmap(-1, room + 2 * mmap.PAGESIZE)
        first = ctypes.addressof(ctypes.c_char.from_buffer(self.memory)) + mmap.PAGESIZE
        assert _protect(first - mmap.PAGESIZE, mmap.PAGESIZE, 0) == _protect(first + room, mmap.PAGESIZE, 0) == 0
        self.address = first + room - self.nbytes if at_end else first
        ctypes.memmove(self.address, tensor.data_ptr(), self.nbytes)

    def data_ptr(self):
        return self.address


class Fenced:
    """Wraps an extension module. With ``at_end`` an overrun crashes the test, and without it an underrun does."""

    def __init__(self, native, at_end, copies=None):
        self._native, self._at_end, self._copies = native, at_end, copies

    def __getattr__(self, name):
        member = getattr(self._native, name)
        if name == "Refused":
            return member

        def call(*arguments):
            copies = {} if self._copies is None else self._copies
            result = member(*[self._fence(argument, copies) for argument in arguments])
            for copy in copies.values():
                ctypes.memmove(copy.tensor.data_ptr(), copy.address, copy.nbytes)
            return Fenced(result, self._at_end, copies) if name == "Call" else result

        return call

    def _fence(self, value, copies):
        if isinstance(value, torch.Tensor):
            if id(value) not in copies:
                copies[id(value)] = _Copy(value, self._at_end)
            return copies[id(value)]
        if isinstance(value, tuple) and any(isinstance(item, torch.Tensor) for item in value):
            return tuple(self._fence(item, copies) for item in value)
        return value
