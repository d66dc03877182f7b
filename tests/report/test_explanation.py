import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl.report import explanation, passages
from dgl_textssl.report.explanation import explanation_page, top_words
from tests.report.pages import MARKUP, Parsed, attention_data, explanation_data, pair_data


def rows(page):
    found = re.findall(r'<p dir="auto">(.*?)</p>', page)
    return ["".join(Parsed(f'<p id="row">{row}', "row").pieces) for row in found]


def script_data(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def test_punctuation_stays_with_its_sentence():
    page = explanation_page(explanation_data('- Oil rose (a lot).\n"Why?" she said...'))
    assert rows(page) == ["- Oil rose (a lot). ", '"Why?" she said...']


@given(st.lists(st.sampled_from([MARKUP, "a\n", " ", "<", "&", "שלום", "油"]) | st.text("<>&\"'/b ."), max_size=8))
def test_every_character_is_shown_as_text(pieces):
    text = "".join(pieces)
    page = explanation_page(explanation_data(text, labels=[text], word=r"[^\s.]+"))
    assert "".join("".join(rows(page)).split()) == "".join(text.split())
    tags = Parsed(page, "text").tags
    assert tags.count("script") == 2 and "img" not in tags


@given(st.text('ab .-"\n', max_size=12), st.text('ab .-"\n', max_size=12))
def test_each_text_of_a_pair_keeps_its_own_characters(first, second):
    halves = explanation_page(pair_data(first, second)).split('class="half"')[1:]
    assert ["".join("".join(rows(half)).split()) for half in halves] == ["".join(x.split()) for x in (first, second)]


def test_characters_that_a_page_cannot_hold_are_replaced():
    assert rows(explanation_page(explanation_data("a\x00b\ud800c"))) == ["a\ufffdb\ufffdc"]


def test_a_very_long_text_shows_the_passages_that_count_most(monkeypatch):
    monkeypatch.setattr(passages, "MAX_WORDS", 5)
    monkeypatch.setattr(passages, "PASSAGE_WORDS", 3)
    values = [0, 0, 0, 0.1, 0, 0, -2, 0.2, 0, 0, 1]
    edges = [(0, 6, 1, 0.9), (6, 10, 1, 0.5)]
    page = explanation_page(explanation_data("a b\nc d e f g h i\nj k", values=values, edges=edges))
    assert rows(page) == ["f g h ", "j k"]
    assert re.findall(r"(\d+) words left out", page) == ["5", "1"]
    assert script_data(page)["edges"] == [[6, 10, 1, 0.5]] and "holds 1 of the learned edges" in page
    assert script_data(page)["classes"][0]["values"] == [0, -2, 0.2, 0, 1]


def test_of_too_many_edges_the_strongest_stay(monkeypatch):
    monkeypatch.setattr(explanation, "MAX_EDGES", 2)
    data = explanation_data("a b\nc d", edges=[(0, 2, 1, 0.1), (0, 3, 1, 0.3), (1, 2, 2, 0.2)])
    assert [edge[3] for edge in script_data(explanation_page(data))["edges"]] == [0.3, 0.2]


def test_it_says_why_there_is_no_edge():
    assert "There is one sentence" in explanation_page(explanation_data("a b"))
    assert "No edge was learned" in explanation_page(explanation_data("a\nb"))
    assert "has no words" in explanation_page(explanation_data("..."))


def test_both_levels_of_attention_are_shown_for_each_layer():
    assert Parsed(explanation_page(attention_data()), "attention").rows[1:] == [
        ("Topics", "0.750", "0.500"),
        ("oil gas", "0.600", "0.700"),
        ("tea", "0.100", "0.000"),
        ("Entities", "0.250", "0.500"),
        (MARKUP, "0.300", "0.300"),
        ("column shop", "0.000", "0.000"),
        ("none",),
    ]


def test_all_bars_of_attention_have_the_scale_that_is_stated():
    page = explanation_page(attention_data())
    bars = re.findall(r'width:([\d.]+)%"></i></span>([\d.]+)</div>', page)
    assert len(bars) == 12 and "from 0 to 0.8." in page
    assert all(float(width) == pytest.approx(100 * float(value) / 0.8, abs=0.06) for width, value in bars)


def test_similar_documents_show_their_labels_and_rows():
    documents = [{"row": 7, "labels": [0]}, {"row": 1200, "labels": None}, {"row": 3, "labels": []}]
    names = [row[0] for row in Parsed(explanation_page(attention_data(documents)), "attention").rows[-3:]]
    assert names == ["0row 7oil rig", "unlabelledrow 1,200oil rig", "no labelrow 3oil rig"]
    assert "Train it again" in explanation_page(attention_data([{}, {}]))


def test_a_word_counts_with_all_its_occurrences():
    assert top_words(explanation_data("Oil tea oil"), [1, 2, 1.5]) == [("oil", 2.5, [0, 2]), ("tea", 2, [1])]
