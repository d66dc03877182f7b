import copy
import json
import logging
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from dgl_textssl.errors import InputError, ModelError, UnavailableError
from dgl_textssl.text import check_vectors, open_vectors, restore_vectors, store, unsuited
from dgl_textssl.text.onnx_bert import OnnxBert
from dgl_textssl.text.transformer import Transformer

WORDS = ["oil", "refinery", "n't", "oil", "中", "bank"]


@pytest.fixture
def expected(reference):
    means = np.stack([reference(word)[1].mean(axis=0) for word in WORDS])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6, rtol=0)


def test_vectors_match_transformers_in_any_batch_and_cache_state(tiny_bert, expected):
    vectors = open_vectors(f"hf:{tiny_bert}")
    calls = []
    with torch.autocast("cpu"):
        assert_close(vectors.lookup(["bank"], cache=True), expected[-1:])
    assert_close(vectors.lookup(WORDS, lambda *call: calls.append(call), cache=True), expected)
    assert_close(vectors.lookup(WORDS[::-1], lambda *call: calls.append(call), cache=True), expected[::-1])
    assert calls == [(0, 4), (4, 4)]
    assert isinstance(vectors._model._network, OnnxBert)
    assert vectors.lookup([]).shape == (0, 16)


def test_odd_words_get_vectors_of_their_own(tiny_bert):
    vectors = open_vectors(f"hf:{tiny_bert}")
    odd = vectors.lookup(["", "\ud800", "x" * 64, "?"])
    assert_close(np.linalg.norm(odd, axis=1), 1)
    assert not np.allclose(odd[1], odd[3])


def test_other_architectures_run_on_transformers_and_leave_no_trace(own_bert, capfd):
    config = transformers.DistilBertConfig(vocab_size=100, dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    model = transformers.DistilBertForMaskedLM(config).eval()
    model.save_pretrained(own_bert)
    mean = model.distilbert(torch.tensor([[2, 5, 3]])).last_hidden_state.mean(1).detach().numpy()

    def globals_():
        bars = transformers.utils.logging.is_progress_bar_enabled()
        return torch.get_rng_state().tolist(), logging.getLogger("transformers").level, bars

    before = globals_()
    capfd.readouterr()
    assert_close(open_vectors(f"hf:{own_bert}").lookup(["oil"]), mean / np.linalg.norm(mean))
    assert globals_() == before
    assert capfd.readouterr() == ("", "")


def test_a_transformers_that_has_switched_torch_off_is_named_and_bert_still_runs(own_bert, tiny_bert, monkeypatch):
    config = transformers.DistilBertConfig(vocab_size=100, dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    transformers.DistilBertModel(config).save_pretrained(own_bert)
    monkeypatch.setattr("transformers.is_torch_available", lambda: False)
    assert open_vectors(f"hf:{tiny_bert}").lookup(["oil"]).any()
    with pytest.raises(UnavailableError, match=r"^transformers \S+ does not work with torch .*'transformers<5'$"):
        open_vectors(f"hf:{own_bert}").lookup(["oil"])


def test_copies_hold_no_weights_and_use_the_cache(tiny_bert, expected, monkeypatch):
    vectors = open_vectors(f"hf:{tiny_bert}")
    vectors.lookup(WORDS, cache=True)
    state, arrays = vectors.state()
    monkeypatch.setattr(Transformer, "run", None)
    assert len(pickle.dumps(vectors)) < 1000
    restored = restore_vectors(json.loads(json.dumps(state)), arrays)
    for other in (restored, copy.deepcopy(vectors), pickle.loads(pickle.dumps(vectors))):
        assert_close(other.lookup(WORDS, cache=True), expected)


def test_a_cached_run_imports_neither_torch_nor_transformers(tiny_bert):
    open_vectors(f"hf:{tiny_bert}").lookup(["oil"], cache=True)
    code = (
        "import sys; from dgl_textssl.text import *; v = open_vectors(sys.argv[1]);"
        "v.lookup(['oil'], cache=True); unsuited(v, {'oil': 1}); print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, f"hf:{tiny_bert}"], text=True).strip() == "set()"


def test_a_cache_that_cannot_be_made_or_is_full_does_no_harm(tiny_bert, expected, cache, monkeypatch):
    vectors = open_vectors(f"hf:{tiny_bert}")
    cache.parent.write_text("a file where the folder should be")
    assert_close(vectors.lookup(WORDS, cache=True), expected)
    cache.parent.unlink()
    monkeypatch.setattr(store, "_MAX_BYTES", 3 * store._PAGE_BYTES)
    assert_close(vectors.lookup(WORDS + [str(n) for n in range(500)], cache=True)[: len(WORDS)], expected)
    assert sum(file.stat().st_size for file in cache.iterdir()) <= store._MAX_BYTES


def test_a_damaged_cache_is_rebuilt(tiny_bert, expected, cache, monkeypatch):
    vectors = open_vectors(f"hf:{tiny_bert}")
    vectors.lookup(WORDS, cache=True)
    (file,) = cache.iterdir()
    file.write_bytes(b"rubbish" * 1000)
    assert_close(vectors.lookup(WORDS, cache=True), expected)
    monkeypatch.setattr(Transformer, "run", None)
    assert_close(vectors.lookup(WORDS, cache=True), expected)


def test_a_damaged_value_is_computed_again_and_mended(tiny_bert, expected, cache):
    vectors = open_vectors(f"hf:{tiny_bert}")
    stored = vectors.lookup(WORDS, cache=True)[1].tobytes()
    (file,) = cache.iterdir()
    assert stored in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(stored, stored[:-4] + bytes(4)))
    calls = []
    for _ in range(2):
        assert_close(vectors.lookup(WORDS, lambda *call: calls.append(call), cache=True), expected)
    assert calls == [(0, 1), (1, 1)]


def test_no_damaged_byte_gives_a_wrong_entry(cache, monkeypatch):
    monkeypatch.setattr(store, "_PAGE_BYTES", 512)
    entries = {b"key %d" % n: bytes([n]) * 40 for n in range(30)}
    store.Store("test").put(entries.items())
    whole = (cache / "test.sqlite").read_bytes()
    assert dict(store.Store("test").get(list(entries))) == entries

    @settings(max_examples=20)
    @given(st.integers(0, len(whole) - 1), st.integers(1, 255))
    @example(whole.index(b"checksum INT") - 2, 128)  # SQLite quotes this byte in its message
    def check(place, change):
        damaged = bytearray(whole)
        damaged[place] ^= change
        (cache / "test.sqlite").write_bytes(damaged)
        assert dict(store.Store("test").get(list(entries))).items() <= entries.items()
        store.Store("test").put(entries.items())

    check()


def test_a_fingerprint_follows_the_contents_and_not_the_place(tiny_bert, own_bert, tmp_path):
    def fingerprints(spec):
        vectors = open_vectors(spec)
        table = vectors.for_prediction([], vectors.lookup([]))
        return {vectors.fingerprint, table.fingerprint, restore_vectors(*table.state()).fingerprint}

    before = fingerprints(f"hf:{tiny_bert}")
    assert len(before) == 2 and fingerprints(f"hf:{own_bert}") == before
    weights = load_file(own_bert / "model.safetensors")
    save_file({name: tensor + 1 for name, tensor in weights.items()}, own_bert / "model.safetensors")
    assert not fingerprints(f"hf:{own_bert}") & before
    for name, text in {"a": "oil 1 2", "b": "oil 1 2", "c": "oil 1 3", "d": "gas 1 2"}.items():
        (tmp_path / name).write_text(text)
    a, b, c, d = (fingerprints(tmp_path / name) for name in "abcd")
    assert a == b and len(a | c | d) == 3


def test_a_writer_that_dies_leaves_the_cache_as_it_was():
    store.Store("test").put([(b"kept", b"1")])
    code = """if True:
        import os
        from dgl_textssl.text.store import Store
        def entries():
            yield b"kept", b"2"
            yield from ((b"%d" % n, bytes(100_000)) for n in range(50))  # more than SQLite holds back
            os._exit(9)
        Store("test")._write(entries())
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert list(store.Store("test").get([b"kept", b"0"])) == [(b"kept", b"1")]


def test_a_moved_or_changed_encoder_is_noticed(own_bert, tmp_path, monkeypatch, expected):
    state = open_vectors(f"hf:{own_bert}").state()
    (tmp_path / "elsewhere").mkdir()
    moved = own_bert.rename(tmp_path / "elsewhere" / own_bert.name)
    with pytest.raises(UnavailableError, match="Put that folder back"):
        restore_vectors(*state).lookup(WORDS)
    monkeypatch.chdir(moved.parent)
    assert_close(restore_vectors(*state).lookup(WORDS), expected)
    weights = load_file(moved / "model.safetensors")
    save_file({name: tensor + 1 for name, tensor in weights.items()}, moved / "model.safetensors")
    with pytest.raises(ModelError, match="has changed"):
        restore_vectors(*state).lookup(["new"])


def test_missing_weights_are_never_made_up(own_bert):
    weights = load_file(own_bert / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in weights.items() if name != "encoder.layer.1.output.dense.weight"}
    save_file(kept, own_bert / "model.safetensors", {"format": "pt"})
    with pytest.raises(UnavailableError, match="no weights for"):
        open_vectors(f"hf:{own_bert}").lookup(["oil"])


def test_a_models_own_code_is_never_run(own_bert, tmp_path):
    config = {"model_type": "custom", "hidden_size": 16, "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (own_bert / "config.json").write_text(json.dumps(config))
    (own_bert / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UnavailableError, match="custom code"):
        open_vectors(f"hf:{own_bert}").lookup(["oil"])
    assert not (tmp_path / "ran").exists()


def test_specs(tmp_path):
    assert open_vectors("none") is None
    faults = {"glvoe": "Give 'glove'", "hf:": "neither", "hf:./no/such": "neither"}
    faults |= {tmp_path: "write hf:", f"hf:{tmp_path}": "no config.json"}
    for spec, message in faults.items():
        for call in (check_vectors, open_vectors):
            with pytest.raises(InputError, match=message):
                call(spec)


def test_a_fingerprint_that_would_lead_out_of_the_cache_is_refused():
    state = {"kind": "hub", "name": "a/b", "revision": "1", "fingerprint": "../x", "dim": 4}
    with pytest.raises(ModelError, match="damaged"):
        restore_vectors(state, {})


def test_unsuited(tiny_bert, tmp_path):
    (tmp_path / "v.txt").write_text("oil 1 2\nrose 3 4\n")
    table, encoder = open_vectors(tmp_path / "v.txt"), open_vectors(f"hf:{tiny_bert}")
    for vectors in (table, encoder):
        assert unsuited(vectors, {"oil": 50, "rose": 40, "refinery": 10, "1987": 500}) is None
        assert unsuited(vectors, {}) is None
    assert "only 10%" in unsuited(table, {"oil": 10, "erdöl": 90})
    assert "breaks 90%" in unsuited(encoder, {"oil": 10, "erdöl": 90})
    assert "letters of 90%" in unsuited(encoder, {"oil": 10, "油": 90})
    assert "paraphrase-multilingual-MiniLM-L12-v2" in unsuited(table, {"油": 1})
