import pickle

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl.errors import InputError, ModelError
from tests.classifiers.short_texts import CLASSES, QUICK, few_labels, new_texts, text_about

DESCRIBED = {name: f"{name}0x {name}1x" for name in CLASSES}
TEXTS, LABELS = few_labels()


def fit(labels=None, descriptions=DESCRIBED, texts=TEXTS, **settings):
    return HGATClassifier(**QUICK | settings).fit(texts, labels, descriptions=descriptions)


def test_names_alone_give_an_ordinary_model(tmp_path):
    model = fit()
    assert model.score(*new_texts()) == 1 and model.validation_scores_ is None
    model.save(tmp_path / "model")
    for other in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(other.predict_proba(TEXTS), model.predict_proba(TEXTS))
    data = model.explain("ship7x ship8x filler1").data
    assert data["predicted"] == ["ship"]
    assert all(each["labels"] is None for each in data["neighbours"] if "row" in each)


def test_a_class_without_labels_keeps_its_texts():
    model = fit([None if label == "ship" else label for label in LABELS])
    assert model.score(*new_texts()) == 1
    assert len(model.split_.train) == 8


def test_a_name_is_its_own_description_and_sizes_may_differ():
    rng = np.random.default_rng(0)
    truth = ["crude"] * 160 + ["grain"] * 25 + ["ship"] * 15
    model = fit(None, {f"{name}0x_{name}1x": None for name in CLASSES}, [text_about(rng, name) for name in truth])
    assert [each["share"] for each in model.predictor_.survey] == pytest.approx([0.8, 0.125, 0.075], abs=0.02)


def test_labels_overrule_wrong_descriptions():
    swapped = DESCRIBED | {"crude": DESCRIBED["grain"], "grain": DESCRIBED["crude"]}
    assert fit(None, swapped).score(*new_texts()) < 0.4
    assert fit([CLASSES[i % 3] if i < 90 else None for i in range(150)], swapped, cv=0).score(*new_texts()) == 1


def tagged(count, seed, tags=60):
    rng = np.random.default_rng(seed)
    labels = [[f"t{tag}n" for tag in rng.choice(tags, 2, replace=False)] for _ in range(count)]
    return [text_about(rng, *row, words=range(2)) for row in labels], labels


def test_many_rare_labels_do_not_collapse(tmp_path):
    model = HGATClassifier(vectors="none", epochs=10, topics=0, cv=0, random_state=0).fit(*tagged(400, 0))
    assert model.history_[0]["loss"] < 12  # logits of 0 would cost 60 log 2
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").evaluate(*tagged(100, 1))["micro_f1"] > 0.9


@pytest.mark.filterwarnings("ignore:Almost no text")
def test_with_several_labels_a_name_finds_a_class_that_no_text_was_given():
    texts, labels = tagged(300, 0, tags=8)
    labels = [None if "t0n" in row else row for row in labels]
    model = fit(labels, {f"t{tag}n": f"t{tag}n0x t{tag}n1x" for tag in range(8)}, texts, cv=0)
    texts, labels = tagged(100, 1, tags=8)
    chances, has = model.predict_proba(texts)[:, 0], np.array(["t0n" in row for row in labels])
    assert np.quantile(chances[has], 0.1) > np.quantile(chances[~has], 0.9)


@pytest.mark.filterwarnings("ignore:Almost no text")
def test_with_several_labels_the_shares_are_those_that_predict_gives():
    model = fit([["crude", "ship"], ["grain"], *[None] * (len(TEXTS) - 2)], epochs=1)
    shares = (model.predict_proba(TEXTS) > 0.5).mean(0)
    assert [each["share"] for each in model.predictor_.survey] == pytest.approx(shares, abs=0.02)


def test_classes_keep_the_type_that_the_descriptions_give_them():
    model = fit(np.r_[0, 1, np.full(len(TEXTS) - 2, np.nan)], dict(enumerate(DESCRIBED.values())), epochs=1)
    assert model.classes_.dtype.kind == "i"


def test_a_setting_of_the_holdout_keeps_it():
    labels = [CLASSES[i % 3] if i < 30 else None for i in range(len(TEXTS))]
    assert "val_accuracy" in fit(labels, monitor="accuracy", epochs=1).history_[0]


def test_textssl_points_to_hgat():
    with pytest.raises(InputError, match="Only HGATClassifier"):
        TextSSLClassifier().fit(TEXTS, LABELS, descriptions=DESCRIBED)


def test_a_checkpoint_knows_its_descriptions(tmp_path):
    model = HGATClassifier(**QUICK | {"epochs": 1})
    model.fit(TEXTS, descriptions=DESCRIBED, checkpoint=tmp_path / "run")
    with pytest.raises(ModelError, match="other data"):
        model.fit(TEXTS, descriptions=DESCRIBED | {"ship": "ship2x"}, checkpoint=tmp_path / "run", resume=True)


@pytest.mark.parametrize(
    ("labels", "descriptions", "settings", "message"),
    [
        (None, None, {}, "suggest.*descriptions="),
        (None, {"crude": None}, {}, "at least two classes"),
        (None, CLASSES, {}, "must be a dict"),
        (None, DESCRIBED | {" ": "x"}, {}, "needs a name"),
        (None, DESCRIBED | {"tea": 3}, {}, "a string or None"),
        (None, DESCRIBED | {"tea": DESCRIBED["ship"]}, {}, "'tea' repeats"),
        (None, DESCRIBED | {"tea": None}, {}, "No word of 'tea'"),
        (LABELS, {"crude": "crude0x", "grain": "grain0x"}, {}, "differ in 'ship'"),
        (None, DESCRIBED, {"texts": []}, "no training texts"),
        (None, DESCRIBED, {"patience": 3}, "'patience' cannot work"),
        (None, DESCRIBED, {"cv": 3}, "'cv' cannot work"),
        (None, DESCRIBED, {"class_weight": "balanced"}, "'class_weight' cannot work"),
        (None, DESCRIBED, {"self_training": 0}, "self_training above 0"),
    ],
)
def test_refusals(labels, descriptions, settings, message):
    with pytest.raises(InputError, match=message):
        fit(labels, descriptions, **settings)
