"""Every check that needs an NVIDIA GPU, the most valuable first, within ten minutes and without a network.

A CUDA kernel that is missing or stale is built first, which takes longer. Each stage has its own time limit and log,
and a failure does not stop the later ones. The environment must already hold the "dev" extra. The exit status is 0
only if every stage passed.
"""

import argparse
import json
import os
import random
import re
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
REPORT = "check-gpu.json"
MODELS = "tests/classifiers/test_on_a_gpu.py"
PYTHON = sys.executable
PYTEST = [PYTHON, "-m", "pytest", "-q", "-m", "gpu"]
ORIGIN = "import json, torch; from bench import records; print(json.dumps(records.origin(torch.device('cuda'))))"


@dataclass(frozen=True)
class Stage:
    """``judge`` reads the log of a command that succeeded, and returns whether it passed and a remark.

    The report quotes the lines of such a log that match ``quotes``.
    """

    name: str
    seconds: float
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    judge: Callable[[str], tuple[bool, str]] = lambda log: (True, "")
    quotes: str = "(?!)"


def run(stage: Stage, seconds: float, log: Path) -> tuple[str, str]:
    """A stage's outcome, and a remark."""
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


def run_all(stages: list[Stage], out: Path, origin: dict[str, str], patience: float = 1) -> bool:
    """A stage may also use the time that earlier ones left over. The report is written again after each."""
    deadline, results = time.monotonic(), {}
    for stage in stages:
        print(f"== {stage.name}", flush=True)
        log, start = out / f"{stage.name}.log", time.monotonic()
        log.write_bytes(b"")
        deadline = max(deadline, start) + stage.seconds * patience
        outcome, remark = run(stage, deadline - start, log)
        if stage.name == "build":  # what it leaves over is no part of the ten minutes
            deadline = time.monotonic()
        lines = log.read_text(errors="replace").splitlines()
        quoted = [line for line in lines if re.match(stage.quotes, line)] if outcome == "passed" else lines[-3:]
        seconds = round(time.monotonic() - start)
        results[stage.name] = {"outcome": outcome, "seconds": seconds, "remark": remark, "log": quoted}
        print(*lines[-30:], f"{outcome} {remark}", sep="\n", flush=True)
        (out / REPORT).write_text(report(origin, results))
    print(f"\nPaste this report into a bug report, or copy it to bench/results/. It and the logs are in {out}.\n")
    print(report(origin, results))
    return all(result["outcome"] == "passed" for result in results.values())


def report(origin: dict[str, str], results: dict[str, dict]) -> str:
    """JSON, with a line for each stage. A log may name the checkout's folder, which is nobody else's business."""
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in (origin | results).items()]
    return "{\n" + ",\n".join(lines).replace(str(ROOT), ".") + "\n}\n"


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
        Stage("train", 35, [*command, "--capture", "--out", str(out / "captured")], judge=learned),
        Stage("train-eager", 35, [*command, "--no-capture", "--out", str(out / "eager")], judge=no_better),
    )


def sanitizers() -> Iterator[Stage]:
    folders = [f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", *os.get_exec_path()]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"
    # Without torch's cache each tensor is an allocation of its own, whose bounds memcheck knows.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    ours = ["--kernel-name", "kns=textssl"]
    # The self-check's batches reach every kernel, top-k's too, and are small enough for the slowest tool.
    tests = [*PYTEST, "tests/ops/test_self_check.py"]
    # initcheck must watch torch's kernels too, since they write what ours read.
    for tool, watched in {"memcheck": ours, "racecheck": ours, "synccheck": ours, "initcheck": []}.items():
        yield Stage(tool, 25, [program, "--tool", tool, "--error-exitcode", "1", *watched, *tests], environment)


def is_built() -> bool:
    """Whether the checkout holds a CUDA kernel that is newer than its sources."""
    changed = max(file.stat().st_mtime for file in (ROOT / "csrc").rglob("*") if file.is_file())
    return any(module.stat().st_mtime >= changed for module in ROOT.glob("dgl_textssl/ops/_cuda.*.so"))


def stages(data: Path | None, out: Path, device: str = "cuda") -> Iterator[Stage]:
    """On an H100 with 16 cores the tests took 74 s, the models 24, a training 24, a sanitizer 15 and bench-op 61."""
    if not is_built():
        yield Stage("build", 600, [PYTHON, "setup.py", "build_ext", "--inplace"], {"TEXTSSL_BUILD_CUDA": "1"})
    yield Stage("doctor", 20, [PYTHON, "-m", "dgl_textssl", "doctor"], quotes=r"driver|gpu|dgl |cuda|self-check")
    required, count = {"TEXTSSL_REQUIRE_GPU": "1"}, r"\d+ passed"
    yield Stage("tests", 125, [*PYTEST, "-n", "6", "tests", "--ignore", MODELS], required, quotes=count)
    yield Stage("models", 45, [*PYTEST, MODELS], required, quotes=count)
    corpus, pretrained = ("r8", has_default_vectors()) if data else (write_corpus(out / "generated.jsonl"), False)
    yield from training(corpus, pretrained, out, device)
    yield from sanitizers()
    step = ["--data", corpus, *["--vectors", "none"] * (not pretrained)]
    for name, seconds, options in [
        ("topk", 30, ["--workloads", "64 x 200", "1 x 10,000", "--memory", "0"]),
        ("knn", 50, []),
        ("step", 45, [*step, "--rivals", "padded"]),  # compiling the other rival takes two minutes
        ("op", 85, ["--workloads", "64 x 200", "8 x 4,000", "--passes", "both"]),
    ]:
        command = [PYTHON, "-m", "bench", name, "--device", device, "--json", str(out / f"{name}-cuda.json"), *options]
        yield Stage(f"bench-{name}", seconds, command, quotes=r"\| (?!--)")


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
    origin = subprocess.run([PYTHON, "-c", ORIGIN], cwd=ROOT, capture_output=True, text=True)
    if origin.returncode:
        sys.exit("torch cannot use a GPU, so nothing was checked. `textssl doctor` says why.")
    sys.exit(not run_all(chosen, args.out, scores(origin.stdout), args.patience))


if __name__ == "__main__":
    main()
