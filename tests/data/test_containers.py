import gzip
import io
import subprocess
import sys
import zipfile

import pytest

from dgl_textssl.errors import InputError, LimitError, UnavailableError
from tests.data.files import ROWS, noted, pairs, read, save, streamed

openpyxl = pytest.importorskip("openpyxl")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

SHEET = [("text", "label"), *ROWS]


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if change:
        change(sheet)
    book.save(file := io.BytesIO())
    return file.getvalue()


def patched(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file := io.BytesIO(), "w", 8) as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


def as_parquet(columns):
    parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_a_table_anywhere_on_its_sheet(tmp_path):
    content = workbook(Data=[["Tickets"], [], *([None, *row] for row in SHEET)])
    assert pairs(read(tmp_path, content, "d.xlsx")) == ROWS
    assert pairs(read(tmp_path, gzip.compress(patched(content, b'ref="A1:C9"', b'ref="A1"')), "misnamed.csv")) == ROWS


def test_sheets(tmp_path):
    assert pairs(read(tmp_path, workbook(Notes=[["Read me"]], Empty=[], Data=SHEET), "d.xlsx")) == ROWS
    two = workbook(March=SHEET, April=SHEET[:4])
    with pytest.raises(InputError, match="'March', 'April'; choose with --sheet"):
        read(tmp_path, two, "d.xlsx")
    assert pairs(read(tmp_path, two, "d.xlsx", sheet="april")) == pairs(read(tmp_path, two, sheet="2")) == ROWS[:3]
    with pytest.raises(InputError, match="not one of its sheets"):
        read(tmp_path, two, "d.xlsx", sheet="May")
    assert read(tmp_path, workbook(Train=SHEET, Test=SHEET[:2]), "d.xlsx").splits == ["train"] * 6 + ["test"]


def test_cells_are_read_as_they_are_shown(tmp_path):
    def change(sheet):
        sheet["B2"].number_format = "00"
        sheet.merge_cells("B4:B5")

    rows = [("text", "label"), ("one_x000D_\ntwo", 1), (404, 2.0), ("merged", "m"), ("below",), ("=( so sad", True)]
    expected = [("one\ntwo", "01"), ("404", "2"), ("merged", "m"), ("below", "m"), ("=( so sad", "true")]
    assert pairs(read(tmp_path, workbook(change, Data=rows), "d.xlsx")) == expected


def test_formulas_give_their_saved_result(tmp_path):
    content = workbook(Data=[*SHEET, ("Computed", "=LEN(A8)")])
    unsaved = read(tmp_path, content, "d.xlsx")
    assert unsaved.labels[-1] is None
    assert noted(unsaved, "Formulas without a saved result")
    empty = (
        b"<v />" if b"<v />" in zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml") else b"<v></v>"
    )
    assert read(tmp_path, patched(content, empty, b"<v>8</v>"), "d.xlsx").labels[-1] == "8"


def test_empty_rows_keep_their_place_but_not_at_the_end(tmp_path):
    content = workbook(Data=[("id", "text"), (1, "one"), (), (3, "three"), (None, ""), (None, " ")])
    assert streamed(save(tmp_path, content, "d.xlsx")) == ["one", "", "three"]


def test_forms_that_are_not_read_are_named(tmp_path):
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006/main"
    with pytest.raises(InputError, match="Strict Open XML"):
        read(tmp_path, patched(workbook(Data=SHEET), usual, b"purl.oclc.org/ooxml/spreadsheetml/main"))
    save(tmp_path, as_parquet({"text": ["one"]}), "parts/label=a/part-0.parquet")
    with pytest.raises(InputError, match="partitioned Parquet"):
        streamed(tmp_path / "parts")


def test_a_workbook_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr("dgl_textssl.data.limits.FREE_EXPANSION", 2**20)
    with pytest.raises(LimitError, match="unpacks"):
        read(tmp_path, patched(workbook(Data=SHEET), b"<sheetData>", b"<sheetData>" + b" " * 2**23), "d.xlsx")


def test_parquet(tmp_path):
    corpus = read(tmp_path, as_parquet({"text": ["one", "two", None], "labels": [[1, 2], None, [1, 2]]}), "data")
    assert pairs(corpus) == [("one", ["1", "2"]), ("two", None), ("", ["1", "2"])]
    assert read(tmp_path, as_parquet({"text": [b"one", b"two"], "label": [1.0, float("nan")]})).labels == ["1", None]


def test_a_parquet_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr("dgl_textssl.data.limits.FREE_EXPANSION", 2**20)
    with pytest.raises(LimitError, match="unpacks"):
        read(tmp_path, as_parquet({"text": ["a" * 10_000] * 1000}))


@pytest.mark.parametrize("content", [workbook(Data=SHEET), as_parquet({"text": ["a"]})], ids=["xlsx", "parquet"])
def test_a_cut_file(tmp_path, content):
    with pytest.raises(InputError, match="not a readable"):
        read(tmp_path, content[:-30])


def test_parquet_without_pyarrow(tmp_path, monkeypatch):
    content = as_parquet({"text": ["a"]})
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UnavailableError, match="pip install pyarrow"):
        read(tmp_path, content)


def test_nanoseconds_need_no_pandas(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    stamp = arrow.timestamp("ns")
    times = {"fine": ([1], stamp), "round": ([10**9], stamp), "nested": ([[1]], arrow.list_(stamp))}
    times |= {"span": ([1], arrow.duration("ns")), "clock": ([1], arrow.time64("ns"))}
    columns = {"text": ["A text"], "label": ["a"]} | {name: arrow.array(*each) for name, each in times.items()}
    parquet.write_table(arrow.table(columns), tmp_path / "data")
    save(tmp_path, "raise ImportError", "pandas.py")
    program = "import sys; sys.path.insert(0, sys.argv[2]); from dgl_textssl.data import read_corpus as r"
    program += "; c = r(sys.argv[1]).columns; print(*c['fine'], *c['round'])"
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "data", tmp_path], capture_output=True, text=True)
    assert done.stdout == "1970-01-01 00:00:00.000000001 1970-01-01 00:00:01\n", done.stderr
