"""The code in the README, the guide, the layer's page and the docstrings runs."""

import doctest
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dgl
import pytest
import torch

import dgl_textssl
from dgl_textssl.classifiers.common.settings import PRESETS, SETTINGS
from dgl_textssl.cli import main
from tests.classifiers.corpora import QUICK, corpus

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def offline_checkout(tmp_path, monkeypatch):
    """The defaults, but brief and without a download."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for presets in PRESETS.values():
        for name, value in {"vectors": "none", "encoder": "none", "epochs": 3}.items():
            monkeypatch.setitem(presets["default"], name, value)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/guide.md", "docs/layer.md", "docs/hgat.md", "docs/names.md", "docs/op.md"]
)
def test_a_pages_code_runs(page):
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)
    assert any(language == "python" for language, _ in blocks)
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            if line.startswith("textssl "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("name", dgl_textssl.__all__)
def test_each_public_name_has_an_example_that_holds(name):
    names = {"torch": torch, "dgl": dgl, **{name: getattr(dgl_textssl, name) for name in dgl_textssl.__all__}}
    example = doctest.DocTestParser().get_doctest(names[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_guides_web_service_answers_several_clients_and_refuses_bad_requests():
    (code,) = re.findall(r"```python\n([^`]*HTTPServer[^`]*)```", (ROOT / "docs/guide.md").read_text(encoding="utf-8"))
    dgl_textssl.TextSSLClassifier(**QUICK).fit(*corpus()).save("my-model")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-c", code, str(port)])
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(text):
        while server.poll() is None:
            try:
                return json.load(client.open(f"http://127.0.0.1:{port}", json.dumps([text]).encode(), timeout=60))[0]
            except urllib.error.HTTPError:
                raise
            except urllib.error.URLError:
                time.sleep(0.2)

    def refusal(body, **headers):
        with pytest.raises(urllib.error.HTTPError) as caught:
            client.open(urllib.request.Request(f"http://127.0.0.1:{port}", body, headers), timeout=60)
        return caught.value.code, json.load(caught.value)["error"]

    texts, labels = corpus(9, seed=1)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(ask, texts)) == labels
        for body in b"", b"[", b"\xff", b'"one text"', b"null", b"[1]", b'{"text": "Oil"}', b"[" * 100_000:
            assert refusal(body)[0] == 400
        assert refusal(b"", **{"Content-Length": "1000001"}) == (413, "The limit is 1000000 bytes.")
        assert ask(texts[0]) == labels[0]
    finally:
        server.kill()
        server.wait()


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *ROOT.glob("*/*.md"):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"


def test_every_setting_is_documented():
    pages = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("textssl.md", "hgat.md"))
    assert not [name for name in SETTINGS if f"`{name}`" not in pages and f"--{name.replace('_', '-')}" not in pages]
