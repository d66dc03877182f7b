import io
import json
import os

import numpy as np
import pytest

from dgl_textssl import TextSSLClassifier
from dgl_textssl.classifiers import loading
from dgl_textssl.classifiers.common.metrics import scores
from dgl_textssl.cli import main
from dgl_textssl.cli.common.scores import too_few_to_decide
from dgl_textssl.data import Layout
from tests.classifiers.corpora import QUICK, multilabel_corpus
from tests.cli.standin import Counting, use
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
    assert out.splitlines()[-1].split() == ["0.9", "25.0%", "100.0%"]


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
        ("text,label\none,\"['oil', 'tea']\"\n", "model gives one"),
        ("text,label,split\none,oil,train\ntwo,,test\n", "test split has no labels"),
        ("text\none\n", "no labels"),
        ("text,label\none,-1\ntwo,-1\n", "has no labels to score on"),
        ("text,label\none,hidden\ntwo,hidden\n", "has no labels to score on, only 'hidden'"),
        ("text,label\none,oil\ntwo,NA\n", "--unlabelled NA"),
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


@pytest.fixture
def against(evaluate, monkeypatch):
    def run(model, other, content, *flags):
        use(monkeypatch)
        monkeypatch.setattr(loading, "load_predictor", lambda path, device: {"model": model, "old": other}[path])
        return evaluate(content, "--against", "old", *flags)

    return run


def reading(text, label="label", **options):
    model = Counting(**options)
    model.record.layout = Layout([text], [label])
    return model


def test_each_model_reads_its_own_column_and_spells_its_own_classes(against):
    rows = ["tea,oil,tea"] * 9 + ["oil,TEA,oil"] * 3 + ["oil,oil,oil"] * 7 + ["tea,TEA,ship", "oil,TEA,tea"]
    arguments = reading("title"), reading("body", classes=("oil", "TEA")), "\n".join(["title,body,label", *rows])
    status, out, err = against(*arguments, "--json")
    found = json.loads(out)["against"]
    assert (status, found["measure"], found["fixed"], found["broken"]) == (0, "accuracy", 12, 1)
    assert found["difference"] == pytest.approx(11 / 21)
    assert found["changes"]["broken"] == [{"row": 21, "text": "oil", "label": ["tea"], "now": ["oil"], "was": ["TEA"]}]
    assert "Labels that old does not know, counted as errors: 'ship'" in err
    out = against(*arguments)[1]
    assert "Fixed: 12" in out and ["oil", "21", "'tea'", "'TEA'", "'oil'"] in map(str.split, out.splitlines())
    assert "old: +52.38 points, with a 95% interval of +21.23 to +74.42. model is better.\n" in out
    assert against(arguments[1], arguments[0], arguments[2])[1].endswith("old is better.\n")
    assert against(arguments[0], *arguments[::2])[1].endswith("cannot tell them apart.\n")


def test_a_small_samples_warning_gives_the_interval_of_the_main_score():
    figures = {"documents": 9, "accuracy_interval": [0.1, 0.3], "micro_f1_interval": [0.5, 0.8]}
    assert too_few_to_decide(figures).endswith("the true accuracy may be 10.0% to 30.0%.")
    assert too_few_to_decide(figures | {"cut_offs": []}).endswith("the true micro F1 may be 50.0% to 80.0%.")


def test_a_gain_from_a_new_class_does_not_hide_the_old_ones_fall(against):
    rows = ["ship,oil,ship"] * 6 + ["ship,oil,oil"] * 2 + ["oil,oil,oil"] * 2 + ["tea,tea,tea"] * 2
    arguments = reading("title"), reading("body", classes=("oil", "tea")), "\n".join(["title,body,label", *rows])
    found = json.loads(against(*arguments, "--json")[1])["against"]
    assert found["difference"] == pytest.approx(4 / 12)
    assert (found["shared"]["documents"], found["shared"]["difference"]) == (6, pytest.approx(-2 / 6))
    assert found["classes"]["ship"]["was"] is None and found["classes"]["tea"]["difference"] == 0
    assert found["classes"]["oil"] == {
        "support": 4,
        "now": {"precision": 1, "recall": 0.5, "f1": pytest.approx(2 / 3)},
        "was": {"precision": 0.4, "recall": 1, "f1": pytest.approx(4 / 7)},
        "difference": pytest.approx(2 / 3 - 4 / 7),
    }
    out = against(*arguments)[1]
    assert ["ship", "6", "no", "class", "85.7", "+85.7"] in map(str.split, out.splitlines())
    assert "On the 6 texts of the classes that both models know: -33.33 points" in out


def test_several_labels_are_compared_by_micro_f1(against):
    content = "title,body,label\noil tea,oil,oil|tea|ship\nship,ship tea,ship\ntea,oil,oil\n"
    models = [reading(column, multilabel=True) for column in ("title", "body")]
    found = json.loads(against(*models, content, "--label-separator", "|", "--json")[1])["against"]
    true = [["oil", "tea", "ship"], ["ship"], ["oil"]]
    new, old = [["oil", "tea"], ["ship"], ["tea"]], [["oil"], ["ship", "tea"], ["oil"]]
    assert found["difference"] == pytest.approx(scores(true, new)["micro_f1"] - scores(true, old)["micro_f1"])
    assert (found["measure"], found["fixed"], found["broken"]) == ("micro_f1", 2, 1)


def test_the_other_model_is_named_if_it_was_trained_on_the_texts(against):
    other = Counting()
    other.was_trained_on = lambda texts: np.ones(len(texts), bool)
    _, out, err = against(Counting(), other, "text,label\noil,oil\ntea,tea\n", "--json")
    assert "2 of the 2 texts were used in training, flattering old" in err and "seen_in_training" not in out


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (reading("text", classes=("good", "bad")), "old knows 'good', 'bad', so check"),
        (reading("text", "team"), "read different labels"),
        (reading("text", "tags"), "but old gives one"),
    ],
)
def test_models_that_cannot_be_compared(against, other, cause):
    content = "text,label,team,tags\none,oil,tea,\"['oil', 'tea']\"\ntwo,tea,tea,['tea']\n"
    status, out, err = against(reading("text"), other, content)
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err


def test_standard_input_and_pipes_cannot_be_read_twice(tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe")
    for data in "-", str(tmp_path / "pipe"):
        assert main(["evaluate", "model", data, "--against", "old"]) == 1
        assert "not standard input or a pipe" in capsys.readouterr().err


def test_several_labels_get_their_own_scores_and_cut_offs_that_predict_takes(tmp_path, capsys):
    texts, labels = multilabel_corpus(120)
    labels = [[*row, f"a{number % 40}"] for number, row in enumerate(labels)]
    model = TextSSLClassifier(**QUICK | {"epochs": 2, "cv": 0}).fit(texts[:60], labels[:60])
    model.save(tmp_path / "model")
    texts, labels = texts[60:], [[*labels[60], "unknown"], *labels[61:]]
    arguments = [str(tmp_path / "model"), str(save(tmp_path, table(zip(texts, labels, strict=True))))]
    capsys.readouterr()
    assert main(["evaluate", *arguments, "--report", str(tmp_path / "page.html")]) == 0
    classes, totals, levels = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    assert len(classes) == 32 and {line.split()[0] for line in classes[1:4]} == {"crude", "grain", "ship"}
    assert "commonest of 44" in classes[-1] and totals[1].startswith("Micro F1")
    assert totals[3].startswith("Precision at 1") and levels[0].startswith("--cut-off")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index("Micro F1") < page.index("Macro F1") and "commonest of 44" in page and "Cut-off" in page
    found = model.evaluate(texts, labels)
    best = model.classes_[np.argsort(-model.predict_proba(texts))[:, :3]]
    hits = sum(len(set(top) & set(true)) for top, true in zip(best, labels, strict=True))
    assert found["precision_at_3"] == pytest.approx(hits / 3 / len(texts)) and len(found["cut_offs"]) > 1
    for level in found["cut_offs"]:
        assert main(["predict", *arguments, "--format", "jsonl", "--cut-off", str(level["cut_off"])]) == 0
        given = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
        hits = sum(len(set(row) & set(true)) for row, true in zip(given, labels, strict=True))
        assert (level["precision"], level["recall"]) == (hits / sum(map(len, given)), hits / sum(map(len, labels)))
        assert level["answered"] == sum(map(bool, given)) / len(texts)


@pytest.mark.parametrize(("value", "cause"), [("0.5", "gives one"), ("50", "from 0 to 1"), ("nan", "from 0 to 1")])
def test_a_cut_off_that_cannot_apply_is_refused(monkeypatch, capsys, value, cause):
    use(monkeypatch)
    assert main(["predict", "model", "-", "--cut-off", value]) == 1
    assert cause in capsys.readouterr().err
