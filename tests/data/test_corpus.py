"""Columns, labels and splits."""

import json
from collections import Counter
from pathlib import Path

import pytest

from dgl_textssl.data import limits, read_corpus
from dgl_textssl.data.labels import match_classes, placeholders
from dgl_textssl.errors import InputError, LimitError
from tests.data.files import ROWS, SIMPLE, noted, pairs, read, save, table


def labelled(labels):
    return table([(f"Text number {index}", label) for index, label in enumerate(labels)])


def test_the_example_corpus():
    corpus = read_corpus(Path(__file__).parents[2] / "examples" / "tickets.csv")
    assert Counter(corpus.labels) == dict.fromkeys(["account", "billing", "shipping", "technical"], 40)


def test_columns_are_named_and_the_rest_kept(tmp_path):
    rows = [(index, "x" * 90 + str(index), label, "web", text) for index, (text, label) in enumerate(ROWS)]
    corpus = read(tmp_path, table(rows, ("review_id", "url", "Queue", "source", "reviewText")))
    assert pairs(corpus) == ROWS
    assert corpus.columns["review_id"] == list("012345")
    assert noted(corpus, "Text: 'reviewText'")
    assert noted(corpus, "Labels: 'Queue'")


def test_two_possible_label_columns_need_the_flag(tmp_path):
    content = table(
        [(*row, "hi" if index < 3 else "lo") for index, row in enumerate(ROWS)], ("text", "team", "urgency")
    )
    with pytest.raises(InputError, match="'team', 'urgency'; choose with --label-column"):
        read(tmp_path, content)
    assert (
        pairs(read(tmp_path, content, label_column="TEAM")) == pairs(read(tmp_path, content, label_column="2")) == ROWS
    )
    with pytest.raises(InputError, match="not one of its columns, which are 'text', 'team'"):
        read(tmp_path, content, label_column="4")


BOOKKEEPING = {
    "annotator": ["1", "2"],
    "Assignee": ["Ann Lee", "Bo"],
    "Status Category": ["To Do", "Done"],
    "updated_at": ["1700000000", "1700000060"],
    "Seen": ["01/Mar/24 1:00 PM", "02/Mar/24 2:01 PM"],
    "day": ["2024-03-01", "March 3, 2024"],
    "label.suggestion": ["a", "b"],
    "appVersion": ["5.1.0", "5.2-beta"],
    "opened": ["Mon Apr 06 22:19:45 PDT 2009", "2024-03-01T10:00:00Z"],
    "spans": ['[{"start": 0}]', '[{"start": 1}]'],
}


@pytest.mark.parametrize("name", BOOKKEEPING)
def test_bookkeeping_is_never_guessed_to_be_the_label(tmp_path, name):
    rows = [(*row, BOOKKEEPING[name][n % 2]) for n, row in enumerate(ROWS)]
    assert pairs(read(tmp_path, table(rows, ("text", "team", name)))) == ROWS
    assert set(read(tmp_path, table([row[::2] for row in rows], ("text", name))).labels) == {None}
    if name != "spans":
        assert read(tmp_path, table(rows, ("text", "team", name)), label_column=name).labels[:2] == BOOKKEEPING[name]


@pytest.mark.parametrize("name", ["status", "response_time", "author", "user_rating"])
def test_such_a_name_over_real_classes_is_still_the_label(tmp_path, name):
    assert pairs(read(tmp_path, table(ROWS, ("text", name)))) == ROWS


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("is_suggestion", ["0", "1"]),
        ("on_time", ["0", "1"]),
        ("bible_version", ["KJV", "NIV"]),
        ("category_reviewer", ["billing", "shipping"]),
        ("season", ["2019/20", "2020/21"]),
        ("passage", ["John 3:16", "Psalm 23:10"]),
    ],
)
def test_classes_that_resemble_bookkeeping_are_still_the_label(tmp_path, name, classes):
    rows = [(text, classes[n % 2]) for n, (text, _) in enumerate(ROWS)]
    assert pairs(read(tmp_path, table(rows, ("text", name)))) == rows


@pytest.mark.parametrize(
    ("name", "text"), [("command", "wake me at {}:30"), ("message", '{{"error": "disk {} full"}}')]
)
def test_texts_that_resemble_times_or_structures_are_still_the_text(tmp_path, name, text):
    rows = [(text.format(n), label) for n, (_, label) in enumerate(ROWS)]
    assert pairs(read(tmp_path, table(rows, (name, "team")))) == rows


def test_other_possible_labels_are_named(tmp_path):
    rows = [(*row, "hi" if n < 3 else "lo", row[1][0]) for n, row in enumerate(ROWS)]
    content = table(rows, ("text", "category", "urgency", "initial"))
    assert noted(read(tmp_path, content), "could also be in 'urgency', which --label-column")
    assert not noted(read(tmp_path, content, label_column="category"), "urgency")


def test_a_forms_header_stands_over_times(tmp_path):
    rows = [(f"2024/03/0{n + 1} 9:00:11 AM GMT+1", *row) for n, row in enumerate(ROWS)]
    header = ("Timestamp", "What went wrong? Please tell us in your own words.", "Which team should handle it?")
    assert pairs(read(tmp_path, table(rows, header))) == ROWS


@pytest.mark.parametrize(
    "odd", [{"label": {"a": 1}}, {"label": [["a"]]}, {"label": '[{"a": 1}]'}, {"text": [["a"]]}, {"text": {"a": "b"}}]
)
def test_a_structure_is_neither_a_class_nor_text(tmp_path, odd):
    records = [{"text": text, "label": label} for text, label in ROWS]
    with pytest.raises(InputError, match=f"{next(iter(odd))}' holds a structure at record 7"):
        read(tmp_path, json.dumps([*records, records[0] | odd]))


@pytest.mark.parametrize(("trained", "meant"), [("0", None), ("-1", "-1")])
def test_a_split_of_placeholders_is_unlabelled(tmp_path, trained, meant):
    rows = [("one", trained, "train"), ("two", "1", "train"), ("three", "-1", "test"), ("four", "-1", "test")]
    assert read(tmp_path, table(rows, ("text", "label", "split"))).labels == [trained, "1", meant, meant]


def test_a_sorted_file_does_not_hide_its_label_column(tmp_path):
    rows = [(f"Text number {index}", "ab"[index // 2000], "xy"[index % 2]) for index in range(4000)]
    with pytest.raises(InputError, match="--label-column"):
        read(tmp_path, table(rows, None))


def test_a_number_and_a_name_for_each_class_are_no_ambiguity(tmp_path):
    content = table([(text, len(label), label) for text, label in ROWS], ("text", "category_id", "category_name"))
    assert pairs(read(tmp_path, content)) == ROWS


def test_text_over_several_columns(tmp_path):
    rows = [
        ("Late again", "It has not come yet.", "a"),
        ("", "No title on this one.", "b"),
        ("Too dear", "Why so?", "a"),
    ]
    content = table(rows, ("title", "body", "label"))
    assert noted(read(tmp_path, content), "to add 'title'")
    assert read(tmp_path, content, text_columns=["title", "2"]).texts[:2] == [
        "Late again\n\nIt has not come yet.",
        rows[1][1],
    ]


def test_ids_are_neither_text_nor_labels(tmp_path):
    with pytest.raises(InputError, match="looks like text"):
        read(tmp_path, table([(index, label) for index, (_, label) in enumerate(ROWS)], ("id", "label")))
    with pytest.raises(InputError, match=r"no labels.*--label-column"):
        read_corpus(save(tmp_path, table([(index, text) for index, (text, _) in enumerate(ROWS)], ("n", "text"))))


@pytest.mark.parametrize(
    ("written", "meant", "note"),
    [
        (["NA", "None", "null", ""], ["NA", "None", "null", None], "Counted as a class"),
        (["01", "02", "01"], ["01", "02", "01"], "Labels:"),
        (["01", "1", "2"], ["01", "1", "2"], "look alike"),
        (["1.0", "1", "1.0", "2"], ["1", "1", "1", "2"], "1.0 -> 1"),
        (["1.1", "1.10", "1.0"], ["1.1", "1.10", "1.0"], "Labels:"),
        (["Spam", " spam ", "SPAM", "Spam", "ｓｐａｍ"], ["Spam"] * 5, "merged"),
        (["__label__a", "'+ve", "'-'", "'tis"], ["a", "+ve", "'-'", "'tis"], "Labels:"),
        (["cafe\u0301", "café\xa0"], ["café", "café"], "Labels:"),
        (["spam", "spam.", "C", "C++"], ["spam", "spam.", "C", "C++"], "classes: 'spam', 'spam.'"),
        (["a", "a|b", "b"], ["a", "a|b", "b"], "--label-separator '|'"),
    ],
)
def test_labels(tmp_path, written, meant, note):
    corpus = read(tmp_path, labelled(written))
    assert (corpus.labels, corpus.multilabel) == (meant, False)
    assert noted(corpus, note)


def test_exact_labels(tmp_path):
    assert read(tmp_path, labelled(["a", "A", "1", "1.0"]), exact_labels=True).labels == ["a", "A", "1", "1.0"]


def test_typed_labels(tmp_path):
    content = "".join(
        json.dumps({"text": "x", "label": label}) + "\n" for label in (0, 1.0, "1", False, None, float("nan"))
    )
    assert read(tmp_path, content, "d.jsonl").labels == ["0", "1", "1", "false", None, None]


SEVERAL = [["a", "b"], ["b"], None, ["c", "a"]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (labelled(["a; b", "b;", "", "c;a;A"]), {"label_separator": ";"}),
        (labelled(["['a', 'b']", '["b"]', "", "['c' 'a']"]), {}),
        (json.dumps([{"text": "x", "labels": labels} for labels in SEVERAL]), {}),
        ("__label__a __label__b one\n__label__b , two\nthree\nfour __label__c __label__a\n", {}),
    ],
)
def test_several_labels(tmp_path, content, options):
    corpus = read(tmp_path, content, "data", **options)
    assert (corpus.labels, corpus.multilabel) == (SEVERAL, True)


def test_an_empty_list_is_a_text_of_no_class(tmp_path):
    content = json.dumps([{"text": "x", "tags": tags} for tags in (["a", "b"], [], None)])
    corpus = read(tmp_path, content, "d.json")
    assert corpus.labels == [["a", "b"], [], None]
    assert noted(corpus, "null or empty): 1 (first: record 2)")
    assert noted(corpus, "without a label: 1 (first: record 3)")


@pytest.mark.parametrize("gap", [" ", "\t", " , "])
def test_fasttext_with_one_label_a_line(tmp_path, gap):
    corpus = read(tmp_path, "".join(f"__label__{label}{gap}{text}\n" for text, label in SIMPLE), "data.train")
    assert (pairs(corpus), corpus.multilabel) == (SIMPLE, False)


def test_no_row_goes_without_a_word(tmp_path):
    corpus = read(tmp_path, table([*ROWS, ("No label here", ""), ("", "billing"), ("", ""), ("", "Total")]))
    assert pairs(corpus) == [*ROWS, ("No label here", None), ("", "billing")]
    for line in (9, 10, 11, 12):
        assert noted(corpus, f": 1 (first: line {line})")


def test_class_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 3)
    with pytest.raises(LimitError, match=r"4 different labels.*--label-column"):
        read(tmp_path, labelled("abcd"))


@pytest.mark.parametrize("header", [("text", "label", "Split"), ("text", "label", "part"), None])
def test_splits(tmp_path, header):
    splits = ["Training", "dev", "VALID", "validation", "test ", ""]
    corpus = read(tmp_path, table([(*row, split) for row, split in zip(ROWS, splits, strict=True)], header))
    assert (pairs(corpus), corpus.splits) == (ROWS, ["train", "val", "val", "val", "test", "train"])


def test_an_unknown_split_needs_the_flag(tmp_path):
    content = table([(*row, "holdout") for row in ROWS], ("text", "label", "split"))
    with pytest.raises(InputError, match=r"line 2 .*'holdout'.*--split-column none"):
        read(tmp_path, content)
    assert read(tmp_path, content, split_column="none").splits is None


def test_labels_find_a_models_classes():
    assert match_classes(["1.0", "02", "3"], [1, 2]) == {"1.0": 1, "02": 2, "3": "3"}
    assert match_classes(["SPAM", "a", "A", "True"], ["spam", "a", "A", True]) == {
        "SPAM": "spam",
        "a": "a",
        "A": "A",
        "True": True,
    }
    assert match_classes(["SPAM"], ["spam"], exact=True) == {"SPAM": "SPAM"}


@pytest.mark.parametrize(
    ("classes", "found"),
    [
        (["a", "b", "NA"], ["NA"]),
        (["a", "b", "-1"], ["-1"]),
        ([-1.0, 0.0, 1.0, 2.0], [-1.0]),
        ([-100, 0, 1], [-100]),
        ([-2, 0, 2], []),
        ([-1, 1], []),
        ([-1, 0, 1], []),
        ([-2, -1, 0, 1, 2], []),
        (["None", "a"], []),
    ],
)
def test_placeholders(classes, found):
    assert placeholders(classes) == found


def test_a_flag_makes_a_label_none(tmp_path):
    assert read(tmp_path, labelled(["a", "NA", "-1.0"]), unlabelled=["na", "-1"]).labels == ["a", None, None]
