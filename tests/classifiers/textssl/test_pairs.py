import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl.classifiers.baseline import svm_scores
from dgl_textssl.classifiers.textssl.pairs import PairNetwork
from dgl_textssl.cli import main
from dgl_textssl.errors import InputError
from dgl_textssl.nn.structure import Edges, Structure

WORDS = [f"w{i}" for i in range(300)]
OPTIONS = {"vectors": "none", "hidden": 32, "epochs": 6, "batch_size": 16, "linear": False, "random_state": 0}
OPTIONS["cv"] = 0


def entailment(size, seed=0):
    """One text's words are among the other's, or they are not. Neither text alone tells which."""
    rng, pairs, labels = np.random.default_rng(seed), [], []
    for row in range(size):
        words = rng.choice(WORDS, 8, replace=False)
        label = ["entails", "follows", "unrelated"][row % 3]
        whole, part = " ".join(words[:5]), " ".join(words[5:] if label == "unrelated" else words[:3])
        pairs.append((part, whole) if label == "follows" or row % 6 == 2 else (whole, part))
        labels.append(label)
    return pairs, labels


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("pairs") / "vectors.txt", np.random.default_rng(0)
    path.write_text("".join(f"{word} {' '.join(map(str, rng.normal(size=32).round(3)))}\n" for word in WORDS))
    return path


@pytest.fixture(scope="module")
def model(vectors):
    return TextSSLClassifier(**OPTIONS | {"vectors": vectors}).fit(*entailment(450))


def paraphrases(size, seed):
    """The same words in another order, or with one of them replaced."""
    rng = np.random.default_rng(seed)
    drawn = [rng.choice(WORDS, 13, replace=False) for _ in range(size)]
    pairs = [(" ".join(words[:12]), " ".join(rng.permutation(words[i % 2 :][:12]))) for i, words in enumerate(drawn)]
    return pairs, ["same", "changed"] * (size // 2)


def test_the_learned_edges_find_the_one_word_that_a_paraphrase_changes(vectors):
    options, train, test = OPTIONS | {"vectors": vectors}, paraphrases(300, 0), paraphrases(200, 1)
    aligned, without = (
        TextSSLClassifier(**options, **k).fit(*train).score(*test) for k in ({}, {"k": 0, "threshold": 1})
    )
    assert aligned > max(0.9, without + 0.1)


def test_order_matters(model):
    assert model.score(*entailment(150, seed=1)) > 0.9
    assert model.predict([("w1 w2 w3 w4 w5", "w1 w2 w3"), ("w1 w2 w3", "w1 w2 w3 w4 w5")]).tolist() == [
        "entails",
        "follows",
    ]


def test_a_saved_model_gives_the_same_answers_in_any_batch(model, tmp_path):
    pairs = [*entailment(9, seed=2)[0], ("...", "w1"), ("", "")]
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    alone = np.concatenate([loaded.predict_proba([pair]) for pair in pairs])
    np.testing.assert_allclose(alone, model.predict_proba(pairs), atol=1e-5)
    np.testing.assert_allclose(
        loaded.predict_proba(pd.DataFrame(pairs, columns=["text", "text_pair"])), alone, atol=1e-5
    )


def test_the_static_step_learns_pairs_as_the_eager_one_does():
    eager, static = (
        TextSSLClassifier(**OPTIONS | {"epochs": 1}, capture=each).fit(*entailment(60)) for each in (False, True)
    )
    assert static.history_[0]["loss"] == pytest.approx(eager.history_[0]["loss"], rel=1e-3)


def test_an_explanation_shows_the_alignment_and_adds_up(model):
    data = model.explain(("w1 w2 w3 w4 w5", "w3 w2 w1")).data
    assert [data["text"][word["start"] : word["end"]] for word in data["words"]] == [
        "w1",
        "w2",
        "w3",
        "w4",
        "w5",
        "w3",
        "w2",
        "w1",
    ]
    assert all((edge["source"] < 5) != (edge["target"] < 5) for edge in data["edges"])
    best = max((edge for edge in data["edges"] if edge["target"] == 7), key=lambda edge: edge["score"])
    assert best["source"] == 0
    (entry,) = data["contributions"]
    assert sum(entry["words"]) == pytest.approx(entry["log_odds"] - entry["baseline"], abs=0.15)


def test_texts_of_the_wrong_kind_are_refused(model):
    single = TextSSLClassifier(**OPTIONS | {"epochs": 1}).fit(["oil", "wheat"], ["a", "b"])
    for call, message in [
        (lambda: model.predict(["w1 w2"]), "trained on pairs"),
        (lambda: model.explain("w1 w2"), "trained on pairs"),
        (lambda: model.predict([("w1", None)]), "Pair 0 has no second text"),
        (lambda: TextSSLClassifier(layers=1).fit(*entailment(6)), "at least 2 layers"),
        (lambda: single.predict([("a", "b")]), "trained on single texts"),
        (lambda: TextSSLClassifier(**OPTIONS).fit([("a", "b"), "c"], ["x", "y"]), "Item 1 is a single text"),
        (lambda: HGATClassifier(vectors="none").fit([("a", "b"), ("c", "d")], ["x", "y"]), "only TextSSL"),
        (lambda: single.fit(pd.DataFrame({"text": ["a"], "label": ["b"]}), ["x"]), "'text' and 'text_pair'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_baseline_can_see_what_two_texts_share():
    assert svm_scores(entailment(300), entailment(150, seed=1))["accuracy"] > 0.9


def test_the_commands_remember_both_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with open("pairs.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [("premise", "claim", "label"), *((*p, y) for p, y in zip(*entailment(300), strict=True))]
        )
    flags = "--text-column premise --pair-column claim --vectors none --epochs 2 --hidden 16 --quiet"
    assert main(f"train pairs.csv --out model --report report.html {flags}".split()) == 0
    assert main(f"train pairs.csv --out other --model hgat {flags}".split()) == 1
    assert "HGAT takes single texts" in capsys.readouterr().err
    assert main(["evaluate", "model", "pairs.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.9
    assert main(["predict", "model", "pairs.csv"]) == 0
    assert capsys.readouterr().out.splitlines()[2].split(",")[3] == "follows"
    assert main(["explain", "model", "w1 w2 w3", "--column", "claim=w7 w8", "--out", "why.html"]) == 0
    assert "aligns words" in (tmp_path / "why.html").read_text()


@pytest.mark.parametrize("padding", [0, 3])
def test_choosing_among_the_other_text_equals_choosing_among_the_other_group(padding):
    torch.manual_seed(0)
    settings = TextSSLClassifier(vectors="none", hidden=8, layers=3, epochs=1).fit(*entailment(9)).predictor_.settings
    network, sizes = PairNetwork(8, 2, settings).eval(), torch.tensor([7, 2, 0, 3, 6, 9, 4, 0])
    graph_ptr, first = torch.nn.functional.pad(sizes.cumsum(0), (1, 0)), torch.randn(31 + padding, 8)
    static = Edges(torch.tensor([0, 8]), torch.tensor([1, 7]), torch.ones(2))
    documents = Structure(graph_ptr, None, static, Edges.none(), padded=bool(padding))
    ours = network.graphs(documents, len(first))
    grouped = replace(documents, graph_ptr=graph_ptr[::2].contiguous(), group=documents.owners(len(first)))
    assert ours.sources.ptr.diff().tolist() == [2, 7, 3, 0, 9, 6, 0, 4]  # so the work is the product of the two sizes
    for layer in network.layers:
        ours, grouped = layer(ours, first).graph, layer(grouped, first).graph
        torch.testing.assert_close(ours.learned, grouped.learned)
