import json

import pytest

from dgl_textssl.cli import main
from tests.data.files import save, table

DATA = """id,text,label,split
1,It rose. Then it fell.,up,train
2,it  ROSE. Then it fell.,down,test
3,,up,train
4,Just one sentence,,train
5,Another \x1b[2J one,\x1b]0;x\x07,train
"""


def test_json(tmp_path, capsys):
    assert main(["inspect", str(save(tmp_path, DATA)), "--json"]) == 0
    survey = json.loads(capsys.readouterr().out)
    assert "Rows without a label: 1 (first: line 5)" in survey.pop("notes")
    assert survey.pop("advice") == []
    assert survey == {
        "records": 5,
        "labels": {"up": 2, "down": 1, "\x1b]0;x\x07": 1},
        "multilabel": False,
        "splits": {"train": 4, "test": 1},
        "text_columns": ["text"],
        "label_column": "label",
        "encoding": "utf-8",
        "first_text": "It rose. Then it fell.",
        "label_columns": ["label"],
        "pair_column": None,
        "split_column": "split",
        "other_columns": ["id"],
        "unlabelled": 1,
        "empty_texts": 1,
        "duplicates": 1,
        "duplicates_across_splits": 1,
        "duplicates_with_different_labels": 1,
        "classes_of_one": ["\x1b]0;x\x07", "down"],
        "classes_not_in_training": ["down"],
    }


def test_the_report_holds_no_control_character(tmp_path, capsys):
    assert main(["inspect", str(save(tmp_path, DATA))]) == 0
    out = capsys.readouterr().out
    assert "Records: 5 (4 train, 1 test)" in out
    assert "Texts in more than one split: 1" in out
    assert out.replace("\n", "").isprintable()


def test_a_file_without_labels(tmp_path, capsys):
    assert main(["inspect", str(save(tmp_path, "one\ntwo\n", "texts.txt"))]) == 0
    assert "Unlabelled texts: 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("labels", "flag"),
    [
        (["a", "b", "a#b"], "--label-separator '#'"),
        (["4", "27", "4,27"], "--label-separator ','"),
        ([n / 7 for n in range(30)], "look like scores"),
        (["C", "C#", "F#"], None),
        (["food#taste", "food#price", "wine#price"], None),
        (["3", "3,5", "4", "4,5", "5"], None),
        ([f"{n // 5}.{n % 5 + 1}" for n in range(30)] * 2, None),
    ],
)
def test_labels_that_seem_to_be_no_classes_stop_training(tmp_path, capsys, labels, flag):
    path = str(save(tmp_path, table([(f"Text number {n}", label) for n, label in enumerate(labels)])))
    for flags, is_doubted in ([], bool(flag)), (["--exact-labels"], False):
        assert main(["inspect", path, *flags]) == 0
        assert ("--exact-labels to make each a class" in capsys.readouterr().out) == is_doubted
    if flag:
        assert main(["train", path, "--out", str(tmp_path / "model")]) == 1
        assert flag in capsys.readouterr().err
