import shutil

import numpy as np
import pytest
import torch
from sklearn.base import clone

from dgl_textssl import TextSSLClassifier, load
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.classifiers.common.samples import as_samples, texts_of
from dgl_textssl.classifiers.textssl import finetune, train
from dgl_textssl.errors import InputError, ModelError
from dgl_textssl.training.steps import ENCODER_RATE, Steps
from tests.classifiers.interruption import interrupted_after

TEXTS = [
    "Oil rose. The bank said oil, oil fell.",
    "",
    "river " * 60 + "money",
    "Price of it?",
    "Unheardof words. Do don",
]
OPTIONS = {"vectors": "none", "hidden": 8, "epochs": 3, "batch_size": 4, "linear": False, "random_state": 0}
DATA = [f"{text} {number}" for number in range(4) for text in TEXTS], ["a", "b"] * 10


def live_and_frozen(tiny_bert, items, **options):
    model = TextSSLClassifier(**OPTIONS | {"epochs": 1}, encoder=str(tiny_bert), **options)
    predictor, samples = model.fit(items, ["a"] + ["b"] * (len(items) - 1)).predictor_, as_samples(items)
    tokens = predictor.tokens(samples)
    frozen = predictor.documents(samples, tokens)
    windows = finetune.Windows.of(predictor, texts_of(samples), tokens, frozen, lambda *_: None)
    both = finetune.EncoderAndNetwork(predictor.encoder, predictor.network)
    return finetune.EncodedDocuments(frozen.corpus, frozen.inputs, frozen.pairs, windows, both), frozen


@pytest.mark.parametrize(
    ("items", "options"),
    [
        (TEXTS, {}),
        (TEXTS, {"stop_words": "drop", "graph": "cooccurrence"}),
        ([(TEXTS[0], text) for text in TEXTS[2:]], {}),
    ],
)
def test_training_gives_the_nodes_the_features_that_prediction_does(tiny_bert, items, options):
    live, frozen = live_and_frozen(tiny_bert, items, **options)
    rows = np.arange(len(items))[::-1].copy()
    torch.testing.assert_close(live.batch(rows).context, frozen.batch(rows).context, atol=5e-3, rtol=0)


def test_beyond_its_budget_a_step_keeps_no_activations_and_has_the_same_gradient(tiny_bert, monkeypatch):
    live, _ = live_and_frozen(tiny_bert, TEXTS)
    monkeypatch.setitem(finetune.PASS_PIECES, "cpu", 32)
    weight, results = live.model.train().encoder.encoder.layer[0].output.dense.weight, []
    for budget in 10_000, 0:
        monkeypatch.setitem(finetune.KEPT_PIECES, "cpu", budget)
        torch.manual_seed(0)
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, saved=saved: saved.append(x.numel()) or x, lambda x: x):
            context = live.batch(np.arange(5)).context
        results.append((sum(saved), torch.autograd.grad(context.pow(3).sum(), weight)[0]))
    assert results[1][0] < results[0][0] / 5
    torch.testing.assert_close(results[0][1], results[1][1])


def test_the_tuned_encoder_is_saved_in_the_model(tiny_bert, tmp_path, capsys):
    folder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    model = TextSSLClassifier(
        **OPTIONS, preset="accurate", encoder=str(folder), encoder_learning_rate=0.01, verbose=True
    )
    model.fit(*DATA, validation=DATA).save(tmp_path / "model")
    assert "should take about 1 minute" in capsys.readouterr().err
    shutil.rmtree(folder)
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(DATA[0]), model.split_.probabilities, atol=2e-3)
    original = TextSSLClassifier(**OPTIONS, encoder=str(tiny_bert)).fit(*DATA).predictor_.encoder
    assert np.abs(loaded.predictor_.encoder.text_features(TEXTS) - original.text_features(TEXTS)).max() > 0.02
    assert loaded.explain(TEXTS[0]).data["words"]


def test_a_resumed_run_equals_an_unbroken_one(tiny_bert, tmp_path):
    model = TextSSLClassifier(**OPTIONS, encoder=str(tiny_bert), finetune=True)
    unbroken = model.fit(*DATA).predict_proba(TEXTS)
    with interrupted_after(1), pytest.raises(KeyboardInterrupt):
        model.fit(*DATA, checkpoint=tmp_path / "state")
    np.testing.assert_allclose(
        model.fit(*DATA, checkpoint=tmp_path / "state", resume=True).predict_proba(TEXTS), unbroken, atol=1e-6
    )


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_run_resumes_on_another_machine_as_it_began(tiny_bert, tmp_path, monkeypatch, native, precision):
    """The second machine would choose the other precision and the other encoder."""
    monkeypatch.setattr(train, "LARGE_ENCODER", str(tiny_bert))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native}, raising=False)
    model, state = TextSSLClassifier(**OPTIONS, preset="accurate", device="cpu"), tmp_path / "state"
    unbroken = model.fit(*DATA).predictor_
    with interrupted_after(1), pytest.raises(KeyboardInterrupt):
        model.fit(*DATA, checkpoint=state)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": not native})
    monkeypatch.setattr(train, "LARGE_ENCODER_WORDS", 0)
    assert Job(model, *DATA).plan(unbroken.settings | {"model": "textssl"}).settings == unbroken.settings
    for name, value in ("precision", "fp16"), ("encoder", f"hf:{tiny_bert}"):
        with pytest.raises(ModelError, match=f"other {name}"):
            clone(model).set_params(**{name: value}).fit(*DATA, checkpoint=state, resume=True)
    model.fit(*DATA, checkpoint=state, resume=True)
    assert (model.settings_["precision"], model.settings_["encoder"]) == (precision, str(tiny_bert))
    assert [epoch["loss"] for epoch in model.history_] == [epoch["loss"] for epoch in unbroken.record.history]


def test_the_encoders_rate_warms_up_and_then_falls(tiny_bert, monkeypatch):
    rates, plan = [], Steps.plan
    monkeypatch.setattr(
        Steps, "plan", lambda self, *a: plan(self, *a) or rates.extend(self.tables[0][:, ENCODER_RATE].tolist())
    )
    options = OPTIONS | {"epochs": 2, "batch_size": 1, "validation_fraction": 0}
    TextSSLClassifier(**options, encoder=str(tiny_bert), finetune=True, encoder_learning_rate=0.001).fit(*DATA)
    assert [rates[i] for i in (0, 3, 39)] == pytest.approx([0.00025, 0.001 * 37 / 40, 0.001 / 40])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"finetune": True, "vectors": "none"}, "needs an encoder"),
        ({"preset": "accurate", "carry_encoder": False}, "only inside its model"),
        ({"preset": "accurate", "capture": True}, "cannot be captured"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        TextSSLClassifier(**options).fit(*DATA)


@pytest.mark.parametrize(
    ("words", "options", "encoder", "tuned"),
    [
        (10, {}, "mpnet", True),
        (200_000, {}, "mpnet", False),
        (200_000, {"finetune": False, "hidden": 96}, "mpnet", False),
        (200_000, {"finetune": True}, "MiniLM", True),
        (200_000, {"encoder_learning_rate": 1e-4}, "MiniLM", True),
        (200_000, {"encoder": "mine"}, "mine", True),
        (200_000, {"preset": "default", "encoder": "auto"}, "MiniLM", False),
    ],
)
def test_on_a_cpu_the_accurate_preset_takes_the_recipe_that_it_can_afford(words, options, encoder, tuned):
    model = TextSSLClassifier(preset="accurate", device="cpu").set_params(**options)
    settings = Job(model, ["oil " * words, "gas " * words], ["a", "b"]).plan().settings
    assert encoder in settings["encoder"]
    assert settings["finetune"] is tuned
    assert settings["hidden"] == options.get("hidden", 256 if encoder == "mpnet" and not tuned else 96)


def test_a_frozen_run_says_how_long_it_takes_and_resumes_frozen_on_a_faster_machine(
    tiny_bert, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(train, "LARGE_ENCODER", str(tiny_bert))
    monkeypatch.setattr(train, "LARGE_ENCODER_WORDS", 0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    model, state = (
        TextSSLClassifier(**OPTIONS | {"hidden": None}, preset="accurate", device="cpu", verbose=True),
        tmp_path / "state",
    )
    with interrupted_after(1), pytest.raises(KeyboardInterrupt):
        model.fit(*DATA, checkpoint=state)
    assert f"Encoding the texts with {tiny_bert} should take about 1 minute" in capsys.readouterr().err
    monkeypatch.setattr(train, "LARGE_ENCODER_WORDS", 10**9)
    model.fit(*DATA, checkpoint=state, resume=True)
    assert [model.settings_[name] for name in ("finetune", "precision", "hidden")] == [False, "fp32", 256]


@pytest.mark.parametrize(
    ("native", "options", "precision"),
    [
        (True, {}, "bf16"),
        (False, {}, "fp32"),
        (True, {"precision": "fp32"}, "fp32"),
        (True, {"finetune": False}, "fp32"),
    ],
)
def test_a_cpu_tunes_in_bf16_only_where_it_is_native(monkeypatch, native, options, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native}, raising=False)
    model = TextSSLClassifier(preset="accurate", device="cpu", **options)
    assert Job(model, *DATA).plan().settings["precision"] == precision
