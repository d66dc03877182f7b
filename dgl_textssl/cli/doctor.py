"""``textssl doctor``: versions, the back ends in use, and the remedy for whatever is missing.

Nothing is imported before it is checked, since this must run where torch or DGL does not.
"""

import argparse
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from typing import Any, NamedTuple

from .. import __version__, _dgl, _install, _native
from .._cache import cache_folder
from .common.terminal import printable

_OLDEST_TORCH = "2.3"
_SELF_CHECK = """
import sys
device, sys.path[:] = sys.argv[1], sys.argv[2:]
from dgl_textssl.ops import self_check
self_check.report(device)
"""
_SELF_CHECK_SECONDS = 180


class _Finding(NamedTuple):
    subject: str
    state: str
    fatal: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 1 if something that this install needs is missing, or if a kernel fails its self-check. "
        "A kernel that was not built is no failure."
    )


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _try_import(module: str) -> tuple[Any, str]:
    try:
        return import_module(module), ""
    except (Exception, SystemExit) as error:  # a broken native library may raise anything
        return None, f"does not import ({_describe(error)})"


def _check_torch(torch: Any) -> Iterator[_Finding]:
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    yield _Finding("torch", f"{torch.__version__}, built {build}, {torch.get_num_threads()} CPU threads")
    if torch.__version__ < _OLDEST_TORCH:  # torch's version string compares as a version
        yield _Finding("torch", f"too old. Run: pip install 'torch>={_OLDEST_TORCH}'", fatal=True)


def _check_gpus(torch: Any, usable: dict[int, _Finding]) -> Iterator[_Finding]:
    """Each GPU that torch computes on is also added to ``usable``, with the result of its self-check."""
    from .. import _devices as devices

    driver, count = devices.driver_cuda(), torch.cuda.device_count()
    yield _Finding("driver", f"supports CUDA {driver[0]}.{driver[1]}" if driver else "no NVIDIA driver")
    if not count:
        if torch.version.cuda:
            why = "torch sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
        else:
            why = "this build of torch has no CUDA" + (f"; install one for CUDA {driver[0]}" if driver else "")
        yield _Finding("gpu", f"none: {why}")
    for index in range(count):
        verdict = _self_check(f"cuda:{index}")  # first, as a GPU in exclusive mode admits only one process
        if problem := devices.gpu_problem(index):
            yield _Finding(f"gpu {index}", f"cannot be used, because {problem}")
            continue
        usable[index] = verdict
        major, minor = torch.cuda.get_device_capability(index)
        yield _Finding(f"gpu {index}", f"{torch.cuda.get_device_name(index)}, sm_{major}{minor}")


def _dgl_remedy(failure: str) -> str:
    if library := re.search(r"lib(cu|nv)\w+\.so[.\d]*\d", failure):
        return (
            f"This DGL is built for a CUDA whose {library[0]} is not found. Install the DGL that is built for your "
            "torch's CUDA, or add that library's folder to LD_LIBRARY_PATH."
        )
    if (releases := _dgl.built_for()) and _dgl.torch_release() not in releases and "graphbolt" in failure.lower():
        return f"This DGL is built for torch {', '.join(releases)}. Run: pip install torch=={releases[-1]}"
    if missing := re.search(r"No module named '(packaging|pandas|pydantic|setuptools|yaml)'", failure):
        return f"DGL needs a package that it does not declare. Run: pip install {missing[1].replace('yaml', 'pyyaml')}"
    wanted = "dgl==1.1.3" if sys.platform == "linux" and sys.version_info < (3, 12) else "dgl>=2.1.0"
    return f"Run: pip install packaging pandas '{wanted}'. For a CUDA build, see docs/install.md."


def _check_dgl(usable: dict[int, _Finding]) -> Iterator[_Finding]:
    dgl, failure = _try_import("dgl")
    if dgl is None and sys.version_info >= (3, 13):
        yield _Finding("dgl", "none, as it has no wheel for this Python. Plain tensors and TextSSL work")
        return
    if dgl is None:
        yield _Finding("dgl", f"{failure}. {_dgl_remedy(failure)}", fatal=True)
        return
    yield _Finding("dgl", dgl.__version__)
    if _dgl.graphbolt_is_broken():
        releases = _dgl.built_for()
        if _dgl.torch_release() in releases:
            cause = "needs an older torchdata (pip install 'torchdata<0.10')"
        else:
            cause = f"is built for torch {', '.join(releases) or 'of another release'}"
        yield _Finding(
            "import order", f"this DGL's graphbolt {cause}, so 'import dgl_textssl' must come before 'import dgl'"
        )
    if usable:
        try:
            dgl.graph(([0], [0])).to(f"cuda:{min(usable)}").in_degrees()
            yield _Finding("dgl on the GPU", "yes")
        except Exception as error:
            cause = "this is a CPU build" if "is not enabled" in str(error) else f"it fails ({_describe(error)})"
            yield _Finding(
                "dgl on the GPU",
                f"no, {cause}. Our layers still compute on the GPU, but DGL's own convolutions need a build for "
                "this GPU and your torch's CUDA: see docs/install.md",
            )


def _check_kernels(torch: Any, usable: dict[int, _Finding]) -> Iterator[_Finding]:
    from ..ops import backends

    problems = backends.status()
    for index in list(usable)[1:]:  # the GPUs of one machine may differ
        if isinstance(kernel := backends.kernel_on(torch.device("cuda", index)), str) and kernel != problems["cuda"]:
            problems[f"cuda:{index}"] = kernel
    for device, problem in problems.items():
        yield _Finding(f"{device} kernel", f"PyTorch fallback: {problem}" if problem else "fused")
    if not problems["cpu"]:
        yield _self_check("cpu")
    for index, verdict in usable.items():
        if not isinstance(backends.kernel_on(torch.device("cuda", index)), str):
            yield verdict


def _self_check(device: str) -> _Finding:
    """In a child process, since a wrong kernel may crash it, hang it or end its CUDA context."""
    command = [sys.executable, "-c", _SELF_CHECK, device, *sys.path]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_SELF_CHECK_SECONDS)
    except subprocess.TimeoutExpired as error:
        output, ending = error.stdout or b"", f"did not finish in {_SELF_CHECK_SECONDS} s"
    else:
        output, ending = done.stdout, _ending(done)
    lines = output.decode(errors="replace").splitlines()
    faults = [line for line in lines if not line.endswith(" passed")]
    if not faults and not ending:
        return _Finding("self-check", f"{device}: all {len(lines)} families of kernels agree with their twins")
    state = f"{'; '.join(map(str.strip, faults))} {ending}".strip()
    remedy = "Use backend='torch' (--backend torch), and please report this output."
    return _Finding("self-check", f"{device}: FAILED: {state}. {remedy}", fatal=True)


def _ending(done: subprocess.CompletedProcess[bytes]) -> str:
    if done.returncode < 0:
        return f"crashed ({signal.strsignal(-done.returncode)})"
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"stopped ({last_words[:300]})" if done.returncode else ""


def _check_encoders() -> Iterator[_Finding]:
    from ..text.transformer import transformers_problem

    if _version("transformers") and (problem := transformers_problem()):
        yield _Finding("encoders", problem)


def _check_packages() -> Iterator[_Finding]:
    """What the installed package's own metadata requires on this machine."""
    from packaging.requirements import Requirement

    if _version("dgl_textssl") is None:
        yield _Finding("packages", "not checked, as dgl_textssl runs without being installed. Run: pip install -e .")
        return
    for need in map(Requirement, metadata.requires("dgl_textssl") or []):
        if need.name in ("torch", "dgl") or (need.marker and not need.marker.evaluate({"extra": ""})):
            continue
        version = _version(need.name)
        if version and need.specifier.contains(version, prereleases=True):
            yield _Finding(need.name, version)
        else:
            state = f"{version} does not fit" if version else "not installed"
            yield _Finding(need.name, f"{state}. Run: pip install '{need.name}{need.specifier}'", fatal=True)
    yield _Finding("pyarrow", _version("pyarrow") or "not installed, and needed only for Parquet files")


def _guarded(subject: str, check: Iterator[_Finding]) -> Iterator[_Finding]:
    """A check that breaks is a finding too, and the others still run."""
    try:
        yield from check
    except (Exception, SystemExit) as error:
        remedy = ". Run: pip install -e ." if isinstance(error, ImportError) else ""
        yield _Finding(subject, f"could not be checked ({_describe(error)}){remedy}", fatal=True)


def _findings() -> Iterator[_Finding]:
    yield _Finding("dgl_textssl", __version__)
    yield _Finding("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    torch, failure = _try_import("torch")
    if torch is None and _install.is_runtime():
        yield _Finding("install", f"runtime, which predicts on a CPU. To train or explain, {_install.GET_FULL}.")
        kernel = _native.load("cpu")
        yield _Finding("cpu kernel", kernel, fatal=True) if isinstance(kernel, str) else _Finding("cpu kernel", "fused")
    elif torch is None:
        yield _Finding("torch", f"{failure}. Run: pip install --force-reinstall torch", fatal=True)
        yield _Finding("dgl", f"{_version('dgl') or 'not installed'}; not tried, as it needs torch", fatal=True)
    else:
        usable: dict[int, _Finding] = {}
        yield from _guarded("torch", _check_torch(torch))
        yield from _guarded("gpu", _check_gpus(torch, usable))
        yield from _guarded("dgl", _check_dgl(usable))
        yield from _guarded("kernels", _check_kernels(torch, usable))
        yield from _guarded("encoders", _check_encoders())
    yield from _guarded("packages", _check_packages())
    yield _Finding("cache", str(cache_folder("")))


def run(args: argparse.Namespace) -> int:
    fatal = False
    for finding in _findings():
        print(printable(f"{finding.subject:<17}{finding.state}"), flush=True)
        fatal |= finding.fatal
    return int(fatal)
