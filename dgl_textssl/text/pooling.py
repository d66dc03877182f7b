"""How a transformer's states become a text's vector, according to sentence-transformers' files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from ..errors import UnavailableError
from . import hub
from .rows import unit_length
from .transformer import Arrays, read_weights

# Each mode's name, its flag in older files, and its function of states [batch, pieces, dim] and their positions from 1.
_MODES: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = {
    "cls": ("cls_token", lambda states, _: states[:, 0]),
    "max": ("max_tokens", lambda states, _: states.max(1)),
    "mean": ("mean_tokens", lambda states, _: states.mean(1)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda states, positions: states.sum(1) / len(positions) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda states, positions: positions @ states / positions.sum()),
    "lasttoken": ("lasttoken", lambda states, _: states[:, -1]),
}
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": lambda rows: rows,
    "Tanh": np.tanh,
    "ReLU": lambda rows: rows.clip(0),
}
_NORMALIZE = "Normalize"
# A transformer module's settings that are read here, or that do not bear on a plain ``encode``.
_HANDLED = ("max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length")
# Any other setting must be empty or have this value.
_ASSUMED = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_WIRING = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}  # of a later module


def _require(assumed: dict[str, Any], settings: dict[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if settings.get(name) and settings[name] != assumed.get(name):
            raise ValueError(f"its {name} is {settings[name]!r}, which is not supported")


@dataclass(frozen=True)
class Pooling:
    """The defaults serve a model without such files.

    ``steps`` follow the pooling. Each is ``"Normalize"`` or the activation of a dense layer, whose parameters are
    ``arrays["I.weight"]`` and ``arrays["I.bias"]`` for step I. Then the first ``width`` features are kept.
    """

    longest: int | None = None
    lower_case: bool = False
    prompt: str = ""
    include_prompt: bool = True
    modes: Sequence[str] = ("mean",)
    steps: Sequence[str] = ()
    arrays: Arrays = field(default_factory=dict)
    width: int | None = None

    @classmethod
    def read(cls, folder: Path, name: str, version: int) -> Pooling:
        if not (folder / hub.MODULES).is_file():
            return cls()
        try:
            return cls._read(folder, version)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
            raise UnavailableError(
                f"Cannot follow the sentence-transformers settings of {name} ({hub.first_line(error)}). "
                f"Choose another encoder, or use a copy without {hub.MODULES}, whose states are simply averaged."
            ) from error

    @classmethod
    def _read(cls, folder: Path, version: int) -> Pooling:
        def optional(file: str | Path) -> dict[str, Any]:
            return json.loads((folder / file).read_bytes()) if (folder / file).is_file() else {}

        pooling: dict[str, Any] = {}
        steps: list[str] = []
        arrays: Arrays = {}
        for module in json.loads((folder / hub.MODULES).read_bytes()):
            kind = module["type"].rpartition(".")[2]
            place = folder / module["path"]
            if kind in ("Dense", _NORMALIZE) and version > 3:
                _require(_WIRING, optional(Path(module["path"], "config.json")), _WIRING)
            if kind == "Pooling":
                pooling = json.loads((place / "config.json").read_bytes())
            elif kind == "Dense":
                config = json.loads((place / "config.json").read_bytes())
                weights = read_weights(place / hub.WEIGHTS)
                activation = config["activation_function"].rpartition(".")[2]
                if activation not in _ACTIVATIONS or config.get("use_residual"):
                    raise ValueError(f"the dense layer {module['path']} is of a kind that is not supported")
                weight = weights["linear.weight"].astype(np.float32)
                bias = weights.get("linear.bias", np.zeros(len(weight))).astype(np.float32)
                arrays |= {f"{len(steps)}.weight": weight, f"{len(steps)}.bias": bias}
                steps.append(activation)
            elif kind == _NORMALIZE:
                steps.append(kind)
            elif kind != "Transformer":
                raise ValueError(f"its module {kind} is not supported")

        flagged = [mode for mode, (flag, _) in _MODES.items() if pooling.get(f"pooling_mode_{flag}")]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        if unknown := set(modes) - set(_MODES):
            raise ValueError(f"its pooling mode {min(unknown)} is not supported")
        own = optional("sentence_bert_config.json")
        if version > 3:
            _require(_ASSUMED, own, [name for name in own if name not in _HANDLED])
        general = optional("config_sentence_transformers.json")
        longest = own.get("max_seq_length") or optional("tokenizer_config.json").get("model_max_length")
        prompts = {"query": "", "document": ""} | (general.get("prompts") or {})  # every model has these two
        prompt = prompts[general["default_prompt_name"]] if general.get("default_prompt_name") else ""
        width = general.get("truncate_dim") if version > 2 else None
        if width is not None and not (isinstance(width, int) and width > 0):
            raise ValueError(f"its truncate_dim is {width!r}, and not a positive whole number")
        return cls(
            longest=longest and min(int(longest), 1 << 20),
            lower_case=bool(own.get("do_lower_case")),
            prompt=prompt or "",
            include_prompt=pooling.get("include_prompt", True),
            modes=modes,
            steps=steps,
            arrays=arrays,
            width=width,
        )

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """The fields that are JSON, and the dense layers' arrays."""
        return {name: value for name, value in vars(self).items() if name != "arrays"}, self.arrays

    def pool(self, states: np.ndarray, skipped: int = 0) -> np.ndarray:
        """``[batch, len(modes) * dim]`` from ``[batch, pieces, dim]``, without the first ``skipped`` pieces."""
        positions = np.arange(skipped, states.shape[1], dtype=np.float32) + 1
        return np.hstack([_MODES[mode][1](states[:, skipped:], positions) for mode in self.modes])

    def weights(self, pieces: int, skipped: int = 0) -> np.ndarray:
        """``[modes, pieces]``: each piece's share in each mode's result, for tuning. The maximum counts as a mean."""
        weights = self.pool(np.eye(pieces, dtype=np.float32)[None], skipped).reshape(len(self.modes), pieces)
        return weights / weights.sum(1, keepdims=True)

    def project(self, rows: np.ndarray) -> np.ndarray:
        """Pooled rows after the steps, at length 1."""
        for index, step in enumerate(self.steps):
            if step == _NORMALIZE:
                rows = unit_length(rows)
            else:
                rows = _ACTIVATIONS[step](rows @ self.arrays[f"{index}.weight"].T + self.arrays[f"{index}.bias"])
        return unit_length(rows[:, : self.width])
