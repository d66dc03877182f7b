import csv
import io
import json
from datetime import date

import pytest

from dgl_textssl._files import replacing
from dgl_textssl.data import limits
from dgl_textssl.data.writers import WRITERS
from dgl_textssl.errors import InputError, LimitError

ATTACKS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n=1", "＝1", "-1e3+A1"]


def written(kind, rows, names=("text",)):
    WRITERS[kind](file := io.BytesIO(), names, [rows])
    return file.getvalue()


def test_csv_holds_no_formula_but_keeps_numbers():
    values = [*ATTACKS, -1, "+2.5", "-", "a=b"]
    text = written("csv", [{"=x": value} for value in values], ["=x"]).decode()
    cells = [cell for (cell,) in csv.reader(io.StringIO(text, newline=""))]
    assert cells == ["'=x", *("'" + attack for attack in ATTACKS), "-1", "+2.5", "-", "a=b"]


@pytest.mark.parametrize("delimiter", ",;")
def test_an_excel_that_expects_the_other_delimiter_finds_no_formula(delimiter):
    rows = [{"n": 1, "text": f"hello{mark}{attack};x"} for mark in ",;\n" for attack in ("=1+1", '"=1', "@A", "-2+3")]
    WRITERS["excel-csv"](file := io.BytesIO(), ["n", "text"], [rows], delimiter=delimiter)
    for split_at in ",;":
        seen = csv.reader(io.StringIO(file.getvalue().decode(), newline=""), delimiter=split_at)
        assert not [cell for row in seen for cell in row if cell.startswith(("=", "@", "-"))]


def test_a_workbook_holds_no_formula_and_keeps_types():
    openpyxl = pytest.importorskip("openpyxl")
    values = ["=1+1", "#N/A", "01", "\x1b[0m", 7, 10**17 + 1, date(2024, 1, 2), float("nan"), "a" * 32_767]
    content = written("xlsx", [{"=x": value} for value in values], ["=x"])
    cells = [cell for (cell,) in openpyxl.load_workbook(io.BytesIO(content)).active]
    assert "".join(cell.data_type for cell in cells) == "sssssnsdns"
    assert [cell.value for cell in cells[:7]] == ["=x", "=1+1", "#N/A", "01", "_x001B_[0m", 7, "100000000000000001"]
    assert cells[-1].value == values[-1]


def test_a_cell_is_never_cut():
    pytest.importorskip("openpyxl")
    with pytest.raises(LimitError, match=r"row 3 .* 32,767 characters; write CSV"):
        written("xlsx", [{"text": "a"}, {"text": "a" * 32_768}])


def test_a_sheet_is_never_overfilled(monkeypatch):
    pytest.importorskip("openpyxl")
    monkeypatch.setattr(limits, "SHEET_ROWS", 3)
    with pytest.raises(LimitError, match="write CSV"):
        written("xlsx", [{"text": "a"}] * 3)


def test_json_lines_are_strict_single_lines():
    text = "é\x85\u2028\x9b\x1b\ud83d"
    content = written("jsonl", [{"text": text, "more": {"x": [float("nan")]}, "day": date(2024, 1, 2)}]).decode()
    assert content[:-1].isprintable()
    assert json.loads(content) == {"text": text, "more": {"x": [None]}, "day": "2024-01-02"}


@pytest.mark.parametrize("kind", ["csv", "excel-csv", "xlsx"])
def test_a_field_that_the_header_lacks_is_never_dropped(kind):
    with pytest.raises(InputError, match=r"'late'.*--format jsonl"):
        written(kind, [{"text": "a", "late": 1}])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
