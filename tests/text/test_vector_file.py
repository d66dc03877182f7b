import bz2
import gzip
import io
import lzma
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl.errors import InputError, LimitError
from dgl_textssl.text import check_vectors, open_vectors, restore_vectors, store, vector_file

PLAIN = "oil 1 2 3\ncafé -0.5 1e-1 0\n2020 4 5 6\n"
WORDS = ["oil", "café", "2020", "absent"]
VALUES = np.array([[1, 2, 3], [-0.5, 0.1, 0], [4, 5, 6], [0, 0, 0]], np.float16).astype(np.float32)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "vectors.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


FORMS = {
    "glove": PLAIN,
    "word2vec": "3 3\n" + PLAIN.replace("\n", " \n"),
    "cut by head": "2000000 3\n" + PLAIN,
    "bom and header": "\ufeff3 3\n" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(" ", "\t"),
    "aligned": PLAIN.replace(" ", "   "),
    "indented": "".join("  " + line for line in PLAIN.splitlines(keepends=True)),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n").rstrip(),
    "cased": "OIL 9 9 9\n" + PLAIN.replace("café", "Cafe\u0301") + "CAFÉ 9 9 9\noil 8 8 8\n",
    "odd words": ". . . 7 7 7\nroute 66 7 7 7\n\xa0 7 7 7\n 7 7 7\na\x85b 7 7 7\n# 7 7 7\n" + PLAIN,
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "zip": zipped(vectors=PLAIN),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(write, form):
    path = write(FORMS[form])
    check_vectors(path)
    vectors = open_vectors(path)
    for copy in (vectors, restore_vectors(*vectors.state())):
        assert (copy.dim, copy.lookup(WORDS).dtype) == (3, np.float32)
        np.testing.assert_array_equal(copy.lookup(WORDS), VALUES)


FAULTS = {
    "empty": ("", "is empty"),
    "header alone": ("3 300\n", "holds no vectors"),
    "prose": ("label,text\n", "Line 1 .* does not end in numbers"),
    "short": (PLAIN + "gas 1 2\n", "Line 4 .* has 2 numbers"),
    "long": (PLAIN + "gas 0.1 0.2 0.3 0.4\n", "Line 4 .* has 4 numbers"),
    "wrong header": ("3 4\n" + PLAIN, "Line 2 .* has 3 numbers"),
    "nan": (PLAIN + "gas 1 nan 2\n", "Line 4"),
    "huge": (PLAIN + "gas 1 1e9 2\n", "Line 4"),
    "decimal commas": (PLAIN + "gas 1,5 2,5 3,5\n", "Line 4"),
    "word2vec binary": (b"1 3\noil " + struct.pack("3f", 1, 2, 3), "binary"),
    "truncated": (gzip.compress(PLAIN.encode())[:-12], "Could not read"),
    "two files": (zipped(a=PLAIN, b=PLAIN), "Unpack it"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named(write, fault):
    content, message = FAULTS[fault]
    for call in (check_vectors, open_vectors):
        with pytest.raises(InputError, match=message):
            call(write(content))


@pytest.mark.parametrize("seed", range(5))
def test_a_binary_file_of_real_vectors_is_named(write, seed):
    rows = np.random.default_rng(seed).normal(size=(30, 100)).astype(np.float32)
    with pytest.raises(InputError, match="is a binary file"):
        open_vectors(write(b"30 100\n" + b"".join(b"word " + row.tobytes() + b"\n" for row in rows)))


@pytest.mark.parametrize("limit", ["MAX_LINE_LENGTH", "MAX_NUMBERS"])
def test_limits(write, monkeypatch, limit):
    monkeypatch.setattr(vector_file, limit, 8)
    with pytest.raises(LimitError):
        open_vectors(write(PLAIN))


def test_tables_round_trip_across_blocks(write, monkeypatch):
    monkeypatch.setattr(vector_file, "_BLOCK_NUMBERS", 7)

    @given(st.lists(st.text("abé0中", min_size=1), min_size=1, max_size=30, unique=True), st.integers(2, 5))
    def check(words, dim):
        table = np.random.default_rng(dim).normal(size=(len(words), dim)).astype(np.float16)
        text = "".join(f"{word} {' '.join(map(repr, row))}\n" for word, row in zip(words, table.tolist(), strict=True))
        np.testing.assert_array_equal(open_vectors(write(text)).lookup(words), table)

    check()


def test_a_large_file_is_parsed_once_until_it_changes(write, monkeypatch, cache):
    monkeypatch.setattr(store, "_SMALLEST_CACHED", 0)
    path = write(PLAIN)
    open_vectors(path)
    with monkeypatch.context() as patch:
        patch.setattr(store, "read_vector_file", None)
        np.testing.assert_array_equal(open_vectors(path).lookup(WORDS), VALUES)
    (cached,) = cache.iterdir()
    whole, row = cached.read_bytes(), VALUES[0].astype(np.float16).tobytes()
    for damaged in whole[:-3], whole.replace(row, bytes(6)), whole.replace(b"(3, 3)", b"(3, 2)"):
        assert damaged != whole
        cached.write_bytes(damaged)
        np.testing.assert_array_equal(open_vectors(path).lookup(WORDS), VALUES)
    assert open_vectors(write("oil 7 7\n")).lookup(["oil"]).tolist() == [[7, 7]]
