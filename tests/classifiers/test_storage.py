import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from dgl_textssl import load
from dgl_textssl.classifiers.common import storage
from dgl_textssl.errors import ModelError


def save(path, value, overwrite=True):
    storage.write(path, {"value": value}, {"x": np.full(3, value), "scalar": np.array(value)}, overwrite)


def value(path):
    manifest, arrays = storage.read(path)
    assert arrays["x"].tolist() == [manifest["value"]] * 3 and arrays["scalar"].shape == ()
    return manifest["value"]


def test_only_a_model_is_replaced_and_only_on_request(tmp_path):
    model = tmp_path / "deep" / "model"
    save(model, 1)
    (model / "notes.txt").write_text("mine")
    with pytest.raises(ModelError, match="--overwrite"):
        save(model, 2, overwrite=False)
    save(model, 2)
    assert value(model) == 2 and len(list(model.iterdir())) == 3
    (tmp_path / "model.json").write_text('{"format": "another"}')
    for other in tmp_path, tmp_path / "deep", model / "notes.txt":
        with pytest.raises(ModelError, match="is not a model"):
            save(other, 3)
    with pytest.raises(ModelError, match="Cannot write"):
        save(model / "notes.txt" / "inside", 3)
    assert (model / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("new", [1, 2])
@pytest.mark.parametrize("failing", [0, 1])
def test_a_full_disk_leaves_the_earlier_model_whole(tmp_path, monkeypatch, failing, new):
    save(tmp_path / "model", 1)
    before = sorted(tmp_path.rglob("*"))
    for name in "model", "another":
        calls = iter(range(9))

        def fsync(_, calls=calls):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(ModelError, match="No space left"):
            save(tmp_path / name, new)
    assert value(tmp_path / "model") == 1 and sorted(tmp_path.rglob("*")) == before


def test_writers_take_turns_and_a_reader_always_finds_a_whole_model(tmp_path):
    """Each thread opens the lock for itself, so threads contend as processes do."""
    with ThreadPoolExecutor(3) as pool:
        for attempt in range(10):
            model = tmp_path / str(attempt)
            writers = [pool.submit(lambda n=n, to=model: [save(to, n) for _ in range(3)]) for n in range(3)]
            while wait(writers, timeout=0.001).not_done:
                assert not model.exists() or value(model) in range(3)
            assert all(writer.result() for writer in writers)
            assert value(model) in range(3) and len(os.listdir(model)) == 2
    assert len(os.listdir(tmp_path)) == 10


def test_only_one_of_several_writers_makes_a_new_model(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        errors = [writer.exception() for writer in [pool.submit(save, tmp_path / "m", n, False) for n in range(4)]]
    assert [error is None for error in errors] == [n == value(tmp_path / "m") for n in range(4)]
    assert all("--overwrite" in str(error) for error in errors if error)


def test_a_reader_that_is_overtaken_reads_the_newer_model(tmp_path, monkeypatch):
    save(tmp_path, 1)
    check = storage._checked_manifest

    def overtaken(*arguments):
        monkeypatch.undo()
        save(tmp_path, 2)
        return check(*arguments)

    monkeypatch.setattr(storage, "_checked_manifest", overtaken)
    assert value(tmp_path) == 2


def test_saving_clears_what_a_killed_writer_left_but_no_checkpoint(tmp_path):
    stage = tmp_path / ".model.partial-0123abcd"
    stage.mkdir()
    (stage / "model.json").touch()
    save(tmp_path / "model", 1)
    for name in f".weights-{'0' * 16}.safetensors.partial-0123abcd", ".model.json.partial-0", "textssl.checkpoint":
        (tmp_path / "model" / name).touch()
    save(tmp_path / "model", 2)
    assert sorted(path.name[:7] for path in tmp_path.rglob("*")) == ["model", "model.j", "textssl", "weights"]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda manifest, weights: weights.write_bytes(weights.read_bytes()[:-1]), "truncated"),
        (lambda manifest, weights: weights.write_bytes(weights.read_bytes()[:-1] + b"!"), "altered"),
        (lambda manifest, weights: weights.unlink(), "missing"),
        (lambda manifest, weights: manifest.write_bytes(manifest.read_bytes()[:40]), "truncated"),
        (lambda manifest, weights: edit(manifest, value=5), "altered"),
        (lambda manifest, weights: edit(manifest, format_version=99), "newer"),
        (lambda manifest, weights: manifest.write_text("[]"), "not a dgl_textssl model"),
        (lambda manifest, weights: shutil.rmtree(manifest.parent), "does not exist"),
    ],
)
def test_damage_is_named(tmp_path, harm, message):
    save(tmp_path / "model", 1)
    harm(*sorted((tmp_path / "model").iterdir()))
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "model")


def test_other_spelling_of_the_manifest_is_no_damage(tmp_path):
    save(tmp_path, 1)
    edit(tmp_path / "model.json")
    assert value(tmp_path) == 1


def test_a_private_model_stays_private(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "model.json").chmod(0o600)
    save(tmp_path, 2)
    assert (tmp_path / "model.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", [".gitkeep", ".DS_Store", "lost+found"])
def test_a_folder_with_only_clutter_takes_a_model_and_keeps_the_clutter(tmp_path, name):
    (tmp_path / name).touch()
    save(tmp_path, 1, overwrite=False)
    assert value(tmp_path) == 1 and (tmp_path / name).exists()


@pytest.mark.parametrize(
    ("content", "beside_weights"), [(b"", False), (b"", True), (b'{"for', True), (b"\0" * 9, True)]
)
def test_what_load_calls_a_damaged_model_can_be_replaced(tmp_path, content, beside_weights):
    if beside_weights:
        save(tmp_path, 1)
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ModelError, match="damaged"):
        load(tmp_path)
    with pytest.raises(ModelError, match="--overwrite"):
        save(tmp_path, 2, overwrite=False)
    save(tmp_path, 2)
    assert value(tmp_path) == 2


def test_another_programs_manifest_is_no_model_to_load_or_to_save(tmp_path):
    (tmp_path / "model.json").write_text("// mine\n{}")
    with pytest.raises(ModelError, match="not a dgl_textssl model"):
        load(tmp_path)
    with pytest.raises(ModelError, match="is not a model"):
        save(tmp_path, 1)
