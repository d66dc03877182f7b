import threading
import traceback

import pytest

from dgl_textssl.classifiers.hgat import tagme
from dgl_textssl.errors import UnavailableError
from tests.classifiers.hgat.tagme_server import TOKEN, serving


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with an empty cache."""
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "vectors"


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


def annotate(*texts):
    return tagme.annotate(texts, "en", 0.1)


def test_each_text_is_posted_once_as_a_form(server, cache):
    text = "Zürich &lang=de 100%"
    found = annotate(text, " ", text)
    assert server.forms == [
        {"text": text, "lang": "en", "include_abstract": "true", "gcube-token": TOKEN, "path": "/tag"}
    ]
    assert found.mentions == [[("Zürich", "Zürich (page)")], [], [("Zürich", "Zürich (page)")]]
    assert found.descriptions == {"Zürich (page)": "About Zürich"}
    assert TOKEN.encode() not in (cache / "tagme.sqlite").read_bytes()


def test_failures_are_retried_after_growing_pauses(server, monkeypatch):
    pauses, make = [], tagme._Client.__init__

    class Recording(threading.Event):
        def wait(self, timeout):
            pauses.append(timeout)

    monkeypatch.setattr(tagme._Client, "__init__", lambda c, lang: make(c, lang) or setattr(c, "stop", Recording()))
    monkeypatch.setattr(tagme, "PAUSES", (1, 2, 4, 8))
    monkeypatch.setattr(tagme, "TIMEOUT", 0.5)
    server.faults["Oslo"] = [503, 429, "html", "stall"]
    assert annotate("Oslo").mentions == [[("Oslo", "Oslo (page)")]]
    assert pauses == [0, 1, 2, 4, 8]


def test_an_interrupted_run_loses_nothing_and_a_finished_one_needs_no_token(server, monkeypatch):
    monkeypatch.setattr(tagme, "CONNECTIONS", 1)
    server.faults["Rome"] = [500] * 5
    with pytest.raises(UnavailableError, match=r"status 500.*run again"):
        annotate("Oslo", "Rome", "Bern")
    server.forms.clear()
    first = annotate("Oslo", "Rome", "Bern")
    monkeypatch.delenv("TAGME_TOKEN")
    assert annotate("Oslo", "Rome", "Bern") == first
    assert [form["text"] for form in server.forms] == ["Rome", "Bern"]


@pytest.mark.parametrize("status, cause", [(401, "Check TAGME_TOKEN"), (400, "status 400"), (302, "status 302")])
def test_a_refusal_is_final_and_never_shows_the_token(server, status, cause):
    server.faults["Oslo"] = [status]
    with pytest.raises(UnavailableError, match=cause) as caught:
        annotate("Oslo")
    assert len(server.forms) == 1 and TOKEN not in "".join(traceback.format_exception(caught.value))


def test_without_a_token_nothing_is_sent(server, monkeypatch):
    monkeypatch.delenv("TAGME_TOKEN")
    with pytest.raises(UnavailableError, match="TAGME_TOKEN"):
        annotate("Oslo", "Rome")
    assert not server.forms
