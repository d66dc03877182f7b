"""A text as a DGL heterograph."""

import numpy as np
import torch

from .._dgl import DGLGraph, require_dgl
from ..errors import InputError
from ..text import Tokenizer
from .packed import WINDOW, PackedCorpus, pack
from .tokens import Tokens


def heterograph(corpus: PackedCorpus, rows: np.ndarray) -> DGLGraph:
    """The documents ``rows`` as one batched heterograph, with no learned edges yet."""
    dgl = require_dgl("A text's heterograph")
    structure, nodes = corpus.batch(rows)
    intra, inter = ("word", "intra", "word"), ("word", "inter", "word")
    kinds = {intra: structure.static, inter: structure.learned}
    graph = dgl.heterograph({kind: (edges.src, edges.dst) for kind, edges in kinds.items()}, {"word": len(nodes)})
    for kind, edges in kinds.items():
        graph.edges[kind].data["weight"] = edges.weight
    graph.ndata["word"] = torch.from_numpy(corpus.word[nodes].astype(np.int64))
    graph.ndata["sentence"] = structure.group
    counts = torch.from_numpy(corpus.edge_ptr[rows + 1] - corpus.edge_ptr[rows])
    graph.set_batch_num_nodes(structure.graph_ptr.diff())
    graph.set_batch_num_edges({intra: counts, inter: torch.zeros_like(counts)})
    return graph


def document_graph(text: str, *, window: int = WINDOW) -> DGLGraph:
    """Turn a text into the graph that :class:`SparseStructureLayer` expects.

    Parameters
    ----------
    text : str
    window : int
        Words of one sentence are joined when they share a sliding window of this many.

    Returns
    -------
    DGLGraph
        A node of type ``"word"`` for each distinct word of each sentence, in reading order.
        ``ndata["sentence"]`` numbers the sentences, and ``ndata["word"]`` indexes the list
        ``graph.words``. ``"intra"`` edges weigh the number of shared windows; ``"inter"`` is empty.

    Examples
    --------
    >>> graph = document_graph("Oil rose. Exxon bid for oil.")
    >>> [graph.words[i] for i in graph.ndata["word"]]
    ['oil', 'rose', 'exxon', 'bid', 'for', 'oil']
    """
    if not isinstance(text, str):
        raise InputError(f"document_graph takes one string, got {type(text).__name__}. Use DocumentDataset for many.")
    tokens = Tokens.of([text], Tokenizer())
    graph = heterograph(pack(tokens, window=window), np.arange(1))
    graph.words = tokens.words
    return graph
