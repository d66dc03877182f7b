"""A frozen transformer that is loaded only when something has to be computed."""

from __future__ import annotations

import copy
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._devices import prediction_device
from .._files import without_folder
from .._forks import cached_property, no_fork
from .._install import needing_full
from .._threads import in_threads
from ..errors import InputError, ModelError, UnavailableError
from . import hub
from .onnx_bert import SCALES, OnnxBert
from .pieces import PieceTokenizer
from .rows import quantised
from .words import TEXT_VERSION

Arrays = dict[str, np.ndarray]

_CPU_BATCH_PIECES = 256
_GPU_BATCH_PIECES = 16384
_LEVELS = 63  # of a compact layer's weights, either side of 0. With more, AVX2's 8-bit products would overflow.
_LONGEST_WINDOW = 256  # sentence encoders are seldom trained on more, whatever their tables of positions hold
_HEADS = re.compile(r"(?:^|\.)pooler\.|^(?:cls|lm_head)\.")
_DECODER = re.compile(r"(?:^|\.)decoder\.")


class Contents(NamedTuple):
    """All that running a transformer takes."""

    config: dict[str, Any]
    tokenizer: PieceTokenizer
    weights: Arrays


@dataclass(eq=False, repr=False)
class Transformer:
    """A model from the hub or a folder, known by the hash of its files.

    If it is ``carried``, its state and its pickles hold its contents. Otherwise they hold only its name and hash,
    and the files are looked for when something must be encoded. ``normalizer`` overrides the tokeniser's file.
    """

    name: str
    revision: str | None
    fingerprint: str
    dim: int
    device: str = "cpu"
    contents: Contents | None = None
    normalizer: dict[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.carried = self.contents is not None

    @classmethod
    def open(cls, name: str, device: str = "cpu", carried: bool = False, version: int = TEXT_VERSION) -> Transformer:
        """Find or download a model, without loading it."""
        folder = hub.locate(name)
        if hub.static_folder(folder):
            raise InputError(f"{name} is a table of static vectors. Keep it for the vectors, and name another encoder.")
        try:
            config = json.loads((folder / "config.json").read_bytes())
            dim = next(int(config[key]) for key in ("hidden_size", "dim", "d_model", "n_embd") if key in config)
            fingerprint = hub.fingerprint(folder)
            normalizer = hub.normalizer_settings(folder) if version > 2 else {}
        except (OSError, ValueError, TypeError, AttributeError, StopIteration) as error:
            raise InputError(f"{name} is damaged, or is not a text encoder. Check the files in {folder}.") from error
        name, revision = (str(folder), None) if hub.is_folder(name) else (name, folder.name)
        model = cls(name, revision, fingerprint, dim, device, normalizer=normalizer)
        model.folder = folder
        model.carried = carried
        return model

    @property
    def identity(self) -> str:
        """A hash of all that decides its output."""
        return content_hash([self.fingerprint, self.normalizer], {})

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """The arguments of :meth:`restore`."""
        state = {name: getattr(self, name) for name in ("name", "revision", "fingerprint", "dim", "normalizer")}
        if not self.carried:
            return state, {}
        state["name"] = without_folder(self.name)
        state["config"] = {name: value for name, value in self.config.items() if name != "_name_or_path"}
        arrays = {f"weights/{name}": array for name, array in self._stored().items()}
        return state, arrays | {"tokenizer": self.tokenizer.packed}

    @classmethod
    def restore(cls, state: Mapping[str, Any], arrays: Mapping[str, np.ndarray], device: str = "cpu") -> Transformer:
        """The device ``"auto"`` is the CPU wherever ONNX Runtime runs the model, and otherwise a GPU if one works."""
        if device == "auto":
            device = "cpu" if _is_plain_bert(state.get("config", {})) else prediction_device(device, "This model")
        contents = None
        if "config" in state:
            weights = {name.removeprefix("weights/"): arrays[name] for name in arrays if name.startswith("weights/")}
            contents = Contents(state["config"], PieceTokenizer(arrays["tokenizer"]), weights)
        match state:
            case {"name": str(name), "revision": str() | None as revision, "fingerprint": str(mark), "dim": int(dim)}:
                # The revision and the fingerprint become parts of paths.
                if dim > 0 and re.fullmatch("[0-9a-f]{32}", mark) and re.fullmatch(r"\w*", revision or ""):
                    return cls(name, revision, mark, dim, device, contents, state.get("normalizer") or {})
        raise ModelError("The model's record of its encoder is damaged. Copy the model again, or train it again.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformer.restore, (*self.state(), self.device)

    @cached_property
    def folder(self) -> Path:
        """Where the files are, once they are known to be the same as at training."""
        if self.revision is None:
            nearby = Path(self.name).name
            found = next(filter(os.path.isdir, (self.name, nearby)), None)
            if found is None:
                raise UnavailableError(
                    f"The model needs the encoder that was in {self.name}. "
                    f"Put that folder back, or put it in the current folder as {nearby}."
                )
            folder = hub.locate(found)
        else:
            try:
                folder = hub.locate(self.name, self.revision)
            except UnavailableError:
                folder = hub.locate(self.name)  # a cache or a mirror may have the same files under another revision
        if hub.static_folder(folder) or hub.fingerprint(folder) != self.fingerprint:
            raise ModelError(
                f"The encoder {self.name} has changed since the model was trained. "
                "Put the earlier one back, or train again."
            )
        return folder

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.contents.config if self.contents else json.loads((self.folder / "config.json").read_bytes())

    @cached_property
    def tokenizer(self) -> PieceTokenizer:
        if self.contents:
            return self.contents.tokenizer
        file = self.folder / "tokenizer.json"
        with self._loading():
            if file.is_file():
                return PieceTokenizer.from_json(_with_normalizer(file.read_text(encoding="utf-8"), self.normalizer))
            with _transformers() as transformers:
                converted = transformers.AutoTokenizer.from_pretrained(
                    self.folder, local_files_only=True, trust_remote_code=False
                )
            return PieceTokenizer.from_json(converted.backend_tokenizer.to_str())

    def _stored(self) -> Arrays:
        """Without the heads and the decoder, which are never run."""
        if self.contents:
            return self.contents.weights
        files = hub.weight_files(self.folder)
        with self._loading():
            return {name: array for file in files for name, array in read_weights(file).items() if self._is_used(name)}

    def _weights(self) -> Arrays:
        """All as floats."""
        weights = dict(self._stored())
        for name in [name for name in weights if name + SCALES in weights]:
            weights[name] = weights[name] * weights.pop(name + SCALES)[:, None]
        return weights

    def compact(self) -> Transformer:
        """A carried copy of a quarter of the size, whose matrices have a byte a number.

        A plain BERT's copy is on the CPU, where it will be served: only ONNX Runtime rounds the activations too.
        """
        weights = self._weights()
        for name, array in list(weights.items()):
            if array.ndim == 2 and array.dtype.kind == "f":
                weights[name], weights[name + SCALES] = quantised(array, 127 if "embeddings" in name else _LEVELS)
        fingerprint = content_hash([self.fingerprint, _LEVELS], {})
        contents = Contents(self.config, self.tokenizer, weights)
        device = "cpu" if _is_plain_bert(self.config) else self.device
        return replace(self, fingerprint=fingerprint, device=device, contents=contents)

    def _is_used(self, name: str) -> bool:
        return not (_HEADS.search(name) or (self.config.get("is_encoder_decoder") and _DECODER.search(name)))

    def module(self) -> Any:
        """A new copy of the model as transformers builds it: float32, on the CPU and in eval mode. For fine-tuning.

        Its attention is plain products. In half precision torch's fused attention picks cuDNN, which plans anew for
        each shape, and the only switch for that is shared by all threads. Frozen encoders run in float32.
        """
        return copy.deepcopy(self._transformers_model(self._weights(), attn_implementation="eager"))

    def tuned(self, module: Any) -> Transformer:
        """A carried transformer with the present weights of ``module``, which came from :meth:`module`."""
        prefix = "encoder." if self.config.get("is_encoder_decoder") else ""
        weights = {
            prefix + name: _to_numpy(tensor.detach().cpu().clone())
            for name, tensor in module.state_dict().items()
            if self._is_used(name)
        }
        if prefix:  # the whole model calls the encoder's table "shared"
            weights["shared.weight"] = weights.pop("encoder.embed_tokens.weight")
        fingerprint = content_hash(self.fingerprint, weights)
        return replace(self, fingerprint=fingerprint, contents=Contents(self.config, self.tokenizer, weights))

    def _transformers_model(self, weights: Arrays, **options: Any) -> Any:
        import torch

        with self._loading(), _transformers() as transformers, torch.random.fork_rng(devices=[]):
            if problem := transformers_problem():
                raise UnavailableError(problem)
            # With the type that the model was published in, transformers would round tuned weights to it.
            settings = {name: value for name, value in self.config.items() if name not in ("dtype", "torch_dtype")}
            config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(copy.deepcopy(settings))
            network, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                None, config=config, state_dict=_to_torch(weights), output_loading_info=True, **options
            )
            # transformers fills in missing weights at random.
            if missing := sorted(filter(self._is_used, report["missing_keys"])):
                raise ValueError(f"it has no weights for {missing[0]}")
        return (network.get_encoder() if config.is_encoder_decoder else network).float().eval()

    @cached_property
    def _network(self) -> Callable[[np.ndarray], np.ndarray]:
        """From piece ids to last hidden states."""
        if self.device == "cpu" and _is_plain_bert(self.config):
            stored = self._stored()
            with no_fork, self._loading(), suppress(KeyError):  # older names, which transformers knows
                return OnnxBert(self.config, _without_prefix(stored))
        return self._torch_network()

    def _torch_network(self) -> Callable[[np.ndarray], np.ndarray]:
        with no_fork, self._loading():
            import torch

            from .._torch_state import explaining_gpu_memory, inference
            from .bert import Bert

        try:
            torch.empty(0, device=self.device)
        except (RuntimeError, AssertionError) as error:
            raise UnavailableError(
                f"Cannot use device {self.device!r} ({hub.first_line(error)}). Use 'cpu'."
            ) from error
        weights = self._weights()
        model: Any = None
        with explaining_gpu_memory():
            if _is_plain_bert(self.config):
                with suppress(KeyError):
                    model = Bert(self.config, _to_torch(_without_prefix(weights)), self.device)
            if model is None:
                model = self._transformers_model(weights).to(self.device)

        def network(pieces: np.ndarray) -> np.ndarray:
            ids = torch.tensor(pieces, device=self.device)
            with inference(self.device):  # what is cached must not depend on the caller's autocast
                if isinstance(model, Bert):
                    states = model(ids)
                else:
                    states = model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
            return states.cpu().numpy()

        return network

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with needing_full(f"The encoder {self.name}"):
                yield
        except UnavailableError:
            raise
        except ImportError as error:
            raise UnavailableError(
                f"The encoder {self.name} needs a package that does not import ({hub.first_line(error)}). "
                "Install it, or run `textssl doctor`."
            ) from error
        except Exception as error:  # tokenizers and safetensors raise plain Exception
            raise UnavailableError(
                f"Could not load the encoder {self.name} ({hub.first_line(error)}). "
                "Download it again, or choose one that transformers runs without custom code."
            ) from error

    def window(self, longest: int | None = None) -> int:
        """The most pieces of text in one pass of at most ``longest`` pieces, the special ones included."""
        positions = self.config.get("max_position_embeddings") or self.config.get("n_positions") or 512
        if longest is None or self.config.get("model_type") != "bert":
            positions -= 2  # RoBERTa and MPNet count their positions from 2
        return min(positions, longest or _LONGEST_WINDOW) - sum(map(len, self.tokenizer.frame))

    def run(self, sequences: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Batches of indices into ``sequences``, with their last hidden states, special pieces included.

        A batch holds sequences of one length, so nothing is padded.
        """
        before, after = self.tokenizer.frame
        by_length = defaultdict(list)
        for index, sequence in enumerate(sequences):
            by_length[len(before) + len(sequence) + len(after)].append(index)
        by_length.pop(0, None)
        batches = []
        for length, indices in sorted(by_length.items()):
            size = max(1, (_CPU_BATCH_PIECES if self.device == "cpu" else _GPU_BATCH_PIECES) // length)
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]
        if not batches:
            return
        network = self._network

        def encode(batch: list[int]) -> tuple[list[int], np.ndarray]:
            return batch, network(np.array([[*before, *sequences[index], *after] for index in batch]))

        yield from (in_threads if isinstance(network, OnnxBert) else map)(encode, batches)  # torch has its own threads


def _is_plain_bert(config: Mapping[str, Any]) -> bool:
    kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute")
    unusual = any(config.get(key) for key in ("is_decoder", "auto_map", "quantization_config"))
    return kind == ("bert", "gelu", "absolute") and not unusual


def _without_prefix(weights: Arrays) -> Arrays:
    return {name.removeprefix("bert."): array for name, array in weights.items()}


def _with_normalizer(text: str, settings: dict[str, bool]) -> str:
    """A tokenizer.json with these settings in its normaliser, if that is BERT's."""
    if not settings:
        return text
    spec = json.loads(text)
    if (spec.get("normalizer") or {}).get("type") != "BertNormalizer":
        return text
    spec["normalizer"] |= settings
    return json.dumps(spec, ensure_ascii=False)


def content_hash(state: Any, arrays: Arrays) -> str:
    """A hash of JSON values and arrays."""
    shapes = {name: array.shape for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([state, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:32]


def read_weights(file: Path) -> Arrays:
    """The arrays of a safetensors file, which is not left mapped. torch reads it, because NumPy has no bfloat16."""
    with no_fork:
        from safetensors.torch import load_file

    return {name: _to_numpy(tensor).copy() for name, tensor in load_file(file).items()}


def _to_numpy(tensor: Any) -> np.ndarray:
    import torch

    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _to_torch(weights: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(np.require(array, requirements="W")) for name, array in weights.items()}


def transformers_problem() -> str | None:
    """None if transformers can run a model, else the cause and the remedy. pip is not told which torch it needs."""
    import torch

    with _transformers() as transformers:
        if transformers.is_torch_available():
            return None
    return (
        f"transformers {transformers.__version__} does not work with torch {torch.__version__}, "
        "so only BERT encoders run. Run: pip install 'transformers<5'"
    )


@contextmanager
def _transformers() -> Iterator[Any]:
    """The transformers package, silent for a while."""
    with no_fork:
        import transformers
        from transformers.utils import logging as output

    with hub.silenced("transformers"):
        bars = output.is_progress_bar_enabled()
        output.disable_progress_bar()
        try:
            yield transformers
        finally:
            if bars:
                output.enable_progress_bar()
