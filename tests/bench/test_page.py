import shutil

import pytest

from bench import page, records


@pytest.mark.parametrize("name", page.PAGES)
def test_the_pages_tables_are_those_of_the_records(name):
    text = (records.ROOT / name).read_text(encoding="utf-8")
    assert page.BLOCK.search(text) and page.refreshed(text) == text, "run `python -m bench page`"


def test_a_new_record_changes_its_table_and_nothing_else(tmp_path, monkeypatch, capsys):
    before = {name: (records.ROOT / name).read_text(encoding="utf-8") for name in page.PAGES}
    (tmp_path / "docs").mkdir()
    for name, text in before.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr(records, "RESULTS", shutil.copytree(records.RESULTS, tmp_path / "results"))
    monkeypatch.setattr(records, "ROOT", tmp_path)
    record = records.read("op")
    record["workloads"]["R8"]["kernel"]["both"] = 2 * record["workloads"]["R8"]["dgl"]["both"]
    records.write(records.RESULTS / "op.json", record)
    page.main([])
    after = {name: (tmp_path / name).read_text(encoding="utf-8") for name in page.PAGES}
    assert "| 0.50x (R8) |" in after["README.md"] and page.block("op") in capsys.readouterr().out
    assert all(page.BLOCK.sub("", before[name]) == page.BLOCK.sub("", after[name]) for name in page.PAGES)
