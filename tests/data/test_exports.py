"""What labelling tools, surveys and shared tasks write."""

import json

import pytest

from dgl_textssl.data import Layout
from dgl_textssl.errors import InputError
from tests.data.files import ROWS, SIMPLE, noted, pairs, read, save, streamed, table

TEXTS = [text for text, _ in ROWS]


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_spreadsheet(records):
    names = list({name: None for record in records for name in record})
    cells = [[record.get(name) for name in names] for record in records]
    cells = [[json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in cells]
    return table(cells, names, delimiter=";", lineterminator="\r\n").encode("utf-8-sig")


def as_windows_json(records):
    return json.dumps(records, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode("utf-16")


saved = pytest.mark.parametrize("write", [as_json_lines, as_spreadsheet, as_windows_json])


def annotation(*choices, question="team", **more):
    return {"result": [{"from_name": question, "type": "choices", "value": {"choices": choices}}], **more}


def tasks(*annotations):
    return [
        {"id": n, "annotations": each, "predictions": [annotation("guess")], "data": {"review": TEXTS[n]}, "project": 1}
        for n, each in enumerate(annotations)
    ]


@saved
def test_label_studio(tmp_path, write):
    export = tasks(
        [annotation("a")],
        [annotation("a", was_cancelled=True), annotation("b")],
        [annotation("a"), annotation("b")],
        [annotation("a"), annotation("b"), annotation("b")],
        [annotation("a"), annotation("a"), annotation("b", ground_truth=True)],
        [],
    )
    corpus = read(tmp_path, write(export), "export")
    assert (corpus.texts, corpus.labels) == (TEXTS, ["a", "b", None, "b", "b", None])
    for note in ("Cancelled annotations, skipped: 1", "left unlabelled: 1", "majority's label: 1"):
        assert noted(corpus, note)


def test_label_studio_with_several_questions_or_choices(tmp_path):
    content = json.dumps(tasks([annotation("b", "a"), annotation("low", question="urgency")], [annotation("a")]))
    with pytest.raises(InputError, match=r"'annotations.team', 'annotations.urgency'; choose"):
        read(tmp_path, content)
    assert read(tmp_path, content, label_column="team").labels == [["a", "b"], ["a"]]
    assert streamed(tmp_path / "data.csv") == TEXTS[:2]
    assert pairs(read(tmp_path, json.dumps(tasks([annotation("a")])[0]))) == [(TEXTS[0], "a")]


@saved
def test_label_studios_short_exports(tmp_path, write):
    cells = ["a", {"choices": ["a", "b"]}, "b"]
    export = [{"text": TEXTS[n], "topic": cell, "annotator": 1, "annotation_id": n} for n, cell in enumerate(cells)]
    assert read(tmp_path, write(export), "export").labels == [["a"], ["a", "b"], ["b"]]


@saved
def test_label_studios_rows_are_settled_by_a_vote(tmp_path, write):
    votes = [(0, "a"), (1, "a"), (0, "b"), (1, "b"), (0, "b"), (2, "a")]
    export = [
        {"id": task, "text": TEXTS[task], "team": [{"taxonomy": [["Help", team]]}], "annotator": n, "annotation_id": n}
        for n, (task, team) in enumerate(votes)
    ]
    export = [{name.replace("_", " ").title(): cell for name, cell in row.items()} for row in export]
    corpus = read(tmp_path, write(export), "export")
    assert (pairs(corpus), corpus.row_numbers) == (
        list(zip(TEXTS[:3], ["Help > b", None, "Help > a"], strict=True)),
        [0, 1, 5],
    )


@saved
def test_argilla(tmp_path, write):
    votes = [["a"], ["a", "b", "b"], ["a", "b"], []]
    shared = [{"_server_id": f"s{n}", "status": "completed" if each else "pending"} for n, each in enumerate(votes)]
    nested = [
        {
            "fields": {"text": TEXTS[n]},
            "suggestions": {"label": {"value": "guess"}},
            "responses": {"label": [{"value": vote, "user_id": "u"} for vote in each or ["a draft"]]},
        }
        for n, each in enumerate(votes)
    ]
    flat = [
        {
            "text": TEXTS[n],
            "label.suggestion": "guess",
            "label.responses": [*each, "b"],
            "label.responses.status": ["submitted"] * len(each) + ["draft"],
        }
        for n, each in enumerate(votes)
    ]
    for form in (nested, flat):
        corpus = read(tmp_path, write([a | b for a, b in zip(form, shared, strict=True)]), "export")
        assert (corpus.texts, corpus.labels) == (TEXTS[:4], ["a", "b", None, None])
        assert noted(corpus, "drafts or pending responses to 'label' were skipped")


@saved
def test_doccanos_empty_list_is_unlabelled(tmp_path, write):
    export = [{"text": TEXTS[n], "label": label, "Comments": []} for n, label in enumerate([["a", "b"], []])]
    assert read(tmp_path, write(export), "export").labels == [["a", "b"], None]
    survey = [{"Comments": row["text"], "label": row["label"]} for row in export]
    assert read(tmp_path, write(survey), "export").labels == [["a", "b"], []]


def test_doccanos_fasttext(tmp_path):
    lines = [[f"__label__{label} {text} " + "__comment__check this" * (n == 1)] for n, (text, label) in enumerate(ROWS)]
    assert pairs(read(tmp_path, table(lines, None), "all.txt")) == ROWS


@saved
@pytest.mark.parametrize(
    ("judgements", "meant"),
    [
        ([{"label": "A", "answer": answer} for answer in ("accept", "ignore", "reject", "reject")], ["reject"]),
        ([{"label": "AAB"[n], "answer": ("accept", "reject", "accept")[n]} for n in range(3)], [None, "B"]),
        ([{"accept": list(choice), "answer": "accept"} for choice in ("A", "AB", "BA")], [["A", "B"]]),
        ([{"accept": [], "answer": "accept", "config": {"choice_style": "multiple"}}], [[]]),
        ([{"accept": [], "answer": "accept", "config": {"choice_style": "single"}}], [None]),
    ],
)
def test_prodigys_judgements_of_one_text(tmp_path, write, judgements, meant):
    export = [{"text": TEXTS[0], "_input_hash": 7, **judgement} for judgement in judgements]
    assert read(tmp_path, write(export), "export").labels == meant


@saved
@pytest.mark.parametrize(
    ("field", "asked", "meant"),
    [
        ("label", "AAAA", ["accept", "reject", None, "accept"]),
        ("label", "ABAB", ["A", None, None, "B"]),
        ("accept", [["A", "B"], ["A"], ["B"], []], [["A", "B"], None, None, []]),
    ],
)
def test_prodigy(tmp_path, write, field, asked, meant):
    answers = ["accept", "reject", "ignore", "accept"]
    export = [{"text": TEXTS[n], field: asked[n], "_input_hash": n, "answer": answers[n]} for n in range(4)]
    assert read(tmp_path, write(export), "export").labels == meant
    assert read(tmp_path, write(export), "export", label_column=field).labels[1:3] == [None, None]
    export[1]["answer"] = "rejected"
    with pytest.raises(InputError, match="the answer 'rejected'"):
        read(tmp_path, write(export), "export")


@saved
@pytest.mark.parametrize(
    ("cats", "meant"),
    [
        ([{"a": 1.0, "b": 0.0}, {"a": False, "b": True}, {}], ["a", "b", None]),
        ([{"a": 1, "b": 1}, {"b": 1}], [["a", "b"], ["b"]]),
        ([{"a": 1, "b": 0}, {"a": 0, "b": 0}], [["a"], []]),
        ([{"a": 1, "b": 1}, {"a": 0}, {"a": 0, "b": 0}], [["a", "b"], None, []]),
        ([{"spam": 1}, {"spam": 0}], ["spam", "not spam"]),
    ],
)
def test_spacy(tmp_path, write, cats, meant):
    assert read(tmp_path, write([{"text": TEXTS[n], "cats": each} for n, each in enumerate(cats)]), "d").labels == meant


def test_spacys_pairs_and_scores(tmp_path):
    assert pairs(read(tmp_path, json.dumps([[text, {"cats": {label: 1}}] for text, label in ROWS]))) == ROWS
    with pytest.raises(InputError, match=r"line 1 hold '0.7', a score"):
        read(tmp_path, as_json_lines([{"text": "x", "cats": {"a": 0.7, "b": 0.3}}]))


IDS = ["StartDate", "Progress", "Q1", "Q2"]
QUESTIONS = ["Start Date", "Progress", "Tell us what went wrong.", "Which team is it for"]
SURVEYS = {
    "two rows": [IDS, QUESTIONS],
    "three rows": [IDS, QUESTIONS, [json.dumps({"ImportId": name}) for name in IDS]],
    "a question": [["V1", "V2", "V3", "V4"], ["", "", "What went wrong?", "Which team is it for?"]],
    "kinds of answer": [
        ["Start Date", "Collector ID", "What went wrong?", "Team"],
        ["", "", "Open-Ended Response", ""],
    ],
}


@pytest.mark.parametrize("mark", ",;\t")
@pytest.mark.parametrize("form", SURVEYS)
def test_a_surveys_further_header_rows_are_not_data(tmp_path, form, mark):
    rows = [(f"2024-03-0{n + 1} 09:10", 100, *row) for n, row in enumerate(ROWS)]
    content = table([*SURVEYS[form], *rows], None, delimiter=mark).encode("utf-16")
    assert pairs(read(tmp_path, content, text_columns=["3"], label_column="4")) == ROWS
    assert streamed(tmp_path / "data.csv") == TEXTS


def test_the_flag_sets_the_number_of_header_rows(tmp_path):
    assert pairs(read(tmp_path, table([("Your words", "Our team"), *ROWS]), header_rows=2)) == ROWS
    content = table([("Open-Ended Response", "billing"), *ROWS])
    assert [len(read(tmp_path, content, header_rows=rows).texts) for rows in (None, 1)] == [6, 7]


@pytest.mark.parametrize("options", [{}, {"delimiter": " "}, {"delimiter": "space", "label_column": "1"}])
def test_a_label_then_a_space(tmp_path, options):
    rows = [(f'{text}  "sic" {n}', f"TEAM:{label}") for n, (text, label) in enumerate(SIMPLE)]
    content = "".join(f"{label} {text}\r\n" for text, label in rows)
    assert pairs(read(tmp_path, content, "questions.label", **options)) == rows
    assert streamed(tmp_path / "questions.label", remembered=Layout(["column 2"], width=2))[0] == rows[0][0]
    assert pairs(read(tmp_path, table([[line] for line in content.splitlines()], None))) == rows


def test_first_words_are_not_labels_unless_the_flag_says_so(tmp_path):
    content = "".join(f"{word} is parcel {n}\n" for n, word in enumerate(["Where", "What"] * 5))
    assert set(read(tmp_path, content, "d.txt").labels) == {None}
    assert set(read(tmp_path, content, "d.txt", delimiter="space").labels) == {"Where", "What"}


def test_a_table_parted_by_spaces(tmp_path):
    assert pairs(read(tmp_path, table(ROWS, delimiter=" "), delimiter=" ")) == ROWS


ARFF = """% Tickets
@RELATION tickets

@ATTRIBUTE\twhen\tDATE "yyyy-MM-dd"
@attribute 'the date text' string
@attribute team {billing,'ship ping'}
@data
2024-01-02,'It\\'s late,\\nZoë','ship ping'
% a remark
2024-01-03,"Charged twice",billing
2024-01-04,'Not sure',?
{0 2024-01-05, 1 'A sparse row'}
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_arff(tmp_path, encoding):
    corpus = read(tmp_path, ARFF.replace("\n", "\r\n").encode(encoding), "data")
    assert corpus.texts == ["It's late,\nZoë", "Charged twice", "Not sure", "A sparse row"]
    assert corpus.labels == ["ship ping", "billing", None, "billing"]
    with pytest.raises(InputError, match="line 13 is not valid ARFF"):
        streamed(save(tmp_path, ARFF + "2024-01-06,'Hello',sales\n"))
