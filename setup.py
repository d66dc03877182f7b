"""Declares the dependencies, and builds the kernels in csrc/ through CMakeLists.txt. The rest is in pyproject.toml.

A missing tool means that a kernel is left out, with a note that ``select_edges`` and ``textssl doctor`` repeat,
since pip hides a successful build's output. A compile error stops the install. docs/install.md lists the switches.
"""

import functools
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
OLDEST_CMAKE = Version("3.25")
OLDEST_NVCC = Version("11.8")
GPU_GENERATIONS = (70, 75, 80, 90, 100, 110, 120)  # code for sm_X0 also runs on sm_X6, sm_X9 and so on
RUNTIME_DEPENDENCIES = [  # scripts/check-oldest trains on these floors, and on the next
    "chardet>=7.8",
    "filelock>=3.30",  # older ones can lock a file that its last holder has removed
    "huggingface_hub>=0.25",
    "liac-arff>=2.5",
    "markupsafe>=2.0.1",
    "numpy>=1.26",
    "onnxruntime>=1.19.2",
    "openpyxl>=3.1",
    "packaging>=21",  # for doctor, and DGL imports it without declaring it
    "regex>=2022.1.18",
    "safetensors>=0.4.1",
    "tokenizers>=0.20,<1",  # 1.0 has no Tokenizer.encode
    "tqdm>=4.42.1",
]
DEPENDENCIES = [
    *RUNTIME_DEPENDENCIES,
    "nltk>=3.9.1",
    "scikit-learn>=1.6",
    "scipy>=1.11.1",
    "threadpoolctl>=3.1",
    "torch>=2.3",
]


def is_runtime() -> bool:
    """Whether to install only what prediction on a CPU needs."""
    kind = os.environ.get("TEXTSSL_INSTALL") or "full"
    if kind not in ("full", "runtime"):
        sys.exit(f"TEXTSSL_INSTALL must be full or runtime, not {kind!r}.")
    return kind == "runtime"


def installed(name: str) -> metadata.Distribution | None:
    """A package in the environment being installed into, which pip takes off ``sys.path`` during a build."""
    folders = site.getsitepackages()
    if sys.base_prefix in site.PREFIXES:  # anything but a closed virtual environment also sees `pip install --user`
        folders.insert(0, site.getusersitepackages())
    return next(iter(metadata.distributions(name=name, path=folders)), None)


def dgl_requirements() -> list[str]:
    """Keep the user's DGL, or else choose one that imports beside a current torch.

    No fixed pin does both: ``!=2.1.0``, which avoids PyPI's broken build, also rejects a working 2.1.0+cu121.
    DGL 2 imports pandas, and not every release declares it. PyPI has 2.2.0 only for macOS and 2.2.1 only for Windows,
    and uv and Poetry lock the newest release whatever its wheels. No release has one for Python 3.13.
    """
    dgl = installed("dgl")
    if dgl and Version(dgl.version) >= Version("2.0"):
        return [f"dgl>={Version(dgl.version).public}", "pandas"]
    return [
        "dgl>=1.1.3,!=2.0.0,!=2.1.0,!=2.2.0,!=2.2.1; sys_platform == 'linux' and python_version < '3.12'",
        "dgl>=2.1.0,!=2.2.0,!=2.2.1; sys_platform == 'linux' and python_version == '3.12'",
        "dgl>=2.1.0,!=2.2.1; sys_platform == 'darwin' and python_version < '3.13'",
        "dgl>=2.2.1; sys_platform == 'win32' and python_version < '3.13'",
        "pandas; python_version == '3.12' or (sys_platform != 'linux' and python_version < '3.12')",
    ]


def transformers_requirement() -> str:
    """transformers 5 switches off a torch that is too old for it, and declares that only in an extra."""
    torch, transformers = installed("torch"), installed("transformers")
    if torch is None or not Version("2.3") <= Version(torch.version) < Version("2.6"):
        return "transformers>=4.45"
    if transformers and Version(transformers.version).major >= 5:
        needs = [need for need in map(Requirement, transformers.requires or []) if need.name == "torch"]
        if all(torch.version in need.specifier for need in needs):
            return f"transformers>=4.45,<={Version(transformers.version).public}"
    return "transformers>=4.45,<5"


def requirements() -> list[str]:
    if is_runtime():
        return RUNTIME_DEPENDENCIES
    return [*DEPENDENCIES, *dgl_requirements(), transformers_requirement()]


def tool_version(tool: str) -> Version:
    """What ``tool --version`` says, or 0 if it does not run."""
    done = subprocess.run([tool, "--version"], capture_output=True, text=True)
    found = re.search(r"\d+\.\d+", done.stdout)
    return Version(found[0] if found and done.returncode == 0 else "0")


def find_tool(name: str, oldest: Version) -> str:
    """The first that is new enough: beside this Python, whose environment may not be activated, then on PATH."""
    for folder in sysconfig.get_path("scripts"), *os.get_exec_path():
        if (tool := shutil.which(name, path=folder)) and tool_version(tool) >= oldest:
            return tool
    sys.exit(f"Building the kernels needs {name} {oldest} or newer: pip install --upgrade {name}")


def find_nvcc() -> str | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    names = [os.environ.get("CUDACXX"), *[f"{home}/bin/nvcc" for home in homes if home]]
    found = (shutil.which(name) for name in [*names, "nvcc", "/usr/local/cuda/bin/nvcc"] if name)
    return next(filter(None, found), None)


def cuda_architectures(nvcc: str) -> str:
    """``CUDAARCHS``, or machine code for each generation that this nvcc knows and PTX for those after the last."""
    codes = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = sorted(map(int, re.findall(r"sm_(\d+)", codes)))
    if asked := os.environ.get("CUDAARCHS"):
        if unknown := [number for number in map(int, re.findall(r"\d+", asked)) if number not in known]:
            remedy = "an older" if unknown[0] < known[0] else "a newer"
            sys.exit(
                f"CUDAARCHS asks for sm_{unknown[0]}, and nvcc {tool_version(nvcc)} compiles only for "
                f"{', '.join(map(str, known))}. Choose among those, or set CUDA_HOME to {remedy} toolkit."
            )
        return asked
    *older, newest = [number for number in GPU_GENERATIONS if number in known]
    return ";".join([*[f"{number}-real" for number in older], str(newest)])


def cxx_compilers() -> list[str]:
    names = shlex.split(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    return list(filter(None, map(shutil.which, names)))


def host_compilers() -> list[str]:
    """What nvcc may compile host code with, best first. Each toolkit refuses a gcc that is newer than itself."""
    if chosen := os.environ.get("CUDAHOSTCXX"):
        return [chosen]
    others = ["g++", *[f"g++-{number}" for number in range(20, 7, -1)], "clang++"]
    return [*cxx_compilers(), *filter(None, map(shutil.which, others))]


@functools.cache
def nvcc_complaint(nvcc: str, compiler: str) -> str | None:
    """None if nvcc compiles an empty file with this host compiler, else its first error."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "empty.cu")
        source.touch()
        command = [nvcc, "-ccbin", compiler, "-std=c++17", "-c", source, "-o", source.with_suffix(".o")]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    lines = (done.stderr + done.stdout).strip().splitlines() or [f"exit status {done.returncode}"]
    return next((line for line in lines if "error" in line), lines[0]).rpartition("#error -- ")[2][:200]


def find_host_compiler(nvcc: str) -> str | None:
    return next((compiler for compiler in host_compilers() if nvcc_complaint(nvcc, compiler) is None), None)


def why_no_cpu() -> str | None:
    if sys.platform == "win32":
        return "the kernels need GCC or Clang, on Linux or macOS; on Windows, install under WSL"
    if not cxx_compilers():
        return "there was no C++ compiler at install time; install g++ or clang++, then reinstall dgl_textssl"
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        return "Python's headers were missing at install time; install python3-dev, then reinstall dgl_textssl"
    return None


def why_no_cuda() -> str | None:
    if is_runtime():
        return "TEXTSSL_INSTALL=runtime was set at install time; reinstall dgl_textssl without it"
    if os.environ.get("TEXTSSL_BUILD_CUDA") == "0":
        return "TEXTSSL_BUILD_CUDA=0 was set at install time; reinstall dgl_textssl without it"
    nvcc = find_nvcc()
    if nvcc is None:
        return (
            "there was no nvcc at install time; install the CUDA toolkit or set CUDA_HOME, then reinstall dgl_textssl"
        )
    if (version := tool_version(nvcc)) < OLDEST_NVCC:
        return (
            f"nvcc was {version} at install time; set CUDA_HOME to {OLDEST_NVCC} or newer, then reinstall dgl_textssl"
        )
    if find_host_compiler(nvcc) is None:
        first = host_compilers()[0]
        return (
            f"nvcc {version} did not work with {first} at install time ({nvcc_complaint(nvcc, first)}); "
            "install a g++ that it supports and name it in CUDAHOSTCXX, then reinstall dgl_textssl"
        )
    return None


def configure(cmake: str, folder: Path, options: dict[str, str]) -> list[str | Path]:
    """The command that prepares ``folder``, afresh if it was prepared in another way.

    When a compiler changes, CMake empties its cache and starts again by itself, and then forgets the options.
    """
    defines = [f"-D{name}={value}" for name, value in options.items()]
    record = folder / "options.txt"
    wanted = "\n".join([cmake, os.environ.get("CXX", ""), *defines])
    same = record.exists() and record.read_text(encoding="utf-8") == wanted
    folder.mkdir(parents=True, exist_ok=True)
    record.write_text(wanted, encoding="utf-8")
    fresh = [] if same else ["--fresh"]
    return [cmake, *fresh, "-S", ROOT, "-B", folder, "-G", "Ninja", *defines]


class CMakeBuild(build_ext):
    def run(self) -> None:
        left_out = {"cpu": why_no_cpu(), "cuda": why_no_cpu() or why_no_cuda()}
        if os.environ.get("TEXTSSL_BUILD_CUDA") == "1" and left_out["cuda"]:
            sys.exit(f"TEXTSSL_BUILD_CUDA=1 asks for the CUDA kernel, but {left_out['cuda']}.")
        if is_runtime() and left_out["cpu"]:
            sys.exit(f"TEXTSSL_INSTALL=runtime needs the CPU kernel, but {left_out['cpu']}.")
        self.kernels = [kind for kind, reason in left_out.items() if reason is None]
        self.extensions = [module for module in self.extensions if module.name.rsplit("_")[-1] in self.kernels]
        super().run()
        for kind, reason in left_out.items():
            module = Path(self.get_ext_fullpath(f"dgl_textssl.ops._{kind}"))
            note = module.with_name(f"_{kind}_missing.txt")
            if reason is None:
                note.unlink(missing_ok=True)
            else:
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(reason, encoding="utf-8")
                self.warn(f"The {kind.upper()} kernel is not built, and the PyTorch fallback will be used: {reason}.")

    def build_extensions(self) -> None:
        import pybind11

        cmake, folder = find_tool("cmake", OLDEST_CMAKE), Path(self.build_temp).resolve() / "cmake"
        nvcc = find_nvcc() if "cuda" in self.kernels else None
        options = {
            "CMAKE_MAKE_PROGRAM": find_tool("ninja", Version("1.10")),
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "TEXTSSL_CUDA": "ON" if nvcc else "OFF",
            "TEXTSSL_OPENMP": "OFF" if is_runtime() else "ON",  # a slim image has no libgomp
        }
        if nvcc:
            options["CMAKE_CUDA_COMPILER"] = nvcc
            options["CMAKE_CUDA_HOST_COMPILER"] = find_host_compiler(nvcc)
            options["CMAKE_CUDA_ARCHITECTURES"] = cuda_architectures(nvcc)
        for command in configure(cmake, folder, options), [cmake, "--build", folder]:
            if subprocess.run(command).returncode:
                hint = " To install without the CUDA kernel, set TEXTSSL_BUILD_CUDA=0." if nvcc else ""
                sys.exit(f"The kernels did not compile; the compiler's message is above.{hint}")
        for extension in self.extensions:
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # writing into it would crash a process that has it loaded
            shutil.copy(folder / target.name, target)


if __name__ == "__main__":
    setup(
        install_requires=requirements(),
        ext_modules=[Extension(f"dgl_textssl.ops._{kind}", []) for kind in ("cpu", "cuda")],
        cmdclass={"build_ext": CMakeBuild},
    )
