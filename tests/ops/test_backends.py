"""A missing, broken or stale kernel ends in the fallback, with its cause."""

import sys
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from dgl_textssl import _native
from dgl_textssl.errors import UnavailableError
from dgl_textssl.ops import backends, select_edges
from dgl_textssl.ops.kernels import CudaKernel
from tests.ops.cases import batch

CASE = batch([12])


@pytest.fixture(autouse=True)
def fresh():
    backends._warn_once.cache_clear()
    backends._cuda_kernel.cache_clear()
    yield
    backends._cuda_kernel.cache_clear()


def test_the_built_kernel_is_in_use(cpu_module):
    assert backends.status()["cpu"] is None
    assert backends.choose("auto", CASE.query, "dropout").module is cpu_module


def test_a_stale_module_is_not_used(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl_textssl.ops._cpu", SimpleNamespace(ABI=_native.ABI - 1))
    assert "built from another version of the source: run `pip install -e .`" in _native.load("cpu")


def test_a_module_that_does_not_load(monkeypatch, tmp_path):
    (tmp_path / "_cpu.so").write_text("not a library")
    monkeypatch.setattr(_native, "_FOLDER", tmp_path)
    monkeypatch.delitem(sys.modules, "dgl_textssl.ops._cpu", raising=False)
    assert f"does not load ({tmp_path}" in _native.load("cpu")


def test_auto_warns_once_and_fused_raises(monkeypatch):
    wanted = CASE.run(select_edges, backend="torch")
    monkeypatch.setattr(backends, "_cpu_kernel", "it was not built: install g++")
    assert backends.status()["cpu"] == "it was not built: install g++"
    with pytest.warns(RuntimeWarning, match=r"install g\+\+. The slower PyTorch fallback is in use") as caught:
        results = [CASE.run(select_edges) for _ in range(3)]
    assert len(caught) == 1
    torch.testing.assert_close(results, [wanted] * 3)
    with pytest.raises(UnavailableError, match=r"install g\+\+"):
        CASE.run(select_edges, backend="fused")


def test_float64_falls_back_without_a_warning():
    case = CASE.with_gradients(torch.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert case.run(select_edges).score.dtype == torch.float64
    with pytest.raises(UnavailableError, match=r"no fused kernel for torch\.float64"):
        case.run(select_edges, backend="fused")


def test_an_old_driver_falls_back_with_one_warning(monkeypatch, emulate, simt_build):
    choose, state = backends.choose, emulate()
    monkeypatch.setitem(sys.modules, "dgl_textssl.ops._cuda", simt_build[0])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(backends, "_fault", lambda *_: None)

    def on_gpu(index):
        return SimpleNamespace(dtype=torch.float32, is_cpu=False, is_cuda=True, device=torch.device("cuda", index))

    assert isinstance(choose("auto", on_gpu(0), "dropout"), CudaKernel)
    state.driver = 12040
    with pytest.warns(RuntimeWarning, match="CUDA kernel is unavailable.*driver supports only CUDA 12.4") as caught:
        assert choose("auto", on_gpu(1), "dropout") is choose("auto", on_gpu(1), "dropout") is None
    assert len(caught) == 1
