"""The whole job: a training run, prediction, and growth with the corpus. `step` runs `bench step` on two corpora."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from dgl_textssl import TextSSLClassifier
from dgl_textssl.training.loop import Trainer

from . import measure, records
from .runs import isolated, parts, peak_megabytes
from .step import run as step
from .tables import figure, markdown

Rows = Iterator[dict[str, Any]]
# Linux counts a parent's peak memory as its child's too, so a small process starts the command and reports its peak.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, sep="\\n", file=sys.stderr)
sys.exit(status)
"""


def _command(*argv: object) -> tuple[float, float, bytes]:
    return launch(sys.executable, "-m", "dgl_textssl", *argv)


def launch(*argv: object) -> tuple[float, float, bytes]:
    """Seconds, peak megabytes and output of a program."""
    command = [sys.executable, "-S", "-c", LAUNCHER, *map(str, argv)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True)
    seconds = time.perf_counter() - start
    *errors, kilobytes = done.stderr.decode().splitlines()
    if done.returncode:
        raise SystemExit("\n".join(errors))
    return seconds, int(kilobytes) / 1024, done.stdout


def _runs(args: argparse.Namespace, folder: Path) -> Rows:
    model = args.model or folder / "model"
    if not args.model:
        seconds, megabytes, out = _command("train", "r8", "--out", model, "--json", *_shared_options(args))
        accuracy = json.loads(out)["accuracy"]
        yield {"title": "`train r8`", "seconds": seconds, "megabytes": megabytes, "accuracy": accuracy}
    _, (texts, _) = parts("r8")
    cases = {
        "one text": texts[:1],
        "R8's test texts": texts,
        "10x the documents": texts * 10,
        "10x the length": ["\n\n".join(np.take(texts, range(i, i + 10), mode="wrap")) for i in range(len(texts))],
    }
    for name, case in cases.items():
        (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in case))
        seconds, megabytes, out = _command(
            "predict", model, folder / "texts.jsonl", "--format", "jsonl", "--device", args.device
        )
        assert len(out.splitlines()) == len(case)
        yield {"title": f"`predict`, {name}", "seconds": seconds, "megabytes": megabytes, "documents": len(case)}


def _one_epoch(count: int, device: str) -> dict[str, float]:
    """On made-up texts of two sentences of six words, drawn from 20,000 by Zipf's law."""
    rng, words = np.random.default_rng(0), [f"w{i}" for i in range(20_000)]
    drawn = (20_000 ** rng.random((count, 12), np.float32)).astype(np.int32) - 1
    texts = [f"{' '.join(words[i] for i in row[:6])}\n\n{' '.join(words[i] for i in row[6:])}" for row in drawn]
    labels, marks, run = (drawn.min(1) % 4).tolist(), [time.perf_counter()], Trainer.run

    def timed(*args: Any, **options: Any) -> Any:
        marks.append(time.perf_counter())
        history = run(*args, **options)
        marks.append(time.perf_counter())
        return history

    options = {"vectors": "none", "epochs": 1, "batch_size": 512, "linear": False, "validation_fraction": 0.01}
    with mock.patch.object(Trainer, "run", timed):
        clf = TextSSLClassifier(random_state=0, device=device, **options).fit(texts, labels)
    assert clf.history_[0]["val_accuracy"] > 0.9
    return {"preparation": marks[1] - marks[0], "epoch": marks[2] - marks[1], "megabytes": peak_megabytes()}


def _scale(args: argparse.Namespace, folder: Path) -> Rows:
    for count in 100_000, 1_000_000:
        yield {"documents": count, **isolated(_one_epoch, count, args.device)}


def _shared_options(args: argparse.Namespace) -> list[str]:
    return ["--device", args.device, *(["--vectors", args.vectors] if args.vectors else [])]


def run_table(record: dict[str, Any]) -> str:
    rows = [[row["title"], figure(row["seconds"]), figure(row["megabytes"])] for row in record["rows"]]
    return markdown(["Command", "Seconds", "Peak MB"], rows)


def scale_table(record: dict[str, Any]) -> str:
    rows = [[figure(row[key]) for key in ("documents", "preparation", "epoch", "megabytes")] for row in record["rows"]]
    return markdown(["Documents", "Preparation, s", "One epoch, s", "Peak MB"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    jobs = {"run": (_runs, run_table), "scale": (_scale, scale_table)}
    parser = argparse.ArgumentParser(prog="python -m bench job", description=__doc__)
    parser.add_argument("tables", nargs="+", choices=["step", *jobs])
    parser.add_argument("--model", type=Path, help="an R8 model for `run` to predict with, in place of training one")
    parser.add_argument("--device", default=str(measure.default_device()), help="default: a GPU if any")
    parser.add_argument("--vectors", help="in place of the default's, for a machine that cannot download those")
    args = parser.parse_args(argv)
    device = measure.use(args.device)
    for name in args.tables:
        if name == "step":
            step.main(_shared_options(args))
            step.main([*_shared_options(args), "--data", "ohsumed", "--hidden", "256"])
            continue
        rows, table = jobs[name]
        with tempfile.TemporaryDirectory() as folder:
            record = {**records.origin(device), "rows": list(rows(args, Path(folder)))}
        if not (args.model or args.vectors):
            records.write(records.default_path(name, device), record)
        print(f"Hardware: {record['hardware']}.\n\n{table(record)}\n")
