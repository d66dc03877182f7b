"""From a pile of texts without labels: names, suggest, label, train."""

import csv
import json
from argparse import Namespace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from dgl_textssl import load
from dgl_textssl.classifiers.hgat.predictor import HGATPredictor
from dgl_textssl.cli import main
from dgl_textssl.cli.common import advice
from dgl_textssl.cli.common.classes import read_classes, with_labels
from dgl_textssl.data import read_corpus
from dgl_textssl.errors import InputError
from dgl_textssl.text import Encoder
from tests.classifiers.short_texts import CLASSES, few_labels, new_texts

TRAIN = ["train", "pile.csv", "--out", "model", "--overwrite", "--vectors", "none", "--epochs", "15"]
TEXTS = ["=" + text for text in few_labels(90)[0]]


def write(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


@pytest.fixture(autouse=True)
def pile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("pile.csv", [["row", "text"], *((f"r{i}", text) for i, text in enumerate(TEXTS))])
    Path("classes.txt").write_text("".join(f"{name}: {name}0x {name}1x\n" for name in CLASSES))


def test_without_labels_train_shows_shares_and_texts_but_no_score(capsys):
    assert main([*TRAIN, "--classes", "classes.txt", "--report", "report.html"]) == 0
    out, err = capsys.readouterr()
    assert "grain: 33.3% of the texts, such as\n    =grain" in out and "not calibrated" in err
    assert "accuracy" not in out + err and "Almost no text" not in err
    assert load("model").score(*new_texts()) == 1
    assert main([*TRAIN[:4], *TRAIN[5:], "--classes", "classes.txt", "--resume", "--json"]) == 0
    (survey,) = json.loads(capsys.readouterr().out).values()
    assert [(each["label"], each["typical"][0][1:5]) for each in survey] == [(name, name[:4]) for name in CLASSES]


@pytest.mark.filterwarnings("always")
def test_a_class_that_attracts_nothing_is_named(capsys):
    lines = [f"{name}: " + " ".join(f"{name}{word}x" for word in range(12)) for name in CLASSES]
    Path("classes.txt").write_text("\n".join([*lines, "other"]))
    write("pile.csv", [["text"], *([text] for text in (*TEXTS, "other"))])
    assert main([*TRAIN, "--classes", "classes.txt"]) == 0
    assert "Almost no text falls to 'other'" in capsys.readouterr().err


def test_the_loop_survives_a_spreadsheet():
    suggest = ["suggest", "pile.csv", "--encoder", "none"]
    assert main([*suggest, "--rows", "12", "--out", "first.csv"]) == 0
    header, *rows = read("first.csv")
    assert header == ["data_row", "text", "row", "label"] and len(rows) == 12
    assert Path("first.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # or Excel would garble it
    assert all(row == [f"r{int(row[2]) - 1}", "'" + TEXTS[int(row[2]) - 1], row[2], ""] for row in rows)
    filled = [[*row[:3], CLASSES[(int(row[2]) - 1) % 3].upper() + " "] for row in rows[:10]]
    filled[0][1] = filled[0][1].replace(" ", "  ")
    write("first.csv", [header, *sorted(filled + rows[10:])], "utf-8-sig", delimiter=";")

    assert main([*suggest, "--rows", "500", "--labels", "first.csv", "--out", "second.csv"]) == 0
    assert {row[2] for row in read("second.csv")[1:]} == set(map(str, range(1, 91))) - {row[2] for row in filled}
    assert main([*TRAIN, "--classes", "classes.txt", "--labels", "first.csv"]) == 0
    sources = load("model").predictor_.sources
    learned = dict(zip(sources.rows[sources.labelled], sources.targets[sources.labelled], strict=True))
    assert learned == {int(row[2]): (int(row[2]) - 1) % 3 for row in filled}


def test_labels_alone_may_be_several_and_follow_a_text_that_has_moved():
    write("filled.csv", [["text", "row", "label"], [TEXTS[0], 7, "crude|ship"], ["'" + TEXTS[1], 8, "grain"]])
    assert main([*TRAIN, "--labels", "filled.csv", "--label-separator", "|", "--model", "hgat"]) == 0
    sources = load("model").predictor_.sources
    assert sources.targets[:2].tolist() == [[True, False, True], [False, True, False]]


@pytest.mark.parametrize(
    ("flags", "row", "message"),
    [
        ([], None, "--classes FILE, or get rows to label from 'textssl suggest'"),
        (["--classes", "classes.txt", "--model", "textssl"], None, "--classes trains HGAT"),
        (["--classes", "classes.txt"], [TEXTS[0], 1, "tea"], "classes.txt lacks the labels 'tea'"),
        ([], ["of another pile", 1, "ship"], "'of another pile' is no training text of pile.csv"),
        ([], [TEXTS[0], 1, ""], "filled.csv has no label yet"),
    ],
)
def test_refusals(flags, row, message, capsys):
    write("filled.csv", [["text", "row", "label"], row or []])
    assert main([*TRAIN, *flags, *(["--labels", "filled.csv"] if row else [])]) == 1
    assert message in capsys.readouterr().err


def test_a_column_that_only_looks_like_labels_can_be_left_out(capsys):
    write("pile.csv", [["text", "channel"], *((text, ["mail", "chat"][i % 2]) for i, text in enumerate(TEXTS))])
    assert main([*TRAIN, "--classes", "classes.txt"]) == 1
    assert "--label-column none if 'channel'" in capsys.readouterr().err
    assert main([*TRAIN, "--classes", "classes.txt", "--label-column", "none", "--epochs", "1"]) == 0
    assert main(["suggest", "pile.csv"]) == 1
    assert "pass --label-column none" in capsys.readouterr().err
    write(
        "filled.csv", [["text", "channel", "row", "label"], [TEXTS[0], "mail", 1, "crude"], [TEXTS[1], "chat", 2, ""]]
    )
    assert main([*TRAIN, "--labels", "filled.csv"]) == 1
    assert "already has 'mail'; correct one of the two, or pass --label-column none" in capsys.readouterr().err


def labels_after(pile, filled, merge_rows=False):
    write("pile.csv", pile)
    write("filled.csv", filled)
    args = Namespace(
        data="pile.csv",
        labels=["filled.csv"],
        label_separator=None,
        exact_labels=False,
        merge_rows=merge_rows,
        unlabelled=[],
    )
    return with_labels(read_corpus("pile.csv", require_labels=False), args).labels


def test_a_label_goes_to_its_own_pair():
    pile = [["text", "text_pair"], ["who is it", "it is Ann"], ["who is it", "it rains"]]
    assert labels_after(pile, [[*pile[0], "row", "label"], [*pile[2], 2, "no"]]) == [None, "no"]


def test_a_guarded_text_is_found_without_its_row():
    assert labels_after([["text"], ["oil"], ["-5,+3 wheat"]], [["text", "label"], ["'-5,'+3 wheat", "a"]]) == [
        None,
        "a",
    ]


@pytest.mark.parametrize(
    ("cell", "row", "found"),
    [
        ("??????? ??????", 2, True),
        ("Caf? ?? shut", 5, True),
        ("забыл пароль", 2, False),
        ("??? ???????", 2, False),  # the pile was sorted
        ("????? Sent from my phone", 3, False),  # it could be the next row too
        ("密码忘记了 Sent from my phone", 3, False),
    ],
)
def test_a_row_counts_only_where_what_is_left_matches_it_alone(cell, row, found):
    texts = [
        "где посылка",
        "верните деньги",
        "包裹还没到 Sent from my phone",
        "请给我退款 Sent from my phone",
        "Café 😀 shut",
    ]
    files = [["id", "text"], *enumerate(texts)], [["text", "row", "label"], [cell, row, "billing"]]
    if found:
        assert labels_after(*files) == ["billing" if number == row else None for number in range(1, 6)]
    else:
        with pytest.raises(InputError, match="is no training text"):
            labels_after(*files)


def test_two_labels_for_one_text_are_refused_unless_rows_are_merged():
    pile = [["text"], ["wheat on a tanker"], ["oil prices"]]
    filled = [["text", "label"], [*pile[1], "grain"], [*pile[1], "ship"]]
    assert labels_after(pile, filled, merge_rows=True) == [["grain", "ship"], None]
    with pytest.raises(InputError, match="is labelled 'ship', but already has 'grain'"):
        labels_after(pile, filled)


def test_labels_in_the_test_split_alone_give_a_score_beside_the_rivals_from_names(capsys):
    rows = [[text, "", "train"] if i < 75 else [text, CLASSES[i % 3], "test"] for i, text in enumerate(TEXTS)]
    write("pile.csv", [["text", "label", "split"], *rows])
    assert main([*TRAIN, "--classes", "classes.txt", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == 1 and list(scores["rivals"]) == ["Nearest name", "Regression on names and labels"]
    reader = load("model").predictor_.reader
    nearest = (reader.vectors(TEXTS) @ reader.vectors([f"{name}0x {name}1x" for name in CLASSES]).T).argmax(1)
    assert scores["rivals"]["Nearest name"]["accuracy"] == pytest.approx((nearest == np.arange(90) % 3)[75:].mean())


def test_ten_labels_are_enough_for_a_score_beside_both_rivals(capsys):
    write("filled.csv", [["text", "label"], *([TEXTS[i], CLASSES[i % 3]] for i in range(10))])
    assert main([*TRAIN, "--classes", "classes.txt", "--labels", "filled.csv", "--epochs", "1"]) == 0
    out = capsys.readouterr().out
    assert "Cross-validation accuracy" in out and "Nearest name baseline" in out and "names and labels baseline" in out


def test_train_says_how_often_it_agrees_with_the_nearest_name(capsys):
    assert main([*TRAIN, "--classes", "classes.txt"]) == 0
    model = load("model").predictor_
    nearest = (model.reader.vectors(TEXTS) @ model.reader.vectors(model.descriptions).T).argmax(1)
    agreement = (model.predict_proba(TEXTS).argmax(1) == nearest).mean()
    assert agreement < 1 and f"agrees with the nearest name on {agreement:.1%}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "flags", "model", "reason"),
    [
        (6, [], "hgat", "only 6 training texts have a label, and 84 texts have none"),
        (60, [], "textssl", "60 training texts have a label, and 30 texts have none"),
        (60, ["--topics", "2"], "hgat", "only it has --topics"),
        (6, ["--window", "2"], "textssl", "only it has --window"),
        (6, ["--model", "textssl"], "textssl", None),
    ],
)
def test_labels_train_the_model_that_suits_the_data_and_name_it(labels, flags, model, reason, capsys, monkeypatch):
    monkeypatch.setattr(advice, "MANY_UNLABELLED", 20)
    write("filled.csv", [["text", "label"], *([TEXTS[i], CLASSES[i % 3]] for i in range(labels))])
    quick = ["--labels", "filled.csv", "--epochs", "1", "--cv", "0", "--no-baseline"]
    assert main([*TRAIN, *quick, *flags]) == 0 and load("model").predictor_.kind == model
    err = capsys.readouterr().err
    assert f"Training --model {model}: {reason}" in err if reason else "Training --model" not in err


@pytest.mark.parametrize("finished", [False, True])
def test_a_resumed_run_keeps_the_model_that_it_began_with(finished, monkeypatch):
    write("filled.csv", [["text", "label"], *([TEXTS[i], CLASSES[i % 3]] for i in range(60))])
    command = [*TRAIN[:4], *TRAIN[5:], "--labels", "filled.csv", "--epochs", "1", "--cv", "0", "--no-baseline"]
    with monkeypatch.context() as patch:
        if not finished:
            patch.setattr(HGATPredictor, "save", Mock(side_effect=KeyboardInterrupt))
        assert (main([*command, "--model", "hgat"]) == 0) == finished
    assert main([*command, "--resume"]) == 0 and load("model").predictor_.kind == "hgat"


def test_suggest_using_a_model_adds_its_guess_and_the_file_trains_the_next():
    assert main([*TRAIN, "--classes", "classes.txt"]) == 0
    texts = [*new_texts()[0], *(f"tea{i}x tea{i + 1}x leaf" for i in range(3))]
    write("month.csv", [["guess", "note", "text"], *(["?", "a far longer column " * 5, text] for text in texts)])
    assert main(["suggest", "month.csv", "--using", "model", "--rows=6", "--label-column=none", "--out=todo.csv"]) == 0
    header, *rows = read("todo.csv")
    assert header == ["data_guess", "note", "text", "row", "guess", "label"] and not any(row[5] for row in rows)
    assert [row[4] for row in rows] == load("model").predict([row[2] for row in rows]).tolist()
    assert sum("tea" in row[2] for row in rows) >= 2
    write("todo.csv", [header, *([*row[:5], "tea" if "tea" in row[2] else row[4]] for row in rows)])
    again = ["train", "month.csv", *TRAIN[2:], "--text-column", "text", "--labels", "todo.csv", "--cv", "0"]
    assert main([*again, "--label-column", "none"]) == 0 and "tea" in load("model").classes_


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "café: coffee, tea\nlaw\n"),
        ("c.txt", "\ufeff café :coffee,  tea \r\n\r\nlaw:\r\n"),
        ("c.txt", "café\tcoffee, tea\nlaw\t\n"),
        ("c.txt", '"café: coffee, tea"\nlaw\n'),
        ("c.csv", '"café: coffee, tea"\nlaw\n'),
        ("c.csv", 'Name,Description\ncafé,"coffee, tea"\nlaw,\n'),
        ("c.csv", 'Our classes,,\nclass,description,owner\ncafé,"coffee,\ntea",Ann\nlaw,,Bo\n'),
        ("c.csv", 'id, description, name\n1,"coffee, tea",café\n2,,law\n'),
        ("c.txt", "Name: Description\ncafé: coffee, tea\nlaw"),
        ("c.txt", "Classes\ncafé: coffee, tea\nlaw"),
        ("c.csv", "café;coffee, tea\nlaw;\n"),
        ("c.csv", 'intent,description\ncafé,"coffee, tea"\nlaw,\n'),
        ("c.txt", 'team,description\ncafé,"coffee, tea"\nlaw\n'),
        ("c.csv", 'id,name\n1,"café: coffee, tea"\n2,law\n'),
        ("c.csv", 'label,name,meaning\n0,café,"coffee, tea"\n1,law,\n'),
        ("c.md", "| Topic | Description |\n|---|---|\n| café | coffee, tea |\n| law | |\n"),
        ("c.txt", "Our teams:\n- **café**: coffee, tea\n- law\n"),
        ("c.txt", "• café: coffee, tea\n• law\n"),
        ("c.txt", "Intents:\n1. café: coffee, tea\n2) law\n"),
        ("c.csv", 'label,text\ncafé,"coffee, tea"\nlaw,\n'),
        ("c.txt", "i.\tcafé: coffee, tea\nii.\tlaw\n"),
        ("c.txt", "0 café: coffee, tea\n1 law\n"),
        ("c.csv", "Category;Explanation\ncafé;coffee, tea\nlaw;\n"),
        ("c.csv", 'topic,keywords\ncafé,"coffee, tea"\nlaw,\n'),
        *(
            ("c.txt", f"{first} café: coffee, tea\n{second} law\n")
            for first, second in [("(1)", "(2)"), ("[1]", "[2]"), ("#1", "#2"), ("A.", "B."), "▪◦", ("- [x]", "- [ ]")]
        ),
    ],
)
def test_the_list_of_classes_as_people_save_it(name, content):
    Path(name).write_bytes(content.encode())
    assert read_classes(name) == {"café": "coffee, tea", "law": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("law\nLaw: courts\n", "'Law' comes twice"),
        ("law\n: tea\n", "has no name"),
        ("law, tea\n", "at least two"),
        ("0,law\n1,tea\n", "ids or classes"),
        ("- law\n  and courts\n- tea\n", "only some lines have a bullet"),
        ("Other\n1. Cats\n2. Dogs\n", "end a title with ':'"),
        ("Other\n- Cats\n- Dogs\n", "end a title with ':'"),
        ('[\n"law",\n"tea"\n]', "has no name"),
    ],
)
def test_a_faulty_list_is_refused(content, message):
    Path("c.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_classes("c.txt")


@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars", "3 stars"],
        ["0", "1"],
        ["-1", "+1"],
        ["-ve", "+ve"],
        ["1 star", "5 stars"],
        ["1.1", "1.2"],
        ["question", "name"],
        ["E. coli", "S. aureus"],
        ["5.1 surround", "7.1 cinema"],
        ["2.4 GHz", "2.5 inch"],
        ["1 day", "1 week"],
        ["other", "1 star", "2 stars"],
        ["Other", "1.1 Billing", "1.2 Shipping"],
        ["1.1 Cats", "1.2 Dogs", "Other"],
        ["Control", "A. thaliana", "B. subtilis"],
        ["I agree", "II disagree"],
    ],
)
def test_names_that_resemble_bullets_or_a_header_stay(names):
    Path("c.txt").write_text("".join(f"{name}: some words\n" for name in names))
    assert list(read_classes("c.txt")) == names


@pytest.mark.parametrize(("title", "space"), [("", " "), ("Our teams:\n", " "), ("# Teams\n", " "), ("", "\xa0")])
@pytest.mark.parametrize(
    "numbers",
    [
        "i. ii. iii. iv. v. vi. vii. viii. ix. x. xi.",
        "I. II. III.",
        "(i) (ii) (iii)",
        "1.1 1.2 2.1",
        "3.1.1. 3.1.2.",
        "a. b. c. d. e. f. g. h. i.",
    ],
)
def test_numbers_that_count_up_are_no_part_of_the_names(title, space, numbers):
    names = {number: f"team {at}" for at, number in enumerate(numbers.split())}
    Path("c.txt").write_text(title + "".join(f"{number}{space}{name}: words\n" for number, name in names.items()))
    assert read_classes("c.txt") == dict.fromkeys(names.values(), "words")


def test_a_dash_after_a_number_goes_and_a_minus_sign_stays():
    Path("c.txt").write_text("1. -1: bad\n2. - 0: fair\n3.  +1: good\n")
    assert list(read_classes("c.txt")) == ["-1", "0", "+1"]


def test_scoring_encodes_no_text_of_the_graph_again(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    encoded, encode = [], Encoder._encode_texts
    monkeypatch.setattr(Encoder, "_encode_texts", lambda self, texts: encoded.extend(texts) or encode(self, texts))
    rows = [[text, CLASSES[i % 3], "train" if i < 12 else "test"] for i, text in enumerate(TEXTS)]
    write("pile.csv", [["text", "label", "split"], *rows])
    assert main([*TRAIN, "--model", "hgat", "--vectors", f"hf:{tiny_bert}", "--epochs", "1"]) == 0
    assert sorted(encoded) == sorted(set(TEXTS))
