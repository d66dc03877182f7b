"""BERT on ONNX Runtime, held to its twin on torch."""

import os
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st

from dgl_textssl.text import Encoder
from dgl_textssl.text.bert import Bert
from dgl_textssl.text.onnx_bert import SCALES, OnnxBert
from dgl_textssl.text.rows import quantised

PIECES = 40


def random_weights(rng, dim, wide):
    shapes = {f"embeddings.{kind}_embeddings": (PIECES, dim) for kind in ("word", "position", "token_type")}
    shapes["embeddings.LayerNorm"] = (dim,)
    parts = {f"attention.{name}": (dim, dim) for name in ("self.query", "self.key", "self.value", "output.dense")}
    parts |= {"intermediate.dense": (wide, dim), "output.dense": (dim, wide)}
    parts |= {"attention.output.LayerNorm": (dim,), "output.LayerNorm": (dim,)}
    shapes |= {f"encoder.layer.{layer}.{name}": shape for layer in range(3) for name, shape in parts.items()}
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape).astype(np.float32)
        weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[0]).astype(np.float32)
    return weights


def draw_bert(draw, narrowest):
    """A configuration, random weights, and a batch of ids."""
    heads, length = draw(st.integers(1, 3)), draw(st.integers(1, 20))
    dim, wide = heads * draw(st.integers(narrowest, narrowest + 8)), draw(st.integers(narrowest, 70))
    config = {"num_hidden_layers": draw(st.integers(1, 3)), "num_attention_heads": heads}
    config["layer_norm_eps"] = draw(st.sampled_from([1e-12, 1e-2]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    note(f"{config}, {dim} and {wide} features")
    return config, random_weights(rng, dim, wide), rng.integers(0, PIECES, (draw(st.integers(1, 4)), length))


def on_torch(config, weights, ids):
    return Bert(config, {name: torch.tensor(array) for name, array in weights.items()}, "cpu")(
        torch.tensor(ids)
    ).numpy()


@settings(max_examples=15)
@given(st.data(), st.sampled_from([np.float32, np.float16]))
def test_floats_give_the_states_that_torch_does(data, dtype):
    config, weights, ids = draw_bert(data.draw, narrowest=3)
    weights = {name: array.astype(dtype) for name, array in weights.items()}
    np.testing.assert_allclose(OnnxBert(config, weights)(ids), on_torch(config, weights, ids), atol=1e-4)


@settings(max_examples=15)
@given(st.data())
def test_eight_bits_come_close_and_give_a_text_the_same_states_in_any_batch(data):
    config, weights, ids = draw_bert(data.draw, narrowest=16)
    scales = {name: np.abs(array).max(1) / 63 for name, array in weights.items() if array.ndim == 2}
    codes = {name: np.rint(weights[name] / scale[:, None]).astype(np.int8) for name, scale in scales.items()}
    network = OnnxBert(config, weights | codes | {name + SCALES: scale for name, scale in scales.items()})
    expanded = weights | {name: codes[name] * scale[:, None] for name, scale in scales.items()}
    found, expected = network(ids), on_torch(config, expanded, ids)
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
    np.testing.assert_array_equal(np.concatenate([network(row[None]) for row in ids]), found)


@settings(max_examples=10)
@given(st.data())
def test_a_session_for_each_layer_gives_the_same_states(data):
    config, weights, ids = draw_bert(data.draw, narrowest=3)
    with mock.patch("dgl_textssl.text.onnx_bert._SESSION_BYTES", 0):
        apart = OnnxBert(config, weights)
    assert len(apart._sessions) == config["num_hidden_layers"]
    np.testing.assert_array_equal(apart(ids), OnnxBert(config, weights)(ids))


@settings(max_examples=5)
@given(st.data())
def test_rows_of_zeros_stay_finite_in_eight_bits(data):
    config, weights, ids = draw_bert(data.draw, narrowest=16)
    weights |= {name: 0 * array for name, array in weights.items() if name.startswith("embeddings.LayerNorm")}
    for name in [name for name, array in weights.items() if array.ndim == 2]:
        weights[name], weights[name + SCALES] = quantised(weights[name], 63)
    assert np.isfinite(OnnxBert(config, weights)(ids)).all()


def test_the_number_of_threads_changes_nothing(tiny_bert, monkeypatch):
    texts = [" ".join(["oil", "rose", "bank"][: 1 + n % 3] * (1 + n % 7)) + f" {n}" for n in range(60)]
    found = []
    for threads in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        found.append(Encoder(tiny_bert).text_features(texts))
    np.testing.assert_array_equal(*found)

    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)  # as once the main thread has returned
    monkeypatch.setattr(threading.main_thread(), "is_alive", lambda: False)
    np.testing.assert_array_equal(Encoder(tiny_bert).text_features(texts), found[0])


@pytest.mark.parametrize("asked", [None, "true"])
def test_telemetry_is_off_before_the_runtime_is_imported_unless_the_user_has_chosen(asked):
    program = """if True:
        import os, sys
        from dgl_textssl.text.onnx_bert import _Graph
        class Watcher:
            def find_spec(name, path, target):
                if name == "onnxruntime":
                    sys.exit(print(os.environ.get("ORT_DISABLE_TELEMETRY")))
        sys.meta_path.insert(0, Watcher)
        _Graph().session("input")
    """
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment |= {"ORT_DISABLE_TELEMETRY": asked} if asked else {}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == (
        asked or "1"
    )
