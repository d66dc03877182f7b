import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from dgl_textssl.errors import InputError, UnavailableError
from dgl_textssl.text import Encoder, Tokenizer, encoder, restore_encoder
from dgl_textssl.text.transformer import Transformer

LONG = ["oil", "rose", "the", "bank", "of", "money", "fell"] * 10
TEXTS = ["The bank rose. Don't, Ox?", "", "The river bank.", " ".join(LONG), "The bank rose.", "\ud800 👍 [SEP]\0"]


def word_features(model, texts, tokenizer=None, **options):
    return model.word_features(texts, [(tokenizer or Tokenizer()).spans(text) for text in texts], **options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=2e-3)


def test_a_word_is_the_mean_of_its_pieces_in_its_sentence(tiny_bert, reference):
    (features,) = word_features(Encoder(tiny_bert), TEXTS[:1])
    _, first = reference("The bank rose.")
    pieces, second = reference("Don't, Ox?")
    assert pieces == ["[CLS]", "don", "'", "t", ",", "o", "##x", "?", "[SEP]"]
    assert features.dtype == np.float16
    assert_close(features, [*first[1:4], second[1], second[1:4].mean(0), second[5:7].mean(0), second[7]])


def test_a_long_sentence_is_covered_by_overlapping_windows(tiny_bert, reference):
    (features,) = word_features(Encoder(tiny_bert), [" ".join(LONG)])
    assert len(features) == 70
    # Windows of 28 pieces answer for 22 each, and the last one ends with the sentence.
    for start, low, high in [(0, 0, 22), (19, 22, 44), (41, 44, 66), (42, 66, 70)]:
        _, states = reference(" ".join(LONG[start : start + 28]))
        assert_close(features[low:high], states[1 + low - start : 1 + high - start])


def test_words_that_are_not_in_the_text_stand_in_for_it(tiny_bert, reference):
    (features,) = word_features(Encoder(tiny_bert), ["Oil went up"], Tokenizer(lambda _: ["oil", "rose"]))
    assert_close(features, reference("oil rose")[1][1:3])


def test_a_text_is_the_mean_of_all_its_windows(tiny_bert, reference):
    features = Encoder(f"hf:{tiny_bert}").text_features(["The bank rose.", " \n", " ".join(LONG)])
    short = reference("The bank rose.")[1].sum(0)
    long = sum(reference(" ".join(LONG[start:stop]))[1].sum(0) for start, stop in [(0, 23), (23, 46), (46, 70)])
    assert features.dtype == np.float32
    np.testing.assert_allclose(
        features, [short / np.linalg.norm(short), 0 * short, long / np.linalg.norm(long)], atol=1e-6
    )


def test_features_are_the_same_in_any_batch(tiny_bert):
    model = Encoder(tiny_bert)
    words, texts = word_features(model, TEXTS), model.text_features(TEXTS)
    assert [len(rows) for rows in words] == [7, 0, 3, 70, 3, 2]
    assert all(np.isfinite(rows).all() and rows.any(axis=1).all() for rows in words)
    for index, text in enumerate(TEXTS):
        assert_close(word_features(model, [text])[0], words[index])
        np.testing.assert_allclose(model.text_features([text])[0], texts[index], atol=1e-6)
    assert (word_features(model, []), model.text_features([]).shape) == ([], (0, 16))


def test_an_interrupted_run_keeps_what_it_computed(tiny_bert, monkeypatch):
    monkeypatch.setattr(encoder, "_GROUP_CHARACTERS", 1)
    model = Encoder(tiny_bert, carry=False)

    def interrupt(done, total):
        assert total == len(TEXTS)
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        word_features(model, TEXTS, progress=interrupt, cache=True)
    with pytest.raises(KeyboardInterrupt):
        model.text_features(TEXTS, interrupt, cache=True)
    monkeypatch.setattr(Transformer, "run", None)
    state, arrays = model.state()
    for copy in (restore_encoder(json.loads(json.dumps(state)), arrays), pickle.loads(pickle.dumps(model))):
        assert [len(rows) for rows in word_features(copy, TEXTS[:3], cache=True)] == [7, 0, 3]
        assert copy.text_features(TEXTS[:3], cache=True).any(axis=1).tolist() == [True, False, True]


ARCHITECTURES = {
    "bert": None,
    "distilbert": lambda: transformers.DistilBertForMaskedLM(
        transformers.DistilBertConfig(vocab_size=100, dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    ).bfloat16(),
    "t5": lambda: transformers.T5Model(
        transformers.T5Config(vocab_size=100, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    ),
}


def copies(model):
    state, arrays = model.state()
    arrays = safetensors.numpy.load(safetensors.numpy.save(arrays))
    return restore_encoder(json.loads(json.dumps(state)), arrays), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_carried_encoder_needs_no_files_and_keeps_tuned_weights(architecture, own_bert, cache):
    if build := ARCHITECTURES[architecture]:
        build().save_pretrained(own_bert)
    frozen = Encoder(own_bert)
    before = frozen.text_features(["oil rose"])
    module = frozen.transformer.module()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.linspace(-0.3, 0.3, parameter.numel()).view_as(parameter))
        after = torch.nn.functional.normalize(module(torch.tensor([[2, 5, 6, 3]])).last_hidden_state.mean(1)).numpy()
    assert not np.allclose(before, after, atol=0.01)
    tuned = frozen.tuned(module)
    assert tuned.transformer.fingerprint != frozen.transformer.fingerprint
    models = [(model, before) for model in copies(frozen)] + [(model, after) for model in copies(tuned)]
    shutil.rmtree(own_bert)
    for model, expected in models:
        np.testing.assert_allclose(model.text_features(["oil rose"]), expected, atol=1e-5)
        assert word_features(model, TEXTS[:1])[0].shape == (7, model.dim)
    assert not cache.parent.exists()


def test_a_reference_holds_no_weights(own_bert):
    models = copies(Encoder(own_bert, carry=False))
    shutil.rmtree(own_bert)
    for model in models:
        with pytest.raises(UnavailableError, match="Put that folder back"):
            model.text_features(["oil"])


def write_modules(folder, modules, **files):
    """Lay a folder out as sentence-transformers does. ``modules`` maps each kind to its configuration."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(modules.items(), 1):
        listed.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            (folder / f"{number}_{kind}").mkdir()
            (folder / f"{number}_{kind}/config.json").write_text(json.dumps(config))
    for name, content in (files | {"modules": listed}).items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda s: s[0]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, lambda s: np.r_[s.max(0), s.mean(0)]),
        ({"pooling_mode": ["lasttoken", "mean_sqrt_len_tokens"]}, lambda s: np.r_[s[-1], s.sum(0) / 6**0.5]),
        ({"pooling_mode": "weightedmean"}, lambda s: np.arange(1, 7) @ s),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda s: s[3:].mean(0)),
    ],
)
def test_pooling_and_the_default_prompt_are_read(config, pool, own_bert, reference):
    prompts = {"prompts": {"query": "it said ", "other": "the "}, "default_prompt_name": "query"}
    old = Encoder(own_bert).text_features(["oil rose"], cache=True)
    write_modules(own_bert, {"Pooling": config, "Normalize": None}, config_sentence_transformers=prompts)
    features = Encoder(own_bert).text_features(["oil rose", " "])
    np.testing.assert_allclose(features[0], unit(pool(reference("it said oil rose")[1])), atol=1e-5)
    assert not features[1].any()
    np.testing.assert_array_equal(Encoder(own_bert, version=1).text_features(["oil rose"]), old)


@pytest.mark.parametrize("carry", [True, False])
def test_dense_layers_and_the_longest_sequence_are_read_and_saved(carry, own_bert, reference):
    modules = {"Pooling": {}, "Dense": {"activation_function": "torch.nn.modules.activation.Tanh"}}
    write_modules(own_bert, modules, sentence_bert_config={"max_seq_length": 4})
    weight, bias = np.random.default_rng(0).normal(0, 0.3, (5, 16)), np.arange(5) / 9
    safetensors.numpy.save_file({"linear.weight": weight, "linear.bias": bias}, own_bert / "2_Dense/model.safetensors")
    mean = np.r_[reference("oil rose")[1], reference("the bank")[1]].mean(0)
    for model in copies(Encoder(own_bert, carry=carry)):
        features = model.text_features(["oil rose the bank", ""])
        np.testing.assert_allclose(features, [unit(np.tanh(weight @ mean + bias)), np.zeros(5)], atol=1e-5)


def test_truncate_dim_keeps_the_first_features_from_version_3_on(own_bert, reference):
    write_modules(own_bert, {"Pooling": {}, "Normalize": None}, config_sentence_transformers={"truncate_dim": 5})
    mean = reference("oil rose")[1].mean(0)
    for model in copies(Encoder(own_bert)):
        assert model.text_dim == 5
        np.testing.assert_allclose(model.text_features(["oil rose"], cache=True), [unit(mean[:5])], atol=1e-5)
    older = Encoder(own_bert, version=2)
    np.testing.assert_allclose(older.text_features(["oil rose"], cache=True), [unit(mean)], atol=1e-5)


@pytest.mark.parametrize("prompts", [{"query": None}, {}, None])
def test_a_null_default_prompt_is_no_prompt(prompts, own_bert):
    expected = Encoder(own_bert).text_features(["oil rose"])
    settings = {"prompts": prompts, "default_prompt_name": "query"}
    write_modules(own_bert, {"Pooling": {}}, config_sentence_transformers=settings)
    np.testing.assert_array_equal(Encoder(own_bert).text_features(["oil rose"]), expected)


@pytest.mark.parametrize("carry", [True, False])
@pytest.mark.parametrize("in_file", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"do_lower_case": True},
        {"do_lower_case": False},
        {"do_lower_case": True, "strip_accents": False, "tokenize_chinese_chars": False},
        {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"},
    ],
)
def test_case_and_accents_follow_the_tokenizers_configuration(settings, in_file, carry, own_bert):
    text = "The BANK rosé 油油"
    spec = json.loads((own_bert / "tokenizer.json").read_text())
    spec["normalizer"]["lowercase"] = in_file
    (own_bert / "tokenizer.json").write_text(json.dumps(spec))
    before = Encoder(own_bert).text_windows(text)
    (own_bert / "tokenizer_config.json").write_text(json.dumps(settings))
    expected = transformers.AutoTokenizer.from_pretrained(own_bert)(text, add_special_tokens=False)["input_ids"]
    for model in copies(Encoder(own_bert, carry=carry)):
        assert model.text_windows(text) == [(expected, 0)]
    for model in copies(Encoder(own_bert, carry=carry, version=2)):
        assert model.text_windows(text) == before


def test_a_fingerprint_follows_the_contents_and_not_the_place(own_bert, tiny_bert):
    seen = [Encoder(tiny_bert).fingerprint]
    assert {model.fingerprint for model in (Encoder(own_bert), *copies(Encoder(own_bert)))} == set(seen)
    write_modules(own_bert, {"Pooling": {"pooling_mode": "cls"}})
    seen.append(Encoder(own_bert).fingerprint)
    (own_bert / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    seen.append(Encoder(own_bert).fingerprint)
    ARCHITECTURES["distilbert"]().save_pretrained(own_bert)
    seen.append(Encoder(own_bert).fingerprint)
    assert len(set(seen)) == 4


@pytest.mark.parametrize("modules", [{"LSTM": {}}, {"Pooling": {"pooling_mode": "median"}}, {"Pooling": None}])
def test_settings_that_cannot_be_followed_are_refused(modules, own_bert):
    write_modules(own_bert, modules)
    with pytest.raises(UnavailableError, match="sentence-transformers settings"):
        Encoder(own_bert)


def test_refusals(tiny_bert):
    with pytest.raises(InputError, match="spans for 0"):
        Encoder(tiny_bert).word_features(["oil"], [])
    with pytest.raises(InputError, match="not one string"):
        Encoder(tiny_bert).text_features("oil")
    with pytest.raises(UnavailableError, match="Cannot use device"):
        Encoder(tiny_bert, device="abacus").text_features(["oil"])


AS_THE_LIBRARY_SAVES = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
    "processing_kwargs": {},
    "unpad_inputs": True,
}


def test_the_settings_that_sentence_transformers_usually_saves_change_nothing(own_bert):
    expected = Encoder(own_bert).text_features(["oil rose"])
    wiring = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
    write_modules(own_bert, {"Pooling": {}, "Normalize": wiring}, sentence_bert_config=AS_THE_LIBRARY_SAVES)
    np.testing.assert_allclose(Encoder(own_bert).text_features(["oil rose"]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("Transformer", "modality_config", {"text": {"method": "forward", "method_output_name": "pooler_output"}}),
        ("Transformer", "module_output_name", "sentence_embedding"),
        ("Transformer", "processing_kwargs", {"text": {"add_special_tokens": False}}),
        ("Transformer", "transformer_task", "fill-mask"),
        ("Transformer", "config_args", {"num_hidden_layers": 1}),
        ("Dense", "module_output_name", "scores"),
        ("Dense", "module_input_name", "token_embeddings"),
        ("Normalize", "module_input_name", "token_embeddings"),
    ],
)
def test_a_setting_that_would_change_the_vectors_is_refused_by_name(kind, name, value, own_bert):
    if kind == "Transformer":
        write_modules(own_bert, {"Pooling": {}}, sentence_bert_config=AS_THE_LIBRARY_SAVES | {name: value})
    else:
        write_modules(own_bert, {"Pooling": {}, kind: {name: value}})
    with pytest.raises(UnavailableError, match=f"its {name} is"):
        Encoder(own_bert)
