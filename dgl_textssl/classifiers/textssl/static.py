"""Training batches that the device gathers from its own copy of the corpus, padded to a few fixed shapes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..._tensors import to_device
from ...graphs.arrays import members, offsets
from ...nn.structure import Edges, Structure
from ...ops import SKIP_FROM, backends
from ...ops.batch import gather_batch
from ...ops.threshold import edge_capacity
from ...ops.trials import TRIALS
from ...training.task import Forward
from ..common.settings import Settings
from .batches import Documents, documents_of
from .network import Batch

GROWTH = 1.25  # of the nodes, from one bucket to the next
MIN_NODES, MAX_NODES = 64, 1 << 17  # of a bucket; a larger batch keeps a GPU busy without a graph
MAX_EDGES_PER_NODE = 16  # learned ones; beyond this, most of the capacity would be padding
CORPUS_BYTES = 1 << 30  # a larger corpus goes to the device in shards of this size
NODE_ARRAYS, EDGE_ARRAYS = ("word", "sentence", "context"), ("src", "dst", "weight")


class Bucket(NamedTuple):
    """The shapes of a step. ``largest`` bounds one graph's nodes, and decides whether the skip sampler is launched."""

    nodes: int
    edges: int
    largest: int


def why_not_static(settings: Settings, device: torch.device) -> str | None:
    """None if these settings allow a static step on this device."""
    if settings.finetune:
        return "a fine-tuned encoder's batches have no fixed shape"
    if settings.backend == "torch":
        return "the PyTorch fallback reads sizes back from the device, and backend is 'torch'"
    if settings.precision == "fp16":
        return "fp16 skips steps by itself to scale its loss (bf16 does not)"
    if device.type == "cuda" and torch.are_deterministic_algorithms_enabled():
        return "torch's deterministic algorithms are on, and some of them wait for the GPU"
    capacity = 0 if settings.k else edge_capacity(MAX_NODES, settings.temperature, settings.threshold)
    if capacity > MAX_EDGES_PER_NODE * MAX_NODES:
        return f"with so low a threshold, a node may gain more than {MAX_EDGES_PER_NODE} edges"
    unused = "select_edges" if settings.k else "select_topk"
    for family in TRIALS:
        if family != unused and isinstance(kernel := backends.checked_kernel(device, family), str):
            return f"it needs the fused kernel, and {kernel}"
    return None


class StaticDocuments:
    """The ``StaticBatches`` of a TextSSL network. ``csrc/common/features.h`` shows how a batch is gathered."""

    def __init__(self, model: nn.Module, documents: Documents, regularise: bool) -> None:
        self.model, self.corpus, self.inputs, self.regularise = model, documents.corpus, documents.inputs, regularise
        self.device, self.pairs = self.inputs.device, documents.pairs
        host = {name: getattr(self.corpus, name) for name in NODE_ARRAYS + EDGE_ARRAYS}
        self.share = min(1, CORPUS_BYTES / max(sum(array.nbytes for array in host.values()), 1))
        self.arrays = {
            name: torch.from_numpy(array[: math.ceil(self.share * len(array))].copy()).to(self.device)
            for name, array in host.items()
        }
        # With a margin, so that a batch's nodes usually decide its bucket.
        self.edges_per_node = 1.05 * max(len(self.corpus.src), 1) / max(len(self.corpus.word), 1)
        self.table = torch.empty(0, dtype=torch.int64, device=self.device)

    def plan(self, batches: Sequence[np.ndarray], slots: int) -> None:
        batches, slots = [documents_of(rows, self.pairs) for rows in batches], slots * (1 + self.pairs)
        pointers = self.corpus.node_ptr, self.corpus.edge_ptr
        rows = np.concatenate(batches)
        present = np.arange(slots + 1) < np.array([len(batch) for batch in batches])[:, None]
        sizes, starts = np.zeros((2, 2, *present.shape), np.int64)  # each is [nodes or edges, steps, slots + 1]
        for size, start, ptr in zip(sizes, starts, pointers, strict=True):
            size[present], start[present] = ptr[rows + 1] - ptr[rows], ptr[rows]
        totals = sizes.sum(2).T.tolist()
        self.buckets = list(map(self._bucket, *sizes.sum(2).tolist(), sizes[0].max(1).tolist()))
        self.batches, self.loaded = batches, 0
        self.shards = self._shards(totals) if self.share < 1 else []
        for steps in self.shards:  # a shard holds its steps' documents one after another
            starts[:, steps] = [offsets(size[steps].ravel())[:-1].reshape(-1, slots + 1) for size in sizes]
        self.shard_of = {step: number for number, steps in enumerate(self.shards, 1) for step in steps}
        table = to_device(np.stack([*(sizes.cumsum(2) - sizes), *starts], axis=1), self.device)
        self.table.resize_as_(table).copy_(table)  # in place, since a captured step knows it by address

    def _bucket(self, nodes: int, edges: int, largest: int) -> Bucket | None:
        needed = max(nodes, edges / self.edges_per_node, MIN_NODES)
        size = 8 * math.ceil(MIN_NODES * GROWTH ** math.ceil(math.log(needed / MIN_NODES, GROWTH) + 1e-9) / 8)
        fits = 0 < nodes <= len(self.arrays["word"]) and edges <= len(self.arrays["src"]) and needed <= MAX_NODES
        bound = SKIP_FROM - 1 if largest < SKIP_FROM else size
        return Bucket(size, math.ceil(size * self.edges_per_node), bound) if fits else None

    def _shards(self, totals: list[list[int]]) -> list[list[int]]:
        """Runs of static steps whose nodes and edges fit the device's arrays together."""
        room = np.array([len(self.arrays["word"]), len(self.arrays["src"])])
        shards: list[list[int]] = []
        used = room
        for step, total in enumerate(totals):
            if self.buckets[step] is not None:
                if (used + total > room).any():
                    shards.append([])
                    used = 0 * room
                shards[-1].append(step)
                used = used + total
        return shards

    def load(self, step: int) -> Bucket | None:
        if (shard := self.shard_of.get(step, self.loaded)) != self.loaded:
            rows = np.concatenate([self.batches[member] for member in self.shards[shard - 1]])
            for names, ptr in (NODE_ARRAYS, self.corpus.node_ptr), (EDGE_ARRAYS, self.corpus.edge_ptr):
                places, _ = members(ptr, rows)
                for name in names:
                    self.arrays[name][: len(places)] = torch.from_numpy(getattr(self.corpus, name)[places])
            self.loaded = shard
        return self.buckets[step]

    def batch(self, bucket: Bucket, step: Tensor) -> Batch:
        """Each node has its own word vector, as finding the distinct ones would wait for the GPU."""
        corpus = [self.arrays[name] for name in ("word", "sentence", *EDGE_ARRAYS)]
        graph_ptr, fields, ends, weight = gather_batch(self.table, step, corpus, bucket.nodes, bucket.edges)
        node, word, sentence = fields
        static = Edges(ends[0], ends[1], weight)
        structure = Structure(graph_ptr, sentence, static, Edges.none(self.device), bucket.largest, padded=True)
        context = self.arrays["context"]
        context_rows = context.index_select(0, node).float() if context.shape[1] else None
        return Batch(structure, self.inputs.index_select(0, word), None, context_rows)

    def forward(self, bucket: Bucket, step: Tensor, seeds: Tensor) -> Forward:
        output = self.model(self.batch(bucket, step), self.regularise, seeds)
        return output.logits, output.reg_loss if self.regularise else None
