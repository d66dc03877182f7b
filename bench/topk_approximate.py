"""`python -m bench approximate`: the recall and time of the approximate search, beside the exact one and FAISS."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_textssl import SparseStructureLayer, Structure
from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
from dgl_textssl.data import read_corpus
from dgl_textssl.ops import select_topk
from dgl_textssl.text import Encoder

from . import measure, records
from .tables import figure, markdown, times
from .topk_knn_rivals import load_faiss

WIDTH, K = 64, 8
CORPORA = ("tagmynews", "snippets", "mr", "banking77")
CHECKED = 2000  # nodes whose exact neighbours measure the recall
EXACT_UP_TO = 100_000  # nodes; beyond, the exact search and the building of an HNSW graph take minutes
CPU = torch.device("cpu")


def texts(nodes: int) -> Tensor:
    """MiniLM's vectors of different short texts, on their first principal axes."""
    chosen = list(dict.fromkeys(text for name in CORPORA for text in read_corpus(name).texts))[:nodes]
    vectors = torch.from_numpy(Encoder(SMALL_ENCODER).text_features(chosen, cache=True))
    vectors -= vectors.mean(0)
    return F.normalize(vectors @ torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -WIDTH:])


def clusters(nodes: int) -> Tensor:
    """Gaussian clusters of about 1,000 points, each as wide as their centres are spread."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(-(-nodes // 1000), WIDTH, generator=generator)
    points = centres[torch.randint(len(centres), (nodes,), generator=generator)]
    return F.normalize(points.add_(torch.randn(nodes, WIDTH, generator=generator)))


DATA = {"texts": (texts, 60_000), "clusters": (clusters, 1_000_000)}


class Truth:
    """A sample of the nodes, each with the score of its k-th neighbour in float64."""

    def __init__(self, feat: Tensor) -> None:
        self.feat = feat
        self.rows = torch.randperm(len(feat), generator=torch.Generator().manual_seed(1))[:CHECKED]
        queries = feat[self.rows].double()
        parts = [(queries @ keys.double().T).topk(min(K + 1, len(keys))).values for keys in feat.split(2000)]
        self.least = torch.cat(parts, 1).topk(K + 1).values[:, -1:]

    def recall(self, index: Tensor) -> float:
        """Of the sample's rows of a result. They may hold the node itself, which does not count."""
        score = (self.feat[index].double() * self.feat[self.rows, None]).sum(2)
        index = index.masked_fill((score < self.least - 1e-6) | (index == self.rows[:, None]), -1)
        return sum(min(len(set(row) - {-1}), K) for row in index.tolist()) / (K * len(index))


def once(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = perf_counter()
    result = work(*arguments)
    return perf_counter() - start, result


def faiss_index(recipe: str, feat: Tensor) -> Any:
    """Its k-means is as brief as ours, since the default would take longer than the search."""
    faiss = load_faiss()
    index = faiss.index_factory(WIDTH, recipe, faiss.METRIC_INNER_PRODUCT)
    if recipe.startswith("IVF"):
        clustering = faiss.extract_index_ivf(index).cp
        clustering.niter, clustering.min_points_per_centroid, clustering.max_points_per_centroid = 4, 1, 32
    index.train(feat.numpy())
    index.add(feat.numpy())
    return index


def fastest_faiss(truth: Truth, recall: float) -> tuple[str, str] | None:
    """The index and setting that reach the recall soonest, building included, by their time on the sample."""
    faiss, feat, root = load_faiss(), truth.feat, round(len(truth.feat) ** 0.5)
    probes = [f"nprobe={count}" for count in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)]
    recipes = {f"IVF{cells},Flat": [probes] for cells in (root, 3 * root)}
    recipes[f"IVF{root},PQ32x4fs,RFlat"] = [[f"{each},k_factor_rf={more}" for each in probes] for more in (4, 10, 25)]
    if len(feat) <= EXACT_UP_TO:
        recipes["HNSW16"] = [[f"efSearch={count}" for count in (10, 12, 16, 24, 32, 64)]]
    seconds: dict[tuple[str, str], float] = {}
    for recipe, ladders in recipes.items():
        building, index = once(faiss_index, recipe, feat)
        for ladder in ladders:
            for setting in ladder:
                faiss.ParameterSpace().set_index_parameters(index, setting)
                searching, (_, found) = once(index.search, feat[truth.rows].numpy(), K + 1)
                whole = building + searching * len(feat) / len(truth.rows)
                if truth.recall(torch.from_numpy(found)) >= recall:
                    seconds[recipe, setting] = whole
                    break
                if seconds and whole > 2 * min(seconds.values()):
                    break
    return min(seconds, key=seconds.__getitem__, default=None)


def searches(feat: Tensor) -> dict[str, Any]:
    """Every contender finds all nodes' neighbours, from the vectors alone."""

    def ours(search: str) -> Callable[[], Tensor]:
        return lambda: select_topk(feat, feat, [0, len(feat)], K, search=search).index

    def rival() -> Tensor:
        index = faiss_index(recipe, feat)
        load_faiss().ParameterSpace().set_index_parameters(index, setting)
        return torch.from_numpy(index.search(feat.numpy(), K + 1)[1])

    def run(name: str) -> None:
        seconds, index = once(works[name])
        row[name] = {"seconds": seconds, "recall": truth.recall(index[truth.rows])}

    truth, works = Truth(feat), {"approximate": ours("approximate")}
    row: dict[str, Any] = {"nodes": len(feat)}
    run("approximate")
    try:
        if best := fastest_faiss(truth, row["approximate"]["recall"]):
            recipe, setting = best
            works["faiss"], row["faiss index"] = rival, f"{recipe} with {setting}"
            run("faiss")
        else:
            row["faiss index"] = "none that reached our recall"
    except measure.obstacles() as obstacle:
        row["faiss index"] = f"none, since {obstacle}"
    if len(feat) <= EXACT_UP_TO:
        works["exact"] = ours("exact")
        run("exact")
        for name, timing in measure.time_calls(works, CPU).items():
            row[name]["seconds"] = timing["median"]
    return row


def layer_step(feat: Tensor) -> dict[str, Any]:
    """One training pass of the layer as it comes, on a graph with four random edges into each node."""
    torch.manual_seed(0)
    layer = SparseStructureLayer(WIDTH, WIDTH, k=K, search="approximate")
    graph = Structure.from_edge_index(torch.randint(len(feat), (2, 4 * len(feat))), len(feat))
    row: dict[str, Any] = {}

    def step() -> None:
        learned, output, _ = layer(graph, feat)
        output.square().mean().backward()
        if learned.to_edge_index()[0].shape[1] != (4 + K) * len(feat):
            sys.exit("The layer did not give each node its k edges.")

    def timed() -> None:
        row["seconds"] = once(step)[0]

    row["bytes"] = measure.peak_bytes(timed, CPU)
    if not all(each.grad is not None and each.grad.isfinite().all() for each in layer.parameters()):
        sys.exit("A parameter of the layer has no finite gradient.")
    return row


def table(record: dict[str, Any]) -> str:
    rows, notes = [], []
    for name, row in record["data"].items():
        title, ours = f"{row['nodes']:,} from {name}", row["approximate"]
        cells = [title, figure(ours["seconds"]), f"{ours['recall']:.1%}"]
        for other in "exact", "faiss":
            seconds = row.get(other, {}).get("seconds")
            cells += [figure(seconds), times(seconds and seconds / ours["seconds"])]
        rows.append([*cells, f"{row['faiss']['recall']:.1%}" if "faiss" in row else "-"])
        step = row["layer"]
        notes.append(
            f"On {title}, FAISS's fastest index is {row['faiss index']}, and the layer's forward and backward passes "
            f"take {figure(step['seconds'])} s and {figure(step['bytes'], 1e-9)} GB beyond the input."
        )
    head = ["Vectors", "Approximate, s", "Recall", "Exact, s", "Speed-up", "FAISS, s", "Speed-up", "Its recall"]
    return "\n\n".join([markdown(head, rows), *notes])


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench approximate", description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA), help="texts need the corpora and MiniLM")
    parser.add_argument("--nodes", type=int, help="default: 60,000 texts and 1,000,000 clustered points")
    parser.add_argument("--json", type=Path, help="default, without --nodes: bench/results/approximate.json")
    options = parser.parse_args(arguments)
    if options.nodes is not None and options.nodes < 1000:
        parser.error("--nodes must be at least 1,000")
    record: dict[str, Any] = {**records.origin(CPU), "width": WIDTH, "k": K, "data": {}}
    for name in options.data:
        print(f"Timing {name} ...", file=sys.stderr)
        make, nodes = DATA[name]
        feat = make(options.nodes or nodes)
        record["data"][name] = {"layer": layer_step(feat), **searches(feat)}
    if options.json or options.nodes is None:
        path = options.json or records.default_path("approximate", CPU)
        earlier = json.loads(path.read_text()) if path.exists() else {}
        if all(earlier.get(field) == record[field] for field in ("code", "hardware")):  # the other data's row stays
            record["data"] = {**earlier["data"], **record["data"]}
        records.write(path, record)
    print(record["hardware"], table(record), sep="\n\n")
