"""What ``main`` does for every command."""

import errno
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl.cli import inspect, main
from dgl_textssl.cli.common.terminal import format_table, printable
from dgl_textssl.errors import ModelError


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dgl_textssl", "--help"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "predict" in done.stdout
    assert "argparse" in loaded
    assert not loaded & {"torch", "dgl", "sklearn", "nltk", "transformers", "pyarrow", "openpyxl"}


@pytest.mark.parametrize("command", ["train", "audit"])
def test_help_shows_the_common_flags_and_the_rest_on_request(command, capsys):
    def listed(request):
        assert main([command, request]) == 0
        return set(re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.M))

    common, every = listed("--help"), listed("--help-all")
    assert {"--out", "--label-column", "--help-all"} <= common <= every
    assert len(common) <= 14
    assert {"--epochs", "--encoding", "--capture"} <= every - common


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (ModelError("two\n  lines \x1b[2J"), 1, "textssl: error: two lines \\x1b[2J\n"),
        (OSError(errno.ENOSPC, "No space left", "out.csv"), 1, "textssl: error: out.csv: No space left\n"),
        (
            MemoryError(),
            1,
            "textssl: error: out of memory; use fewer or shorter texts, a smaller --batch-size, or --device cpu\n",
        ),
        (ImportError("No dgl"), 1, "textssl: error: No dgl; 'textssl doctor' gives the remedy\n"),
        (KeyboardInterrupt(), 130, "textssl: interrupted\n"),
        (KeyboardInterrupt("pass --resume"), 130, "textssl: interrupted; pass --resume\n"),
        (BrokenPipeError(), 141, ""),
    ],
)
def test_a_failure_is_one_line(monkeypatch, capsys, error, status, line):
    def run(args):
        raise error

    monkeypatch.setattr(inspect, "run", run)
    assert (main(["inspect", "x"]), capsys.readouterr().err) == (status, line)


@pytest.mark.parametrize("argv", [[], ["inspect"], ["inspect", "x", "--\x1b[2J"]])
def test_bad_arguments_are_one_line(capsys, argv):
    assert main(argv) == 2
    assert capsys.readouterr().err[:-1].isprintable()


def test_a_warning_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(inspect, "run", lambda args: warnings.warn("mind\nthis", stacklevel=1))
    before = warnings.showwarning
    assert (main(["inspect", "x"]), capsys.readouterr().err) == (0, "textssl: warning: mind this\n")
    assert warnings.showwarning is before


@given(st.text(st.characters(categories=["Cc", "Cs", "L"])))
def test_printable(text):
    assert printable(text).replace("\n", "").replace("\t", "").isprintable()
    assert printable(text) == text or not text.isprintable()


def test_tables_align_in_any_script():
    assert format_table([["很好", 1], ["e\u0301", 200]]) == "很好    1\ne\u0301     200"
