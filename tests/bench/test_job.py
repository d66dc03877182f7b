import re

import pytest

from bench import job, phases, records
from bench.runs import peak_megabytes


def test_a_commands_peak_memory_is_its_own():
    _, megabytes, out = job._command("--help")  # which loads no torch, as this process has
    assert b"train" in out and 1 < megabytes < peak_megabytes() / 2


def test_a_failed_command_stops_the_benchmark_with_its_message():
    with pytest.raises(SystemExit, match="nonsense"):
        job._command("nonsense")


def test_a_folder_that_is_no_checkout_is_not_timed_as_one(tmp_path):
    with pytest.raises(SystemExit, match=r"no checkout|No module named"):
        job.by_phase(tmp_path, tmp_path / "model", "r8")


def test_each_phase_names_files_and_functions_that_exist():
    files = list(records.ROOT.glob("dgl_textssl/**/*.py"))
    names = {file.name for file in files}.union(*(re.findall(r"def (\w+)", file.read_text("utf-8")) for file in files))
    assert {mark for marks in phases.PHASES.values() for mark in marks} <= names


def test_the_table_compares_all_but_the_steps():
    run = {"seconds": 5, "megabytes": 1, "accuracy": 0.9, "rivals": {"a": 0.5, "b": 0.8}, "phases": {"Steps": 3}}
    other = run | {"commit": "abc", "seconds": 12, "phases": {"Steps": 4, "Rivals": 6}}
    table = job.run_table({"rows": [run | {"title": "x", "against": other, "two_at_once": 9}]})
    for part in "| Rivals | - (6.0) |", "| All but the steps | 2.0 (8.0) |", "| 0.25x |", "80.0% (80.0%)", "take 1.80x":
        assert part in table
