"""BERT's forward pass (Devlin et al., 2019) on torch, for inference.

Importing transformers' BERT takes seconds, longer than all the rest of a prediction. So on a GPU a plain BERT runs
here, and on a CPU in ``onnx_bert.py``.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LAYER_PARTS = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_EMBEDDINGS = ("word_embeddings", "position_embeddings", "token_type_embeddings")


class Bert:
    """Maps piece ids ``[batch, length]``, without padding, to last hidden states ``[batch, length, dim]``."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor], device: str) -> None:
        def take(name: str) -> Tensor:
            return weights[name].to(device, torch.float32)

        def affine(name: str) -> tuple[Tensor, Tensor]:
            return take(f"{name}.weight"), take(f"{name}.bias")

        self._heads = config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._words, self._positions, self._types = (take(f"embeddings.{name}.weight") for name in _EMBEDDINGS)
        self._input_norm = affine("embeddings.LayerNorm")
        self._layers = [
            [affine(f"encoder.layer.{layer}.{part}") for part in _LAYER_PARTS]
            for layer in range(config["num_hidden_layers"])
        ]

    def __call__(self, ids: Tensor) -> Tensor:
        batch, length = ids.shape
        states = self._norm(self._words[ids] + self._types[0] + self._positions[:length], self._input_norm)
        for *projections, mix, attention_norm, widen, narrow, output_norm in self._layers:
            query, key, value = (
                functional.linear(states, *projection).view(batch, length, self._heads, -1).transpose(1, 2)
                for projection in projections
            )
            attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
            states = self._norm(functional.linear(attended, *mix).add_(states), attention_norm)
            hidden = functional.gelu(functional.linear(states, *widen))
            states = self._norm(functional.linear(hidden, *narrow).add_(states), output_norm)
        return states

    def _norm(self, states: Tensor, affine: tuple[Tensor, Tensor]) -> Tensor:
        return functional.layer_norm(states, states.shape[-1:], *affine, self._epsilon)
