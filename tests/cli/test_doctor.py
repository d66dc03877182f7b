import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from dgl_textssl.cli import doctor, main
from dgl_textssl.ops import backends
from tests.training.cards import FAULTS, plug_in

REAL_SELF_CHECK = doctor._self_check


@pytest.fixture(autouse=True)
def no_child(monkeypatch):
    """The self-check's child takes seconds, so only its own tests start one."""
    monkeypatch.setattr(doctor, "_self_check", lambda device: doctor._Finding("self-check", "left out"))


def findings(text):
    return {line[:17].strip(): line[17:] for line in text.splitlines()}


def test_a_fallback_is_explained_and_is_no_failure(monkeypatch, capsys):
    monkeypatch.setattr(backends, "status", lambda: {"cpu": None, "cuda": "no nvcc; install it"})
    monkeypatch.setattr("dgl_textssl._dgl.graphbolt_is_broken", lambda: True)
    assert main(["doctor"]) == 0
    found = findings(capsys.readouterr().out)
    assert (found["cpu kernel"], found["cuda kernel"]) == ("fused", "PyTorch fallback: no nvcc; install it")
    assert "must come before 'import dgl'" in found["import order"]


def test_without_dgl(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "dgl", None)
    assert main(["doctor"]) == 1
    found = findings(capsys.readouterr().out)
    assert "pip install packaging pandas 'dgl" in found["dgl"]
    assert "cpu kernel" in found


def test_a_runtime_install_is_content_without_torch(monkeypatch, capsys):
    monkeypatch.setattr(doctor.metadata, "requires", lambda name: ["numpy>=1.26"])
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["doctor"]) == 0
    found = findings(capsys.readouterr().out)
    assert found["install"].startswith("runtime") and "torch" not in found
    monkeypatch.setattr(doctor._native, "load", lambda kind: "it does not load")
    assert main(["doctor"]) == 1


def test_without_torch_or_numpy():
    code = "import sys; sys.modules.update(torch=None, numpy=None); from dgl_textssl.cli import main"
    code += "; sys.exit(main(['doctor']))"
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "pip install --force-reinstall torch" in findings(done.stdout)["torch"]


@pytest.mark.parametrize(("card", "message"), FAULTS)
def test_a_gpu_that_does_not_work_is_explained(monkeypatch, capsys, card, message):
    plug_in(monkeypatch, **card)
    assert main(["doctor"]) == 0
    found = findings(capsys.readouterr().out)
    assert re.search(message, found["gpu 0"]) and "dgl on the GPU" not in found and "cache" in found


def test_the_child_has_a_gpu_before_this_process_takes_it(monkeypatch, capsys):
    def self_check(device):
        return doctor._Finding(f"check {device}", "busy" if taken else "passed")

    taken = []
    plug_in(monkeypatch)
    monkeypatch.setattr("dgl_textssl._devices._run_a_kernel", taken.append)
    monkeypatch.setattr(backends, "_cuda_kernel", lambda index: object())
    monkeypatch.setattr(doctor, "_self_check", self_check)
    main(["doctor"])
    assert findings(capsys.readouterr().out)["check cuda:0"] == "passed" and taken == [0]


def test_a_cpu_build_of_torch_beside_a_driver_is_named(monkeypatch, capsys):
    plug_in(monkeypatch, driver=(12, 4))
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    main(["doctor"])
    found = findings(capsys.readouterr().out)
    assert found["driver"] == "supports CUDA 12.4" and found["gpu"].endswith("no CUDA; install one for CUDA 12")


def test_a_check_that_breaks_is_reported_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(backends, "status", lambda: 1 / 0)
    monkeypatch.setattr("transformers.is_torch_available", lambda: False)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.2.1+cu121"))
    assert main(["doctor"]) == 1
    found = findings(capsys.readouterr().out)
    assert "ZeroDivisionError" in found["kernels"] and "'torch>=2.3'" in found["torch"]
    assert "does not work with torch 2.2.1" in found["encoders"]


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (OSError("libcusparse.so.11: cannot open shared object file"), "whose libcusparse.so.11 is not found"),
        (FileNotFoundError("Cannot find DGL C++ graphbolt library at x"), "pip install torch==2.0.1"),
        (ModuleNotFoundError("No module named 'yaml'"), "pip install pyyaml"),
    ],
)
def test_a_dgl_that_does_not_import_is_not_simply_replaced(monkeypatch, capsys, error, remedy):
    def import_module(name, real=doctor.import_module):
        if name == "dgl":
            raise error
        return real(name)

    monkeypatch.setattr(doctor, "import_module", import_module)
    monkeypatch.setattr("dgl_textssl._dgl.built_for", lambda: ["2.0.0", "2.0.1"])
    assert main(["doctor"]) == 1
    assert remedy in findings(capsys.readouterr().out)["dgl"]


@pytest.mark.parametrize(
    ("plant", "status", "words"),
    [
        ("", 0, r"cpu: all \d+ families of kernels agree"),
        (
            "kernel.module = Planted(kernel.module, 'dropout'); TRIALS['entropy'] = lambda *_: os.abort()",
            1,
            r"cpu: FAILED: dropout gave a wrong output; entropy crashed \(Aborted\)\. Use backend='torch'",
        ),
    ],
    ids=["right", "wrong and crashing"],
)
def test_the_self_check_runs_in_a_child(monkeypatch, capsys, plant, status, words):
    prelude = "import os; from tests.ops.planted import Planted; from dgl_textssl.ops.trials import TRIALS\n"
    prelude += f"kernel = self_check.backends._cpu_kernel\n{plant}\nself_check.report"
    monkeypatch.setattr(doctor, "_SELF_CHECK", doctor._SELF_CHECK.replace("self_check.report", prelude))
    monkeypatch.setattr(doctor, "_self_check", REAL_SELF_CHECK)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert main(["doctor"]) == status
    assert re.search(words, findings(capsys.readouterr().out)["self-check"])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("import time; print('messages', end=' ', flush=True); time.sleep(60)", "messages did not finish in 2 s"),
        ("raise ImportError('no libcuda')", "stopped (ImportError: no libcuda)"),
    ],
)
def test_a_self_check_that_hangs_or_cannot_start_fails(monkeypatch, program, words):
    monkeypatch.setattr(doctor, "_SELF_CHECK", program)
    monkeypatch.setattr(doctor, "_SELF_CHECK_SECONDS", 2)
    finding = REAL_SELF_CHECK("cpu")
    assert finding.fatal and words in finding.state


def test_a_python_without_dgl_is_no_fault_and_is_not_promised_hgat(monkeypatch):
    monkeypatch.setattr(doctor, "_try_import", lambda name: (None, "does not import"))
    monkeypatch.setattr(doctor, "sys", SimpleNamespace(version_info=(3, 13)))
    (finding,) = doctor._check_dgl([])
    assert not finding.fatal and finding.state.endswith("Plain tensors and TextSSL work")


def test_the_packages_are_those_of_the_metadata(monkeypatch, capsys):
    needs = ["no-such-package>=1", "numpy>=99", "tqdm", "absent; extra == 'dev'", "absent; python_version < '3'"]
    monkeypatch.setattr(doctor.metadata, "requires", lambda name: needs)
    assert main(["doctor"]) == 1
    found = findings(capsys.readouterr().out)
    assert found["no-such-package"] == "not installed. Run: pip install 'no-such-package>=1'"
    assert found["numpy"].endswith("does not fit. Run: pip install 'numpy>=99'")
    assert found["tqdm"][0].isdigit() and "absent" not in found


def test_it_runs_without_any_dependency():
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); from dgl_textssl.cli import main"
    done = subprocess.run(
        [sys.executable, "-ISc", code + "; sys.exit(main(['doctor']))"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "No module named 'packaging'). Run: pip install -e ." in findings(done.stdout)["packages"]
