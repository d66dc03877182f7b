"""A model remembers the columns and the texts that it was trained on."""

import csv
import io
import json

import pandas as pd
import pytest

from dgl_textssl import TextSSLClassifier
from dgl_textssl.cli import main
from dgl_textssl.data import Layout
from tests.classifiers.corpora import QUICK, corpus, multilabel_corpus
from tests.cli.standin import use

FLAGS = ["--vectors", "none", "--hidden", "16", "--epochs", "3", "--cv", "0", "--no-baseline", "--quiet"]


def tickets(size=60, seed=0):
    """The subject tells the queue. The longer body, and the column called label, are about something else."""
    subjects, queues = corpus(size, seed)
    other = [f"{text} {text}" for text in corpus(size + 1, seed + 1)[0][1:]]
    return pd.DataFrame({"subject": subjects, "body": other, "queue": queues, "label": ["a", "b"] * (size // 2)})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr()

    return run


def column(out, name):
    return [row[name] for row in csv.DictReader(io.StringIO(out))]


def test_later_commands_read_the_columns_of_training(run):
    tickets().to_csv("train.csv", index=False)
    run("train", "train.csv", "--out", "model", "--text-column", "subject", "--label-column", "queue", *FLAGS)
    new = pd.concat([tickets(12, seed=7), tickets().head(3)])
    new.to_csv("new.csv", index=False)
    assert column(run("predict", "model", "new.csv").out, "label") == list(new.queue)
    out, err = run("evaluate", "model", "new.csv", "--json")
    assert (json.loads(out)["accuracy"], json.loads(out)["seen_in_training"]) == (1, 3)
    assert "3 of the 15 texts were used in training" in err
    out, err = run("evaluate", "model", "new.csv", "--json", "--text-column", "body")
    assert json.loads(out)["accuracy"] < 0.5 and "used in training" not in err
    new.drop(columns="subject").to_csv("other.csv", index=False)
    assert "'subject', which this file lacks" in run("predict", "model", "other.csv").err


def test_fit_remembers_the_names_of_a_data_frames_columns(run):
    frame = tickets()
    TextSSLClassifier(**QUICK).fit(" " + frame.subject, frame.queue).save("model")
    frame.to_csv("all.csv", index=False)
    scores = json.loads(run("evaluate", "model", "all.csv", "--json").out)
    assert (scores["accuracy"], scores["seen_in_training"]) == (1, 60)


def test_the_separator_and_joined_columns_are_remembered(run):
    texts, labels = multilabel_corpus(90)
    titles, bodies = zip(*(text.split(". ", 1) for text in texts), strict=True)
    tags = ["+".join(row) for row in labels]
    pd.DataFrame({"title": titles, "body": bodies, "tags": tags}).to_csv("train.csv", index=False)
    columns = ["--text-column", "title", "--text-column", "body", "--label-separator", "+"]
    run("train", "train.csv", "--out", "model", *columns, *FLAGS)
    assert set(json.loads(run("evaluate", "model", "train.csv", "--json").out)["classes"]) == {"crude", "grain", "ship"}
    assert "crude+grain" in column(run("predict", "model", "train.csv").out, "label")
    joined = run("explain", "model", f"{titles[0]}\n\n{bodies[0]}", "--json")
    assert "joined with 'body'" in joined.err
    assert run("explain", "model", titles[0], "--column", f"body={bodies[0]}", "--json") == (joined.out, "")


def test_a_model_of_pairs_is_given_both_columns(run, monkeypatch):
    model = use(monkeypatch)
    model.record.layout = Layout(text_columns=["claim"], pair_column="evidence")
    pd.DataFrame({"evidence": ["two"], "claim": ["one"], "label": ["oil"]}).to_csv("pairs.csv", index=False)
    run("evaluate", "model", "pairs.csv")
    assert model.scored == [(("one", "two"), "oil")]
