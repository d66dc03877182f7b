import pytest

from bench import job
from bench.runs import peak_megabytes


def test_a_commands_peak_memory_is_its_own():
    _, megabytes, out = job._command("--help")  # which loads no torch, as this process has
    assert b"train" in out and 1 < megabytes < peak_megabytes() / 2


def test_a_failed_command_stops_the_benchmark_with_its_message():
    with pytest.raises(SystemExit, match="nonsense"):
        job._command("nonsense")
