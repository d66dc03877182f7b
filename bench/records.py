"""Raw results in bench/results. Each names the code and the machine that made it."""

import contextlib
import functools
import hashlib
import json
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import torch

from dgl_textssl import _native

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"
CODE = ("dgl_textssl", "csrc", "bench", "examples")
SUFFIXES = {".py", ".h", ".cpp", ".cu", ".cuh"}


@functools.cache
def commit(checkout: Path = ROOT) -> str:
    """The commit that is checked out, with "-modified" if its code has been edited. "unknown" outside git."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    try:
        edited = git("status", "--porcelain", "--", *CODE, ":!bench/results", ":!*.md")
        return git("rev-parse", "--short", "HEAD") + "-modified" * bool(edited)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


@functools.cache
def code_digest() -> str:
    """Changes with any source file of the package, the kernels or the benchmarks, and with nothing else."""
    digest = hashlib.sha256()
    for path in sorted(path for folder in CODE for path in (ROOT / folder).rglob("*") if path.suffix in SUFFIXES):
        digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def hardware(device: torch.device) -> str:
    """One line that names the processor, the threads, the GPU and torch."""
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    module, threads = _native.cpu_module(), torch.get_num_threads()
    vectors = f" ({module.instruction_sets()[0]})" if module else ""
    gpu = f"{torch.cuda.get_device_name(device)}, on " if device.type == "cuda" else ""
    return f"{gpu}{name}{vectors}, {threads} thread{'s' * (threads > 1)}, torch {torch.__version__}"


def origin(device: torch.device) -> dict[str, str]:
    """What every record starts with."""
    return {"commit": commit(), "code": code_digest(), "hardware": hardware(device), "device": device.type}


def default_path(name: str, device: torch.device) -> Path:
    return RESULTS / (f"{name}.json" if device.type == "cpu" else f"{name}-{device.type}.json")


def write(path: Path, record: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")


def read(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())
