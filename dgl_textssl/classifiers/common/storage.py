"""The saved format: a folder with ``model.json`` and the safetensors file that it names."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ... import __version__
from ..._files import PARTIAL, check_writable, locked, partial_name, write_atomically
from ...errors import ModelError

FORMAT = "dgl_textssl model"
VERSION = 4
MANIFEST = "model.json"
INNER_CHECKPOINT = "textssl.checkpoint"
Arrays = dict[str, np.ndarray]
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.safetensors")


def nested(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of :func:`nested`."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def _checksum(manifest: Mapping[str, Any]) -> str:
    """A hash of the parsed manifest, so that changed line ends or indentation do no harm."""
    content = {name: value for name, value in manifest.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def check_target(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Raise unless a model may be saved at ``path``, and can be."""
    folder = Path(path)
    # The folder is listed before is_model, so that a model which another process saves meanwhile is known as one.
    taken = os.path.lexists(folder) and not (folder.is_dir() and all(map(_is_clutter, folder.iterdir())))
    if is_model(folder):
        if not overwrite:
            raise ModelError(f"{folder} already holds a model. Choose another path, or replace it with --overwrite.")
    elif taken:
        raise ModelError(f"{folder} exists and is not a model, so it is left alone. Choose another path.")
    check_writable(next(parent for parent in (folder, *folder.absolute().parents) if parent.exists()))


def is_model(folder: Path) -> bool:
    """Whether ``folder`` holds a model of ours, whole or damaged. Loading and saving both go by this."""
    try:
        content = (folder / MANIFEST).read_bytes()
        manifest = json.loads(content)
    except OSError:
        return False
    except (ValueError, RecursionError):
        return not content or FORMAT.encode() in content or any(map(_WEIGHTS.fullmatch, os.listdir(folder)))
    return isinstance(manifest, dict) and manifest.get("format") == FORMAT


def _is_clutter(file: Path) -> bool:
    """What tools, file systems and killed runs leave in a folder that its user thinks empty."""
    known = file.name in (INNER_CHECKPOINT, "lost+found", "Thumbs.db", "desktop.ini")
    return known or file.name.startswith(".") or bool(_WEIGHTS.fullmatch(file.name))


def checkpoint_for(folder: Path) -> Path:
    """Beside the model's folder, or inside it if its parent is read-only, as that of a container's mount is."""
    if folder.is_dir() and not os.access(folder.parent, os.W_OK):
        return folder / INNER_CHECKPOINT
    return folder.parent / f"{folder.name}.checkpoint"


def write(path: str | os.PathLike[str], state: Mapping[str, Any], arrays: Arrays, overwrite: bool) -> None:
    """Save atomically: the weights go under a new name, and replacing the manifest is the one step that commits."""
    check_target(path, overwrite)
    folder = Path(path)
    weights = safetensors.numpy.save({name: np.require(array, requirements="C") for name, array in arrays.items()})
    digest = hashlib.sha256(weights).hexdigest()
    manifest = {"format": FORMAT, "format_version": VERSION, "library_version": __version__, "weights": digest, **state}
    manifest["checksum"] = _checksum(manifest)
    try:
        if not folder.exists() and _create(folder, manifest, weights):
            return
        with locked(folder / MANIFEST):
            check_target(folder, overwrite)
            _commit(folder, manifest, weights)
    except OSError as error:
        raise ModelError(
            f"Cannot save in {folder}: {error.strerror}. Free some space or choose another path."
        ) from error


def _create(folder: Path, manifest: Mapping[str, Any], weights: bytes) -> bool:
    """Make the folder appear complete, unless another writer made it first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if folder.exists():
            return False
        stage = partial_name(folder)
        try:
            stage.mkdir()
            _commit(stage, manifest, weights)
            stage.rename(folder)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    return True


def _commit(folder: Path, manifest: Mapping[str, Any], weights: bytes) -> None:
    """Write both files, and remove all other weights. No other writer may be at work in ``folder``."""
    file = folder / _weights_name(manifest["weights"])
    fresh = not file.exists()
    earlier = [*folder.glob(MANIFEST), *folder.glob("weights-*.safetensors")]
    try:
        write_atomically(file, weights, min((each.stat().st_mode for each in earlier), default=0o666))
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    except OSError:
        if fresh:
            file.unlink(missing_ok=True)
        raise
    for other in folder.iterdir():
        if other != file and _WEIGHTS.fullmatch(other.name.removeprefix(".").partition(PARTIAL)[0]):
            other.unlink(missing_ok=True)


def _weights_name(digest: str) -> str:
    return f"weights-{digest[:16]}.safetensors"


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Arrays]:
    """The manifest and the arrays, once both are seen to be whole. It takes no lock, and so writes nothing."""
    folder = Path(path)
    if not (folder / MANIFEST).is_file():
        cause = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise ModelError(f"{folder} is not a model: {cause}. Give the folder that `textssl train --out` wrote.")
    while True:
        with open(folder / MANIFEST, "rb") as file:
            manifest = _checked_manifest(folder, file.read())
            name = _weights_name(manifest["weights"])
            try:
                # A mapped file that someone wrote into would change the model, or end the process with SIGBUS.
                content = np.fromfile(folder / name, np.uint8)
                if hashlib.sha256(content.data).hexdigest() != manifest["weights"]:
                    raise _damaged(folder, f"{name} is truncated or was altered")
                return manifest, _arrays_in(content)
            except FileNotFoundError:  # a writer may have put a newer model in its place, which is then read
                if os.path.samestat(os.fstat(file.fileno()), os.stat(folder / MANIFEST)):
                    raise _damaged(folder, f"{name} is missing") from None


def _arrays_in(content: np.ndarray) -> Arrays:
    """The arrays of a safetensors file, as views of its bytes. Its library would copy them."""
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    data, arrays = content[start:], {}
    for name, entry in json.loads(content[8:start].tobytes()).items():
        kind = entry["dtype"]  # BOOL, or a letter and the number of bits
        dtype = "?" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        arrays[name] = data[slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"])
    return arrays


def _damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"The model in {folder} is damaged: {cause}. Copy it again, or train it again.")


def _checked_manifest(folder: Path, content: bytes) -> dict[str, Any]:
    try:
        manifest = json.loads(content)
    except (ValueError, RecursionError) as error:
        if is_model(folder):
            raise _damaged(folder, f"{MANIFEST} is truncated or is not JSON") from error
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelError(f"{folder} is not a dgl_textssl model. Give the folder that `textssl train --out` wrote.")
    version = manifest.get("format_version")
    if isinstance(version, int) and version > VERSION:
        raise ModelError(
            f"The model in {folder} has format {version}, newer than this release's {VERSION}. Upgrade dgl_textssl."
        )
    name = _weights_name(str(manifest.get("weights")))
    if manifest.get("checksum") != _checksum(manifest) or not _WEIGHTS.fullmatch(name):
        raise _damaged(folder, f"{MANIFEST} was altered")
    return manifest
