"""A fitted HGAT model. A new text receives messages from the training graph, and changes nothing in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._tensors import to_device
from ...graphs.arrays import offsets
from ...nn.hgat_edges import Neighbourhoods
from ..common.calibration import Parts
from ..common.labels import Classes
from ..common.predictor import Predictor
from ..common.samples import Sample
from ..common.storage import Arrays, nested, under
from .graph import DOCUMENT, Features, Links
from .network import HGAT, Inputs, Output
from .reader import Reader


@dataclass(frozen=True)
class MessageCache:
    """For each node that a new text may join: its message in each layer, and its degree."""

    messages: list[np.ndarray]
    degree: np.ndarray

    def arrays(self) -> Arrays:
        return {"degree": self.degree} | {f"layer{depth}": table for depth, table in enumerate(self.messages)}

    @classmethod
    def restore(cls, arrays: Arrays) -> MessageCache:
        return cls([arrays[f"layer{depth}"] for depth in range(len(arrays) - 1)], arrays["degree"])


@dataclass(frozen=True)
class PoolSources:
    """For each text in the reader's pool: its row in the training data, from 1, and its target if it is labelled."""

    rows: np.ndarray
    targets: np.ndarray
    labelled: np.ndarray

    def describe(self, node: int, classes: Classes) -> dict[str, Any]:
        labels = classes.sets(self.targets[[node]])[0] if self.labelled[node] else None
        return {"row": int(self.rows[node]), "labels": labels}


@dataclass(eq=False, repr=False, kw_only=True)
class HGATPredictor(Predictor):
    kind = "hgat"
    network: HGAT
    reader: Reader
    cache: MessageCache
    sources: PoolSources | None = None  # older models lack them

    @property
    def columns(self) -> list[str]:
        return list(self.reader.categories)

    def run(self, features: Features, links: Links) -> tuple[Output, Neighbourhoods]:
        """The output for new texts, and the edges used. Their sources are the texts and then the texts' neighbours."""
        joined = sparse.hstack(list(links.values()), "csr").tocoo()
        neighbours, src = np.unique(joined.col, return_inverse=True)
        counts = np.diff(np.searchsorted(neighbours, offsets(np.array([part.shape[1] for part in links.values()]))))
        counts[list(links).index(DOCUMENT)] += len(features)

        def tensor(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            return to_device(torch.from_numpy(array).to(dtype), self.device)

        edges = Neighbourhoods.join(
            counts.tolist(),
            torch.arange(len(features), device=self.device),
            tensor(src + len(features), torch.int64),
            tensor(joined.row, torch.int64),
            tensor(joined.data),
            tensor(np.r_[np.ones(len(features)), self.cache.degree[neighbours]]),
        )
        messages = [tensor(table[neighbours]) for table in self.cache.messages]
        return self.network.inductive(Inputs.of(features, self.device), edges, messages), edges

    def _logits(self, samples: list[Sample]) -> Parts:
        return {"graph": self.run(*self.reader.read(samples))[0].logits.cpu().numpy()}

    def _vectors(self, samples: list[Sample]) -> np.ndarray:
        return self.run(*self.reader.read(samples))[0].hidden.cpu().numpy()

    def _own_state(self) -> tuple[dict[str, Any], Arrays]:
        reader, arrays = self.reader.state()
        state = {"reader": reader, "widths": list(self.network.convs[0].in_feats.items())}
        sources = nested("sources", vars(self.sources) if self.sources else {})
        return state, nested("reader", arrays) | nested("surroundings", self.cache.arrays()) | sources

    @classmethod
    def _own_fields(cls, state: Mapping[str, Any], arrays: Arrays, shared: Mapping[str, Any]) -> dict[str, Any]:
        settings, device = shared["settings"], str(shared["device"])
        sources = under("sources", arrays)
        return {
            "reader": Reader.restore(state["reader"], under("reader", arrays), settings, shared["tokenizer"], device),
            "cache": MessageCache.restore(under("surroundings", arrays)),
            "sources": PoolSources(**sources) if sources else None,
            "network": HGAT(dict(state["widths"]), len(shared["classes"]), settings),
        }
