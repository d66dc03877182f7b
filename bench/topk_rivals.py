"""Other ways to find each node's k nearest neighbours in its graph, for graphs of one size and features of length 1.

Each takes ``[B, n, d]`` features and returns ``[B n, k]`` node numbers. None has to compute weights, or to take groups,
edges or a key that differs from the query.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from dgl_textssl.errors import UnavailableError

from .topk_knn_rivals import load_faiss, optional

Rival = Callable[[Tensor, int], Tensor]

PAIRS = {"cpu": 2**22, "cuda": 2**27}  # in one block; on a CPU, 2^20 to 2^23 are about as fast and fewer are slower


def _through_batch(local: Tensor) -> Tensor:
    graphs, size = local.shape[:2]
    return (local + size * torch.arange(graphs, device=local.device)[:, None, None]).flatten(0, 1)


def _block(rows: Tensor, feat: Tensor, k: int) -> Tensor:
    """A node is its own nearest neighbour, so taking one more costs less than a mask."""
    return (rows @ feat.mT).topk(k + 1).indices[..., 1:]


def matmul(feat: Tensor, k: int, block: Callable[[Tensor, Tensor, int], Tensor] = _block) -> Tensor:
    size, pairs = feat.shape[1], PAIRS[feat.device.type]
    parts = [
        torch.cat([block(rows, graphs, k) for rows in graphs.split(max(pairs // size, 1), 1)], 1)
        for graphs in feat.split(max(pairs // size**2, 1))
    ]
    return _through_batch(torch.cat(parts))


_compiled_block = torch.compile(_block, dynamic=False)


def compiled(feat: Tensor, k: int) -> Tensor:
    return matmul(feat, k, _compiled_block)


def dgl_knn(feat: Tensor, k: int) -> Tensor:
    graphs, size = feat.shape[:2]
    dgl = optional("dgl", "dgl")
    try:  # a build without CUDA fails in many ways further on, and here in just one
        dgl.graph(([0], [0])).to(feat.device)
    except dgl.DGLError as error:
        raise UnavailableError("this DGL has no CUDA") from error
    graph = dgl.segmented_knn_graph(feat.flatten(0, 1), k + 1, [size] * graphs)
    return graph.edges()[0].view(-1, k + 1)[:, 1:]


def faiss_knn(feat: Tensor, k: int) -> Tensor:
    if feat.is_cuda:
        raise UnavailableError("faiss-cpu does not run on a GPU")
    faiss = load_faiss()
    found = [faiss.knn(graph, graph, k + 1, faiss.METRIC_INNER_PRODUCT)[1] for graph in feat.numpy()]
    return _through_batch(torch.stack([torch.from_numpy(each) for each in found])[..., 1:])


RIVALS: dict[str, Rival] = {"matmul": matmul, "compiled": compiled, "dgl": dgl_knn, "faiss": faiss_knn}
