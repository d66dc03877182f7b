"""setup.py, on a copy of the sources."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def source(tmp_path):
    pytest.importorskip("setuptools")
    for name in "setup.py", "pyproject.toml", "README.md", "CMakeLists.txt":
        shutil.copy(ROOT / name, tmp_path)
    for name in "csrc", "dgl_textssl":
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so", "_*_missing.txt"))
    return tmp_path


def python(folder, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "TEXTSSL_BUILD_CUDA")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=inherited | environment, capture_output=True, text=True)


def build(folder, **environment):
    return python(folder, "setup.py", "build_ext", "--inplace", **environment)


def test_without_a_compiler_the_fallback_is_used_and_says_why(source):
    built = build(source, CXX="no-such-compiler")
    assert built.returncode == 0
    assert "the PyTorch fallback will be used" in built.stdout + built.stderr
    code = """
import torch; from dgl_textssl.ops import select_edges
print(select_edges(torch.ones(2), torch.ones(2), [0, 2], seed=0).src.tolist())"""
    used = python(source, "-c", code)
    assert used.stdout == "[1, 0]\n"
    assert "no C++ compiler at install time; install g++" in used.stderr


def test_a_required_cuda_kernel_cannot_be_left_out(source):
    built = build(source, CXX="no-such-compiler", TEXTSSL_BUILD_CUDA="1")
    assert built.returncode != 0
    assert "asks for the CUDA kernel" in built.stderr


@pytest.mark.skipif(not all(map(shutil.which, ["c++", "cmake"])), reason="needs a C++ compiler and cmake")
def test_a_compile_error_stops_the_build(source):
    for file in source.glob("csrc/cpu/*.cpp"):
        file.write_text("#error planted\n")
    built = build(source, TEXTSSL_BUILD_CUDA="0")
    assert built.returncode != 0
    assert "#error planted" in built.stdout
    assert "The kernels did not compile" in built.stderr
