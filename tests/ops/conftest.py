"""The back ends under test, as the ``select`` fixture: select_edges on CPU tensors, whatever runs it."""

import shutil
import sys
from functools import partial

import pytest
import torch

from dgl_textssl import _native
from dgl_textssl.ops import backends, select_edges
from dgl_textssl.ops.kernels import CpuKernel

GPU = [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("torch-cuda", marks=pytest.mark.gpu)]
ALL = ["torch", "cpu-avx512", "cpu-avx2", "cpu-portable", "simt-ascending", "simt-descending", *GPU]


def pytest_generate_tests(metafunc):
    """A test of ``select`` runs on every back end, or on those that its module lists in BACKENDS."""
    if "select" in metafunc.fixturenames:
        named = getattr(metafunc.module, "BACKENDS", None)
        metafunc.parametrize("select", ALL if named is None else [*named, *GPU], indirect=True)


@pytest.fixture
def cpu_module():
    if _native.cpu_module() is None:
        (pytest.fail if shutil.which("c++") else pytest.skip)(f"no CPU kernel: {backends.status()['cpu']}")
    return _native.cpu_module()


@pytest.fixture(scope="session")
def simt_build(request, tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("the SIMT shim needs Linux and a C++ compiler")
    from tests.ops import simt

    cache = getattr(request.config, "cache", None)
    return simt.build(cache.mkdir("simt") if cache else tmp_path_factory.mktemp("simt"))


@pytest.fixture
def emulate(simt_build, monkeypatch):
    """Call it to send every select_edges to the CUDA code. It returns the shim's state."""
    from tests.ops import simt

    def start(descending=False):
        module, state = simt_build
        state.reset(descending)
        monkeypatch.setattr(backends, "_cpu_kernel", simt.Emulated(module, at_end=not descending))
        return state

    return start


@pytest.fixture
def record(simt_build, emulate):
    """``record(function, ...)`` captures it as a CUDA graph would: see replay.py. Other calls are emulated too."""
    from tests.ops import replay

    return partial(replay.record, simt_build[0], emulate())


@pytest.fixture
def poison(monkeypatch):
    """New tensors hold NaN or the largest integer, so that an output which a kernel leaves unwritten shows."""

    def poisoned(allocate):
        def wrapper(*arguments, **options):
            tensor = allocate(*arguments, **options)
            if tensor.dtype == torch.bool:
                return tensor.fill_(True)
            return tensor.fill_(torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max)

        return wrapper

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned(torch.Tensor.new_empty))
    monkeypatch.setattr(torch, "empty_like", poisoned(torch.empty_like))
    yield
    if rules := sys.modules.get("torch._dynamo.trace_rules"):  # it may have listed the wrapper as torch's function
        rules.get_torch_obj_rule_map.cache_clear()


@pytest.fixture
def select(request, monkeypatch, poison):
    kind, _, variant = request.param.partition("-")
    device, backend = "cuda" if "cuda" in request.param else "cpu", "torch" if kind == "torch" else "fused"
    if kind == "simt":
        request.getfixturevalue("emulate")(descending=variant == "descending")
    elif variant and kind == "cpu":
        from tests.ops.fence import Fenced

        module = request.getfixturevalue("cpu_module")
        if variant not in module.instruction_sets():
            pytest.skip(f"this processor has no {variant}")
        module.use_instruction_set(variant)
        request.addfinalizer(lambda: module.use_instruction_set(module.instruction_sets()[0]))
        monkeypatch.setattr(backends, "_cpu_kernel", CpuKernel(Fenced(module, at_end=variant != "avx2")))
    elif kind == "cpu":
        request.getfixturevalue("cpu_module")

    def run(query, key, graph_ptr, op=select_edges, **options):
        result = op(query.to(device), key.to(device), graph_ptr, backend=backend, **options)
        return type(result)(*(tensor.cpu() for tensor in result))

    return run
