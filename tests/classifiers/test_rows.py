"""A model that was trained on a file's columns takes rows in Python, and reads them as the commands do."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl import TextSSLClassifier, load, load_predictor
from dgl_textssl.classifiers.textssl import predictor
from dgl_textssl.cli import main
from dgl_textssl.data import Layout, ReadOptions, stream_texts
from dgl_textssl.errors import InputError, LimitError
from tests.classifiers.corpora import QUICK, corpus

TEXTS, LABELS = corpus(45)
ROWS = [
    {"message": text.partition(". ")[2], "subject": text.partition(". ")[0] if number % 4 else None, "seats": number}
    for number, text in enumerate(TEXTS)
]
COLUMNS = ["subject", "message", "seats"]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture(scope="module", params=["textssl", "hgat"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    splits = ["train"] * 36 + ["test"] * 9
    rows = [row | {"label": label, "split": split} for row, label, split in zip(ROWS, LABELS, splits, strict=True)]
    flags = [word for column in COLUMNS for word in ("--text-column", column)]
    flags += f"--model {request.param} --vectors none --epochs 2 --cv 0 --report {folder / 'report.html'}".split()
    assert main(["train", write(folder / "data.jsonl", rows), "--out", str(folder / "model"), *flags]) == 0
    return folder


def test_rows_and_frames_get_the_answers_of_the_commands(folder, capsys):
    model, data = str(folder / "model"), str(folder / "data.jsonl")
    capsys.readouterr()
    assert main(["predict", model, data, "--format", "jsonl"]) == 0
    expected = [json.loads(line)["probability"] for line in capsys.readouterr().out.splitlines()]
    for rows in ROWS, pd.DataFrame(ROWS).assign(label=LABELS):
        np.testing.assert_allclose(load_predictor(model).predict_proba(rows).max(1), expected, atol=1e-5)
    assert main(["evaluate", model, data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == load(model).score(ROWS[36:], LABELS[36:])
    assert load(model).explain(ROWS[1]).data["classes"][0]["probability"] == pytest.approx(expected[1], abs=1e-4)


@pytest.mark.parametrize("item", ["Oil rose.", "One.\n\nTwo.\n\n3", {"text": "Oil rose."}, {"message": "Oil rose."}])
def test_anything_less_than_a_row_is_refused_with_the_form_to_pass(folder, item):
    model = load(folder / "model")
    for method in model.predict, model.familiarity, model.transform, lambda items: model.explain(*items):
        with pytest.raises(InputError, match=r"dicts such as \{'subject': '...', 'message': '...', 'seats': '...'\}"):
            method([item])


@settings(max_examples=20)
@given(st.lists(st.none() | st.integers() | st.text("ab \n\r", max_size=5), min_size=3, max_size=3))
def test_cells_are_joined_as_the_reader_joins_them(folder, cells):
    rows = [ROWS[1], dict(zip(COLUMNS, cells, strict=True))]
    options = ReadOptions(remembered=Layout(text_columns=COLUMNS))
    with stream_texts(write(folder / "new.jsonl", rows), options) as stream:
        expected = [text for batch in stream.batches for text, _ in batch]
    assert [sample.text for sample in load_predictor(folder / "model").samples(rows)] == expected


def test_a_model_of_one_column_takes_strings_and_rows():
    frame = pd.DataFrame({"body": TEXTS, "note": "oil " * 50})
    model = TextSSLClassifier(**QUICK | {"epochs": 1}).fit(frame["body"], LABELS)
    for rows in frame, frame.to_dict("records"), [{"text": text, "note": "oil"} for text in TEXTS]:
        np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(TEXTS))
    with pytest.raises(InputError, match="Cannot tell which"):
        model.predict([{"subject": "Oil", "note": "Wheat"}])


@pytest.fixture(scope="module")
def of_pairs():
    return TextSSLClassifier(**QUICK | {"epochs": 1}).fit([(text, "Price said.") for text in TEXTS], LABELS)


def test_a_model_of_pairs_takes_rows(of_pairs):
    found = of_pairs.predict_proba([{"text_pair": "Price said.", "text": TEXTS[0]}])
    np.testing.assert_array_equal(found, of_pairs.predict_proba([(TEXTS[0], "Price said.")]))
    with pytest.raises(InputError, match="lacks 'text_pair'"):
        of_pairs.predict([{"text": TEXTS[0]}])


def test_a_pair_of_two_long_texts_is_refused_and_one_long_text_is_not(of_pairs):
    long = "Oil rose. " * 5001
    with pytest.raises(LimitError, match=f"10,002 and 10,002 words.*{predictor.MAX_WORD_PAIRS:,}"):
        of_pairs.predict([("Oil.", "Wheat."), (long, long)])
    assert len(of_pairs.predict([(long, "Wheat fell."), ("Wheat fell.", long)])) == 2
