import csv
import json
import re

import numpy as np
import pytest
from scipy.special import log_softmax

from dgl_textssl import HGATClassifier, audit
from dgl_textssl.classifiers.audit import estimate_wrong
from dgl_textssl.cli import main
from dgl_textssl.data import ReadOptions, read_corpus
from tests.classifiers.corpora import corpus, multilabel_corpus

QUICK = "--vectors none --epochs 3 --hidden 8 --quiet"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def read(name):
    with open(name, newline="") as file:
        return list(csv.DictReader(file))


def test_the_wrong_labels_come_first_with_their_rows_and_cells(capsys):
    texts, labels = corpus(90)
    labels[4] = labels[10] = "ship"
    texts, labels = [*texts, texts[0].upper(), "Nobody labelled this."], [*labels, "grain", ""]
    write(
        "data.csv",
        [("row", "text", "label"), *((f"=r{i}", *row) for i, row in enumerate(zip(texts, labels, strict=True)))],
    )
    assert main(f"audit data.csv --out found.csv {QUICK}".split()) == 0
    rows, err = read("found.csv"), capsys.readouterr().err
    assert len(rows) == 91
    first = {(r["row"], r["input_row"], r["label"], r["suggested_label"], r["conflicts_with_rows"]) for r in rows[:3]}
    assert first == {
        ("5", "'=r4", "ship", "grain", ""),
        ("11", "'=r10", "ship", "grain", ""),
        ("91", "'=r90", "grain", "crude", "1"),
    }
    assert all(float(r["label_probability"]) < 0.3 < float(r["suggested_probability"]) for r in rows[:3])
    assert "for 3 of 91" in err and ["ship", "grain", "2"] in map(str.split, err.splitlines())
    assert "really wrong: about 3 (" in err and re.search("stop after [3-9] rows", err)
    assert main(f"audit found.csv --out again.csv {QUICK}".split()) == 0
    assert list(read("again.csv")[0]) == list(rows[0]) and "for 3 of 91" in capsys.readouterr().err


def test_a_missing_and_a_spurious_tag_are_found(capsys):
    texts, labels = multilabel_corpus(120)
    true, labels[1], labels[2] = (labels[1], labels[2]), labels[1][:1], ["crude", "grain", "ship"]
    with open("data.jsonl", "w") as file:
        file.writelines(json.dumps({"text": x, "tags": y}) + "\n" for x, y in zip(texts, labels, strict=True))
    assert main(f"audit data.jsonl --format jsonl {QUICK}".split()) == 0
    first = [json.loads(line) for line in capsys.readouterr().out.splitlines()[:2]]
    assert {row["row"]: row["suggested_label"] for row in first} == {2: true[0], 3: true[1]}


def test_the_function_takes_hgat_and_leaves_it_unfitted():
    texts, labels = corpus(60)
    classifier, labels[7], labels[0] = HGATClassifier(vectors="none", random_state=0), "ship", None
    assert audit(texts, labels, classifier)[0][:3] == (7, "ship", "grain")
    assert not hasattr(classifier, "classes_")


@pytest.mark.parametrize(
    "flags", ["--out data.csv --overwrite", "--patience 3", "--cv 0", "--no-carry-encoder", "--overwrite"]
)
def test_it_refuses_to_replace_its_input_or_to_ignore_a_flag(flags, capsys):
    write("data.csv", [("text", "label"), *zip(*corpus(9), strict=True)])
    assert main(f"audit data.csv {QUICK} {flags}".split()) == 1
    assert len(read("data.csv")) == 9 and not capsys.readouterr().out


@pytest.mark.parametrize(("classes", "wrong"), [(3, 50), (20, 0), (20, 50), (20, 200)])
def test_the_estimate_tells_wrong_labels_from_the_models_mistakes(classes, wrong):
    rng = np.random.default_rng(0)
    logits = 4 * rng.standard_normal((1000, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    labels[:wrong] = (labels[:wrong] + rng.integers(1, classes, wrong)) % classes
    found = estimate_wrong(0.7 * logits, labels)
    assert (logits.argmax(1) != labels).sum() > wrong + 100
    assert found["low"] <= wrong <= found["high"] < found["low"] + 70 and abs(found["wrong"] - wrong) <= 15
    order = log_softmax(logits, axis=1)[np.arange(1000), labels].argsort()
    assert (order[: found["stop"]] < wrong).sum() >= 0.7 * wrong and found["stop"] <= 2 * wrong + 10


def test_the_output_reads_back_as_the_input_did():
    texts, labels = corpus(12)
    write("tags.csv", [("text", "label"), *zip(texts, labels, strict=True), (texts[0], "ship")])
    tasks = [
        {"data": {"text": x}, "annotations": [{"result": [{"from_name": "s", "value": {"choices": [y]}}]}]}
        for x, y in zip(texts, labels, strict=True)
    ]
    with open("export.json", "w") as file:
        json.dump(tasks, file)
    merged = [["crude", "ship"], *([label] for label in labels[1:])]
    for source, column, expected in (
        ("tags.csv --merge-rows", "label", merged),
        ("export.json", "annotations.s", labels),
    ):
        assert main(f"audit {source} --out found.csv --overwrite {QUICK}".split()) == 0
        again = read_corpus("found.csv", ReadOptions(label_column=column))
        assert dict(zip(again.texts, again.labels, strict=True)) == dict(zip(texts, expected, strict=True))
