"""Other ways to do the work of knn_graph and knn on a CPU. Each returns ``[rows, k]`` key numbers, through the batch.

A point is its own nearest neighbour, so they take one more and drop it, which costs less than a mask.
"""

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_textssl.errors import UnavailableError

PAIRS = 2**21  # in one block of matmul + topk


class Task(NamedTuple):
    keys: Tensor  # [clouds, n, d]
    queries: Tensor | None  # [1, m, d], or None for each point's neighbours in its own cloud
    k: int
    dot: bool = False  # rank by dot product, in place of distance

    @property
    def rows(self) -> Tensor:
        return self.keys if self.queries is None else self.queries

    @property
    def taken(self) -> int:
        return self.k + (self.queries is None)

    @property
    def batch(self) -> Tensor:
        return torch.arange(len(self.keys)).repeat_interleave(self.keys.shape[1])


def optional(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"it is missing: pip install {package}") from error


def load_faiss() -> ModuleType:
    faiss = optional("faiss", "faiss-cpu")
    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


def _joined(task: Task, clouds: Iterable[Any]) -> Tensor:
    size = task.keys.shape[1]
    return torch.cat([torch.as_tensor(found)[:, -task.k :] + size * number for number, found in enumerate(clouds)])


def matmul(task: Task) -> Tensor:
    def search(rows: Tensor, keys: Tensor) -> Tensor:
        product = torch.mm if task.dot else partial(torch.addmm, keys.square().sum(1) / -2)
        return torch.cat([product(block, keys.T).topk(task.taken).indices for block in rows.split(PAIRS // len(keys))])

    return _joined(task, map(search, task.rows, task.keys))


def faiss_knn(task: Task) -> Tensor:
    faiss = load_faiss()
    metric = faiss.METRIC_INNER_PRODUCT if task.dot else faiss.METRIC_L2
    clouds = zip(task.rows.numpy(), task.keys.numpy(), strict=True)
    return _joined(task, [faiss.knn(rows, keys, task.taken, metric)[1] for rows, keys in clouds])


def cluster(task: Task) -> Tensor:
    knn_graph = optional("torch_cluster", "torch-cluster").knn_graph
    return knn_graph(task.keys.flatten(0, 1), task.k, task.batch)[0].view(-1, task.k)


def dgl_tree(task: Task) -> Tensor:
    graph = optional("dgl", "dgl").knn_graph(task.keys, task.taken, algorithm="kd-tree")
    return graph.edges()[0].view(-1, task.taken)[:, 1:]


def scipy_tree(task: Task) -> Tensor:
    tree, threads = optional("scipy.spatial", "scipy").KDTree, torch.get_num_threads()
    return _joined(task, [tree(cloud).query(cloud, task.taken, workers=threads)[1] for cloud in task.keys.numpy()])


RIVALS: dict[str, Callable[[Task], Tensor]] = {
    "torch_cluster": cluster,
    "DGL k-d tree": dgl_tree,
    "SciPy k-d tree": scipy_tree,
    "FAISS": faiss_knn,
    "matmul + topk": matmul,
}
