"""Which CMake, nvcc and host compiler setup.py takes. Shell scripts stand in for them."""

import shutil
import subprocess

import pytest

NVCC = """
case $* in
  --version) echo "Copyright (c) 2005-2023"; echo "Cuda compilation tools, release 12.0, V12.0.140" ;;
  --list-gpu-code) echo sm_75 sm_80 sm_86 sm_90 ;;
  *g++-12*|*g++-11*) ;;
  *) echo "host_config.h:132:2: error: #error -- unsupported GNU version!" >&2; exit 1 ;;
esac"""


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Writes a script. Only those in bin/ are on PATH."""
    for name in "CXX", "CUDACXX", "CUDA_HOME", "CUDA_PATH", "CUDAHOSTCXX", "CUDAARCHS", "TEXTSSL_BUILD_CUDA":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def tool(name, script=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return str(path)

    return tool


def test_a_gcc_too_new_for_nvcc_gives_way_to_one_that_it_supports(setup, tool, monkeypatch):
    nvcc, newest = tool("bin/nvcc", NVCC), tool("bin/g++")
    assert f"nvcc 12.0 did not work with {newest} at install time (unsupported GNU version!)" in setup.why_no_cuda()
    assert "CUDAHOSTCXX" in setup.why_no_cuda()
    older, oldest = tool("bin/g++-12"), tool("bin/g++-11")
    assert setup.why_no_cuda() is None and setup.find_host_compiler(nvcc) == older
    monkeypatch.setenv("CXX", "g++-11")
    assert setup.find_host_compiler(nvcc) == oldest
    monkeypatch.setenv("CUDAHOSTCXX", newest)
    assert setup.find_host_compiler(nvcc) is None


def test_cuda_home_comes_before_path(setup, tool, tmp_path, monkeypatch):
    tool("bin/nvcc", NVCC)
    tool("cuda/bin/nvcc", NVCC.replace("12.0", "11.7"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert "nvcc was 11.7" in setup.why_no_cuda()


def test_an_architecture_that_nvcc_lacks_is_refused_with_the_remedy(setup, tool, monkeypatch):
    nvcc = tool("bin/nvcc", NVCC)
    assert setup.cuda_architectures(nvcc) == "75-real;80-real;90"
    monkeypatch.setenv("CUDAARCHS", "86-real;90")
    assert setup.cuda_architectures(nvcc) == "86-real;90"
    for asked, remedy in ("70", "an older toolkit"), ("90;120-real", "a newer toolkit"):
        monkeypatch.setenv("CUDAARCHS", asked)
        with pytest.raises(SystemExit, match=remedy):
            setup.cuda_architectures(nvcc)


def test_an_old_or_broken_cmake_is_passed_over(setup, tool, tmp_path, monkeypatch):
    monkeypatch.setattr(setup.sysconfig, "get_path", lambda name: str(tmp_path / "env"))
    tool("bin/cmake", "echo cmake version 3.22.1")
    with pytest.raises(SystemExit, match=r"needs cmake 3\.25 or newer: pip install --upgrade cmake$"):
        setup.find_tool("cmake", setup.OLDEST_CMAKE)
    own = tool("env/cmake", "echo cmake version 4.1.0")
    assert setup.find_tool("cmake", setup.OLDEST_CMAKE) == own
    tool("env/cmake", "echo Python 3.11 has no module cmake; exit 1")
    on_path = tool("bin/cmake", "echo cmake version 3.25.1")
    assert setup.find_tool("cmake", setup.OLDEST_CMAKE) == on_path


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_options_survive_a_change_of_compiler(setup, tmp_path, monkeypatch):
    (tmp_path / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.25)\nproject(probe CXX)\n")
    monkeypatch.setattr(setup, "ROOT", tmp_path)
    cmake, ninja = (setup.find_tool(name, setup.Version("1")) for name in ("cmake", "ninja"))
    for name in "first++", "second++":
        (tmp_path / name).symlink_to(shutil.which("c++"))
        options = {"CMAKE_MAKE_PROGRAM": ninja, "CMAKE_CXX_COMPILER": tmp_path / name, "TEXTSSL_CUDA": "ON"}
        subprocess.run(setup.configure(cmake, tmp_path / "build", options), check=True)
    assert "TEXTSSL_CUDA" in (tmp_path / "build" / "CMakeCache.txt").read_text()
    assert "--fresh" not in setup.configure(cmake, tmp_path / "build", options)
