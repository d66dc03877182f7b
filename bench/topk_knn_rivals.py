"""Other ways to do the work of knn_graph and knn.

Each returns ``[rows, k]`` key numbers, through the batch, or ``[clouds, rows, k]`` within each cloud.
A point is its own nearest neighbour, so they take one more and drop it, which costs less than a mask.
"""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dgl_textssl._forks import cached_property
from dgl_textssl.errors import UnavailableError

PAIRS, GPU_PAIRS = 2**21, 2**29  # in one block of matmul + topk


@dataclass
class Task:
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

    @cached_property
    def batch(self) -> Tensor:
        return torch.arange(len(self.keys), device=self.keys.device).repeat_interleave(self.keys.shape[1])

    @cached_property
    def halves(self) -> Tensor:
        return self.keys.half()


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


def batched_matmul(task: Task) -> Tensor:
    points = task.keys
    bias, step = points.square().sum(2)[:, None] / -2, max(GPU_PAIRS // len(task.batch), 1)
    blocks = [torch.baddbmm(bias, rows, points.mT).topk(task.taken).indices for rows in points.split(step, 1)]
    return (torch.cat(blocks, 1) if len(blocks) > 1 else blocks[0])[..., 1:]


def flashlib(task: Task, halves: bool = False) -> Tensor:
    """Its Triton back end. The points are not converted to halves on its time."""
    if not task.keys.is_cuda:
        raise UnavailableError("it needs a GPU")
    points = task.halves if halves else task.keys
    flash_knn = optional("flashlib", "flashlib").flash_knn
    return flash_knn(points, points, task.taken, backend="triton", return_distances=False)[..., 1:]


RIVALS: dict[str, Callable[[Task], Tensor]] = {
    "torch_cluster": cluster,
    "DGL k-d tree": dgl_tree,
    "SciPy k-d tree": scipy_tree,
    "FAISS": faiss_knn,
    "matmul + topk": matmul,
}
GPU_RIVALS: dict[str, Callable[[Task], Tensor]] = {
    "matmul + topk": batched_matmul,
    "FlashLib": flashlib,
    "FlashLib on halves": partial(flashlib, halves=True),
}
INEXACT = ("FlashLib", "FlashLib on halves")  # their products are in TF32 or half precision
