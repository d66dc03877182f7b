"""``textssl explain``, and the ``--report`` of train and evaluate."""

import io
import json
import sys

import pytest

from dgl_textssl import TextSSLClassifier, load
from dgl_textssl.cli import main
from tests.classifiers.corpora import QUICK, corpus
from tests.report.pages import Parsed

TEXT = "Oil rose today. The café fell."
FLAGS = ["--vectors", "none", "--hidden", "16", "--epochs", "2", "--cv", "0", "--quiet"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain") / "model"
    texts, labels = corpus()
    TextSSLClassifier(**QUICK).fit(texts, [{"crude": 1, "grain": 2, "ship": 3}[x] for x in labels]).save(folder)
    return str(folder)


def write(path, texts, labels, splits=None):
    rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    for row, split in zip(rows, splits or (), strict=False):
        row["split"] = split
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_it_writes_the_page_and_sums_up(model, tmp_path, capsys):
    assert main(["explain", model, TEXT, "--out", str(tmp_path / "page.html")]) == 0
    assert (tmp_path / "page.html").read_text("utf-8") == load(model).explain(TEXT).html
    classes, words = (table.splitlines() for table in capsys.readouterr().out.split("\n\n"))
    assert classes[1].split()[::2] == ["1", "predicted"] and words[1].startswith("oil")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_standard_input_to_json(model, monkeypatch, capsys, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode(encoding))))
    assert main(["explain", model, "-", "--json", "--label", "2"]) == 0
    assert json.loads(capsys.readouterr().out) == load(model).explain(TEXT, label=2).data


def test_an_empty_text_and_a_file_name_are_texts(model, capsys):
    assert main(["explain", model, ""]) == main(["explain", model, __file__]) == 0
    assert capsys.readouterr().err.count("pass - and add <") == 1


@pytest.mark.parametrize("command", ["explain M text --out", "evaluate M D --report", "train D --out M --report"])
def test_the_path_is_checked_before_any_work(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    assert main([*command.split(), "mine.html"]) == main([*command.split(), "missing/page.html"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "not a page that textssl wrote" in first and "no folder" in second
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_evaluate_reports_its_mistakes(model, tmp_path):
    texts = ["Oil rose. Opec met.", "", "No label here", "Wheat and corn.", "<b>Port</b> cargo"]
    data = write(tmp_path / "data.jsonl", texts, [1, "", "", 2, 1])
    (tmp_path / "r.html").write_text("mine")
    assert main(["evaluate", model, data, "--report", str(tmp_path / "r.html"), "--overwrite"]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert [(row[0], *row[2:]) for row in Parsed(page, "mistakes").rows[1:]] == [("5", "1", "3", "<b>Port</b> cargo")]
    assert "66.67%" in page and "Epoch 6, validation" in page and "calibrated" not in page
    assert main(["evaluate", model, data, "--report", str(tmp_path / "r.html"), "--against", model]) == 0
    page = Parsed((tmp_path / "r.html").read_text("utf-8"), "against")
    assert "Accuracy against model: +0.00 points" in page.pieces[1] and page.rows[0][0] == "Fixed: 0"


@pytest.mark.parametrize("splits", [None, ["train"] * 60 + ["val"] * 30, ["train"] * 60 + ["test"] * 30])
def test_train_reports_the_scores_that_it_prints(tmp_path, capsys, splits):
    """The labels are noise, so a model that has seen a held-out text would do far better on it."""
    texts = [f"Word{i} only{i}. Just{i} here{i}." for i in range(90)]
    labels = ["ab"[i % 2] for i in range(90)]
    labels[70] = "new" if splits else "a"
    out = tmp_path / "runs" / "model"
    command = ["train", write(tmp_path / "data.jsonl", texts, labels, splits), "--out", str(out), *FLAGS]
    assert main([*command, "--json", "--report", str(out / "report.html")]) == 0
    scores, page = json.loads(capsys.readouterr().out), (out / "report.html").read_text("utf-8")
    matrix = [[int(cell or 0) for cell in row[1:]] for row in Parsed(page, "confusion").rows[1:]]
    assert sum(map(sum, matrix)) == scores["documents"]
    assert sum(row[i] for i, row in enumerate(matrix)) / scores["documents"] == scores["accuracy"] < 0.9
    assert all(texts[int(row[0]) - 1] == row[-1] for row in Parsed(page, "mistakes").rows[1:])
    rivals = {name: f"{own['accuracy']:.2%}" for name, own in (scores["rivals"] | {"This model": scores}).items()}
    assert dict(row[:2] for row in Parsed(page, "rivals").rows[1:]) == rivals and len(load(out).history_) == 2


def test_the_pages_of_a_pair_keep_its_texts_apart(tmp_path):
    rows = [f"Word{i} here,Only{i} there,{'ab'[i % 2]}" for i in range(60)]
    (tmp_path / "pairs.csv").write_text("\n".join(["premise,claim,label", *rows]))
    command = ["train", str(tmp_path / "pairs.csv"), "--out", str(tmp_path / "model"), *FLAGS, "--no-baseline"]
    columns = ["--text-column", "premise", "--pair-column", "claim"]
    assert main([*command, *columns, "--report", str(tmp_path / "r.html")]) == 0
    assert 'here</div><div dir="auto">Only' in (tmp_path / "r.html").read_text("utf-8")
    assert load(tmp_path / "model").explain(("One. Two.", "Three.")).data["columns"] == ["premise", "claim"]


def test_with_nothing_held_out_the_report_has_the_training_curve(tmp_path, capsys):
    command = ["train", write(tmp_path / "data.jsonl", *corpus(30)), "--out", str(tmp_path / "model"), *FLAGS]
    assert main([*command, "--validation-fraction", "0", "--report", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Epoch 2, training" in page and "Confusion matrix" not in page and "not calibrated" in page
    capsys.readouterr()
    assert main(["explain", str(tmp_path / "model"), TEXT]) == 0 and "not calibrated" in capsys.readouterr().err
