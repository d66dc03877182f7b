"""`python -m bench topk`: check and time select_topk and its rivals on cosine nearest neighbours, and weigh it."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgl_textssl.ops import backends, select_topk

from . import measure, records
from .tables import figure, markdown, times
from .topk_rivals import RIVALS

WIDTH, K = 64, 8
NAMES = {
    "kernel": "Fused kernel",
    "fallback": "Our fallback",
    "matmul": "matmul + topk",
    "compiled": "torch.compile",
    "dgl": "DGL",
    "faiss": "FAISS",
}
CAPTURED = ("kernel", "matmul", "compiled")
PASSES = {"forward": "Forward", "both": "Forward + backward"}

Step = Callable[[], tuple[Tensor, Tensor | None]]  # the neighbours, and after backward the features' gradient


def features(graphs: int, size: int, device: torch.device) -> Tensor:
    values = torch.randn(graphs, size, WIDTH, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.normalize(values, dim=2).to(device)


def _weights(feat: Tensor, index: Tensor) -> Tensor:
    """From the selected pairs alone, so that a rival's backward pass is O(N k d) too."""
    return (feat.index_select(0, index.flatten()).view(*index.shape, -1) * feat[:, None]).sum(2).softmax(1)


def _gradient(feat: Tensor, weight: Tensor) -> Tensor:
    return torch.autograd.grad(weight[:, 0].sum(), feat)[0]


def make_step(name: str, feat: Tensor, which: str) -> Step:
    flat = feat.flatten(0, 1).detach().requires_grad_(which == "both")
    graph_ptr = torch.arange(len(feat) + 1, device=feat.device) * feat.shape[1]
    weights = torch.compile(_weights, dynamic=False) if name == "compiled" else _weights

    def ours() -> tuple[Tensor, Tensor | None]:
        top = select_topk(flat, flat, graph_ptr, K, backend="fused" if name == "kernel" else "torch")
        return top.index, _gradient(flat, top.weight) if which == "both" else None

    def rival() -> tuple[Tensor, Tensor | None]:
        index = RIVALS[name](feat, K)
        return index, _gradient(flat, weights(flat, index)) if which == "both" else None

    return rival if name in RIVALS else ours


def check(name: str, feat: Tensor, index: Tensor, gradient: Tensor | None) -> None:
    """About 200 rows must have float64's neighbours, up to rounding, and the gradient must be float64's."""
    graphs, size = feat.shape[:2]
    exact, rows = feat.double(), torch.arange(0, size, max(graphs * size // 200, 1), device=feat.device)
    wanted = (exact[:, rows] @ exact.mT).topk(K + 1).values[..., 1:]
    flat = exact.flatten(0, 1).requires_grad_()
    found = (flat[index.view(graphs, size, K)[:, rows]] * exact[:, rows, None]).sum(3)
    if not torch.allclose(found, wanted, rtol=0, atol=1e-5):
        sys.exit(f"{name} finds the wrong neighbours.")
    if gradient is not None and not torch.allclose(
        gradient.double(), _gradient(flat, _weights(flat, index)), atol=1e-5
    ):
        sys.exit(f"{name} gives the wrong gradient.")


def trial(names: list[str], feat: Tensor, which: str, seconds: float) -> dict[str, Any]:
    """Each contender's timing, or why it was skipped. On a GPU those that can are also replayed as CUDA graphs."""
    row: dict[str, Any] = {}
    steps = {}
    for label in names + [f"{name} captured" for name in names if feat.is_cuda and name in CAPTURED]:
        name, _, replayed = label.partition(" ")
        try:
            step = make_step(name, feat, which)
            step = measure.captured(step, feat.device) if replayed else step
            check(label, feat, *step())
            steps[label] = step
        except measure.obstacles() as obstacle:
            row[label] = measure.skipped(obstacle)
    return {**measure.time_calls(steps, feat.device, seconds), **row}


def speed_up(row: dict[str, Any]) -> float | None:
    """Of the kernel over the fastest other, each in its faster form."""
    timed = {label: each["median"] for label, each in row.items() if "median" in each}
    ours = [timed.pop(label) for label in ("kernel", "kernel captured") if label in timed]
    return min(timed.values()) / min(ours) if ours and timed else None


def tables(results: dict[str, Any]) -> str:
    parts, skipped = [], set()
    for which, rows in results["passes"].items():
        labels = list(dict.fromkeys(label for row in rows.values() for label in row))
        titles = {label: NAMES[label.split()[0]] + ", captured" * (" " in label) for label in labels}
        cells = [
            [shape, *(figure(row[label].get("median"), 1e3) for label in labels), times(speed_up(row))]
            for shape, row in rows.items()
        ]
        parts.append(markdown([f"{PASSES[which]}, ms", *titles.values(), "Over the fastest other"], cells))
        for row in rows.values():
            skipped |= {f"{titles[name]} is skipped: {row[name]['skipped']}." for name in row if "skipped" in row[name]}
    if memory := results.get("memory"):
        parts.append(
            f"Both passes on one graph of {memory['nodes']:,} nodes take {figure(memory['bytes'], 1e-6)} MB "
            "beyond the input, with the result and the gradients."
        )
    return "\n\n".join([*parts, *sorted(skipped)])


def _shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9]\d*)\s*x\s*(\d+)\s*", text.replace(",", ""))
    if not match or int(match[2]) <= K:
        raise argparse.ArgumentTypeError(f"give graphs x nodes, such as '64 x 200', with more than {K} nodes")
    return int(match[1]), int(match[2])


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench topk", description=__doc__)
    add = parser.add_argument
    add("--device", type=torch.device, default=measure.default_device(), help="default: a GPU if any")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--workloads", nargs="+", type=_shape, default=[(64, 200), (1, 10_000)], metavar="'B x n'")
    add("--rivals", nargs="*", choices=list(NAMES)[1:], default=list(NAMES)[1:], help="none: only the kernel")
    add("--passes", nargs="+", choices=PASSES, help="default: forward on a CPU, and both on a GPU")
    add("--memory", type=int, default=100_000, metavar="NODES", help="of the graph that is weighed; 0: none")
    add("--seconds", type=float, default=0.4, help=f"time more than {measure.CALLS} calls if they fit into this")
    add("--json", type=Path, help="default, for a full run: bench/results/topk.json")
    options = parser.parse_args(arguments)
    if options.threads < 1 or options.memory < 0:
        parser.error("--threads must be at least 1, and --memory at least 0")
    if all(getattr(options, name) == parser.get_default(name) for name in ("workloads", "rivals", "passes", "memory")):
        options.json = options.json or records.default_path("topk", options.device)
    return options


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    device = measure.use(options.device)
    if problem := backends.status().get(device.type, "there is none for this kind of device"):
        sys.exit(f"The {device.type.upper()} kernel cannot be timed, because {problem}.")
    torch.set_num_threads(options.threads)
    results: dict[str, Any] = {**records.origin(device), "width": WIDTH, "k": K, "passes": {}}
    for which in options.passes or ["both" if device.type == "cuda" else "forward"]:
        rows = results["passes"][which] = {}
        for graphs, size in options.workloads:
            print(f"Timing {graphs} x {size:,} ...", file=sys.stderr)
            torch.compiler.reset()  # past a few shapes, torch.compile would silently stop compiling
            feat = features(graphs, size, device)
            rows[f"{graphs} x {size:,}"] = trial(["kernel", *options.rivals], feat, which, options.seconds)
    if options.memory:
        step = partial(make_step, "kernel", which="both")
        step(features(1, 100, device))()  # autograd's first call loads modules
        peak = measure.peak_bytes(step(features(1, options.memory, device)), device)
        results["memory"] = {"nodes": options.memory, "bytes": peak}
    if options.json:
        records.write(options.json, results)
    print(results["hardware"], tables(results), sep="\n\n")
