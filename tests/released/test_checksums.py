"""The fixtures are the very bytes that the releases wrote."""

import hashlib
from pathlib import Path

import pytest

from dgl_textssl.classifiers.common.storage import VERSION
from tests.released.release import FIXTURES, SECOND_RELEASE, THIRD_RELEASE

FORMATS = [f"format-{version}" for version in range(1, VERSION + 1)]


@pytest.mark.parametrize("name", [SECOND_RELEASE.name, THIRD_RELEASE.name, *FORMATS])
def test_each_format_has_fixtures_and_none_was_changed_added_or_removed(name):
    folder, lines = FIXTURES.with_name(name), Path(__file__).with_name(f"{name}.sha256").read_text(encoding="utf-8")
    pinned = {name: digest for digest, name in map(str.split, lines.splitlines())}
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    found = {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    assert found and found == pinned
