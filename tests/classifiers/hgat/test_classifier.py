import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from dgl_textssl import HGATClassifier, load
from dgl_textssl.classifiers.common.labels import as_labels
from dgl_textssl.classifiers.common.settings import PRESETS
from dgl_textssl.classifiers.hgat import build
from dgl_textssl.classifiers.hgat.train import GraphOnDevice
from dgl_textssl.errors import InputError, ModelError
from dgl_textssl.training import distributed
from tests.classifiers.corpora import corpus, write_vectors
from tests.classifiers.hgat.tagme_server import TOKEN, serving
from tests.classifiers.interruption import interrupted_after
from tests.classifiers.short_texts import CLASSES, QUICK, few_labels, new_texts, text_about

NEW, ANSWERS = new_texts()
ODD = ["", "?!", "unheard of", "the", "crude1x " * 500]


def fitted(X=None, y=None, **options):
    return HGATClassifier(**QUICK | options).fit(*(few_labels() if X is None else (X, y)))


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_the_unlabelled_texts_teach_words_that_no_labelled_text_has(model):
    assert model.score(NEW, ANSWERS) == 1
    assert fitted(*(part[:12] for part in few_labels())).score(NEW, ANSWERS) < 0.7


@pytest.mark.parametrize("attention", ["dual", "type", "node", "none"])
def test_the_papers_network_alone_carries_the_labels(attention):
    clf = fitted(preset="paper", attention=attention, dropout=0.2, validation_fraction=0, topics=3, top_topics=1)
    assert clf.score(NEW, ANSWERS) > 0.7
    assert [node["type"] for node in clf.explain(NEW[0]).data["neighbours"]].count("document") == 1


def test_every_setting_is_a_parameter():
    assert set(PRESETS["hgat"]["default"]) == set(PRESETS["hgat"]["paper"]) <= set(HGATClassifier().get_params())


def test_a_text_is_labelled_the_same_in_any_batch_and_order(model):
    texts = NEW + ODD + few_labels()[0][:5]
    together = model.predict_proba(texts)
    assert np.isfinite(together).all() and model.predict_proba([]).shape == (0, 3)
    assert np.allclose(np.concatenate([model.predict_proba([text]) for text in texts]), together, atol=1e-5)
    assert np.allclose(model.predict_proba(texts[::-1])[::-1], together, atol=1e-5)
    assert model.transform(texts).shape == (len(texts), 16)


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_prediction_is_the_model_on_the_whole_heterograph(layers, monkeypatch):
    """For training and validation texts, through receptive fields and through the cached messages."""
    seen, cache = [], GraphOnDevice.cache
    monkeypatch.setattr(GraphOnDevice, "cache", lambda self, *args: seen.extend([self, args[0]]) or cache(self, *args))
    monkeypatch.setattr(build, "POOL", 50)
    texts, labels = few_labels()
    clf = HGATClassifier(**QUICK | {"epochs": 2, "layers": layers, "attention_mix": 0.5})
    clf.fit(texts, labels, validation=(NEW, ANSWERS))
    graph, weights = seen[0].graph.heterograph()
    feat = {n: torch.tensor(np.c_[f.dense, f.sparse.scipy().toarray()]) for n, f in seen[0].graph.features.items()}
    with torch.no_grad():
        for depth, conv in enumerate(seen[1].convs):
            feat = {name: x.relu() if depth else x for name, x in feat.items()}
            received = conv(graph, feat, weights)
            feat = {name: received[name] + feat[name] @ weight for name, weight in zip(feat, conv.weights, strict=True)}
        assert np.allclose(seen[1](seen[0].receptive_field(np.array([160, 3]))), feat["document"][[160, 3]], atol=1e-4)
    assert np.allclose(clf.predictor_.logits(texts + NEW)["graph"], feat["document"], atol=1e-4)


def test_validation_texts_are_not_learned_from():
    def trained(texts):
        return HGATClassifier(**QUICK | {"epochs": 1}).fit(*few_labels(), validation=(texts, ANSWERS))

    assert np.allclose(trained(NEW).transform(NEW), trained(["other words"] * 30).transform(NEW), atol=1e-5)


def test_nor_are_their_columns():
    texts, labels = few_labels()
    rows = [{"text": text, "desk": i % 4} for i, text in enumerate(texts)]

    def losses(desk):
        clf = HGATClassifier(**QUICK | {"epochs": 4}, node_columns=["desk"])
        clf.fit(rows, labels, validation=([{"text": "", "desk": desk}] * 30, ANSWERS))
        return [epoch["loss"] for epoch in clf.history_]

    assert losses(0) == pytest.approx(losses(1), rel=1e-5)


def test_the_saved_teacher_has_learned_from_the_holdout_too():
    texts, labels = [f"w{i}a w{i}b" for i in range(60)], np.random.default_rng(0).choice(CLASSES, 60)
    clf = fitted(texts, labels, validation_fraction=0.3, epochs=1)
    assert clf.validation_scores_["accuracy"] < 0.7
    assert (clf.classes_[clf.predictor_.logits(texts)["teacher"].argmax(1)] == labels).all()


def test_saving_pickling_and_cloning_keep_the_predictions(model, tmp_path):
    model.save(tmp_path / "model")
    state = torch.get_rng_state()
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), clone(model).fit(*few_labels()):
        assert np.array_equal(twin.predict_proba(NEW + ODD), model.predict_proba(NEW + ODD))
        assert twin.explain(NEW[0]).data == model.explain(NEW[0]).data
    assert torch.equal(state, torch.get_rng_state())


def test_a_resumed_run_is_the_unbroken_one(model, tmp_path):
    with interrupted_after(5):  # a second run that started afresh would be interrupted too
        with pytest.raises(KeyboardInterrupt):
            clone(model).fit(*few_labels(), checkpoint=tmp_path / "run")
        resumed = clone(model).fit(*few_labels(), checkpoint=tmp_path / "run", resume=True)
    assert resumed.history_ == model.history_
    assert np.array_equal(resumed.predict_proba(NEW), model.predict_proba(NEW))


def test_minus_one_is_a_label_and_nan_is_none():
    texts, labels = few_labels()
    clf = fitted(texts, np.array([np.nan if label is None else CLASSES.index(label) - 1 for label in labels]))
    assert clf.predict(NEW[:3]).tolist() == clf.classes_.tolist() == [-1, 0, 1]


def test_several_labels_a_text():
    rng = np.random.default_rng(0)
    labels = [sorted(rng.choice(CLASSES, 1 + i % 2, replace=False).tolist()) for i in range(260)]
    texts = [text_about(rng, *row) for row in labels]
    clf = fitted(texts[:230], labels[:60] + [None] * 170, epochs=25)
    assert clf.evaluate(texts[230:], labels[230:])["micro_f1"] > 0.9


@pytest.mark.parametrize("blank, container", [(None, list), ([np.nan] * 3, list), ([np.nan] * 3, np.array)])
def test_a_matrix_of_labels_may_have_unlabelled_rows(blank, container):
    texts, labels = (part[::-1] for part in few_labels())
    clf = fitted(texts, container([blank if own is None else [int(own == c) for c in CLASSES] for own in labels]))
    assert clf.classes_.tolist() == [0, 1, 2]
    assert [CLASSES[i] for i in clf.predict_proba(NEW).argmax(1)] == ANSWERS
    with pytest.raises(InputError, match="no label"):
        fitted(texts, container([blank] * len(texts)))


def test_class_weights_move_the_undecided():
    plain, tilted = (fitted(class_weight=weight, validation_fraction=0) for weight in (None, {"ship": 30}))
    undecided = [f"filler{i}" for i in range(9)]
    assert tilted.predict_proba(undecided)[:, 2].mean() > plain.predict_proba(undecided)[:, 2].mean() + 0.1


def test_a_column_becomes_a_node_type(tmp_path):
    frame = pd.DataFrame({"body": "it broke", "product": [1, 2, None] * 20})
    labels = ["phone", "laptop", "other"] * 20
    clf = fitted(frame, labels, node_columns=["product"], epochs=30)
    clf.save(tmp_path / "model")
    clf = load(tmp_path / "model")
    rows = [{"text": "it broke", "product": value} for value in ("2", 1.0, pd.NA, "unseen")]
    assert clf.predict([*rows, {"text": "it broke"}, "it broke"]).tolist() == ["laptop", "phone"] + ["other"] * 4
    assert clf.explain(rows[0]).data["neighbours"][-1]["name"] == "2"
    assert cross_val_score(clf, frame, labels, cv=2).min() == 1
    with pytest.raises(InputError, match="Name it 'text'"):
        clf.predict([{"a": "it", "b": "broke"}])
    with pytest.warns(UserWarning, match="'prodcut'"):
        fitted(node_columns=["prodcut"], epochs=1)


def test_a_telling_column_is_used_and_an_idle_one_does_no_harm():
    rng = np.random.default_rng(0)
    rows = [{"text": text_about(rng, rng.choice(CLASSES)), "desk": i % 3} for i in range(330)]
    clf = fitted(rows[:300], [i % 3 if i < 45 else None for i in range(300)], node_columns=["desk"])
    assert clf.score(rows[300:], np.arange(30) % 3) > 0.75
    texts, labels = few_labels()
    clf = fitted([{"text": text, "desk": rng.integers(4)} for text in texts], labels, node_columns=["desk"])
    assert clf.score([{"text": text, "desk": rng.integers(4)} for text in NEW], ANSWERS) > 0.9


def test_annotations_link_their_texts_and_teach_the_spots_of_new_ones(tmp_path):
    labels = ["firm", "fruit"] * 10
    texts = [f"Apple item{i}" for i in range(20)]
    titles = ["Apple Inc." if label == "firm" else "Apple (fruit)" for label in labels]
    titles[-1] = "Apple Inc."
    path = tmp_path / "entities.jsonl"
    lines = [{"id": i, "entities": [{"spot": "Apple", "title": title}]} for i, title in enumerate(titles)]
    path.write_text("\n".join(map(json.dumps, [*lines, {"title": "Apple Inc.", "vector": [1, 0, 0]}])))
    clf = HGATClassifier(**QUICK | {"entities": path, "topics": 0, "neighbours": 0, "self_training": 0})
    clf.fit(texts, labels[:10] + [None] * 10, checkpoint=tmp_path / "run").save(tmp_path / "model")
    path.write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(ModelError, match="other data"):
        clf.fit(texts, labels[:10] + [None] * 10, checkpoint=tmp_path / "run", resume=True)
    path.unlink()
    clf = load(tmp_path / "model")
    assert clf.predict(texts[10:19]).tolist() == labels[10:19]
    entity = clf.explain("An apple a day").data["neighbours"][-1]
    assert (entity["type"], entity["name"], entity["spans"]) == ("entity", "Apple Inc.", [[3, 8]])


def test_tagme_is_asked_only_in_training_and_only_on_request(tmp_path, monkeypatch):
    texts, labels = ["Oil rose", "Wheat fell", "more Oil", "less Wheat"], ["crude", "grain", None, None]
    with serving(monkeypatch) as server:
        fitted(texts, labels)
        assert not server.forms
        fitted(texts, labels, entities="tagme").save(tmp_path / "model")
        assert load(tmp_path / "model").explain("new oil").data["neighbours"][-1]["name"] == "Oil (page)"
        assert sorted(form["text"] for form in server.forms) == sorted(texts)
    assert not any(TOKEN.encode() in file.read_bytes() for file in (tmp_path / "model").iterdir())


def test_neighbours_name_what_a_text_attends_to():
    text = "Filler1, CRUDE5x and crude6x"
    data = fitted(attention_mix=1, epochs=2).explain(text).data
    assert json.loads(json.dumps(data)) == data
    for level in "node_types", "neighbours":
        assert np.sum([each["attention"] for each in data[level]], axis=0) == pytest.approx([1, 1])
    entities = [node for node in data["neighbours"] if node["type"] == "entity"]
    assert {node["name"]: text[slice(*node["spans"][0])] for node in entities}["crude5x"] == "CRUDE5x"
    assert any(node["type"] == "topic" and "crude" in node["name"] for node in data["neighbours"])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("texts", [["", ""], ["the", "of"], ["oil", "oil"], ["oil", "tea"], ["石油", "小麦"]])
def test_the_smallest_corpora_give_sound_answers(texts, preset):
    assert np.allclose(fitted(texts, ["a", "b"], preset=preset, epochs=2).predict_proba(texts + ODD).sum(1), 1)


@pytest.mark.parametrize("labels, cause", [([None, None], "no label"), (["a", None], "only the label 'a'")])
def test_too_few_classes_are_refused(labels, cause):
    with pytest.raises(InputError, match=cause):
        fitted(["oil", "tea"], labels)


def test_it_refuses_torchrun(monkeypatch):
    monkeypatch.setattr(distributed, "size", lambda: 2)
    with pytest.raises(InputError, match="without torchrun"):
        fitted()


def test_a_file_of_vectors_and_half_precision(tmp_path):
    clf = fitted(*corpus(30), vectors=write_vectors(tmp_path / "vectors.txt"), precision="bf16")
    assert clf.score(*corpus(12, seed=3)) == 1


def test_a_hub_model_gives_the_sentence_vectors_too(tiny_bert, tmp_path):
    clf = fitted(["oil rose", "bank fell", "oil price", "the bank"], ["a", "b", None, None], vectors=f"hf:{tiny_bert}")
    clf.save(tmp_path / "model")
    unknown = load(tmp_path / "model").predict_proba(["river", "money"])
    assert np.array_equal(unknown, clf.predict_proba(["river", "money"])) and not np.allclose(*unknown)


def test_a_label_of_spaces_is_no_label_as_in_a_file():
    assert as_labels([" ", "a", ["\t", "b", ""]], 3) == [None, ("a",), ("b",)]
