import re

import pytest

from dgl_textssl.report import mistakes, scores
from dgl_textssl.report.mistakes import Outcome
from tests.report.pages import COVERAGE, Parsed, report

OUTCOMES = [
    Outcome(["right"], ["oil"], ["oil"], 0.99, 1),
    Outcome(["unsure"], ["oil"], ["tea"], 0.5, 2),
    Outcome(["sure"], ["oil"], ["tea"], 0.9, 5),
    Outcome(["new"], ["gas"], ["oil"], 0.7, 6),
]


def test_rows_are_true_labels_and_columns_predicted():
    assert Parsed(report(OUTCOMES), "confusion").rows == [
        ("", "gas", "oil", "tea"),
        ("gas", "", "1", ""),
        ("oil", "", "1", "2"),
        ("tea", "", "", ""),
    ]


def test_mistakes_come_most_confident_first_with_their_rows(monkeypatch):
    monkeypatch.setattr(mistakes, "MAX_MISTAKES", 2)
    monkeypatch.setattr(mistakes, "FIRST_MISTAKES", 2)
    page = Parsed(report(OUTCOMES), "mistakes")
    assert page.rows[1:] == [("5", "90.0%", "oil", "tea", "sure"), ("6", "70.0%", "gas", "oil", "new")]
    assert "Download all 3 as CSV" in page.pieces


def test_coverage_is_plotted_and_tabled_where_texts_are_answered():
    page = report(OUTCOMES, history=[], coverage=COVERAGE)
    assert Parsed(page, "coverage").rows[1:] == [("0", "100.0%", "80.0%"), ("0.9", "50.0%", "95.0%")]
    assert re.findall(r'<polyline points="(.*?)"', page) == ["100.00,200.0 0.00,20.0"]
    assert 'id="coverage"' not in report(OUTCOMES)


def test_of_many_classes_the_most_confused_are_shown(monkeypatch):
    monkeypatch.setattr(scores, "MAX_CLASSES", 2)
    page = Parsed(report([Outcome([""], [1], [1], 1.0)] * 9 + OUTCOMES), "confusion")
    assert page.rows[0] == ("", "oil", "tea") and "2 most confused of 4" in page.pieces[-1]


def test_several_labels_get_a_matrix_each():
    outcomes = [Outcome(["x"], ["a", "b"], ["a"], 0.8), Outcome(["y"], [], ["b"], 0.6), Outcome(["z"], ["a"], ["a"], 0)]
    page = report(outcomes, multilabel=True)
    assert Parsed(page, "confusion").rows[1:] == [("a", "2", "0", "0", "1"), ("b", "0", "1", "1", "1")]
    assert Parsed(page, "mistakes").rows[2] == ("0", "60.0%", "none", "b", "y")


def test_the_curves_follow_the_history():
    lines = re.findall(r'<polyline points="(.*?)"', report([]))
    heights = [[float(point.split(",")[1]) for point in line.split()] for line in lines]
    assert "recorded when the model was trained" in report(OUTCOMES)
    assert [len(line) for line in heights] == [4, 4, 4]
    assert heights[0] == sorted(heights[0]) and heights[2] == sorted(heights[2], reverse=True)


@pytest.mark.parametrize("losses", [[0.0], [0.5, 0.5], [1e9, float("nan"), 1e-9]])
def test_odd_histories_are_drawn(losses):
    page = report([], history=[{"loss": loss} for loss in losses])
    assert re.findall(r'<polyline points="([^"]+)"', page) and "nan" not in page.partition("<body>")[2]


def test_the_graph_models_exact_matches_are_no_headline_beside_micro_f1():
    figures = {"accuracy": 0.1, "micro_f1": 0.5, "graph_accuracy": 0.07}
    assert [row[0] for row in scores.headlines(figures)] == ["Accuracy", "Graph model alone"]
    assert [row[0] for row in scores.headlines(figures | {"cut_offs": []})] == ["Micro F1", "Exact matches"]
