import json

import numpy as np
import pytest

from bench import runs, structure, structure_graphs
from examples import citation_graph as recipe


@pytest.fixture
def folder(tmp_path):
    """A graph of two classes with their own words, whose test nodes all have the wrong label."""
    rng, node = np.random.default_rng(0), np.arange(60)
    words = rng.random((60, 80)) < 0.05 + 0.5 * (node[:, None] % 2 == np.arange(80) % 2)
    masks = {name: (node // 20 == part)[None] for part, name in enumerate(["train", "val", "test"])}
    labels = node % 2 ^ masks["test"][0]
    np.savez(tmp_path / "cora.npz", x=words, y=labels, edges=np.stack([node, (node + 2) % 60]), **masks)
    return tmp_path


def test_every_kind_of_edges_is_tuned_on_validation_and_recorded(folder, monkeypatch, capsys):
    monkeypatch.setattr(runs, "isolated", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(recipe, "EPOCHS", 12)
    monkeypatch.setattr(structure, "GRAPHS", {"cora": structure.Row("cora", 1, 2)})
    monkeypatch.setattr(recipe, "NETWORKS", [{"network": "joint", "weight_decay": 1e6}, recipe.NETWORKS[2]])
    command = ["--data", "cora", "--graphs", str(folder), "--results", str(folder / "runs.jsonl")]
    structure.main(command)
    table = capsys.readouterr().out
    cells = table.splitlines()[2].split("|")[2:-1]
    assert len(cells) == 7 and all(float(cell.split("±")[0]) < 20 for cell in cells)
    recorded = [json.loads(line)["run"] for line in (folder / "runs.jsonl").read_text().splitlines()]
    assert {run["network"] for run in recorded if run["seeds"] == [1]} == {"propagate"}
    assert {(run["edges"], run["gate"]) for run in recorded if "gate" in run} >= {("nearest", 3), ("top-k", 3)}

    monkeypatch.delattr(recipe, "train")
    structure.main(command)
    assert capsys.readouterr().out == table


def test_noise_adds_random_edges_in_both_directions(folder):
    edges = structure_graphs.load(str(folder / "cora.npz"), True, 3).graph.to_edge_index()[0].T.tolist()
    assert len(edges) == 4 * 60 and sorted(edges[60:]) == sorted(edge[::-1] for edge in edges[60:])


def test_the_example_runs(folder, monkeypatch, capsys):
    monkeypatch.setattr(recipe, "EPOCHS", 4)
    recipe.main(folder / "cora.npz")
    assert capsys.readouterr().out.count("test accuracy") == 2


def test_a_missing_graph_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        structure.main(["--graphs", str(tmp_path)])
    assert "cora.npz is missing" in capsys.readouterr().err
