"""Remembered columns, our own output, and pairs of texts."""

import json
import lzma
from dataclasses import asdict

import pytest

from dgl_textssl.data import Layout, ReadOptions, read_corpus
from dgl_textssl.errors import InputError
from tests.data.files import ROWS, noted, pairs, read, save, streamed, table

MAIL = [(f"Subject {n}", text * 3, f"{label};urgent", "abc"[n % 3]) for n, (text, label) in enumerate(ROWS)]
HEADER = ("subject", "body", "teams", "label")


def remember(corpus):
    return Layout(**json.loads(json.dumps(asdict(corpus.layout))))


@pytest.mark.parametrize("header", [HEADER, None])
def test_a_remembered_layout_reads_as_the_flags_did(tmp_path, header):
    trained = read(tmp_path, table(MAIL, header), text_columns=["1"], label_column="3", label_separator=";")
    assert pairs(trained)[0] == ("Subject 0", ["shipping", "urgent"])
    assert pairs(read(tmp_path, table(MAIL, header), remembered=remember(trained))) == pairs(trained)
    assert streamed(tmp_path / "data.csv", remembered=remember(trained)) == trained.texts
    assert streamed(tmp_path / "data.csv", remembered=remember(trained), text_columns=["2"])[0] == MAIL[0][1]


def test_a_remembered_column_that_the_file_lacks_is_named(tmp_path):
    corpus = read(tmp_path, table(ROWS), remembered=Layout(["subject"], ["team"]))
    assert pairs(corpus) == ROWS
    assert noted(corpus, "text came from 'subject', which this file lacks")
    assert noted(corpus, "labels came from 'team'")


@pytest.mark.parametrize("content", ["message\nIt is late\n", "It is late\n"])
def test_one_column_stands_in_for_several_only_by_a_flag(tmp_path, content):
    (path := tmp_path / "new.csv").write_text(content)
    remembered = Layout(["subject", "message"])
    with pytest.raises(InputError, match=r"came from 'subject', 'message'.*--text-column"):
        streamed(path, remembered=remembered)
    assert streamed(path, remembered=remembered, text_columns=["1"]) == ["It is late"]


def test_remembered_positions_do_not_apply_to_another_shape(tmp_path):
    assert pairs(read(tmp_path, table(ROWS, None), remembered=Layout(["column 2"], ["column 3"], width=3))) == ROWS


@pytest.mark.parametrize("remembered", [None, Layout(["text"], ["label"])])
@pytest.mark.parametrize(
    "header",
    [
        "input_label label probability",
        "input_Label label",
        "category label probability label_1 probability_1",
        "input_input_label input_label input_probability label probability",
        "category row suggested_label label_probability suggested_probability",
    ],
)
def test_guesses_are_never_the_labels(tmp_path, header, remembered):
    names = header.split()
    content = table([(*row, *["billing"] * (len(names) - 1)) for row in ROWS], ("text", *names))
    corpus = read(tmp_path, content, remembered=remembered)
    assert pairs(corpus) == ROWS
    assert noted(corpus, "Written by textssl")


def test_guesses_alone_need_the_flag(tmp_path):
    path = save(tmp_path, table([("web", *row, 0.5) for row in ROWS], ("channel", "text", "label", "probability")))
    with pytest.raises(InputError, match=r"'label' holds a model's guesses.*--label-column"):
        read_corpus(path)
    assert pairs(read_corpus(path, ReadOptions(label_column="label"))) == ROWS


def test_pairs(tmp_path):
    content = table([(f"Claim {n}", *row) for n, row in enumerate(ROWS)], ("claim", "evidence", "label"))
    corpus = read(tmp_path, content, pair_column="evidence")
    assert corpus.inputs == [(f"Claim {n}", text) for n, (text, _) in enumerate(ROWS)]
    assert streamed(tmp_path / "data.csv", remembered=remember(corpus)) == corpus.inputs
    halves = read(tmp_path, content + "Claim,,billing\n,Evidence,billing\n", pair_column="evidence")
    assert (halves.inputs, noted(halves, "skipped: 2 ('line 9', 'line 10')")) == (corpus.inputs, True)
    assert streamed(tmp_path / "data.csv", pair_column="evidence") == [*corpus.inputs, None, None]
    with pytest.raises(InputError, match=r"takes pairs.*--pair-column"):
        read(tmp_path, table(ROWS), remembered=remember(corpus))
    with pytest.raises(InputError, match="two roles"):
        read(tmp_path, content, pair_column="claim", text_columns=["1"])


@pytest.mark.parametrize("claim", ["A man waits for parcel {}", "{}日から荷物が届きません"])
def test_two_columns_of_text_are_a_possible_pair(tmp_path, claim):
    rows = [(claim.format(n), text, f"(ROOT (S (NN {text * 3!r})))", label) for n, (text, label) in enumerate(ROWS)]
    content = table(rows, ("sentence1", "sentence2", "sentence2_parse", "gold_label"))
    corpus = read(tmp_path, content)
    assert pairs(corpus) == ROWS
    assert noted(corpus, "--text-column 'sentence1' --pair-column 'sentence2'")
    assert not noted(corpus, "parse")
    assert not noted(read(tmp_path, content, pair_column="none"), "--pair-column")
    assert read(tmp_path, table(rows, ("TEXT", "Text_Pair", "parse", "Label"))).inputs == [row[:2] for row in rows]


def test_the_label_is_never_suggested_as_text(tmp_path):
    rows = [(text, f"a question for the people who handle {label}") for text, label in ROWS]
    corpus = read(tmp_path, table(rows, ("text", "team")))
    assert (pairs(corpus), noted(corpus, "--text-column")) == (rows, False)


def test_benchmarks_of_pairs_and_of_emoticons(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTSSL_DATA", str(tmp_path))
    for name, more in ("sick", {"text_pair": "A second"}), ("twitter", {}):
        record = {"id": "0", "split": "train", "label": "a", "text": "Got it :-) http://x", **more}
        save(tmp_path, lzma.compress(json.dumps(record).encode()), f"{name}.jsonl.xz")
    assert read_corpus("sick").inputs == [("Got it :-) http://x", "A second")]
    assert read_corpus("sick", ReadOptions(pair_column="none")).second_texts is None
    assert read_corpus("twitter").texts == ["Got it   http://x"]


@pytest.mark.parametrize("trained", [["text"], []])
def test_another_column_stands_in_only_if_it_is_the_only_candidate(tmp_path, trained):
    header = ("msg", "notes")
    rows = [(f"Charged twice {n}", text) for n, (text, _) in enumerate(ROWS)]
    with pytest.raises(InputError, match="choose with --text-column"):
        streamed(save(tmp_path, table(rows, header)), remembered=Layout(trained))
    content = table([(n, "web", text) for n, (_, text) in enumerate(rows)], ("id", "channel", header[1]))
    assert streamed(save(tmp_path, content), remembered=Layout(trained)) == [text for text, _ in ROWS]
