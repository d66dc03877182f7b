"""The settings that no test of a larger behaviour would miss if they were ignored."""

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier
from tests.classifiers import corpora, short_texts
from tests.classifiers.hgat.tagme_server import serving


def hgat(texts, labels, **options):
    return HGATClassifier(**short_texts.QUICK | {"epochs": 2, "cv": 0, "validation_fraction": 0} | options).fit(
        texts, labels
    )


@pytest.mark.parametrize("name", ["whiten", "residual"])
def test_a_switch_of_textssl_changes_the_model(name, tmp_path):
    texts, labels = corpora.corpus(12)
    options = corpora.QUICK | {"epochs": 1, "linear": False, "vectors": corpora.write_vectors(tmp_path / "words.txt")}
    on, off = (TextSSLClassifier(**options, **{name: value}).fit(texts, labels) for value in (True, False))
    assert np.abs(on.predict_proba(texts) - off.predict_proba(texts)).max() > 1e-3


@pytest.mark.parametrize("change", [{"residual": False}, {"entity_threshold": 1}])
def test_a_setting_of_hgat_changes_the_model(change):
    texts, labels = short_texts.few_labels()
    usual, changed = hgat(texts, labels), hgat(texts, labels, **change)
    assert np.abs(np.log(usual.predict_proba(texts) / changed.predict_proba(texts))).max() > 1e-3


def test_adaptive_neighbours_drops_only_the_links_that_the_labels_do_not_follow():
    rng = np.random.default_rng(0)
    subjects = [short_texts.CLASSES[i % 3] for i in range(300)]
    texts = [short_texts.text_about(rng, subject) for subject in subjects]
    unrelated = ["good", "bad"] * 150

    def linked(labels, adaptive):
        model = hgat(texts, labels[:60] + [None] * 240, adaptive_neighbours=adaptive)
        return [node["type"] for node in model.explain(texts[0]).data["neighbours"]].count("document") > 1

    assert linked(subjects, True)
    assert linked(unrelated, False)
    assert not linked(unrelated, True)


def test_tagme_is_asked_in_the_chosen_language(monkeypatch):
    with serving(monkeypatch) as server:
        hgat(["Das Öl steigt", "Der Weizen fällt"], ["crude", "grain"], entities="tagme", tagme_language="de")
    assert [form["lang"] for form in server.forms] == ["de", "de"]
