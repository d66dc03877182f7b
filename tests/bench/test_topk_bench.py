"""`python -m bench topk`, `knn` and `approximate` on tiny batches."""

import json
import sys

import pytest
import torch

from bench import measure, topk, topk_approximate, topk_knn, topk_rivals


def test_a_run_checks_times_and_records_and_skips_a_missing_faiss(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setitem(topk_rivals.PAIRS, "cpu", 300)
    options = "--device cpu --workloads 2x30 --rivals matmul dgl faiss --passes both --memory 50 --seconds 0 --json"
    topk.main([*options.split(), str(tmp_path / "topk.json")])
    row, printed = json.loads((tmp_path / "topk.json").read_text())["passes"]["both"]["2 x 30"], capsys.readouterr().out
    assert topk.speed_up(row) == min(row["matmul"]["median"], row["dgl"]["median"]) / row["kernel"]["median"]
    assert "| 2 x 30 |" in printed and "FAISS is skipped" in printed and "one graph of 50 nodes" in printed


def test_wrong_neighbours_or_gradients_stop_the_run():
    feat = topk.features(2, 30, torch.device("cpu"))
    index, gradient = topk.make_step("fallback", feat, "both")()
    topk.check("It", feat, index, gradient)
    with pytest.raises(SystemExit, match="wrong neighbours"):
        topk.check("It", feat, index.flip(1), None)
    with pytest.raises(SystemExit, match="wrong gradient"):
        topk.check("It", feat, index, 1.1 * gradient)


def knn_record(tasks, rivals, **others):
    rows = {
        title: topk_knn.trial(task, others | {name: rivals[name] for name in able}, 0)
        for title, (task, able) in tasks.items()
    }
    return {"tasks": rows}


def test_the_gpus_shapes_and_contenders(monkeypatch):
    monkeypatch.setattr(measure, "CALLS", 1)
    tasks = topk_knn.gpu_tasks(torch.device("cpu"), 200)
    printed = topk_knn.table(knn_record(tasks, topk_knn.GPU_RIVALS, **{topk_knn.DENSE: topk_knn.dense}))
    assert printed.count("x |") == 18 and "FlashLib is skipped: it needs a GPU" in printed
    task = topk_knn.tasks(10)["`knn_graph`, 16 x 1,024, d = 3, k = 20"][0]
    wider = topk_knn.nearest(task.keys, 23)[0]
    assert topk_knn.check("FlashLib", task, wider[..., 1:21]) == pytest.approx(0.95)
    with pytest.raises(SystemExit, match="wrong neighbours"):
        topk_knn.check("FlashLib", task, wider[..., 3:])


def test_the_rivals_of_knn_agree_with_float64_and_a_missing_one_is_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_cluster", None)
    monkeypatch.setattr(measure, "CALLS", 1)
    record = knn_record(topk_knn.tasks(40), topk_knn.RIVALS)
    assert "torch_cluster is skipped" in topk_knn.table(record) and topk_knn.table(record).count("x |") == 5
    task, _ = next(iter(topk_knn.tasks(40).values()))
    with pytest.raises(SystemExit, match="wrong neighbours"):
        topk_knn.check("It", task, topk_knn.ours(task)[:, [0] * task.k])


def test_recall_counts_each_true_neighbour_once_and_never_the_node():
    truth = topk_approximate.Truth(topk_approximate.clusters(1000))
    index = (truth.feat[truth.rows] @ truth.feat.T).topk(12).indices
    assert truth.recall(index[:, :9]) == 1
    assert truth.recall(index[:, [0, 1, 1, 2, 3, 4, 10, 11]]) == 0.5


def test_an_approximate_run_without_faiss(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(measure, "CALLS", 1)
    topk_approximate.main(["--data", "clusters", "--nodes", "1000"])
    printed = capsys.readouterr().out
    assert "| 100.0% |" in printed and "pip install faiss-cpu" in printed
