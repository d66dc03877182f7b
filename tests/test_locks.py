import errno
import os
import subprocess
import sys

import pytest

from dgl_textssl._files import write_atomically
from dgl_textssl.errors import UnavailableError

COUNT = """
import pathlib, sys, time
from dgl_textssl._files import locked
from dgl_textssl.errors import UnavailableError
path, done = pathlib.Path(sys.argv[1]), 0
print(flush=True)
sys.stdin.read()
while done < 40:
    try:
        with locked(path, wait=0):
            path.write_text(str(int(path.read_text()) + 1))
        done += 1
    except UnavailableError:
        time.sleep(0.0001)
"""


def test_writers_take_turns(tmp_path):
    path = tmp_path / "count"
    path.write_text("0")
    command = [sys.executable, "-c", COUNT, path]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0, 0, 0]
    assert path.read_text() == "120"


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_locks_is_named_and_nothing_is_lost(number, tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(number, os.strerror(number))

    path = tmp_path / "labels.csv"
    path.write_text("old")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.raises(UnavailableError, match=r"labels\.csv.*no working locks.*local disk"):
        write_atomically(path, b"new")
    assert path.read_text() == "old"
