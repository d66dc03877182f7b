"""No flag is accepted and ignored."""

import re

import pytest

from dgl_textssl.cli import main
from tests.cli.standin import use
from tests.data.files import ROWS, save, table


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("inspect d.csv --label-separator=", "label separator is empty"),
        ("inspect d.csv --text-column=", "text columns is empty"),
        ("inspect d.csv --no-header --header-rows 2", "cannot go with --no-header"),
        ("train d.csv --out m --graph cooccurrence --threshold 0", "--threshold does not apply"),
        ("train d.csv --out m --layers 1 --reg-weight 1", "--reg-weight does not apply"),
        ("train d.csv --out m --model hgat --min-rho 0.2", "--min-rho does not apply"),
        ("train d.csv --out m --model hgat --topics 0 --top-topics 1", "--top-topics does not apply"),
        ("train d.csv --out m --vectors none --validation-fraction 0.2", "the data has a val split"),
        ("train d.csv --out m --vectors none --split-column none --validation-fraction 0 --patience 2", "--patience"),
        ("train d.csv --out m --no-carry-encoder", "without a hub encoder"),
        ("train d.csv --out m --vectors none --no-whiten", "--whiten does not apply"),
        ("train d.csv --out m --vectors none --no-whiten --resume", "--whiten does not apply"),
        ("train d.csv --out m --graph random --layers 1", "--graph does not apply"),
        ("train d.csv --out m --k 2 --threshold 0.5", "--threshold does not apply"),
        ("evaluate m d.csv --overwrite", "no file is written"),
        ("predict m d.csv --out - --overwrite", "no file is written"),
        ("predict m d.csv --exact-labels", "--exact-labels does not apply"),
        ("predict m d.csv --label-separator ;", "--label-separator does not apply"),
        ("explain m words --encoding cp1252", "--encoding does not apply"),
        ("explain m words --column a=1 --column a=2", "--column is given twice"),
    ],
)
def test_an_idle_flag_is_refused(tmp_path, monkeypatch, capsys, command, cause):
    use(monkeypatch)
    monkeypatch.chdir(tmp_path)
    rows = [(*row, "val" if n > 3 else "train") for n, row in enumerate(ROWS)]
    save(tmp_path, table(rows, ("text", "label", "split")), "d.csv")
    assert main(command.split()) in (1, 2)
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["d.csv"]


@pytest.mark.parametrize(
    ("flags", "overridden"),
    [
        ("--top-k 2 --top-k 2", None),
        ("--top-k 0 --top-k 2", "--top-k"),
        ("--encoding x --encoding utf8", "--encoding"),
    ],
)
def test_a_repeated_flag_keeps_its_last_value_and_is_named_if_that_differs(
    tmp_path, monkeypatch, capsys, flags, overridden
):
    use(monkeypatch)
    assert main(["predict", "m", str(save(tmp_path, table(ROWS))), *flags.split()]) == 0
    named = re.findall(r"warning: (\S+) is given more than once", capsys.readouterr().err)
    assert named == ([overridden] if overridden else [])
