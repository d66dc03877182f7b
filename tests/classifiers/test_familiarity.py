import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl import HGATClassifier, TextSSLClassifier, load_predictor
from dgl_textssl.classifiers.common.familiarity import Familiarity
from dgl_textssl.cli import main
from dgl_textssl.text.rows import quantised, unit_length
from tests.classifiers import corpora

STRANGE = ["Boil your pasta, then drain it.", "Whisk two eggs with sugar until pale.", "Zucchini?"]
SMALL = corpora.QUICK | {"epochs": 1}


@pytest.mark.filterwarnings("ignore:The word vectors do not suit")
@pytest.mark.parametrize("kind", ["no vectors", "word vectors", "sentence vectors", "hgat", "hgat's encoder", "paper"])
def test_texts_like_the_training_ones_spread_evenly_and_others_rank_last(kind, tmp_path, tiny_bert):
    hgat = {"vectors": "none", "epochs": 1, "hidden": 8, "topics": 2, "cv": 0, "random_state": 0}
    model = {
        "no vectors": TextSSLClassifier(**SMALL),
        "word vectors": TextSSLClassifier(**SMALL | {"vectors": corpora.write_vectors(tmp_path / "words.txt")}),
        "sentence vectors": TextSSLClassifier(**SMALL | {"vectors": f"hf:{tiny_bert}"}, sentence_vectors=True),
        "hgat": HGATClassifier(**hgat),
        "hgat's encoder": HGATClassifier(**hgat, encoder=str(tiny_bert)),
        "paper": HGATClassifier(**hgat, preset="paper"),
    }[kind]
    texts, labels = corpora.corpus(120)
    model.fit(texts * 2, labels * 2)  # a copy must not stand in for a held-out text
    fresh = corpora.corpus(150, seed=1)[0]
    shares = model.familiarity(fresh)
    np.testing.assert_allclose(np.quantile(shares, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.15)
    random_encoder = kind in ("sentence vectors", "hgat's encoder")  # it can tell only spellings apart
    assert model.familiarity(["9 " * 25, "[?] " * 9] if random_encoder else STRANGE).max() < 0.05
    assert model.familiarity([""]).tolist() == [0] and model.familiarity([]).shape == (0,)
    assert model.familiarity(fresh[7:8])[0] == pytest.approx(shares[7], abs=0.01)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load_predictor(tmp_path / "model").familiarity(fresh), shares)


def test_a_word_below_min_count_weighs_as_an_unseen_one_does(tmp_path):
    texts, labels = corpora.corpus(30)
    vectors = corpora.write_vectors(tmp_path / "words.txt")
    found = []
    for first in texts[0], f"{texts[0]} Petroleum.":
        model = TextSSLClassifier(**SMALL | {"vectors": vectors, "min_count": 2, "validation_fraction": 0})
        found.append(model.fit([first, *texts[1:]], labels).predictor_.text_vectors(["Petroleum"]))
    assert found[0].any()
    np.testing.assert_allclose(*found, atol=1e-5)


@given(st.integers(1, 12), st.integers(0, 100))
def test_it_is_the_share_of_texts_that_are_further_from_their_five_nearest(count, seed):
    pool, _ = quantised(np.random.default_rng(seed).normal(size=(count, 4)))
    known = unit_length(pool.astype(np.float32))
    new = unit_length(np.random.default_rng(seed + 1).normal(size=(3, 4)).astype(np.float32))
    nearest = max(min(5, count - 1), 1)

    def score(vector, others):
        return np.sort(others @ vector)[-nearest:].mean() if len(others) else -1

    held_out = np.array([score(vector, np.delete(known, row, 0)) for row, vector in enumerate(known)])
    np.testing.assert_allclose(Familiarity.fit(pool)(new), [(held_out < score(x, known)).mean() for x in new])


def test_predict_adds_the_column_and_withholds_the_label_of_an_unfamiliar_text(tmp_path, capsys):
    texts, labels = corpora.corpus(60)
    TextSSLClassifier(**corpora.QUICK).fit(texts, labels).save(tmp_path / "model")
    with open(tmp_path / "new.csv", "w", newline="") as file:
        csv.writer(file).writerows([["text", "familiarity"], [texts[0], "high"], [STRANGE[0], "low"]])

    def predicted(*flags):
        command = ["predict", str(tmp_path / "model"), str(tmp_path / "new.csv"), "--format", "csv", *flags]
        assert main(command) == 0
        out, err = capsys.readouterr()
        return list(csv.DictReader(out.splitlines())), err

    (known, strange), err = predicted("--min-familiarity", "0.05", "--top-k", "1")
    assert (known["label"], strange["label"], float(strange["familiarity"])) == ("crude", "", 0)
    assert float(known["familiarity"]) > 0.5 and known["input_familiarity"] == "high" and strange["label_1"]
    assert "unlike the training texts: 1 of 2 rows" in err
    assert all(row["label"] and "input_familiarity" in row for row in predicted("--min-familiarity", "0")[0])
    assert [row["familiarity"] for row in predicted()[0]] == ["high", "low"]
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "new.csv"), "--min-familiarity", "5"]) != 0
    assert "from 0 to 1" in capsys.readouterr().err
