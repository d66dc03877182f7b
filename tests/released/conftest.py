"""What a release saved, and the names that it published, must work in every later release.

These tests use only public names and the command line. The release itself wrote the fixtures, and nothing here can
write them again: if a test fails, fix the library.
"""

import shutil

import pytest
from huggingface_hub import constants

from tests.released.release import FIXTURES


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Work offline in a copy of the fixtures, with an empty cache of vectors and tiny stand-ins for hub models."""
    folder = shutil.copytree(FIXTURES, tmp_path / "saved")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return folder
