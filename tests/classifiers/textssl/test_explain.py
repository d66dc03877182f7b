import json
import re
from dataclasses import replace

import dgl
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from dgl_textssl import TextSSLClassifier, load
from dgl_textssl.classifiers.common.report import report_page
from dgl_textssl.errors import InputError, LimitError
from tests.classifiers.corpora import FILLER, QUICK, TOPICS, corpus, multilabel_corpus
from tests.report.pages import Parsed

TEXT = "The oil price rose, and oil fell. Of the. A report said wheat rose today! The refinery fell this week."


@pytest.fixture(scope="module")
def classifier():
    return TextSSLClassifier(**QUICK, layers=3, stop_words="drop").fit(*corpus())


@pytest.fixture(scope="module")
def tagger():
    return TextSSLClassifier(**QUICK).fit(*multilabel_corpus())


def check_sums(classifier, text, **options):
    """The probabilities are the classifier's, and the words account for all that an empty text does not."""
    data = classifier.explain(text, **options).data
    labels = classifier.classes_.tolist()
    full, empty = (dict(zip(labels, row, strict=True)) for row in classifier.predict_proba([text, ""]))
    assert {row["label"]: row["probability"] for row in data["classes"]} == pytest.approx(full, abs=1e-6)
    for each in [*data["contributions"], *data["alternatives"]]:
        assert 1 / (1 + np.exp(-each["log_odds"])) == pytest.approx(full[each["label"]], abs=1e-6)
        assert 1 / (1 + np.exp(-each["baseline"])) == pytest.approx(empty[each["label"]], abs=1e-6)
        assert each["baseline"] + sum(each["words"]) == pytest.approx(each["log_odds"], rel=2e-3, abs=2e-3)
        assert len(each["words"]) == len(data["words"])
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    return data


def totals(data, number=0):
    result = {}
    for word, value in zip(data["words"], data["contributions"][number]["words"], strict=True):
        result[word["word"]] = result.get(word["word"], 0) + value
    return result


def test_the_likeliest_other_classes_are_explained_too_and_fewer_for_a_long_text(classifier, monkeypatch):
    def explained(**options):
        data = classifier.explain(TEXT, **options).data
        return [[each["label"] for each in data[key]] for key in ("contributions", "alternatives")]

    first, second, third = (row["label"] for row in classifier.explain(TEXT).data["classes"])
    assert explained() == [[first], [second, third]] and explained(label=third) == [[third], [first, second]]
    monkeypatch.setattr("dgl_textssl.classifiers.common.explanation.MAX_CONTRIBUTIONS", 10)
    assert explained() == [[first], [second]]


def test_the_words_add_up_to_the_prediction(classifier):
    data = check_sums(classifier, TEXT)
    assert data["predicted"] == classifier.predict([TEXT]).tolist() == ["crude"]
    assert [TEXT[word["start"] : word["end"]].lower() for word in data["words"]] == [w["word"] for w in data["words"]]
    by_word = totals(data)
    assert set(sorted(by_word, key=by_word.get)[-2:]) == {"oil", "refinery"}
    assert min(by_word, key=by_word.get) == "wheat"


def test_another_class_can_be_explained(classifier):
    data = check_sums(classifier, TEXT, label="grain")
    assert data["predicted"] == ["crude"]
    assert totals(data)["wheat"] > 0 > totals(data)["oil"]
    with pytest.raises(InputError, match=r"no class 'tea'\. Name one of 'crude', 'grain', 'ship'"):
        classifier.explain(TEXT, label="tea")


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*FILLER, *TOPICS["ship"], "oil", "the", "oilier", ".", "!\n\n", "<b>"]) | st.text()))
def test_any_text_adds_up(classifier, pieces):
    text = " ".join(pieces)
    data = check_sums(classifier, text)
    for word in data["words"]:
        if word["node"] is not None:
            assert {key: data["nodes"][word["node"]][key] for key in ("word", "sentence")}.items() <= word.items()


@pytest.mark.parametrize(
    "text", ["", " ... ", "The of.", "Oil", "Oil rose", "ارتفع النفط. oil!", "油价。涨了", "\ud800 a"]
)
def test_texts_at_the_edge(classifier, text):
    check_sums(classifier, text)
    explanation = classifier.explain(text)
    assert explanation.html.encode().count(b'<span class="w') == len(explanation.data["words"])
    assert explanation.graph.edges["inter"].data["score"].shape == (len(explanation.data["edges"]),)


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "paper", "min_count": 1},
        {"graph": "cooccurrence"},
        {"layers": 1, "hidden": 1},
        {"threshold": 0.0, "backend": "torch"},
        {"tokenizer": lambda sentence: [word.strip(".,") + "x" for word in sentence.split()]},
    ],
)
def test_other_settings_add_up(options):
    classifier = TextSSLClassifier(**QUICK | {"epochs": 2} | options).fit(*corpus(45))
    data = check_sums(classifier, TEXT)
    assert re.search(r'<span class="w[^>]*>oilx?</span>', classifier.explain(TEXT).html)
    assert all(data["nodes"][w["node"]]["word"] == w["word"] for w in data["words"] if w["node"] is not None)


def test_a_pair_is_shared_by_its_two_words(classifier, monkeypatch):
    path = classifier.predictor_.linear
    only_pairs = replace(path, weight=path.weight * (path.keys >> 60 == 1)[:, None])
    monkeypatch.setattr(classifier.predictor_, "linear", only_pairs)
    _, left, right, _ = shares = classifier.explain("zz rose fell zz").data["contributions"][0]["parts"]["linear"]
    assert shares == [0, left, left, 0] and right != 0


def test_a_dropped_word_counts_only_in_the_linear_part():
    texts = [f"Oil rose {word}. Wheat fell." for word in ("above", "below")] * 15
    classifier = TextSSLClassifier(**QUICK, stop_words="drop").fit(texts, [1, 0] * 15)
    data = check_sums(classifier, texts[0])
    parts = data["contributions"][0]["parts"]
    assert data["predicted"] == [1] and data["words"][2]["node"] is None
    assert parts["graph"][2] == 0 and np.argmax(parts["linear"]) == 2


def test_the_graph_has_the_very_edges_of_the_prediction(classifier):
    predictor = classifier.predictor_
    samples = predictor.samples([TEXT, "Another text. Of corn."])
    corpus, _ = predictor.graphs(samples, predictor.tokens(samples))
    graphs = predictor.graphs(samples, predictor.tokens(samples))
    layers, dst, src, _ = np.array(predictor.run(*graphs, edges=True)["edges"]).T
    explanation = classifier.explain(TEXT)
    graph, data = explanation.graph, explanation.data

    def pairs(src, dst):
        return {(u, v) for u, v in zip(src.tolist(), dst.tolist(), strict=True) if v < graph.num_nodes()}

    for layer in 1, 2:
        added = graph.edges["inter"].data["layer"] == layer
        expected = pairs(src[layers == layer], dst[layers == layer])
        assert pairs(*(end[added] for end in graph.edges(etype="inter"))) == expected != set()
    assert layers.max() == data["layers"] == 2
    assert pairs(*graph.edges(etype="intra")) == pairs(*corpus.batch(np.arange(2))[0].static[:2])
    assert [edge["score"] for edge in data["edges"]] == graph.edges["inter"].data["score"].tolist()
    assert all(0 < edge["score"] <= 1 for edge in data["edges"])
    assert [graph.words[i] for i in graph.ndata["word"]] == [node["word"] for node in data["nodes"]]
    assert dgl.unbatch(dgl.batch([graph, graph]))[1].num_edges("inter") == len(data["edges"])


def test_the_shares_are_found_on_the_edges_of_the_prediction(classifier):
    seen = []
    hook = classifier.predictor_.network.layers[-1].conv.register_forward_pre_hook(
        lambda _, args: seen.append(args[0].learned)
    )
    edges = classifier.explain(TEXT).data["edges"]
    hook.remove()
    used = [each for each in seen if len(each.src)]  # the empty text has none
    assert len(used) > 1 and not any(each.weight.requires_grad for each in used)
    assert all(each.src.tolist() == [edge["source"] for edge in edges] for each in used)


def test_the_plot_is_a_pca_of_the_final_vectors(classifier):
    explanation = classifier.explain(TEXT)
    pca = PCA(2)
    expected = pca.fit_transform(explanation.graph.ndata["feat"].numpy())
    assert np.allclose(np.abs([node["pca"] for node in explanation.data["nodes"]]), np.abs(expected), atol=1e-4)
    assert np.allclose(explanation.data["pca_variance"], pca.explained_variance_ratio_, atol=1e-4)


def test_each_predicted_label_is_explained(tagger):
    text = "Oil rose today. The refinery fell. Opec said. Wheat rose. The harvest fell. Corn said."
    data = check_sums(tagger, text)
    assert sorted(data["predicted"]) == tagger.predict([text])[0] == ["crude", "grain"]
    for number, each in enumerate(data["contributions"]):
        by_word = totals(data, number)
        assert max(by_word, key=by_word.get) in TOPICS[data["predicted"][number]] == TOPICS[each["label"]]


def test_without_a_predicted_label_the_likeliest_is_explained(tagger, monkeypatch):
    monkeypatch.setattr(tagger.predictor_, "calibration", replace(tagger.predictor_.calibration, thresholds=[1.0] * 3))
    explanation = tagger.explain("Cargo left the port.")
    assert explanation.data["predicted"] == [] and explanation.data["contributions"][0]["label"] == "ship"
    assert "No label" in explanation.html


def test_it_works_in_any_mode_and_leaves_no_trace(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    state = torch.get_rng_state()
    expected = loaded.explain(TEXT).data
    assert torch.equal(state, torch.get_rng_state())
    assert all(parameter.grad is None for parameter in loaded.predictor_.network.parameters())
    with torch.inference_mode(), torch.autocast("cpu"):
        assert load(tmp_path / "model").explain(TEXT).data == expected == classifier.explain(TEXT).data


def test_it_displays_and_saves(classifier, tmp_path):
    explanation = classifier.explain(TEXT)
    explanation.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == explanation.html
    assert 'sandbox="allow-scripts"' in explanation._repr_html_()
    assert repr(explanation) == "<Explanation of ['crude'], 21 words>"


def test_bad_calls(classifier):
    with pytest.raises(LimitError, match="250,001 words"):
        classifier.explain("a " * 250_001)
    with pytest.raises(InputError, match="one string, got list"):
        classifier.explain([TEXT])
    with pytest.raises(NotFittedError):
        TextSSLClassifier().explain(TEXT)


def test_with_several_labels_a_mistake_is_as_confident_as_its_surest_error(tagger, monkeypatch):
    monkeypatch.setattr(tagger.predictor_, "calibration", replace(tagger.predictor_.calibration, thresholds=[0.5] * 3))
    chances = np.array([[0.99, 0.6, 0.2], [0.99, 0.1, 0.2]])
    labelled = ["a", "b"], [["crude", "ship"], ["crude"]]
    page = report_page(tagger.predictor_, "", "", tagger.evaluate(*labelled), labelled, [1, 2], chances)
    assert Parsed(page, "mistakes").rows[1:] == [("1", "80.0%", "crudeship", "crudegrain", "a")]
