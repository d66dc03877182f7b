"""`python -m bench topk` on a tiny batch."""

import json
import sys

import pytest
import torch

from bench import topk, topk_rivals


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
