"""A local stand-in for TAGME, which links each capitalised word."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from dgl_textssl.classifiers.hgat import tagme

TOKEN = "token-of-this-test"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.forms.append(form | {"path": self.path})
        faults = self.server.faults.get(form["text"])
        fault = faults.pop(0) if faults else 200 if form["gcube-token"] == TOKEN else 401
        if fault == "stall":
            self.server.closing.wait()
            return
        words = [word for word in form["text"].split() if word.istitle()]
        found = [{"spot": w, "title": f"{w} (page)", "rho": 0.5, "abstract": f"About {w}"} for w in words]
        found += [{"spot": "untitled", "rho": 0.9}, {"spot": "weak", "title": "Weak", "rho": 0.01}]
        body = json.dumps({"annotations": found, "echo": form}) if fault == 200 else f"<html>{form}"
        self.send_response(200 if fault == "html" else fault)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.server.forms.append({"path": self.path})
        self.send_error(404)

    def log_message(self, *args):
        pass


@contextmanager
def serving(monkeypatch):
    """``faults[text]`` lists how its next requests fail, and ``forms`` what was asked."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.forms, server.faults, server.closing = [], {}, threading.Event()
        monkeypatch.setenv("TAGME_URL", f"http://127.0.0.1:{server.server_port}/tag")
        monkeypatch.setenv("TAGME_TOKEN", TOKEN)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(tagme, "PAUSES", (0.001,) * 4)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
