import shutil

import numpy as np
import pytest
import torch

from dgl_textssl import HGATClassifier, audit, load
from dgl_textssl.classifiers.hgat import contrastive
from dgl_textssl.errors import InputError, TrainingError
from dgl_textssl.text import Encoder
from dgl_textssl.text.pooling import Pooling
from tests.classifiers.interruption import interrupted_after
from tests.classifiers.short_texts import QUICK

SUBJECTS = ["oil price", "the bank", "river", "money of it", "it", "oil and money"]
TEXTS = [f"{subject} {mood}" for subject in SUBJECTS for mood in ("rose", "fell")]
LABELS = ["up", "down"] * len(SUBJECTS)
UNLABELLED = ["the river said", "", "bank " * 40]


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(contrastive, "MAX_STEPS", 3)


def classifier(encoder, **options):
    own = {"preset": "accurate", "encoder": str(encoder), "encoder_learning_rate": 0.01, "epochs": 3, "cv": 0}
    return HGATClassifier(**QUICK | own | options)


def gap(encoder):
    """How much nearer to each other the texts of one class are than those of different classes."""
    vectors, like = encoder.text_features(TEXTS), np.equal.outer(LABELS, LABELS)
    cosines = vectors @ vectors.T
    return cosines[like & ~np.eye(len(TEXTS), dtype=bool)].mean() - cosines[~like].mean()


def test_tuning_parts_the_classes_and_the_model_keeps_the_tuned_encoder(tiny_bert, tmp_path, capsys):
    folder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    model = classifier(folder, verbose=True).fit(TEXTS + UNLABELLED, LABELS + [None] * 3, validation=(TEXTS, LABELS))
    assert capsys.readouterr().err.count("should take about 1 minute") == 1
    model.save(tmp_path / "model")
    shutil.rmtree(folder)
    loaded = load(tmp_path / "model")
    assert gap(Encoder(str(tiny_bert))) < 0.1
    assert gap(loaded.predictor_.reader.encoder) > 0.5
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), model.split_.probabilities, atol=2e-3)


@pytest.mark.parametrize(
    "pooling",
    [Pooling(), Pooling(modes=("cls", "weightedmean", "lasttoken")), Pooling(prompt="do it ", include_prompt=False)],
)
def test_tuning_sees_the_vectors_that_prediction_gets(tiny_bert, pooling):
    encoder = Encoder(str(tiny_bert))
    encoder.pooling = pooling
    vectors = contrastive.embed(encoder, encoder.transformer.module(), [encoder.text_windows(t)[0] for t in TEXTS])
    np.testing.assert_allclose(vectors.detach(), encoder.text_features(TEXTS), atol=1e-5)


def test_like_and_unlike_pairs_weigh_the_same():
    vectors = torch.tensor([[1.0, 0], [0.6, 0.8], [0, 1]])
    likeness = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert contrastive.pair_loss(vectors, likeness).item() == pytest.approx(0.4**2 + (0**2 + 0.8**2) / 2)


@pytest.mark.parametrize("seed", range(20))
def test_each_text_of_a_batch_has_a_partner_that_shares_a_label(seed):
    rng = np.random.default_rng(seed)
    count, classes = rng.integers(2, 30, 2)
    truth = np.eye(classes)[rng.integers(classes, size=(count, 1 + seed % 2))].max(1)
    weight = np.r_[1, rng.random(count - 1) * (rng.random(count - 1) < 0.7)]
    anchors, partners = np.split(contrastive.Labelled([""] * count, truth, weight).draw(rng), 2)
    sharing = (truth[anchors] @ truth.T > 0) & (weight > 0)
    assert weight[anchors].all()
    assert sharing[np.arange(len(anchors)), partners].all()
    assert ((anchors == partners) == (sharing.sum(1) == 1)).all()


@pytest.fixture
def tunings(monkeypatch, few_steps):
    """What each tuning learned from."""
    found, tuned = [], contrastive.tuned
    monkeypatch.setattr(contrastive, "tuned", lambda *given: found.append(given[1]) or tuned(*given))
    return found


def test_no_text_is_scored_by_an_encoder_that_learned_its_label(tiny_bert, tunings):
    split = classifier(tiny_bert, cv=2).fit(TEXTS, LABELS).split_
    outside = [[text for text, fold in zip(TEXTS, split.folds, strict=True) if fold != n] for n in range(2)]
    assert [each.texts for each in tunings] == [TEXTS, *outside]
    split = classifier(tiny_bert, validation_fraction=0.3).fit(TEXTS, LABELS).split_
    assert split.validation
    assert tunings[-1].texts == [TEXTS[row] for row in split.train]
    audit(TEXTS, LABELS, classifier(tiny_bert, cv=2))
    assert [each.texts for each in tunings[4:]] == outside


def test_tuning_follows_the_weights_of_texts_and_classes(tiny_bert, tunings):
    model = classifier(tiny_bert, class_weight={"up": 3, "down": 1}, validation_fraction=0)
    model.fit(TEXTS, LABELS, sample_weight=[1, 1, 2, 2] * 3)
    assert tunings[0].weight / tunings[0].weight[1] == pytest.approx([3, 1, 6, 2] * 3)


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["", " ", *TEXTS[:2]], LABELS[:4]),
        (TEXTS[:4], [["up", "oil"], ["oil"], [], ["down"]]),
        (["", " ", *TEXTS], ["up", "down"] + [None] * len(TEXTS)),
    ],
)
def test_blank_texts_lone_classes_and_sets_of_labels_can_be_tuned_on(tiny_bert, few_steps, texts, labels):
    assert np.isfinite(classifier(tiny_bert, validation_fraction=0).fit(texts, labels).predict_proba(TEXTS)).all()


def test_a_resumed_run_equals_an_unbroken_one(tiny_bert, tmp_path, few_steps):
    model, state = classifier(tiny_bert), tmp_path / "state"
    unbroken = model.fit(TEXTS, LABELS).predict_proba(TEXTS)
    with interrupted_after(1), pytest.raises(KeyboardInterrupt):
        model.fit(TEXTS, LABELS, checkpoint=state)
    resumed = model.fit(TEXTS, LABELS, checkpoint=state, resume=True)
    np.testing.assert_allclose(resumed.predict_proba(TEXTS), unbroken, atol=1e-6)


@pytest.mark.parametrize("options", [{"precision": "bf16"}, {"encoder_learning_rate": 0.001}])
def test_the_settings_of_tuning_take_effect(tiny_bert, few_steps, options):
    models = (classifier(tiny_bert, **each).fit(TEXTS, LABELS) for each in ({}, options))
    assert len({model.predictor_.reader.encoder.transformer.fingerprint for model in models}) == 2


def test_the_estimate_names_the_encoder_that_auto_stands_for(tiny_bert, few_steps, capsys):
    classifier("auto", vectors=f"hf:{tiny_bert}", verbose=True).fit(TEXTS, LABELS)
    assert f"Fine-tuning {tiny_bert} should take" in capsys.readouterr().err


def test_tuning_that_diverges_names_the_rate(tiny_bert):
    with pytest.raises(TrainingError, match="Lower encoder_learning_rate"):
        classifier(tiny_bert, encoder_learning_rate=1e30).fit(TEXTS, LABELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "none"}, "needs an encoder"),
        ({"encoder": "words"}, "needs an encoder"),
        ({"encoder": "auto"}, "needs an encoder"),
        ({"carry_encoder": False}, "only inside its model"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(tiny_bert, options, message):
    with pytest.raises(InputError, match=message):
        classifier(tiny_bert).set_params(**options).fit(TEXTS, LABELS)
