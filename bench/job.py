"""The whole job: commands by phase, and growth with the corpus. `step` runs `bench step` on two corpora."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from dgl_textssl import TextSSLClassifier
from dgl_textssl._cache import cache_folder
from dgl_textssl.training.loop import Trainer

from . import measure, phases, records
from .runs import isolated, parts, peak_megabytes
from .step import run as step
from .tables import figure, markdown, times

Rows = Iterator[dict[str, Any]]
TRAININGS = ("examples/tickets.csv", "r8", "banking77", "agnews --model hgat")
# Linux counts a parent's peak memory as its child's too, so a small process starts the command and reports its peak.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, sep="\\n", file=sys.stderr)
sys.exit(status)
"""


def _command(*argv: object) -> tuple[float, float, bytes]:
    return launch(sys.executable, "-m", "dgl_textssl", *argv)


def launch(*argv: object, folder: Path | None = None) -> tuple[float, float, bytes]:
    """Seconds, peak megabytes and output of a program."""
    command = [sys.executable, "-S", "-c", LAUNCHER, *map(str, argv)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, cwd=folder)
    seconds = time.perf_counter() - start
    *errors, kilobytes = done.stderr.decode().splitlines()
    if done.returncode:
        raise SystemExit("\n".join(errors))
    return seconds, int(kilobytes) / 1024, done.stdout


def cached_bytes() -> int:
    return sum(file.stat().st_size for file in cache_folder("vectors").glob("*.sqlite"))


def by_phase(checkout: Path, model: Path, *arguments: str) -> dict[str, Any]:
    """One `train` of this checkout. Its start and its exit, which the sampler cannot see, count as other work."""
    file = model.with_suffix(".json")
    command = sys.executable, phases.__file__, file, "train", *arguments, "--out", model, "--overwrite", "--json"
    seconds, megabytes, out = launch(*command, folder=checkout)
    spent, scores = json.loads(file.read_text()), json.loads(out)
    spent[phases.OTHER] = spent.get(phases.OTHER, 0) + seconds - sum(spent.values())
    rivals = {name: own["accuracy"] for name, own in scores["rivals"].items()}
    row = {"seconds": seconds, "megabytes": megabytes, "accuracy": scores["accuracy"], "rivals": rivals}
    return row | {"phases": spent}


def _warm(checkout: Path, model: Path, *arguments: str) -> dict[str, Any]:
    """A run that had to add to the cache of vectors is repeated."""
    before = cached_bytes()
    row = by_phase(checkout, model, *arguments)
    if cached_bytes() == before:
        return row
    return by_phase(checkout, model, *arguments) | {"filling_the_cache": row}


def _trainings(args: argparse.Namespace, folder: Path) -> Rows:
    for name in args.trainings:
        arguments, model = [*name.split(), *_shared_options(args)], folder / Path(name.split()[0]).stem
        row = {"title": f"`train {name}`", **_warm(records.ROOT, model, *arguments)}
        if args.against:
            commit = records.commit(args.against)
            row["against"] = {"commit": commit, **_warm(args.against, folder / "other", *arguments)}
        if name == TRAININGS[0]:
            with ThreadPoolExecutor(2) as pool:
                both = [pool.submit(by_phase, records.ROOT, folder / job, *arguments) for job in ("first", "second")]
            row["two_at_once"] = max(job.result()["seconds"] for job in both)
        print(f"{row['title']}: {row['seconds']:.1f} s", file=sys.stderr)
        yield row


def _runs(args: argparse.Namespace, folder: Path) -> Rows:
    if not args.model:
        yield from _trainings(args, folder)
    if not (model := args.model or folder / "r8").exists():
        return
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


def _but_steps(run: dict[str, Any]) -> float:
    return run["seconds"] - run["phases"]["Steps"]


def _phase_table(rows: list[dict[str, Any]]) -> str:
    """The other checkout's figures stand in brackets."""

    def line(title: str, cell: Callable[[dict[str, Any]], str]) -> list[str]:
        return [title, *(cell(row) + (f" ({cell(row['against'])})" if "against" in row else "") for row in rows)]

    def seconds(name: str, run: dict[str, Any]) -> str:
        return f"{run['phases'][name]:.1f}" if name in run["phases"] else "-"

    names = phases.IMPORTS, *reversed(phases.PHASES), phases.OTHER
    lines = [line(name, partial(seconds, name)) for name in names]
    lines.append(line("All", lambda run: f"{run['seconds']:.1f}"))
    lines.append(line("All but the steps", lambda run: f"{_but_steps(run):.1f}"))
    title = "Seconds"
    if other := rows[0].get("against"):
        title += f" (and at {other['commit']})"
        lines.append(["Their ratio", *(times(_but_steps(row) / _but_steps(row["against"])) for row in rows)])
    lines.append(line("Accuracy", lambda run: f"{run['accuracy']:.1%}"))
    lines.append(line("The best rival's", lambda run: f"{max(run['rivals'].values()):.1%}"))
    return markdown([title, *(row["title"] for row in rows)], lines)


def run_table(record: dict[str, Any]) -> str:
    rows = [[row["title"], figure(row["seconds"]), figure(row["megabytes"])] for row in record["rows"]]
    blocks = [markdown(["Command", "Seconds", "Peak MB"], rows)]
    if trainings := [row for row in record["rows"] if "phases" in row]:
        blocks.append(_phase_table(trainings))
    for row in trainings:
        if both := row.get("two_at_once"):
            blocks.append(f"Two of {row['title']} side by side take {times(both / row['seconds'])} the time of one.")
    return "\n\n".join(blocks)


def scale_table(record: dict[str, Any]) -> str:
    rows = [[figure(row[key]) for key in ("documents", "preparation", "epoch", "megabytes")] for row in record["rows"]]
    return markdown(["Documents", "Preparation, s", "One epoch, s", "Peak MB"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    jobs = {"run": (_runs, run_table), "scale": (_scale, scale_table)}
    parser = argparse.ArgumentParser(prog="python -m bench job", description=__doc__)
    parser.add_argument("tables", nargs="+", choices=["step", *jobs])
    parser.add_argument("--model", type=Path, help="an R8 model for `run` to predict with, in place of all training")
    parser.add_argument("--trainings", nargs="+", choices=TRAININGS, default=TRAININGS, help="for `run`; default: all")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="a built checkout for `run` to time as well")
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
        if not (args.model or args.vectors) and args.trainings is TRAININGS:
            records.write(records.default_path(name, device), record)
        print(f"Hardware: {record['hardware']}.\n\n{table(record)}\n")
