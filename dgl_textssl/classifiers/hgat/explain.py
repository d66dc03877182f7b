"""An HGAT prediction: what the text attends to, and what deleting each of its words changes."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._dgl import DGLGraph, require_dgl
from ..common.explanation import Explanation, contributions, log_odds, prediction, without
from ..common.samples import Sample
from .graph import DOCUMENT
from .predictor import HGATPredictor

# Each deletion costs one prediction, so a long text's words are deleted several at a time.
MAX_DELETIONS = 200
MAX_CHARACTERS = 1 << 20


def _groups(text: str, words: list[dict[str, Any]]) -> tuple[np.ndarray, int]:
    """The deletion that each occurrence belongs to, and how many distinct words one takes."""
    numbers = {word: i for i, word in enumerate(dict.fromkeys(word["word"] for word in words))}
    deletions = min(MAX_DELETIONS, max(MAX_CHARACTERS // (len(text) + 1), 4))
    size = max(math.ceil(len(numbers) / deletions), 1)
    return np.array([numbers[word["word"]] // size for word in words], np.int64), size


def _logits_without(predictor: HGATPredictor, sample: Sample, deletions: list[list[dict[str, Any]]]) -> np.ndarray:
    # An annotated text keeps its entities only while it is unchanged. The added space has every version, even the
    # one without a deletion, linked by its words, so that a difference between them is the deleted words' doing.
    versions = [Sample((without(sample.text, words) + " ",), sample.fields) for words in deletions]
    return predictor.calibration.logits(predictor.logits(versions))


def _attention(predictor: HGATPredictor, sample: Sample) -> dict[str, Any]:
    """The data's fields on what the text attends to, with a weight for each layer. Its first neighbour is itself."""
    features, links = predictor.reader.read([sample])
    output = predictor.run(features, links)
    spans = predictor.reader.spans(sample.text)
    similarities = predictor.reader.similarities(sample.text)
    nodes = [(name, node) for name, part in links.items() for node in sorted(part.indices.tolist())]
    neighbours: list[dict[str, Any]] = [{"type": DOCUMENT, "name": "this text", "spans": []}]
    for node_type, node in nodes:
        name = predictor.reader.name(node_type, node)
        neighbours.append({"type": node_type, "name": name, "spans": spans.get((node_type, node), [])})
        if node_type == DOCUMENT:
            neighbours[-1]["similarity"] = float(similarities[node])
            if predictor.sources is not None:
                neighbours[-1] |= predictor.sources.describe(node, predictor.classes)
    by_type = np.stack([layer.types[0] for layer in output.attention], 1).tolist()
    by_node = np.stack([layer.edges.data[layer.edges.indices.argsort()] for layer in output.attention], 1).tolist()
    return {
        "layers": len(output.attention),
        "node_types": [{"type": name, "attention": weights} for name, weights in zip(links, by_type, strict=True)],
        "neighbours": [node | {"attention": weights} for node, weights in zip(neighbours, by_node, strict=True)],
    }


def _graph(types: list[str], neighbours: list[dict[str, Any]], layers: int) -> DGLGraph:
    import torch

    dgl = require_dgl("An explanation's graph")
    members = {name: [neighbour for neighbour in neighbours if neighbour["type"] == name] for name in types}
    ids = {name: torch.arange(len(found)) for name, found in members.items()}
    edges = {(name, f"from {name}", DOCUMENT): (src, torch.zeros_like(src)) for name, src in ids.items()}
    graph = dgl.heterograph(edges, {name: len(found) for name, found in members.items()})
    for name, found in members.items():
        scores = torch.tensor([neighbour["attention"] for neighbour in found])
        graph.edges[f"from {name}"].data["score"] = scores.reshape(len(found), layers)
    graph.names = {name: [neighbour["name"] for neighbour in found] for name, found in members.items()}
    return graph


def explain(predictor: HGATPredictor, sample: Sample, label: Any) -> Explanation:
    parts = predictor.logits([sample])
    whole = predictor.calibration.logits(parts)[0]
    data, explained = prediction(predictor, sample, parts, label)
    words = data["words"]
    group, size = _groups(sample.text, words)
    counts = np.bincount(group)
    deletions = [[words[i] for i in np.flatnonzero(group == number)] for number in range(len(counts))]
    logits = _logits_without(predictor, sample, [[], words, *deletions])
    odds = np.stack([log_odds(logits, number, predictor.classes.multilabel) for number in explained], axis=1)
    shares = {"graph": ((odds[0] - odds[2:]) / counts[:, None])[group]}
    data |= contributions(predictor, data, label, explained, np.stack([whole, logits[1]]), shares)

    data |= {"deleted_together": size, "source": predictor.record.source, **_attention(predictor, sample)}
    types = [row["type"] for row in data["node_types"]]
    return Explanation({"model": "HGAT", **data}, partial(_graph, types, data["neighbours"], data["layers"]))
