"""Downloads, through the real client, from a server on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download, hf_hub_download, hf_hub_url, utils

from dgl_textssl.errors import UnavailableError
from dgl_textssl.text import Encoder, open_vectors, restore_vectors
from tests.text.test_vector_file import zipped

COMMIT = "c" * 40


@pytest.fixture
def hub(tiny_bert, tmp_path, monkeypatch):
    files = {("lab/tiny", file.name): file.read_bytes() for file in tiny_bert.iterdir()}
    files["lab/tiny", "pytorch_model.bin"] = b"never needed"
    requests, gated = [], set()

    def listing(repository, tree=False):
        own = {name: body for (owner, name), body in files.items() if owner == repository}
        entries = [
            {"type": "file", "path": name, "rfilename": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
            for name, body in own.items()
        ]
        content = entries if tree else {"id": repository, "sha": COMMIT, "siblings": entries}
        return json.dumps(content).encode() if own else b""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.path.startswith("/api/models/"):
                repository, name = "/".join(self.path.split("/")[3:5]), ""
                body = listing(repository, "/tree/" in self.path)
            else:
                repository, _, rest = self.path[1:].partition("/resolve/")
                name = rest.partition("/")[2]
                body = files.get((repository, name), b"")
            requests.append((self.command, name))
            if name and repository in gated:
                self.send_response(403)
                self.send_header("X-Error-Code", "GatedRepo")
            else:
                self.send_response(200 if body else 404)
                if not body:
                    self.send_header("X-Error-Code", "EntryNotFound" if listing(repository) else "RepoNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        for module in constants, file_download:  # older clients keep a copy in the second
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert hf_hub_url("lab/tiny", "config.json").startswith(endpoint), "the client would ask the real hub"
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield SimpleNamespace(files=files, requests=requests, gated=gated)
        server.shutdown()


def test_only_what_is_needed_is_downloaded_quietly_and_once(hub, capfd):
    vectors = open_vectors("hf:lab/tiny")
    fetched = [name for method, name in hub.requests if method == "GET" and name]
    assert sorted(fetched) == ["config.json", "model.safetensors", "tokenizer.json"]
    assert vectors.state()[0]["revision"] == COMMIT
    hub.requests.clear()
    assert open_vectors("hf:lab/tiny").lookup(["oil"]).any()
    assert restore_vectors(*vectors.state()).lookup(["gas"]).any()
    assert hub.requests == []
    assert capfd.readouterr() == ("", "")


def test_a_moved_model_downloads_its_encoder_only_when_it_must(hub, tmp_path, monkeypatch):
    state = open_vectors("hf:lab/tiny").state()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another machine"))
    hub.requests.clear()
    vectors = restore_vectors(*state)
    assert hub.requests == []
    assert vectors.lookup(["oil"]).any()
    assert ("GET", "model.safetensors") in hub.requests


def test_what_the_hub_lacks_is_named(hub, monkeypatch):
    with pytest.raises(UnavailableError, match=r"lab/absent.*Check the name"):
        open_vectors("hf:lab/absent")
    del hub.files["lab/tiny", "model.safetensors"]
    with pytest.raises(UnavailableError, match=r"no model\.safetensors"):
        open_vectors("hf:lab/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UnavailableError, match="Without a network"):
        open_vectors("glove")


def test_a_gated_model_is_named_as_gated(hub):
    hub.gated.add("lab/tiny")
    with pytest.raises(UnavailableError, match=r"lab/tiny is a gated model.*HF_TOKEN"):
        open_vectors("hf:lab/tiny")


def test_a_model_that_was_cached_without_its_pooling_gets_it_once(hub, monkeypatch):
    hub.files["lab/tiny", "modules.json"] = b'[{"path": "1_Pooling", "type": "models.Pooling"}]'
    hub.files["lab/tiny", "1_Pooling/config.json"] = b'{"pooling_mode_cls_token": true}'
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        hf_hub_download("lab/tiny", name)
    reconnect = getattr(utils, "reset_sessions", lambda: None)  # an older client's session remembers being online
    with monkeypatch.context() as offline, pytest.warns(UserWarning, match="lacks sentence-transformers' settings"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        reconnect()
        assert list(Encoder("lab/tiny").pooling.modes) == ["mean"]
    reconnect()
    assert Encoder("lab/tiny").pooling.modes == ["cls"]
    hub.requests.clear()
    assert Encoder("lab/tiny").pooling.modes == ["cls"] and hub.requests == []


def test_a_model_without_pooling_is_asked_for_it_once(hub):
    Encoder("lab/tiny")
    hub.requests.clear()
    Encoder("lab/tiny")
    assert hub.requests == []


def test_glove(hub):
    members = {"glove.6B.50d.txt": "the 9\n", "glove.6B.300d.txt": "the 1 2\nn't 3 4\n"}
    hub.files["stanfordnlp/glove", "glove.6B.zip"] = zipped(**members)
    assert open_vectors("glove").lookup(["n't", "the"]).tolist() == [[3, 4], [1, 2]]
    hub.requests.clear()
    assert open_vectors("glove").dim == 2
    assert hub.requests == []
