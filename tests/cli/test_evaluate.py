import io
import json

import pytest

from dgl_textssl import TextSSLClassifier
from dgl_textssl.cli import main
from tests.cli.standin import use
from tests.data.files import save, table


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(content, *flags):
        return main(["evaluate", "model", str(save(tmp_path, content)), *flags]), *capsys.readouterr()

    return run


def test_the_test_split_is_scored_in_the_models_spelling(evaluate, monkeypatch):
    model = use(monkeypatch)
    status, out, err = evaluate("text,label,split\none,oil,train\ntwo, TEA,test\nthree,,test\nfour,tin,test\n")
    assert (status, model.scored) == (0, [("two", "tea"), ("four", "tin")])
    assert "counted as errors: 'tin'" in err
    assert [line.split() for line in out.splitlines()][1:5] == [
        ["oil", "50.0", "100.0", "75.0", "1,200"],
        [],
        ["Documents", "2"],
        ["Accuracy", "50.00%"],
    ]
    assert out.splitlines()[-1].split() == ["0.9", "25.0%", "100.00%"]


def test_json_with_numbered_classes(evaluate, monkeypatch):
    model = use(monkeypatch, (1, 2))
    _, out, _ = evaluate("text,label\none,1.0\ntwo,2\n", "--json")
    assert model.scored == [("one", 1), ("two", 2)]
    assert json.loads(out)["classes"] == {"1": {"precision": 0.5, "recall": 1.0, "f1": 0.75, "support": 1200}}


@pytest.mark.parametrize("classes", [("oil", "tea"), (0, 1)])
def test_hugging_faces_class_numbers_have_names(evaluate, monkeypatch, classes):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    info = {"info": {"features": {"label": {"names": ["oil", "tea"], "_type": "ClassLabel"}}}}
    content = arrow.table(
        {"text": ["one", "two", "three"], "label": [1, -1, 0]}, metadata={"huggingface": json.dumps(info)}
    )
    parquet.write_table(content, file := io.BytesIO())
    model = use(monkeypatch, classes)
    evaluate(file.getvalue())
    assert model.scored == [("one", classes[1]), ("three", classes[0])]


def test_labels_take_the_models_shape(evaluate, monkeypatch):
    model = use(monkeypatch, multilabel=True)
    evaluate("text,label\none,Oil\n")
    assert model.scored == [("one", ["oil"])]
    evaluate("text,label\none,oil|tea\ntwo,ship\n", "--label-separator", "|")
    assert model.scored == [("one", ["oil", "tea"]), ("two", ["ship"])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\none,\"['oil', 'tea']\"\n", "the model gives one"),
        ("text,label,split\none,oil,train\ntwo,,test\n", "test split has no labels"),
        ("text\none\n", "no labels"),
    ],
)
def test_refusals_are_one_line(evaluate, monkeypatch, content, cause):
    use(monkeypatch)
    status, out, err = evaluate(content)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err


@pytest.mark.parametrize("labels", [(1, 2), (["oil"], ["tea", "ship"])], ids=["numbers", "several"])
def test_a_real_model_is_scored_as_it_predicts(tmp_path, capsys, labels):
    texts = [f"{words} {n}. So it goes." for n in range(12) for words in ("Crude oil rose", "Green tea sailed")]
    model = TextSSLClassifier(vectors="none", epochs=2, random_state=0).fit(texts, list(labels) * 12)
    model.save(tmp_path / "model")
    data = save(tmp_path, table(zip(texts, labels * 12, strict=True)))
    arguments = [str(tmp_path / "model"), str(data), "--device", "cpu"]
    capsys.readouterr()
    assert main(["predict", *arguments, "--format", "jsonl"]) == 0
    predicted = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
    assert predicted == list(model.decide(model.predict_proba(texts)))
    assert main(["evaluate", *arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == model.evaluate(texts, list(labels) * 12)["accuracy"] > 0.5
    for level in model.evaluate(texts, list(labels) * 12)["coverage"]:
        assert main(["predict", *arguments, "--format", "jsonl", "--min-confidence", str(level["min_confidence"])]) == 0
        answers = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
        assert level["answered"] == 1 - answers.count(None) / len(texts)
