"""`python -m bench layer`: check and time both passes of the layer on a Structure, beside PyG's GATConv."""

import argparse
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dgl_textssl import SparseStructureLayer, Structure

from . import measure, records
from .tables import TIMING_HEAD, markdown, timing_cells

WIDTH, K, GIVEN = 64, 8, 4  # the last is each node's number of given in-edges
NAMES = {"eager": "The layer", "compiled": "The layer, compiled", "gat": "PyG's GATConv"}

Step = Callable[[], list[Tensor]]  # the new features, then the gradients of the features and of each parameter


class Workload:
    """Equal graphs with random edges and features, and the gradient that comes back to the layer."""

    def __init__(self, graphs: int, size: int, device: torch.device) -> None:
        torch.manual_seed(0)
        self.graphs, self.size, nodes = graphs, size, graphs * size
        dst = torch.arange(nodes).repeat_interleave(GIVEN)
        self.edges = torch.stack([dst // size * size + torch.randint(size, dst.shape), dst]).to(device)
        self.graph = Structure.from_edge_index(self.edges, nodes, torch.arange(nodes, device=device) // size)
        self.feat = torch.randn(nodes, WIDTH).to(device).requires_grad_()
        self.upstream = torch.randn(nodes, WIDTH).to(device)

    def step(self, module: nn.Module, forward: Callable[[], Tensor]) -> Step:
        inputs = [self.feat, *module.parameters()]

        def both_passes() -> list[Tensor]:
            out = forward()
            return [out.detach(), *torch.autograd.grad(out, inputs, self.upstream)]

        return both_passes


def check(name: str, work: Workload, layer: SparseStructureLayer, learned: Tensor, found: list[Tensor]) -> None:
    """The edges must be the best up to rounding. On those, dense equations in float64 must give what was found."""
    graphs, size = work.graphs, work.size
    leaves = [each.detach().double().requires_grad_() for each in (work.feat, *layer.parameters())]
    feat, weight, relation, log_scale, log_gate, conv = leaves
    feat = feat.view(graphs, size, WIDTH)

    def dense(edges: Tensor) -> Tensor:
        place = edges[1] * size + edges[0] % size
        return place.bincount(minlength=graphs * size * size).view(graphs, size, size).double()

    given, chosen, own = dense(work.edges), dense(learned) > 0, torch.eye(size, device=feat.device)
    key = feat + feat @ weight.T
    cosine = nn.functional.normalize(key + feat @ relation.T, dim=2) @ nn.functional.normalize(key, dim=2).mT
    open_to = cosine.detach().masked_fill(given + own > 0, -torch.inf)
    if (chosen.sum(2) != K).any() or (chosen & (open_to < open_to.topk(K).values[..., -1:] - 1e-5)).any():
        sys.exit(f"{name} finds the wrong neighbours.")
    score = log_scale.exp() / layer.temperature * cosine
    new = log_gate.exp() * score.masked_fill(~chosen, -torch.inf).softmax(2)
    norm = (given + own + new).detach().sum(2, keepdim=True).rsqrt()
    out = (
        torch.cat([feat, norm * ((given + own) @ (norm * feat)), norm * (new @ (norm * feat))], 2).flatten(0, 1) @ conv
    )
    out = out * (found[0] > 0)  # the ReLU, whose side rounding decides for values near 0
    for got, wanted in zip(found, [out, *torch.autograd.grad(out, leaves, work.upstream.double())], strict=True):
        if not (got - wanted).abs().max() <= 1e-3 * wanted.abs().max():
            sys.exit(f"{name} gives a wrong result or gradient.")


def contender(name: str, work: Workload, layer: SparseStructureLayer) -> Step:
    """A step that has passed its check."""
    if name == "gat":  # it gets the layer's edges for nothing, and only attends over them
        edges = layer(work.graph, work.feat).graph.to_edge_index()[0]
        conv = importlib.import_module("torch_geometric.nn").GATConv(WIDTH, WIDTH).to(work.feat.device)
        step = work.step(conv, lambda: conv(work.feat, edges).relu())
        if not all(each.isfinite().all() and each.any() for each in step()):
            sys.exit(f"{NAMES[name]} gives no result or gradient.")
        return step
    call = torch.compile(layer, fullgraph=True) if name == "compiled" else layer
    step = work.step(layer, lambda: call(work.graph, work.feat).feat)
    learned = call(work.graph, work.feat).graph.to_edge_index()[0][:, work.edges.shape[1] :]
    check(NAMES[name], work, layer, learned, step())
    return step


def table(results: dict[str, Any]) -> str:
    rows = results["contenders"]
    title = f"Forward + backward, {results['graphs']} x {results['size']:,}, k = {results['k']}, ms"
    timed = [[NAMES[name], *timing_cells(row)] for name, row in rows.items() if "median" in row]
    skipped = [f"{NAMES[name]} is skipped: {row['skipped']}." for name, row in rows.items() if "skipped" in row]
    return "\n\n".join([markdown([title, *TIMING_HEAD], timed), *skipped])


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench layer", description=__doc__)
    add = parser.add_argument
    add("--device", type=torch.device, default=measure.default_device(), help="default: a GPU if any")
    add("--graphs", type=int, default=64)
    add("--size", type=int, default=200, help="the nodes of each graph")
    add("--contenders", nargs="+", choices=NAMES, default=list(NAMES))
    add("--seconds", type=float, default=1.0, help=f"time more than {measure.CALLS} calls if they fit into this")
    add("--json", type=Path, help="default, for a full run: bench/results/layer.json")
    options = parser.parse_args(arguments)
    if options.graphs < 1 or options.size <= K + GIVEN:
        parser.error(f"--graphs must be at least 1, and --size more than {K + GIVEN}")
    device = measure.use(options.device)
    if all(getattr(options, name) == parser.get_default(name) for name in ("graphs", "size", "contenders")):
        options.json = options.json or records.default_path("layer", device)
    work, layer = Workload(options.graphs, options.size, device), SparseStructureLayer(WIDTH, WIDTH, k=K)
    for parameter in layer.selector.parameters():  # untrained, a query is its own key, which would hide a mix-up
        parameter.data += 0.05 * torch.randn_like(parameter)
    layer, steps, skipped = layer.to(device), {}, {}
    for name in options.contenders:
        if name == "gat" and not importlib.util.find_spec("torch_geometric"):
            skipped[name] = {"skipped": "torch_geometric is not installed"}
            continue
        try:
            steps[name] = contender(name, work, layer)
        except measure.obstacles() as obstacle:
            skipped[name] = measure.skipped(obstacle)
    results = {**records.origin(device), "graphs": options.graphs, "size": options.size, "width": WIDTH, "k": K}
    results["contenders"] = {**measure.time_calls(steps, device, options.seconds), **skipped}
    if options.json:
        records.write(options.json, results)
    print(results["hardware"], table(results), sep="\n\n")
