"""Runs csrc/cuda, its binding and dgl_textssl/ops/kernels.py on CPU tensors, through the shim in this folder."""

import ctypes
import hashlib
import importlib.util
import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pybind11

from dgl_textssl.ops.kernels import CudaKernel
from dgl_textssl.ops.trials import TRIALS
from tests.ops.fence import Fenced

HERE = Path(__file__).parent
CSRC = HERE.parents[2] / "csrc"
DEVICE, STREAM = 3, 0x7F00DEADBEE0
FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-U_FORTIFY_SOURCE", f"-I{HERE}"]
SANITIZE = ["-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]


class State(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("descending", "driver", "has_image", "failing_launch", "launches", "waits", "device", "stream"),
            *("major", "shared_bytes", "faulty_mma", "idle_launch"),
        )
    )

    def reset(self, descending=False):
        """An H100 with nothing run on it yet."""
        self.__init__(descending, 13000, True, 0, 0, 0, -1, -1, 9, 227 * 1024, False, 0)


def build(folder):
    """Compile into ``folder``, unless these very sources are there already. Returns the module and its State."""
    files = sorted([*CSRC.glob("common/*"), *CSRC.glob("cuda/*"), *HERE.glob("*.*")])
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    library = folder / f"{digest}{sysconfig.get_config_var('EXT_SUFFIX')}"
    if not library.exists():
        includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
        jobs = {CSRC / "cuda" / "binding.cpp": ["-O0", *includes], HERE / "simt.cpp": ["-O2"]}
        jobs |= {source: ["-O1", *SANITIZE] for source in (*CSRC.glob("cuda/*.cu"), CSRC / "cuda" / "memory.cpp")}
        objects = {source: folder / f"{source.stem}.{os.getpid()}.o" for source in jobs}
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda s: _compile(*FLAGS, *jobs[s], "-x", "c++", "-c", s, "-o", objects[s]), jobs))
        linked = library.with_suffix(f".{os.getpid()}")
        _compile("-shared", *objects.values(), "-o", linked)
        linked.replace(library)
        for file in objects.values():
            file.unlink()
    spec = importlib.util.spec_from_file_location("_cuda", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, State.in_dll(ctypes.CDLL(str(library)), "simt_state")


def _compile(*arguments):
    subprocess.run(
        [*os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", "").split(), "c++", *map(str, arguments)], check=True
    )


class Emulated(CudaKernel):
    """``at_end`` says on which side of each tensor the guard page lies. With None there is none.

    It counts as having passed the self-check until ``faults`` is cleared.
    """

    def __init__(self, module, at_end):
        super().__init__(module if at_end is None else Fenced(module, at_end), "the emulator")
        self.faults = dict.fromkeys(TRIALS)

    def is_capturing(self):
        return False

    def queue(self, query):
        return nullcontext(), (DEVICE, STREAM)
