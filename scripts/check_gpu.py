"""Every check that needs an NVIDIA GPU, the most valuable first, within ten minutes and without a network.

Each stage has its own time limit and log, and a failure does not stop the later ones. The environment must already
hold the "dev" extra. The exit status is 0 only if every stage passed.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570
PYTHON = sys.executable
PYTEST = [PYTHON, "-m", "pytest", "-q", "-m", "gpu"]


@dataclass(frozen=True)
class Stage:
    """``judge`` reads the log of a command that succeeded, and returns whether it passed and a remark."""

    name: str
    seconds: float
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    judge: Callable[[str], tuple[bool, str]] = lambda log: (True, "")


def run(stage: Stage, seconds: float, log: Path) -> tuple[str, str]:
    """A stage's outcome, and a remark."""
    if seconds <= 0:
        return "NOT RUN", "no time was left"
    if shutil.which(stage.command[0]) is None:
        return "NOT RUN", f"{stage.command[0]} was not found"
    with log.open("wb") as file:
        options = {"cwd": ROOT, "env": os.environ | stage.environment, "stdout": file, "stderr": file}
        process = subprocess.Popen(stage.command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "TIMED OUT", "--patience gives it longer"
        finally:
            with suppress(ProcessLookupError):  # a child left behind would hold the GPU during the next stage
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if status:
        return "FAILED", f"exit status {status}"
    try:
        passed, remark = stage.judge(log.read_text(errors="replace"))
    except (ValueError, LookupError, OSError) as error:
        return "FAILED", f"its result could not be read ({error!r})"
    return "passed" if passed else "FAILED", remark


def run_all(stages: list[Stage], out: Path, patience: float = 1) -> bool:
    deadline, lines, passed = time.monotonic() + TOTAL_SECONDS * patience, [], True
    for stage in stages:
        print(f"== {stage.name}", flush=True)
        log, start = out / f"{stage.name}.log", time.monotonic()
        log.write_bytes(b"")
        outcome, remark = run(stage, min(stage.seconds * patience, deadline - start), log)
        passed &= outcome == "passed"
        lines.append(f"{stage.name:<16}{outcome:<10}{time.monotonic() - start:4.0f} s  {remark}".rstrip())
        print(*log.read_text(errors="replace").splitlines()[-30:], lines[-1], sep="\n", flush=True)
        (out / "summary.txt").write_text("\n".join(lines) + "\n")
    print("", *lines, f"The logs are in {out}.", sep="\n")
    return passed


def write_corpus(path: Path) -> str:
    """3,000 documents of very different lengths in eight classes. A quarter of a document's words give its class."""
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghjklmnpqrstvwxz", k=6)) for _ in range(1000)]
    with path.open("w") as file:
        for row in range(3000):
            label = row % 8
            own, common = words[25 * label : 25 * label + 25], words[200:]
            sentences = [rng.choices(own, k=3) + rng.choices(common, k=9) for _ in range(2 + int(rng.expovariate(0.2)))]
            text = " ".join(" ".join(rng.sample(sentence, 12)).capitalize() + "." for sentence in sentences)
            print(json.dumps({"text": text, "label": label, "split": "train" if row < 2400 else "test"}), file=file)
    return str(path)


def scores(log: str) -> dict:
    return json.loads([line for line in log.splitlines() if line.startswith("{")][-1])


def has_default_vectors() -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"), str)


def training(corpus: str, pretrained: bool, out: Path, device: str) -> tuple[Stage, Stage]:
    """A whole training with the captured step, and one with the eager step to compare it with."""
    wanted = 0.98 if pretrained else 0.95
    command = [PYTHON, "-m", "dgl_textssl", "train", corpus]
    command += ["--device", device, "--backend", "fused", "--json", "--quiet", "--overwrite", "--no-baseline"]
    command += ["--vectors", "none"] * (not pretrained)

    def learned(log: str) -> tuple[bool, str]:
        both, alone = (scores(log)[name] for name in ("accuracy", "graph_accuracy"))
        remark = f"accuracy {both:.2%}, {wanted:.0%} wanted; graph model {alone:.2%}"
        # The linear path learns on the CPU, and would hide a graph model that learned nothing.
        return both >= wanted and alone >= 0.9, remark + "; without pretrained vectors" * (not pretrained)

    def no_better(log: str) -> tuple[bool, str]:
        eager, captured = (scores(text)["graph_accuracy"] for text in (log, (out / "train.log").read_text()))
        return captured >= eager - 0.004, f"graph model {eager:.2%}; the captured step's may be 0.4 points lower"

    return (
        Stage("train", 90, [*command, "--capture", "--out", str(out / "captured")], judge=learned),
        Stage("train-eager", 90, [*command, "--no-capture", "--out", str(out / "eager")], judge=no_better),
    )


def sanitizers() -> Iterator[Stage]:
    folders = [f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", *os.get_exec_path()]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"
    # Without torch's cache each tensor is an allocation of its own, whose bounds memcheck knows.
    # Capture needs that cache, so its tests are left out.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    ours = ["--kernel-name", "kns=textssl"]
    for tool, watched, selected in [
        ("memcheck", ours, "not torch-cuda and not frequencies"),
        ("racecheck", ours, "not torch-cuda and (test_features or repeats_agree)"),
        ("synccheck", ours, "not torch-cuda and (test_features or test_selection or repeats_agree)"),
        ("initcheck", [], "repeats_agree"),  # it must watch torch's kernels too, since they write what ours read
    ]:
        tests = [*PYTEST, "tests/ops", "-k", f"({selected}) and not captur and not replay and not compile"]
        yield Stage(tool, 60, [program, "--tool", tool, "--error-exitcode", "1", *watched, *tests], environment)


def is_built() -> bool:
    """Whether the checkout holds a CUDA kernel that is newer than its sources."""
    changed = max(file.stat().st_mtime for file in (ROOT / "csrc").rglob("*") if file.is_file())
    return any(module.stat().st_mtime >= changed for module in ROOT.glob("dgl_textssl/ops/_cuda.*.so"))


def stages(data: Path | None, out: Path, device: str = "cuda") -> Iterator[Stage]:
    if not is_built():
        yield Stage("build", 150, [PYTHON, "setup.py", "build_ext", "--inplace"], {"TEXTSSL_BUILD_CUDA": "1"})
    yield Stage("doctor", 40, [PYTHON, "-m", "dgl_textssl", "doctor"])
    yield Stage("tests", 150, [*PYTEST, "tests"], {"TEXTSSL_REQUIRE_GPU": "1"})
    corpus, pretrained = ("r8", has_default_vectors()) if data else (write_corpus(out / "generated.jsonl"), False)
    captured, eager = training(corpus, pretrained, out, device)
    yield captured
    bench = [PYTHON, "-m", "bench"]
    workloads = ["--workloads", "64 x 200", "8 x 4,000", *["R8"] * bool(data)]
    yield Stage("bench-op", 120, [*bench, "op", "--device", device, *workloads, "--json", str(out / "op.json")])
    inputs = ["--data", corpus, *["--vectors", "none"] * (not pretrained)]
    yield Stage("bench-step", 80, [*bench, "step", "--device", device, *inputs, "--json", str(out / "step.json")])
    yield eager
    yield from sanitizers()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    add = parser.add_argument
    add("data", nargs="?", type=Path, help="a folder with r8.jsonl.xz; without it, the texts are generated")
    add("--out", type=Path, default=ROOT / "build" / "check-gpu", help="the folder for logs, records and models")
    add("--only", nargs="+", metavar="STAGE", help="run these stages alone")
    add("--patience", type=float, default=1, metavar="FACTOR", help="multiplies every time limit")
    args = parser.parse_args()
    if args.data and not (args.data / "r8.jsonl.xz").is_file():
        parser.error(f"{args.data} has no r8.jsonl.xz")
    os.environ["HF_HUB_OFFLINE"] = "1"
    if args.data:
        os.environ["TEXTSSL_DATA"] = str(args.data.resolve())
    args.out.mkdir(parents=True, exist_ok=True)
    chosen = list(stages(args.data, args.out.resolve()))
    if args.only:
        if set(args.only) - set(names := [stage.name for stage in chosen]):
            parser.error(f"the stages are {', '.join(names)}")
        chosen = [stage for stage in chosen if stage.name in args.only]
    if subprocess.run([PYTHON, "-c", "import torch; torch.ones(1, device='cuda')"], capture_output=True).returncode:
        sys.exit("torch cannot use a GPU, so nothing was checked. `textssl doctor` says why.")
    sys.exit(not run_all(chosen, args.out, args.patience))


if __name__ == "__main__":
    main()
