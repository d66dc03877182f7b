"""TextSSL's network on NumPy and the CPU kernels, for prediction: the twin of ``network.py`` and ``pairs.py``."""

from typing import Any, NamedTuple

import numpy as np

from ..._native import cpu_module
from ...graphs.arrays import runs
from ...graphs.packed import PackedCorpus
from ...graphs.sparse import Csr
from ...text.transformer import unit_length
from ..common.settings import Settings
from ..common.storage import Arrays

INPUT_LENGTH = 3.0  # of normalised input vectors; at 1 the network takes more epochs to the same accuracy
BLOCK_NODES = 1024  # in one pass, so that its features stay in the cache


class Output(NamedTuple):
    """``choices`` has the scores ``[destinations, sources]`` of the edges that each layer added."""

    logits: np.ndarray
    documents: np.ndarray
    choices: list[Csr]


def _relu(feat: np.ndarray) -> np.ndarray:
    return np.maximum(feat, 0, out=feat)


def _salt(saved: np.ndarray) -> int:
    """Format 1 has the number itself, and later ones its bits as signs."""
    if saved.ndim == 0:
        return int(saved) % (1 << 64)
    return int.from_bytes(np.packbits(saved > 0, bitorder="little").tobytes(), "little")


class Forward:
    """``weights`` is the torch network's ``state_dict``. Which parts the network has follows from its names."""

    def __init__(self, weights: Arrays, settings: Settings) -> None:
        self.weights, self.settings = weights, settings
        self.pairs = "combine.weight" in weights

    def collect(self, corpus: PackedCorpus, inputs: np.ndarray, field: str) -> np.ndarray:
        """One field of the output for all documents. ``inputs`` is as ``Lexicon.inputs`` gives it."""
        step = 1 + self.pairs
        table = self.project(inputs)
        blocks = runs(np.diff(corpus.node_ptr[::step]) + 1, BLOCK_NODES) or [slice(0, 0)]
        outputs = (self(corpus, table, step * block.start, step * block.stop) for block in blocks)
        return np.concatenate([getattr(output, field) for output in outputs])

    def project(self, inputs: np.ndarray) -> np.ndarray:
        """Each word's first features."""
        return self._linear("project", inputs) if inputs.ndim == 2 else self.weights["project.weight"][inputs]

    def __call__(self, corpus: PackedCorpus, table: np.ndarray, start: int, stop: int) -> Output:
        """The documents from ``start`` to ``stop``. ``table`` comes from :meth:`project`."""
        kernels = cpu_module()
        assert kernels is not None
        graphs = kernels.Structure(corpus, start, stop, self.pairs)
        first = self._embed(corpus, table, slice(corpus.node_ptr[start], corpus.node_ptr[stop]))
        feat = _relu(self._convolve("first", graphs, first))
        choices = []
        for depth in range(self.settings.layers - 1):
            choice = self._select(f"layers.{depth}.selector", graphs, first if self.pairs else feat)
            choices.append(choice)
            feat = self._convolve(f"layers.{depth}.conv", graphs, feat)
            if self.pairs:
                message = choice @ first
                feat += self._linear(f"compare.{depth}", np.hstack([first * message, np.abs(first - message)]))
            feat = _relu(feat)
        if self.settings.residual:
            feat += first
        documents = graphs.readout(feat, self._gate(feat) if self.settings.readout == "gated" else None)
        if self.pairs:
            one, two = documents[::2], documents[1::2]
            documents = _relu(self._linear("combine", np.hstack([one, two, one * two, np.abs(one - two)])))
        return Output(self._linear("classify", documents), documents, choices)

    def _gate(self, feat: np.ndarray) -> np.ndarray:
        gate = self._linear("gate", feat)
        np.negative(gate, out=gate)
        with np.errstate(over="ignore"):
            np.exp(gate, out=gate)
        gate += 1
        return np.reciprocal(gate, out=gate)

    def _linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        result = rows @ self.weights[f"{name}.weight"].T
        if f"{name}.bias" in self.weights:
            result += self.weights[f"{name}.bias"]
        return result

    def _embed(self, corpus: PackedCorpus, table: np.ndarray, nodes: slice) -> np.ndarray:
        weights = self.weights
        first = table.take(corpus.word[nodes], axis=0)
        if "context.weight" in weights:
            context = (corpus.context[nodes] - weights["context_mean"]) * weights["context_scale"]
            first += self._linear("context", context)
        if "position" in weights:
            first += weights["position"].take(corpus.sentence[nodes], axis=0, mode="clip")
        return first

    def _convolve(self, name: str, graphs: Any, feat: np.ndarray) -> np.ndarray:
        messages = graphs.messages(feat)
        return messages @ self.weights[f"{name}.weight"][: messages.shape[1]]

    def _select(self, name: str, graphs: Any, feat: np.ndarray) -> Csr:
        """Add one selector's edges to ``graphs``."""
        weights, settings = self.weights, self.settings
        weight = weights[f"{name}.weight"]
        if settings.k:
            query = unit_length(feat @ (weight + weights[f"{name}.relation"]).T + feat)
            query *= np.exp(weights[f"{name}.log_scale"]) / settings.temperature
            key = unit_length(feat @ weight.T + feat)
            edges = graphs.take_best(query, key, settings.k, float(np.exp(weights[f"{name}.log_gate"])))
        else:
            scores = weights[f"{name}.attention"] @ weight @ feat.T
            salt, skip_from = _salt(weights[f"{name}.salt"]), round(float(weights[f"{name}.skip_from"]))
            edges = graphs.sample(scores, salt, settings.temperature, settings.threshold, skip_from)
        return Csr(*edges, shape=(len(feat), len(feat)))
