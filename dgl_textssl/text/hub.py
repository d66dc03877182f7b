"""Finding, downloading and identifying the files of a Hugging Face model."""

import hashlib
import json
import logging
import os
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from .._forks import no_fork
from ..errors import InputError, UnavailableError

WEIGHTS = "model.safetensors"
MODULES = "modules.json"  # sentence-transformers' list of what follows the transformer
STATIC_TABLES = ("embeddings", "embedding.weight")  # as model2vec and sentence-transformers name them

_SHARD_INDEX = "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spiece.model", "spm.model")
_NEEDED = [
    *(WEIGHTS, _SHARD_INDEX, "model-*.safetensors", "config.json"),
    *(*_VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json"),
    *(MODULES, "sentence_bert_config.json", "config_sentence_transformers.json", "[0-9]_*.json", f"[0-9]_*/{WEIGHTS}"),
]
_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def is_folder(name: str) -> bool:
    return bool(name) and os.path.isdir(os.path.expanduser(name))


def check_name(name: str) -> None:
    """Refuse what is neither a whole model's folder nor a possible name on the hub."""
    if is_folder(name):
        if missing := _missing(Path(name).expanduser()):
            raise InputError(f"The folder {name} has no {missing}. Write it with transformers' save_pretrained.")
    elif not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} is neither a folder nor a model's name on the Hugging Face hub, "
            "such as sentence-transformers/all-MiniLM-L6-v2."
        )


def locate(name: str, revision: str | None = None) -> Path:
    """The folder that holds a model. The network is used only if the model is not in the hub's cache."""
    check_name(name)
    if is_folder(name):
        return Path(name).expanduser().resolve()
    with no_fork:  # a model that does not carry its encoder comes here when it first predicts
        from huggingface_hub import snapshot_download, try_to_load_from_cache

    for file in ("config.json", MODULES):
        cached = try_to_load_from_cache(name, file, revision=revision)
        if isinstance(cached, str) and not _missing(folder := Path(cached).parent):
            return folder
    with _downloading(name):
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=_NEEDED))
    if missing := _missing(folder):
        raise UnavailableError(
            f"{name} has no {missing}. Choose another model, or write this one to a folder with save_pretrained."
        )
    return folder


def fetch_modules(name: str, folder: Path) -> None:
    """Add sentence-transformers' files to a cached model, since other programs download models without them."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError, KeyError, TypeError):
        modules = json.loads((folder / MODULES).read_bytes())
        if all((folder / module["path"]).is_dir() or module["type"].endswith("Normalize") for module in modules):
            return
    try:
        if fetch(name, MODULES, folder.name):
            with _downloading(name):
                snapshot_download(name, revision=folder.name, allow_patterns=_NEEDED)
    except UnavailableError:
        warnings.warn(
            f"The hub cannot be reached, and the cached {name} lacks sentence-transformers' settings. "
            "A text's vector is the mean of its states. If the model pools otherwise, train again with a connection.",
            stacklevel=3,
        )


def fetch(repository: str, file: str, revision: str | None = None) -> Path | None:
    """One file in the hub's cache, which is downloaded if need be. None if the repository has no such file."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if (known := try_to_load_from_cache(repository, file, revision=revision)) is not None:
        return Path(known) if isinstance(known, str) else None  # the cache also remembers what does not exist
    with _downloading(repository):
        try:
            return Path(hf_hub_download(repository, file, revision=revision))
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            return None


def static_folder(folder: Path) -> Path | None:
    """Where the table and tokeniser of a static model such as model2vec's are. None for any other model."""
    for place in (folder, folder / "0_StaticEmbedding"):
        with suppress(OSError, SafetensorError), safe_open(place / WEIGHTS, "numpy") as file:
            if set(file.keys()) & set(STATIC_TABLES) and (place / "tokenizer.json").is_file():
                return place
    return None


def fingerprint(folder: Path) -> str:
    """A hash of the files that decide a transformer's output."""
    vocabulary = next(folder / file for file in _VOCABULARIES if (folder / file).is_file())
    digest = hashlib.sha256()
    for path in (folder / "config.json", vocabulary, *weight_files(folder)):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:32]


def normalizer_settings(folder: Path) -> dict[str, bool]:
    """What tokenizer_config.json sets in a BERT normaliser. transformers prefers it to what tokenizer.json says."""
    file = folder / "tokenizer_config.json"
    config = json.loads(file.read_bytes()) if file.is_file() else {}
    if config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):  # these take it as it is
        return {}
    return {ours: config[theirs] for theirs, ours in _NORMALIZER.items() if isinstance(config.get(theirs), bool)}


def weight_files(folder: Path) -> list[Path]:
    if not (folder / WEIGHTS).is_file():
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            shards = json.loads((folder / _SHARD_INDEX).read_bytes())["weight_map"].values()
            return [folder / Path(shard).name for shard in sorted(set(shards))]
    return [folder / WEIGHTS]


def first_line(error: BaseException) -> str:
    """Another library's error, short enough for a message of one line."""
    return textwrap.shorten((str(error).strip() or type(error).__name__).splitlines()[0], 160).rstrip(".")


@contextmanager
def silenced(library: str) -> Iterator[None]:
    """Hide a library's log below errors. The level belongs to the whole process, so threads take turns."""
    with no_fork:
        logger = logging.getLogger(library)
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)


def _missing(folder: Path) -> str | None:
    if static_folder(folder):
        return None
    if not (folder / "config.json").is_file():
        return "config.json"
    if not any((folder / file).is_file() for file in _VOCABULARIES):
        return "tokenizer.json"
    return next((path.name for path in weight_files(folder) if not path.is_file()), None)


@contextmanager
def _downloading(repository: str) -> Iterator[None]:
    """Keep the hub's client quiet, and turn its errors into ours."""
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    with silenced("huggingface_hub"):
        hide_bars = not are_progress_bars_disabled() and "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ
        if hide_bars:
            disable_progress_bars()
        try:
            yield
        except Exception as error:  # the HTTP client's own errors come through too, and the client varies by version
            if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
                raise UnavailableError(
                    f"{repository} is a gated model. Accept its terms on its page on the Hugging Face hub, "
                    "and then log in with `hf auth login` or set HF_TOKEN."
                ) from error
            raise UnavailableError(
                f"Could not download {repository} from the Hugging Face hub ({first_line(error.__cause__ or error)}). "
                "Check the name and the connection. Without a network, use a local copy, or vectors 'none'."
            ) from error
        finally:
            if hide_bars:
                enable_progress_bars()
