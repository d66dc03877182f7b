import json

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, load
from dgl_textssl.classifiers.hgat import explain
from dgl_textssl.cli import main
from tests.classifiers.corpora import corpus, multilabel_corpus

QUICK = {"vectors": "none", "epochs": 15, "hidden": 16, "topics": 3, "learning_rate": 0.02, "random_state": 0}
ROW = {"text": "Oil rose at the refinery, and oil fell.", "desk": "energy"}


@pytest.fixture(scope="module")
def classifier():
    texts, labels = corpus(45)
    rows = [{"text": a, "desk": "energy" if b == "crude" else "other"} for a, b in zip(texts, labels, strict=True)]
    return HGATClassifier(**QUICK, node_columns=["desk"]).fit(rows, labels)


def crude_odds(classifier, text):
    chance = classifier.predict_proba([ROW | {"text": text}])[0, 0].astype(float)
    return np.log(chance / (1 - chance))


def test_a_word_is_worth_what_deleting_it_changes(classifier):
    data = classifier.explain(ROW).data
    assert json.loads(json.dumps(data, allow_nan=False)) == data and type(data["text"]) is str
    assert [row["probability"] for row in data["classes"]] == sorted(classifier.predict_proba([ROW])[0], reverse=True)
    (explained,) = data["contributions"]
    change = crude_odds(classifier, ROW["text"]) - crude_odds(classifier, "rose at the refinery, and fell.")
    assert explained["label"] == "crude" and change > 0.01
    assert explained["words"][0] == explained["words"][6] == pytest.approx(change / 2, abs=1e-4)
    assert explained["baseline"] == pytest.approx(crude_odds(classifier, ""), abs=1e-4)


def test_the_data_and_the_graph_hold_both_levels_of_attention(classifier):
    explanation = classifier.explain(ROW)
    data, graph = explanation.data, explanation.graph
    assert [kind["type"] for kind in data["node_types"]] == ["document", "topic", "entity", "column desk"]
    for level in "node_types", "neighbours":
        assert len(data[level][0]["attention"]) == data["layers"] == 2
        assert np.sum([each["attention"] for each in data[level]], axis=0) == pytest.approx([1, 1])
    assert graph.names["column desk"] == ["energy"] and "refinery" in graph.names["entity"]
    assert graph.num_edges() == len(data["neighbours"])
    topics = [each["attention"] for each in data["neighbours"] if each["type"] == "topic"]
    assert graph.edges["from topic"].data["score"].tolist() == topics != []


@pytest.mark.parametrize("text", ["", "?", "zzz unknown", "油价"])
def test_a_text_with_no_neighbour_is_explained(classifier, text):
    explanation = classifier.explain(text)
    json.dumps(explanation.data, allow_nan=False)
    assert explanation.graph.num_nodes("entity") == 0 and "this text" in explanation.html


def test_a_long_text_loses_several_words_at_a_time(classifier, monkeypatch):
    monkeypatch.setattr(explain, "MAX_DELETIONS", 2)
    explanation = classifier.explain(ROW | {"text": "oil refinery wheat corn"})
    a, b, c, d = explanation.data["contributions"][0]["words"]
    assert a == b > 0 > c == d and "deleted 2 at a time" in explanation.html


def test_several_labels():
    tagger = HGATClassifier(**QUICK).fit(*multilabel_corpus(60))
    data = tagger.explain("Oil barrel refinery. Wheat corn harvest.", label="grain").data
    shares = data["contributions"][0]["words"]
    assert sum(shares[3:]) > 3 * max(sum(shares[:3]), 0)


def similar_documents(model, text):
    found = [each for each in model.explain(text).data["neighbours"][1:] if each["type"] == "document"]
    assert found
    return found


def test_similar_documents_carry_their_rows_and_labels():
    texts, labels = multilabel_corpus(40)
    labels = [row if i % 3 else None for i, row in enumerate(labels)]
    found = similar_documents(HGATClassifier(**QUICK).fit(texts, labels), texts[0])
    assert all(word in texts[each["row"] - 1].lower() for each in found for word in each["name"].split())
    assert {each["labels"] is None for each in found} == {True, False}
    assert all(set(each["labels"] or ()) == set(labels[each["row"] - 1] or ()) for each in found)


def test_a_documents_similarity_is_the_cosine_that_made_it_a_neighbour(classifier):
    reader = classifier.predictor_.reader
    found = similar_documents(classifier, ROW)
    cosines = np.sort(reader.similarities(ROW["text"]))[::-1]
    assert sorted((each["similarity"] for each in found), reverse=True) == pytest.approx(cosines[: len(found)])
    assert cosines[0] > cosines[len(found) - 1] and reader.similarities(corpus(45)[0][0]).max() == pytest.approx(
        1, abs=0.01
    )


def test_the_command_stores_the_rows_of_the_file(tmp_path):
    texts, labels = corpus(30)
    lines = [
        f'"{text}",{label},{"test" if i < 15 else "train"}'
        for i, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    (tmp_path / "data.csv").write_text("\n".join(["text,label,split", ",,", *lines]))
    flags = ["--model", "hgat", "--vectors", "none", "--epochs", "1", "--hidden", "8", "--no-baseline", "--quiet"]
    assert main(["train", str(tmp_path / "data.csv"), "--out", str(tmp_path / "model"), *flags]) == 0
    found = {each["row"]: each["labels"] for each in similar_documents(load(tmp_path / "model"), texts[0])}
    explanation = load(tmp_path / "model").explain(texts[0])
    assert explanation.data["source"] == "data.csv" and "Rows are those of data.csv," in explanation.html
    assert min(found) < 17 <= max(found)
    assert found == {row: None if row < 17 else [labels[row - 2]] for row in found}


def test_the_other_classes_are_explained_as_if_asked_for(classifier):
    alternatives = classifier.explain(ROW).data["alternatives"]
    assert len(alternatives) == 2
    assert alternatives == [classifier.explain(ROW, label=x["label"]).data["contributions"][0] for x in alternatives]


def test_the_command_takes_columns(classifier, tmp_path, capsys):
    classifier.save(tmp_path / "model")
    command = ["explain", str(tmp_path / "model"), ROW["text"], "--json", "--column"]
    assert main([*command, "desk=energy"]) == 0
    assert json.loads(capsys.readouterr().out) == classifier.explain(ROW).data
    assert main([*command, "shop=energy"]) == main([*command, "desk"]) == 1
    assert capsys.readouterr().err.count("node columns: 'desk'") == 2
