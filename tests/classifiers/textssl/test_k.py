"""The classifier with the top-k selector."""

from collections import Counter

import numpy as np
import pytest

import dgl_textssl
from dgl_textssl import TextSSLClassifier
from dgl_textssl.errors import InputError
from tests.classifiers.corpora import QUICK, corpus


@pytest.fixture(scope="module")
def fitted():
    return TextSSLClassifier(**QUICK | {"k": 2, "linear": False}).fit(*corpus(60))


def test_it_learns_and_a_saved_model_predicts_alike_in_any_batch(fitted, tmp_path):
    texts, labels = corpus(20, seed=1)
    assert fitted.score(texts, labels) > 0.8 and fitted.settings_["reg_weight"] == 0
    fitted.save(tmp_path / "model")
    loaded = dgl_textssl.load(tmp_path / "model")
    alone = np.concatenate([loaded.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(alone, fitted.predict_proba(texts), atol=1e-5)
    assert loaded.set_params(epochs=1).fit(texts, labels).settings_["k"] == 2


def test_an_explanation_shows_k_edges_from_other_sentences_to_each_word(fitted):
    data = fitted.explain(" ".join(corpus(2, seed=2)[0])).data
    nodes, edges = data["nodes"], data["edges"]
    assert Counter(edge["target"] for edge in edges) == dict.fromkeys(range(len(nodes)), 2)
    assert all(nodes[edge["source"]]["sentence"] != nodes[edge["target"]]["sentence"] for edge in edges)
    assert sum(edge["score"] for edge in edges) == pytest.approx(len(nodes))


@pytest.mark.parametrize("setting", [{"threshold": 0}, {"reg_weight": 0.1}], ids=str)
def test_a_setting_of_the_sampler_gets_a_warning_and_changes_nothing(setting):
    data, options = corpus(9), QUICK | {"k": 2, "epochs": 2}
    with pytest.warns(UserWarning, match=f"{next(iter(setting))}=.* no effect with k"):
        model = TextSSLClassifier(**options | setting).fit(*data)
    assert np.array_equal(model.predict_proba(data[0]), TextSSLClassifier(**options).fit(*data).predict_proba(data[0]))


@pytest.mark.parametrize("setting", [{"graph": "random"}, {"graph": "cooccurrence"}, {"layers": 1}], ids=str)
def test_a_setting_that_contradicts_k_is_refused(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))}.*set k to 0"):
        TextSSLClassifier(**QUICK | {"k": 2} | setting).fit(*corpus(9))
