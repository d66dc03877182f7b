import json

import numpy as np
import pytest

from dgl_textssl import load
from dgl_textssl.cli import main
from tests.classifiers.short_texts import CLASSES, few_labels, new_texts

FLAGS = ["--model", "hgat", "--vectors", "none", "--epochs", "20", "--hidden", "16", "--topics", "6", "--quiet"]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def train(tmp_path, rows, *flags):
    data = write(tmp_path / "data.jsonl", rows)
    return main(["train", data, "--out", str(tmp_path / "model"), "--overwrite", *FLAGS, *flags])


def split_rows(shift=0):
    texts, labels = few_labels(112)
    return [
        {"text": text, "label": label or CLASSES[(i + shift) % 3], "split": "train" if label else "test"}
        for i, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]


def test_the_test_texts_teach_but_their_labels_never_do(tmp_path, capsys):
    rows = split_rows()
    rows[12]["text"] += " outsider"
    rows[13]["text"] += " insider"
    assert train(tmp_path, rows, "--json") == 0
    scores, model = json.loads(capsys.readouterr().out), load(tmp_path / "model")
    assert (scores["transductive_documents"], scores["inductive_documents"], scores["documents"]) == (90, 10, 100)
    assert scores["transductive_accuracy"] == scores["inductive_accuracy"] == 1 > scores["baseline"]["accuracy"]
    assert {"insider", "outsider"} & set(model.predictor_.reader.vocabulary.words) == {"insider"}
    assert (
        train(tmp_path, [row | {"label": wrong["label"]} for row, wrong in zip(rows, split_rows(1), strict=True)]) == 0
    )
    assert "inductive: 0.00% on the 10 texts" in capsys.readouterr().out
    assert np.array_equal(*(m.predict_proba(new_texts()[0]) for m in (model, load(tmp_path / "model"))))


def test_a_copy_of_a_text_in_the_network_is_not_inductive(tmp_path, capsys):
    rows = split_rows()
    rows += [rows[12] | {"split": "train"}, rows[22] | {"label": None}]
    assert train(tmp_path, rows, "--json", "--epochs", "1") == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["transductive_documents"], scores["inductive_documents"]) == (92, 8)


def test_annotations_follow_the_id_column(tmp_path):
    rows = [row | {"ID": f"t{i}"} for i, row in enumerate(split_rows())][::-1]
    lines = [{"id": row["ID"], "entities": [{"spot": row["text"][:4], "title": row["label"]}]} for row in rows]
    assert train(tmp_path, rows, "--entities", write(tmp_path / "entities.jsonl", lines)) == 0
    assert load(tmp_path / "model").explain(rows[1]["text"]).data["neighbours"][-1]["name"] == rows[1]["label"]


def test_a_skipped_row_does_not_shift_the_annotations(tmp_path):
    rows = split_rows()
    rows[90], rows[95] = {"text": "", "label": "", "split": ""}, {"text": "", "split": "test"}
    lines = [{"id": i, "entities": [{"spot": row["text"][:4], "title": f"row {i}"}]} for i, row in enumerate(rows)]
    assert train(tmp_path, rows, "--entities", write(tmp_path / "entities.jsonl", lines), "--epochs", "1") == 0
    model = load(tmp_path / "model")
    assert [model.explain(rows[i]["text"]).data["neighbours"][-1]["name"] for i in (91, 99)] == ["row 91", "row 99"]


def test_a_node_column_serves_train_evaluate_and_predict(tmp_path, capsys):
    rows = [{"text": "it broke", "Product": f"p{i % 3}", "label": CLASSES[i % 3]} for i in range(60)]
    assert train(tmp_path, rows, "--node-column", "product") == 0
    model, new = str(tmp_path / "model"), tmp_path / "new.csv"
    new.write_text("text,PRODUCT,label\nit broke,p2,ship\nit broke,p1,grain\nit broke,p7,crude\nit broke,,crude\n")
    capsys.readouterr()
    assert main(["evaluate", model, str(tmp_path / "data.jsonl"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert main(["predict", model, str(new), "--format", "jsonl"]) == 0
    out, err = capsys.readouterr()
    answers = [json.loads(line) for line in out.splitlines()]
    assert [row["label"] for row in answers[:2]] == ["ship", "grain"] and "lacks" not in err
    assert answers[2]["probability"] == answers[3]["probability"]
    assert main(["predict", model, write(tmp_path / "bare.jsonl", [{"text": "it broke"}])]) == 0
    assert "lacks the model's node columns 'Product'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--node-column", "label"], "beside text, label and split"),
        (["--entities", "nowhere.jsonl"], "no file of annotations"),
        (["--window", "4"], "no setting --window"),
    ],
)
def test_wrong_flags_are_named(tmp_path, capsys, flags, cause):
    assert train(tmp_path, split_rows(), *flags) != 0
    assert cause in capsys.readouterr().err


def test_it_refuses_torchrun(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert train(tmp_path, split_rows()) != 0
    assert "without torchrun" in capsys.readouterr().err
