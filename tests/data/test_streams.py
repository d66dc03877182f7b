import bz2
import gzip
import io
import lzma
import sys

import pytest

from dgl_textssl.data import limits, read_corpus
from dgl_textssl.errors import InputError, LimitError
from tests.data.files import ROWS, noted, pairs, read, save, streamed, table

CLEAN = table(ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    corpus = read(tmp_path, CLEAN.replace("\n", end).encode(encoding))
    assert pairs(corpus) == ROWS
    assert corpus.encoding == encoding
    assert noted(corpus, f"Encoding: {encoding}")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, monkeypatch, encoding):
    rows = [*[ROWS[4]] * 4000, ("It’s the café’s fault", "billing")]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table(rows).encode(encoding))))
    assert streamed("-") == [text for text, _ in rows]


@pytest.mark.parametrize("control", ["\x1b[31m", "\x07", "\x0b"])
def test_a_control_among_ascii_leaves_later_utf8_whole(tmp_path, control):
    rows = [(f"The build {control}failed", "billing"), *[(ROWS[4][0] * 1000, "billing")] * 32, ROWS[2]]
    assert pairs(read(tmp_path, table(rows))) == rows


def test_an_early_nul_says_nothing_of_the_encoding(tmp_path):
    rows = [("a\0b", "billing"), *[ROWS[4]] * 1000, ("The café", "billing")]
    assert read(tmp_path, "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows)).texts[-1] == "The café"


@pytest.mark.parametrize("text", ["Die Größe stimmt nicht", "Где моя посылка", "包裹还没有到", "It’s the café’s fault"])
def test_one_bad_byte_in_utf8_stops_with_its_line(tmp_path, text):
    with pytest.raises(InputError, match="line 52 is not valid utf-8"):
        read(tmp_path, table([(text, "a")] * 50).encode() + b"caf\xe9,b\n")


def test_a_legacy_encoding_may_start_late(tmp_path):
    rows = [*[ROWS[4]] * 500, ("Где моя посылка", "shipping")]
    assert pairs(read(tmp_path, table(rows).encode("cp1251"))) == rows


def test_a_line_in_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="line 35002 is not valid utf-8"):
        read(tmp_path, table(ROWS * 5000).encode() + "„Groß“ und teuer…,billing\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Где моя посылка", "cp1251"),
        ("荷物がまだ届きません", "cp932"),
        ("荷物がまだ届きません", "iso2022_jp"),
        ("包裹还没有到", "gb18030"),
        ("أين طلبي الجديد", "cp1256"),
    ],
)
def test_other_encodings_are_recognised(tmp_path, text, encoding):
    content = table([(text, "a"), (text, "b")]).encode(encoding)
    assert read(tmp_path, content).texts == read(tmp_path, content, encoding=encoding).texts == [text, text]


@pytest.mark.parametrize("encoding", ["nonsense", "zlib", "ascii"])
def test_a_wrong_encoding_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path, CLEAN, encoding=encoding)


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
def test_only_line_ends_end_a_line(tmp_path, name):
    text = "one\x85two\u2028three\x0cfour\x1cfive\x00six"
    assert read(tmp_path, f"text,label\n{text},a\n", name).texts == [text]


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_compression_is_told_by_content(tmp_path, monkeypatch, packer):
    packed = packer.compress(CLEAN.encode("utf-16"))
    assert pairs(read(tmp_path, packed, "data")) == ROWS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    assert pairs(read_corpus("-")) == ROWS
    with pytest.raises(InputError, match="damaged or cut short"):
        read(tmp_path, packed[:-20])


def test_a_bomb_is_refused_before_any_row_is_parsed(tmp_path):
    bomb = gzip.compress(b'{"text": broken\n') + gzip.compress(b"\n" * 2**23) * 200
    with pytest.raises(LimitError, match="unpacks to over"):
        read(tmp_path, bomb, "data.jsonl.gz")


@pytest.mark.parametrize(
    ("name", "form"), [("a.csv", 'text,label\n"{}",a\n'), ("a.jsonl", '{{"text": "{}"}}'), ("a.txt", "{}\n")]
)
def test_a_million_words_are_read_and_the_limit_is_kept(tmp_path, monkeypatch, name, form):
    text = " ".join(["a word, and more"] * 250_000)
    path = save(tmp_path, form.format(text), name)
    assert streamed(path) == [text]
    monkeypatch.setattr(limits, "DOCUMENT_CHARACTERS", 10**5)
    with pytest.raises(LimitError, match="100,000 characters"):
        streamed(path)


def test_only_a_corpus_in_memory_has_a_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CORPUS_BYTES", 1000)
    with pytest.raises(LimitError, match="use a sample"):
        read(tmp_path, CLEAN)
    assert len(streamed(tmp_path / "data.csv")) == len(ROWS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no records"),
        (b"text,label\n", "no records"),
        (bytes(range(256)) * 4, "not text"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "save it as xlsx"),
        (b"%PDF-1.7\n", "PDF"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'version: "3.1"\r\nnlu:\r\n- intent: billing\r\n  examples: |\r\n    - Refund me\r\n', "YAML"),
        (b"---\n# tickets\nbilling:\n  - Refund me\n", "YAML"),
        (b"SQLite format 3\0", "SQLite"),
        (b"PK\x03\x04 and nothing", "not a readable workbook"),
    ],
)
def test_what_is_no_corpus_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"data.csv: .*{cause}"):
        read(tmp_path, content)
