"""The batches that are timed: synthetic shapes, and real documents."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from dgl_textssl.data import read_corpus

SENTENCE, DOCUMENTS = 20, 32


@dataclass
class Workload:
    query: Tensor
    key: Tensor
    graph_ptr: Tensor  # on the host, like DGL's batch sizes
    group: Tensor
    src: Tensor
    dst: Tensor

    @classmethod
    def of(cls, sizes: Tensor, group: Tensor, src: Tensor, dst: Tensor, device: torch.device) -> "Workload":
        """Normal scores, with one key in a hundred raised by 3: a near-uniform softmax would hide faults."""
        generator = torch.Generator().manual_seed(0)
        query, key = torch.randn(2, len(group), generator=generator)
        key = key + 3 * (torch.rand(len(key), generator=generator) < 0.01)
        order = (dst * len(group) + src).argsort()
        return cls(
            query.to(device).clone().requires_grad_(),
            key.to(device).requires_grad_(),
            torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]),
            *(ids.to(device) for ids in (group, src[order], dst[order])),
        )

    @property
    def sizes(self) -> Tensor:
        return self.graph_ptr.diff()

    @property
    def capacity(self) -> int:
        """At threshold 0.5 a node expects one new edge at most. This is eight standard deviations more."""
        return len(self.group) + 8 * math.isqrt(len(self.group)) + 8

    def with_new_leaves(self) -> "Workload":
        """The same batch, to which no earlier autograd graph refers."""
        query, key = (values.detach().clone().requires_grad_() for values in (self.query, self.key))
        return replace(self, query=query, key=key)


def synthetic(graphs: int, size: int, device: torch.device, sentence: int = SENTENCE) -> Workload:
    """Equal graphs of equal sentences, in which a word is joined to the two before it and the two after it."""
    node = torch.arange(graphs * size)
    group, dst = node % size // sentence, node.repeat(4)
    src = dst + torch.tensor([-2, -1, 1, 2]).repeat_interleave(len(node))
    keep = (src // size == dst // size) & (src % size // sentence == group[dst])
    return Workload.of(torch.full((graphs,), size), group, src[keep], dst[keep], device)


def real(corpus: str, device: torch.device) -> Workload:
    """The document graphs of texts drawn at random."""
    import dgl

    from dgl_textssl import document_graph

    graph = dgl.batch([document_graph(text) for text in random.Random(0).sample(read_corpus(corpus).texts, DOCUMENTS)])
    src, dst = (ids.long() for ids in graph.edges(etype="intra"))
    return Workload.of(graph.batch_num_nodes().long(), graph.ndata["sentence"].long(), src, dst, device)


REAL = ("R8", "Ohsumed", "20NG")
SHAPES = {"64 x 64": (64, 64), "64 x 200": (64, 200), "8 x 1,000": (8, 1000), "8 x 4,000": (8, 4000)}
SHAPES |= {"1 x 10,000": (1, 10_000), "1 x 100,000": (1, 100_000)}
WORKLOADS = {name: partial(synthetic, *shape) for name, shape in SHAPES.items()}
WORKLOADS["1 x 100,000, one group"] = partial(synthetic, 1, 100_000, sentence=99_900)
WORKLOADS |= {name: partial(real, name.lower()) for name in REAL}


def names_for(device: torch.device) -> list[str]:
    return [name for name in WORKLOADS if device.type == "cuda" or name != "8 x 4,000"]
