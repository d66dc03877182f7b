"""Several labels a text, as columns, as 0/1 lists and as one row for each tag."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl.errors import InputError
from tests.data.files import ROWS, noted, pairs, read, table

MATRIX = [[1, 0, 1], [0, 1, 0], [0, 0, 0], [1, 1, 0], [0, 0, 1], [1, 0, 0]]
MEANT = [["a", "c"], ["b"], [], ["a", "b"], ["c"], ["a"]]


def beside(cells, *header):
    return table([(text, *row) for (text, _), row in zip(ROWS, cells, strict=True)], ("text", *header))


@pytest.mark.parametrize("options", [{}, {"label_column": ["a", "B", "4"]}])
@pytest.mark.parametrize("marks", [(0, 1), (0.0, 1.0), ("FALSE", "TRUE"), ("no", "Yes")])
def test_a_column_for_each_label(tmp_path, marks, options):
    corpus = read(tmp_path, beside([[marks[x] for x in row] for row in MATRIX], *"abc"), **options)
    assert (corpus.labels, corpus.multilabel, corpus.columns) == (MEANT, True, {})


@pytest.mark.parametrize("in_one_cell", [False, True])
def test_a_row_of_minus_ones_is_unlabelled(tmp_path, in_one_cell):
    matrix = [[-1, -1, -1], *MATRIX[1:]]
    corpus = read(tmp_path, beside([[row] for row in matrix], "labels") if in_one_cell else beside(matrix, *"abc"))
    assert [row and len(row) for row in corpus.labels] == [None, 1, [], 2, 1, 1]
    assert noted(corpus, "-1 throughout, left unlabelled: 1")


def test_crosses_and_nested_marks(tmp_path):
    corpus = read(tmp_path, beside([["x" * x for x in row] for row in MATRIX], *"abc"))
    assert corpus.labels == [labels or None for labels in MEANT]
    records = [{"text": f"Text {n}", "labels": dict(zip("abc", row, strict=True))} for n, row in enumerate(MATRIX)]
    assert read(tmp_path, json.dumps(records)).labels == MEANT


@settings(max_examples=40)
@given(
    st.integers(2, 5).flatmap(lambda n: st.lists(st.lists(st.integers(0, 1), min_size=n, max_size=n), min_size=1)),
    st.sampled_from(
        [
            str,
            lambda row: str(tuple(row)),
            lambda row: str(list(map(bool, row))),
            lambda row: "[" + " ".join(f"{x}." for x in row) + "]",
        ]
    ),
)
def test_a_list_of_0_and_1_gives_its_positions(matrix, spell):
    with tempfile.TemporaryDirectory() as folder:
        corpus = read(Path(folder), table([(f"Text {n}", spell(row)) for n, row in enumerate(matrix)]))
    assert (corpus.labels, corpus.multilabel) == ([[str(at) for at, x in enumerate(row) if x] for row in matrix], True)


@pytest.mark.parametrize("lists", [[[0], [0, 1], [1]], [[0, 2], [1, 2], [0, 1]]])
def test_lists_of_class_numbers_are_no_matrix(tmp_path, lists):
    corpus = read(tmp_path, json.dumps([{"text": f"Text {n}", "labels": row} for n, row in enumerate(lists)]))
    assert corpus.labels == [list(map(str, row)) for row in lists]


@pytest.mark.parametrize("options", [{}, {"label_column": ["2", "3", "4"]}])
def test_columns_of_codes(tmp_path, options):
    corpus = read(tmp_path, beside([[*row, "", "", ""][:3] for row in MEANT], "Code 1", "Code 2", "Code 3"), **options)
    assert corpus.labels == [["a", "c"], ["b"], None, ["a", "b"], ["c"], ["a"]]


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        (beside([row[:2] for row in MATRIX], "spam", "paid"), None, "choose with --label-column"),
        (beside(["aa", "bb", "ab", "aa", "bb", "bb"], "label 1", "label 2"), None, "choose with --label-column"),
        (beside([*MATRIX[:5], [1, 2, 0]], *"abc"), "abc", "line 8 has '2' among labels of 0 and 1"),
        (beside([(label, n % 2) for n, (_, label) in enumerate(ROWS)], *"ab"), "ab", "line 2 has 'shipping'"),
        (beside([[row] for row in [*MATRIX[:5], [1, 0]]], "labels"), None, "line 8 lists 2 0s and 1s"),
    ],
)
def test_doubtful_labels_stop_the_reading(tmp_path, content, columns, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, label_column=columns and list(columns))


def test_one_row_for_each_tag(tmp_path):
    rows = [("One", "a", "train"), ("Two", "b", "train"), ("One", "B", "train"), ("One", "c", "test")]
    content = table(rows, ("text", "tag", "split"))
    assert noted(read(tmp_path, content), "pass --merge-rows): 1 (first: line 2)")
    merged = read(tmp_path, content, merge_rows=True)
    assert pairs(merged) == [("One", ["a", "b"]), ("Two", ["b"]), ("One", ["c"])]
    assert (merged.row_numbers, merged.splits) == ([0, 1, 3], ["train", "train", "test"])
    assert pairs(read(tmp_path, content, remembered=merged.layout)) == pairs(merged)
