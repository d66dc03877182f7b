"""Splitting a TextSSL prediction between the words of its text.

A class's log-odds, less those of an empty text, are a fixed combination of the changes in the logits
(``_direction``). That combination is split exactly for the linear path, and by integrated gradients for the network.
The sentence part is split by leaving each word out of its own sentence.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ..._dgl import DGLGraph
from ..._torch_state import inference
from ...errors import LimitError
from ...graphs.document import heterograph
from ...graphs.packed import PackedCorpus
from ...nn.structure import Choice, Edges
from ...report.passages import sentence_runs
from ..common.explanation import Explanation, contributions, prediction, without
from ..common.samples import Sample
from .batches import token_nodes
from .network import Batch, TextSSL
from .predictor import TextSSLPredictor
from .sentence import SentencePart, reading_end

STEPS = 8  # few are needed: with the edges fixed, only the readout's gate is not linear along the path
PAIR_STEPS = 48  # the network for pairs also multiplies the two texts' features
CONTEXT_WORDS = 40  # a longer sentence is cut into runs, since each word costs one encoding of its run
MAX_WORDS = 250_000  # the backward pass keeps several kilobytes a word


def _direction(start: np.ndarray, end: np.ndarray, number: int, multilabel: bool) -> np.ndarray:
    """The mean gradient of a class's log-odds on the line between two rows of logits."""
    direction = np.zeros(len(end))
    if not multilabel:
        points, weights = special.roots_sh_legendre(64)  # Gauss-Legendre quadrature on [0, 1]
        path = start + points[:, None] * (end - start)
        path[:, number] = -np.inf
        direction -= weights @ special.softmax(path, axis=1)
    direction[number] = 1
    return direction


def _node_shares(model: TextSSL, batch: Batch, edges: list[Choice], directions: np.ndarray, steps: int) -> np.ndarray:
    """``[nodes, directions]``: integrated gradients from zero features, which give an empty text's logits."""
    first = model.embed(batch)
    shares = np.zeros((len(first), len(directions)))
    for point, weight in zip(*special.roots_sh_legendre(steps), strict=True):
        with torch.enable_grad():
            scaled = (first * point).requires_grad_()
            logits = model(batch, edges=edges, first=scaled).logits[0]
            totals = (torch.from_numpy(directions).to(logits) @ logits).unbind()  # grad_outputs would import SymPy
        for column, total in enumerate(totals):
            (gradient,) = torch.autograd.grad(total, scaled, retain_graph=column + 1 < len(directions))
            shares[:, column] += weight * (gradient * first).sum(1).cpu().numpy()
    return shares


def _scaled_to(total: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Columns that add up to ``total``: a factor multiplies the positive effects and divides the negative ones."""
    gains, losses = effects.clip(0) + 1e-9, (-effects).clip(0) + 1e-9
    size = np.sqrt(total**2 + 4 * gains.sum(0) * losses.sum(0))
    return gains / gains.sum(0) * (size + total) / 2 - losses / losses.sum(0) * (size - total) / 2


def _sentence_shares(part: SentencePart, text: str, words: list[dict[str, Any]], directions: np.ndarray) -> np.ndarray:
    """``[words, directions]``: what a word's sentence loses without it, times that sentence's share of the words.

    In a whole long text, one word's effect is smaller than that of shifting the later words' positions.
    """
    end = reading_end(text)
    read = [word for word in words if word["start"] < end]
    effects = np.zeros((len(read), len(directions)))
    for run in sentence_runs(read, CONTEXT_WORDS):
        span = slice(read[run[0]]["start"], read[run[-1]]["end"])
        versions = [text[:end], *(without(text[:end], [read[i]]) for i in run)]
        values = part.scores(part.vectors([version[span] for version in versions])) @ directions.T
        effects[run] = (values[0] - values[1:]) * len(run) / len(read)
    shares = _scaled_to(directions @ part.scores(part.vectors([text]))[0], effects)
    return np.pad(shares, ((0, len(words) - len(read)), (0, 0)))


def _principal_components(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two coordinates for each vector, and the share of the variance along each."""
    padded = np.pad(vectors.astype(np.float64), ((0, 0), (0, 1)))  # a network may have a single feature
    centred = padded - padded.sum(0) / max(len(padded), 1)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    axes = axes[:, :-3:-1]
    axes *= np.sign(axes[np.abs(axes).argmax(0), [0, 1]])
    return centred @ axes, variances[:-3:-1].clip(0) / (variances.sum() or 1)


def _learned(choices: list[Choice]) -> dict[str, Tensor]:
    """The learned edges of all layers, as columns on the host."""
    src, dst, weight = Edges.none()
    parts = [(src, dst, weight, weight, src)]
    for layer, (edges, score) in enumerate(choices, 1):
        parts.append((*edges, score, torch.full_like(edges.src, layer)))
    columns = [torch.cat([part.cpu() for part in column]) for column in zip(*parts, strict=True)]
    return dict(zip(("source", "target", "weight", "score", "layer"), columns, strict=True))


def _graph(corpus: PackedCorpus, words: list[str], learned: dict[str, Tensor], feat: Tensor) -> DGLGraph:
    graph = heterograph(corpus, np.arange(len(corpus)))
    graph.add_edges(learned["source"], learned["target"], etype="inter")
    graph.edges["inter"].data.update({field: learned[field] for field in ("weight", "score", "layer")})
    graph.set_batch_num_nodes(torch.tensor([graph.num_nodes()]))
    graph.set_batch_num_edges({kind: torch.tensor([graph.num_edges(kind)]) for kind in graph.canonical_etypes})
    graph.ndata["feat"] = feat
    graph.words = words
    return graph


def _records(**columns: Tensor) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def explain(predictor: TextSSLPredictor, sample: Sample, label: Any) -> Explanation:
    with torch.inference_mode(False), inference(predictor.device):
        return _explain(predictor, sample, label)


def _explain(predictor: TextSSLPredictor, sample: Sample, label: Any) -> Explanation:
    model, calibration = predictor.network, predictor.calibration
    tokens = predictor.tokens([sample])
    if len(tokens.ids) > MAX_WORDS:
        raise LimitError(f"The text has {len(tokens.ids):,} words, and explain takes {MAX_WORDS:,}. Explain a part.")
    documents = predictor.documents([sample], tokens)
    output = documents.run(model, np.arange(1))
    parts = predictor.logits([sample]) | {"graph": output.logits.cpu().numpy()}  # from the edges that are shown
    data, explained = prediction(predictor, sample, parts, label)
    logits, empty = calibration.logits(parts)[0], calibration.logits(predictor.logits([predictor.blank]))[0]
    directions = np.stack([_direction(empty, logits, number, predictor.classes.multilabel) for number in explained])

    node = token_nodes(tokens, np.isin(tokens.ids, documents.corpus.word), predictor.settings.graph != "cooccurrence")
    inside = node[node >= 0]
    shares = {"graph": np.zeros((len(node), len(explained)))}
    if len(inside):
        steps = PAIR_STEPS if predictor.pairs else STEPS
        by_node = _node_shares(model, documents.batch(np.arange(1)), output.choices, directions, steps)
        shares["graph"][node >= 0] = (by_node / np.bincount(inside)[:, None])[inside]
    if predictor.linear is not None:
        shares["linear"] = predictor.linear.contributions(predictor.linear_tokens(tokens), directions)
    if predictor.sentence is not None:
        shares["sentence"] = _sentence_shares(predictor.sentence, sample.text, data["words"], directions)
        data["sentence_part_end"] = reading_end(sample.text)

    learned, feat = _learned(output.choices), output.nodes.cpu()
    static = documents.corpus.batch(np.arange(len(documents.corpus)))[0].static
    places, variance = _principal_components(feat.numpy())
    for word, number in zip(data["words"], node.tolist(), strict=True):
        word["node"] = number if number >= 0 else None
    named = {word["node"]: {"word": word["word"], "sentence": word["sentence"]} for word in data["words"]}
    weighted = {name: calibration.weights[name] * part for name, part in shares.items()}
    data |= contributions(predictor, data, label, explained, np.stack([logits, empty]), weighted)
    data |= {
        "nodes": [named[i] | {"pca": place} for i, place in enumerate(places.tolist())],
        "pca_variance": variance.tolist(),
        "layers": len(output.choices),
        "edges": _records(**{name: learned[name] for name in ("source", "target", "layer", "score")}),
        "static_edges": _records(source=static.src, target=static.dst, weight=static.weight),
    }
    return Explanation({"model": "TextSSL", **data}, partial(_graph, documents.corpus, tokens.words, learned, feat))
