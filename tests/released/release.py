"""Reading the fixtures, and running the command as ``python -m dgl_textssl`` does."""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "format-1"
SECOND_RELEASE = FIXTURES.with_name("release-4437619")
THIRD_RELEASE = FIXTURES.with_name("release-0983ad4")


def recorded(name):
    return json.loads((FIXTURES / name).read_text(encoding="utf-8"))


def folders(parent):
    return sorted(path.name for path in (FIXTURES / parent).iterdir() if path.is_dir())


def textssl(*arguments):
    """The command's exit status."""
    with mock.patch.object(sys, "argv", ["textssl", *arguments]):
        try:
            runpy.run_module("dgl_textssl", run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0
    return 0
