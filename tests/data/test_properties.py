"""Every format gives back what was written, and no bytes make the reader fail in any way but a refusal."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import lzma
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from dgl_textssl.data import read_corpus
from dgl_textssl.data.writers import WRITERS
from dgl_textssl.errors import InputError
from tests.data.files import pairs, read, save, streamed, table

PIECES = [*",;|\t\"'\\\n =#\x85\u2028", '""', ", ", "null", "text", "é", "я", "字", "😀", "1", "_x0041_"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text("abc", min_size=1), min_size=1, max_size=8).map("".join)
LABELS = st.sampled_from(["pos", "neg", "NA", "None", "01", "1.5", "été", "很好"])
CORPORA = st.lists(st.tuples(TEXTS.map(str.strip).filter(bool), LABELS), min_size=1, max_size=8)
PACKERS = st.sampled_from([bytes, gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)])


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def records(rows):
    return [{"text": text, "label": label} for text, label in rows]


def comes_back(rows, content, name):
    with scratch() as folder:
        assert pairs(read(folder, content, name)) == rows
        assert streamed(folder / name) == [text for text, _ in rows]


@given(
    CORPORA,
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, -1]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    PACKERS,
)
def test_delimited(rows, delimiter, quoting, order, end, encoding, pack):
    text = table([row[::order] for row in rows], ("text", "label")[::order], delimiter=delimiter, quoting=quoting)
    comes_back(rows, pack(text.replace("\n", end).encode(encoding)), "data.csv")


@given(CORPORA, st.booleans(), st.sampled_from([None, 1]), PACKERS)
def test_json_array(rows, escaped, indent, pack):
    comes_back(rows, pack(json.dumps(records(rows), ensure_ascii=escaped, indent=indent).encode()), "data")


@pytest.mark.parametrize("kind", ["jsonl", "xlsx"])
@settings(max_examples=20)
@given(rows=CORPORA)
@example(rows=[("text", "pos")])
def test_our_own_output(kind, rows):
    pytest.importorskip("openpyxl")
    WRITERS[kind](file := io.BytesIO(), ["text", "label"], [records(rows)])
    comes_back(rows, file.getvalue(), "data")


@pytest.mark.parametrize("kind", ["csv", "excel-csv"])
@settings(max_examples=50)
@given(rows=st.lists(st.tuples(st.text("=+-@a;',", min_size=1), st.sampled_from(["+ve", "@tech", "-1"])), min_size=1))
def test_our_guards_against_formulas_are_not_read_back(kind, rows):
    assume(kind == "excel-csv" or not any(re.search("[;,]'", text) for text, _ in rows))
    audited = [record | {"suggested_label": "=x"} for record in records(rows)]
    WRITERS[kind](file := io.BytesIO(), ["text", "label", "suggested_label"], [audited])
    comes_back(rows, file.getvalue(), "data.csv")


@given(CORPORA)
def test_parquet(rows):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.Table.from_pylist(records(rows)), file := io.BytesIO())
    comes_back(rows, file.getvalue(), "data")


@given(CORPORA)
def test_fasttext_and_plain_lines(rows):
    rows = [("a " + text.replace("\n", " "), label) for text, label in rows]
    comes_back(rows, "".join(f"__label__{label} {text}\n" for text, label in rows), "data.txt")
    with scratch() as folder:
        path = save(folder, "\n".join(text for text, _ in rows))
        assert streamed(path, input_format="lines") == [text for text, _ in rows]


@given(CORPORA)
def test_folders(rows):
    with scratch() as folder:
        for index, (text, label) in enumerate(rows):
            save(folder, text, f"{label}/{index}.txt")
        assert sorted(pairs(read_corpus(folder))) == sorted(rows)


SYNTAX = [
    *(piece.encode() for piece in PIECES),
    *b'\n \n \r \0 \x1a \xff \xff\xfe [ ] { } : "text" "label" "data" "0"'.split(b" "),
    *b"label split train sep= __label__ ``` ab".split(b" "),
    *(b"text,label\n", b'{"text":"a","label":', b"}\n", b"[]", b"{}", b"a b,c\n", b"\\ud800", b"1e999"),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "a b", "train", "['a']", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "label", "split", "columns", "data", "train", "0", ""]), inner)
    ),
    max_leaves=12,
)
NOISE = st.lists(st.sampled_from(SYNTAX), max_size=40).map(b"".join) | st.lists(VALUES, max_size=3).map(
    lambda values: "\n".join(map(json.dumps, values)).encode()
)
OPTIONS = st.sampled_from(
    [{}, {}, {"header": True}, {"header": False}, {"delimiter": ","}, {"quote": "single"}, {"text_columns": ["2"]}]
)


@settings(max_examples=300)
@given(NOISE, st.sampled_from(["data", "data.csv", "data.json"]), OPTIONS)
def test_noise_is_read_or_refused(content, name, options):
    with scratch() as folder:
        with contextlib.suppress(InputError):
            corpus = read(folder, content, name, **options)
            assert {len(corpus.texts)} == set(map(len, [corpus.labels, *corpus.columns.values()]))
            json.dumps([corpus.texts, corpus.labels], ensure_ascii=False).encode()
        with contextlib.suppress(InputError):
            assert all(isinstance(text, str) for text in streamed(folder / name, **options))
