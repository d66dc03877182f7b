"""`python -m bench op`: check, time and weigh every contender on every workload."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dgl_textssl.errors import TextSSLError
from dgl_textssl.ops import backends

from .. import measure, records
from ..runs import isolated
from . import report, workloads
from .contenders import CONTENDERS, REPLAYED
from .trial import PASSES, trial


def _thread_gain(device: torch.device, passes: list[str], seconds: float) -> dict[str, float]:
    """The kernel's speed on two threads over its speed on one."""
    contender, before = CONTENDERS["kernel"](workloads.WORKLOADS[report.THREADS_ON](device)), torch.get_num_threads()
    timings = []
    for threads in 1, 2:
        torch.set_num_threads(threads)
        timings.append(measure.time_calls({name: partial(PASSES[name], contender) for name in passes}, device, seconds))
    torch.set_num_threads(before)
    return {name: timings[0][name]["median"] / timings[1][name]["median"] for name in passes}


def _trial_alone(contender: str, workload: str, device: torch.device, options: argparse.Namespace) -> dict[str, Any]:
    torch.set_num_threads(options.threads)
    return trial(contender, workloads.WORKLOADS[workload](measure.use(device)), options.passes, options.seconds)


def contenders_for(device: torch.device, rivals: list[str]) -> list[str]:
    """On a GPU, the kernel and each rival also run in their replayed forms."""
    names = ["kernel", "fallback", *rivals]
    return names + [name for name in REPLAYED if device.type == "cuda" and name.split()[0] in names]


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench op", description=__doc__)
    add = parser.add_argument
    add("--device", type=torch.device, default=measure.default_device(), help="default: a GPU if any")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--workloads", nargs="+", choices=workloads.WORKLOADS, metavar="NAME", help="such as '64 x 200'")
    add("--rivals", nargs="*", choices=report.RIVALS, default=report.RIVALS, help="none: only ours")
    add("--passes", nargs="+", choices=PASSES, default=list(PASSES), help="both: forward and backward")
    add("--seconds", type=float, default=0.4, help=f"time more than {measure.CALLS} calls if they fit into this")
    add("--json", type=Path, help="default, for a full run: bench/results/op.json")
    add("--plot", type=Path, help="default, for a full run: docs/images/op.png")
    options = parser.parse_args(arguments)
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if options.workloads is None and set(options.rivals) == set(report.RIVALS) and set(options.passes) == set(PASSES):
        path = records.default_path("op", options.device)
        options.json = options.json or path
        options.plot = options.plot or records.ROOT / "docs" / "images" / f"{path.stem}.png"
    if options.plot and "both" not in options.passes:
        parser.error("--plot shows forward and backward, so --passes must include both")
    return options


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    device = measure.use(options.device)
    if problem := backends.status().get(device.type, "there is none for this kind of device"):
        sys.exit(f"The {device.type.upper()} kernel cannot be timed, because {problem}.")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    results: dict[str, Any] = {**records.origin(device), "workloads": {}}
    for name in options.workloads or workloads.names_for(device):
        try:
            work = workloads.WORKLOADS[name](device)
        except TextSSLError as error:
            print(f"{name} is skipped: {error}", file=sys.stderr)
            continue
        print(f"Timing {name} ...", file=sys.stderr)
        row = results["workloads"][name] = {"nodes": len(work.query), "largest": int(work.sizes.max())}
        for each in contenders_for(device, options.rivals):
            if measure.needs_own_process(each):
                row[each] = isolated(_trial_alone, each, name, device, options)
            else:
                row[each] = trial(each, work, options.passes, options.seconds)
        if options.json:  # after each workload, so that a run which is cut short keeps what it measured
            records.write(options.json, results)
    if device.type == "cpu" and report.THREADS_ON in results["workloads"]:
        results["thread_gain"] = _thread_gain(device, options.passes, options.seconds)
        if options.json:
            records.write(options.json, results)

    print(report.tables(results))
    if options.plot:
        report.plot(results, options.plot)
