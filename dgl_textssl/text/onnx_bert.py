"""BERT's forward pass on ONNX Runtime, for a CPU: the twin of ``bert.py``.

The graph is written here from the weights, so a saved model needs no export, and holds no graph that could do more.
"""

import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

SCALES = ".scales"  # a matrix of int8 has a float for each row, under its own name and this
_FUSED = {"BiasGelu", "MatMulIntegerToFloat", "MultiHeadAttention"}  # ONNX Runtime's own ops
_TYPES = {"float32": 1, "uint8": 2, "int8": 3}
_SESSION_BYTES = 12 << 20  # loading copies a session's weights several times, and each session adds time to a call


def _varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    """One field of a protocol buffer. The ``onnx`` package would write the same, and is as large as the runtime."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


class _Graph:
    """An ONNX graph from one float tensor, ``"input"``, to another. The fields' numbers are those of onnx.proto."""

    def __init__(self) -> None:
        self._fields: list[bytes] = []

    def nbytes(self) -> int:
        return sum(map(len, self._fields))

    def _named(self, value: str | np.ndarray | np.generic) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self._fields)}"
        shape = b"".join(_field(1, size) for size in value.shape)
        tensor = shape + _field(2, _TYPES[value.dtype.name]) + _field(8, name) + _field(9, value.tobytes())
        self._fields.append(_field(5, tensor))
        return name

    def op(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: float | list[int]) -> str:
        """Add a node, and return its output's name."""
        node = b"".join(_field(1, self._named(value)) for value in inputs)
        output = f"value{len(self._fields)}"
        node += _field(2, output) + _field(4, kind) + _field(7, "com.microsoft" if kind in _FUSED else "")
        for name, value in attributes.items():
            if isinstance(value, list):
                typed = _field(20, 7) + b"".join(_field(8, item) for item in value)
            elif isinstance(value, int):
                typed = _field(20, 2) + _field(3, value)
            else:
                typed = _field(20, 1) + _field(2, value)
            node += _field(5, _field(1, name) + typed)
        self._fields.append(_field(1, node))
        return output

    def session(self, output: str) -> Any:
        """Empty the graph into a session. It computes on the caller's thread, as a pool would not survive a fork."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it writes an identifier and reports to its makers
        import onnxruntime

        floats = _field(2, _field(1, _field(1, _TYPES["float32"])))
        ends = _field(11, _field(1, "input") + floats) + _field(12, _field(1, output) + floats)
        opsets = _field(8, _field(2, 17)) + _field(8, _field(1, "com.microsoft") + _field(2, 1))
        model = _field(1, 8) + opsets + _field(7, b"".join([_field(2, "layer"), *self._fields, ends]))
        self._fields.clear()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False  # or each session would keep the memory of its largest batch
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        session.disable_fallback()
        vars(session)["_model_bytes"] = None  # a copy of the weights, which only a fallback would read
        return session


def _products(graph: _Graph, rows: str, weights: Mapping[str, np.ndarray], names: list[str]) -> list[str]:
    """``rows`` times each of the named matrices, without the biases.

    Beside int8 matrices each row is rounded to 8 bits on a scale of its own, so it does not depend on its batch.
    """
    if names[0] + SCALES not in weights:
        return [graph.op("MatMul", rows, weights[name].T.astype(np.float32)) for name in names]
    largest = graph.op("ReduceMax", graph.op("Abs", rows), axes=[-1])  # where it is 0, any codes give a product of 0
    step, zero = np.float32(1 / 127), np.uint8(128)
    codes = graph.op("QuantizeLinear", graph.op("Div", rows, largest), step, zero)
    products = [
        graph.op("MatMulIntegerToFloat", codes, weights[name].T, step, weights[name + SCALES], zero) for name in names
    ]
    return [graph.op("Mul", product, largest) for product in products]


def _layer(
    graph: _Graph, states: str, config: Mapping[str, Any], weights: Mapping[str, np.ndarray], number: int
) -> str:
    prefix, epsilon = f"encoder.layer.{number}", float(config["layer_norm_eps"])

    def vector(name: str) -> np.ndarray:
        return weights[name].astype(np.float32)

    def affine(name: str) -> list[np.ndarray]:
        return [vector(f"{name}.weight"), vector(f"{name}.bias")]

    def added_to(states: str, rows: str, name: str) -> str:
        (product,) = _products(graph, rows, weights, [f"{name}.dense.weight"])
        # ONNX Runtime 1.32 takes several times as long for the one op that fuses these three.
        biased = graph.op("Add", product, vector(f"{name}.dense.bias"))
        summed = graph.op("Add", biased, states)
        return graph.op("LayerNormalization", summed, *affine(f"{name}.LayerNorm"), epsilon=epsilon)

    if number == 0:
        states = graph.op("LayerNormalization", states, *affine("embeddings.LayerNorm"), epsilon=epsilon)
    parts = [f"{prefix}.attention.self.{part}" for part in ("query", "key", "value")]
    projections = _products(graph, states, weights, [f"{part}.weight" for part in parts])
    biases = np.concatenate([vector(f"{part}.bias") for part in parts])
    attended = graph.op("MultiHeadAttention", *projections, biases, num_heads=config["num_attention_heads"])
    states = added_to(states, attended, f"{prefix}.attention.output")
    (wide,) = _products(graph, states, weights, [f"{prefix}.intermediate.dense.weight"])
    wide = graph.op("BiasGelu", wide, vector(f"{prefix}.intermediate.dense.bias"))
    return added_to(states, wide, f"{prefix}.output")


class OnnxBert:
    """Maps piece ids ``[batch, length]``, without padding, to last hidden states ``[batch, length, dim]``."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self._tables = {name: array for name, array in weights.items() if name.startswith("embeddings.")}
        self._types = self._embedded("token_type", slice(1))
        self._positions = self._embedded("position", slice(None))
        self._sessions = []
        graph, states, layers = _Graph(), "input", config["num_hidden_layers"]
        for number in range(layers):
            states = _layer(graph, states, config, weights, number)
            if graph.nbytes() > _SESSION_BYTES or number == layers - 1:
                self._sessions.append(graph.session(states))
                states = "input"

    def _embedded(self, kind: str, ids: np.ndarray | slice) -> np.ndarray:
        name = f"embeddings.{kind}_embeddings.weight"
        rows = self._tables[name][ids].astype(np.float32)
        return rows * self._tables[name + SCALES][ids][..., None] if name + SCALES in self._tables else rows

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        states = self._embedded("word", ids) + self._types + self._positions[: ids.shape[1]]
        for session in self._sessions:
            (states,) = session.run(None, {"input": states})
        return states
