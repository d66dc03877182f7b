import json

import pytest

from dgl_textssl.data import limits, stream_texts
from dgl_textssl.errors import InputError, LimitError
from tests.data.files import ROWS, pairs, read, save, streamed

RECORDS = [{"text": text, "label": label} for text, label in ROWS]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}


def lines(records, end="\n", **style):
    return "".join(json.dumps(record, **style) + end for record in records)


FORMS = {
    "lines": lines(RECORDS),
    "blank lines and commas": lines(RECORDS, ",\n\n"),
    "pretty objects": lines(RECORDS, indent=2),
    "array": json.dumps(RECORDS),
    "pretty array": "\ufeff" + json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "joined arrays": lines([RECORDS[:2], RECORDS[2:]]),
    "wrapped": json.dumps({"version": "1", "data": RECORDS}, indent=1),
    "nested beside metadata": json.dumps({"v": 2, "meta": {"name": "x"}, "assets": {"utterances": RECORDS}}),
    "columns beside metadata": json.dumps({"meta": {"v": "2"}, "data": COLUMNS}),
    "columns beside a version": json.dumps({"version": 2, **COLUMNS}),
    "beside a description": json.dumps({"description": "Ours", "rows": [{"q": a, "team": b} for a, b in ROWS]}),
    "nested splits": json.dumps({"train": {"data": RECORDS[:4]}, "test": {"data": RECORDS[4:]}}),
    "columns": json.dumps(COLUMNS),
    "pandas columns": json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "pandas index": json.dumps(dict(enumerate(RECORDS))),
    "pandas split": json.dumps({"columns": ["text", "label"], "index": list(range(6)), "data": ROWS}),
    "array of pairs": json.dumps(ROWS),
    "wrapped pairs": json.dumps({"data": ROWS}),
    "pairs by split": json.dumps({"train": ROWS[:4], "oos_val": ROWS[4:5], "test": ROWS[5:]}),
    "lines of pairs": lines(ROWS),
    "nested": lines({"id": 1, "data": {"text": text}, "gold": {"label": label}} for text, label in ROWS),
}


@pytest.mark.parametrize("name", ["data.json", "data"])
@pytest.mark.parametrize("form", FORMS)
def test_forms(tmp_path, form, name):
    assert pairs(read(tmp_path, FORMS[form], name)) == ROWS


def test_comments_and_fences(tmp_path):
    assert pairs(read(tmp_path, f"```json\n// made today\n{lines(RECORDS)}```", "data.jsonl")) == ROWS


def test_texts_by_class_and_records_by_split(tmp_path):
    assert pairs(read(tmp_path, '{"a": ["one", "two"], "b": ["x"]}', "d.json")) == [
        ("one", "a"),
        ("two", "a"),
        ("x", "b"),
    ]
    corpus = read(tmp_path, json.dumps({"train": RECORDS[:5], "dev": RECORDS[5:]}), "d.json")
    assert corpus.splits == ["train"] * 5 + ["val"]
    corpus = read(tmp_path, '{"train": ["one", "two"], "test": ["x"]}', "d.json")
    assert (corpus.labels, corpus.splits) == ([None] * 3, ["train", "train", "test"])
    assert pairs(read(tmp_path, '{"a": [["one"], ["t", "wo"]]}', "d.json")) == [("one", "a"), ("t wo", "a")]


def test_texts_by_class_beside_metadata(tmp_path):
    classes, right = {"a": ["one", "two"], "b": ["x"]}, [("one", "a"), ("two", "a"), ("x", "b")]
    assert pairs(read(tmp_path, json.dumps({"version": 2, **classes, "c": []}), "d.json")) == right
    content = json.dumps({"meta": {"tags": ["new"]}, "intents": classes})
    with pytest.raises(InputError, match=r"'meta', 'intents'\); choose with --records"):
        read(tmp_path, content, "d.json")
    assert pairs(read(tmp_path, content, "d.json", records="intents")) == right


@pytest.mark.parametrize("key", ["text", "body"])
def test_a_lone_record_is_not_a_wrapper(tmp_path, key):
    assert streamed(save(tmp_path, json.dumps({key: "Oil rose", "spans": [{"word": "Oil"}]}), "d.json")) == ["Oil rose"]


def test_a_text_of_invisible_characters_is_blank(tmp_path):
    texts = ["\u200b\xa0", "\ufeff", "a\u200db"]
    assert streamed(save(tmp_path, json.dumps(texts), "d.json")) == ["", "", "a\u200db"]


def test_an_array_of_texts(tmp_path):
    assert streamed(save(tmp_path, '["one", "", null, "half \\ud83d"]', "d.json")) == ["one", "", "", "half \ufffd"]


def test_values_across_chunks(tmp_path):
    records = [{"text": "é" * (index % 97) + "x", "label": index % 3, "flag": True} for index in range(3000)]
    assert read(tmp_path, json.dumps(records), "d.json").texts == [record["text"] for record in records]


def test_keys_that_are_data_make_no_columns(tmp_path):
    corpus = read(tmp_path, lines({**RECORDS[n % 6], "id": n, "counts": {f"w{n}": 1}} for n in range(600)), "d.jsonl")
    assert (pairs(corpus), list(corpus.columns)) == (ROWS * 100, ["id"])


def test_a_few_labels_late_in_a_large_file(tmp_path):
    corpus = read(tmp_path, lines([{"text": "no label"}] * 20_000 + RECORDS[:2]), "d.jsonl")
    assert corpus.labels[-3:] == [None, "shipping", "billing"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines(RECORDS[:2]) + '{"text": "cut sho\n' + lines(RECORDS), "line 3 is not valid JSON"),
        (lines(RECORDS) + '{"text": "cut', "line 7 is not valid JSON"),
        (json.dumps(RECORDS)[:-1], "cut short"),
        (lines([*RECORDS, 5]), "line 7 is not a record"),
        ('{"text": ["a", "b"], "label": ["x"]}', "differ in length"),
        (json.dumps({"old": RECORDS, "new": RECORDS}), "several lists"),
        ('{"text": "a", "n": ' + "1" * 5000 + "}", "number is too long"),
    ],
    ids=range(7),
)
def test_damage_is_located(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, "d.jsonl")


@pytest.mark.parametrize("depth", [limits.NESTING + 1, 100_000])
def test_nesting_limit(tmp_path, depth):
    with pytest.raises(LimitError, match="nested deeper"):
        read(tmp_path, '{"text": "a", "x": ' + "[" * depth + "]" * depth + "}", "d.jsonl")


def test_an_endless_value_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "JSON_CHARACTERS", 10**5)
    with pytest.raises(LimitError, match="one record a line"):
        read(tmp_path, '{"text": "' + "a" * 10**6, "d.jsonl")


def test_a_flag_chooses_among_several_lists(tmp_path):
    content = json.dumps({"tags": [{"name": "a"}], "bot": {"examples": RECORDS}})
    with pytest.raises(InputError, match=r"'tags', 'bot.examples'\); choose with --records"):
        read(tmp_path, content, "d.json")
    assert pairs(read(tmp_path, content, records="examples")) == pairs(read(tmp_path, content, records="bot.examples"))
    assert pairs(read(tmp_path, content, records="examples")) == ROWS
    with pytest.raises(InputError, match="not one of its lists"):
        read(tmp_path, content, records="bot.name")
    with pytest.raises(InputError, match="--records does not apply"):
        read(tmp_path, lines(RECORDS), records="bot")


@pytest.mark.parametrize("key", ["patterns", "text"])
def test_a_record_for_each_class_lists_its_texts(tmp_path, key):
    classes = {label: [text for text, own in ROWS if own == label] for _, label in ROWS}
    intents = [{"tag": tag, key: texts, "responses": [f"On {tag}, we say " * 99]} for tag, texts in classes.items()]
    assert sorted(pairs(read(tmp_path, json.dumps({"intents": intents})))) == sorted(ROWS)
    if key == "patterns":
        assert len(read(tmp_path, json.dumps(intents), label_column="none").texts) == len(ROWS)


@pytest.mark.parametrize("key", ["utterances", "text"])
def test_the_parts_of_a_document_stay_one_text(tmp_path, key):
    corpus = read(tmp_path, lines({key: ["Good day.", text], "label": label} for text, label in ROWS))
    assert pairs(corpus) == [(f"Good day. {text}", label) for text, label in ROWS]


def test_a_late_field_is_named_before_the_first_row(tmp_path):
    with stream_texts(save(tmp_path, lines([{"text": "a"}] * 1400 + [{"text": "b", "customer": 7}]))) as stream:
        assert stream.names == ["text", "customer"]
