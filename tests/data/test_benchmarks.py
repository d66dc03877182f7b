"""The download path, against a server on this machine."""

import hashlib
import io
import lzma
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dgl_textssl.data import benchmarks, limits, read_corpus
from dgl_textssl.errors import InputError, UnavailableError
from tests.data.files import noted, pairs, save


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """``server.offer(name, *files)`` makes them the benchmark's source. No other benchmark keeps an address."""
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TEXTSSL_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    real = benchmarks.BENCHMARKS
    monkeypatch.setattr(benchmarks, "BENCHMARKS", {})
    with HTTPServer(("127.0.0.1", 0), Handler) as server:

        def offer(name, *files, **changes):
            server.files = {f"/{index}": content for index, content in enumerate(files)}
            addresses = {
                f"http://127.0.0.1:{server.server_port}{path}": pinned and hashlib.sha256(content).hexdigest()
                for (path, content), pinned in zip(server.files.items(), real[name].files.values(), strict=True)
            }
            benchmarks.BENCHMARKS[name] = replace(real[name], files=addresses, **changes)

        server.offer, server.requests = offer, 0
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def archive(files, links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
    return buffer.getvalue()


def story(number, split, topics, text, marked="YES"):
    return (
        f'<REUTERS TOPICS="{marked}" LEWISSPLIT="{split}" CGISPLIT="TRAINING-SET" OLDID="1" NEWID="{number}">\n'
        f"<TOPICS>{''.join(f'<D>{topic}</D>' for topic in topics)}</TOPICS>\n<PLACES><D>usa</D></PLACES>\n"
        f"<TEXT{text}</TEXT>\n</REUTERS>\n"
    )


NEWS = {"20news-bydate-test/sci.med/7": b"Caf\xe9", "20news-bydate-train/rec.autos/12": b"From: me\n\nCars\n"}


def test_a_download_is_cached(server):
    server.offer("20ng", archive(NEWS))
    corpus = read_corpus("20NG")
    assert (pairs(corpus), corpus.splits) == (
        [("From: me\n\nCars", "rec.autos"), ("Café", "sci.med")],
        ["train", "test"],
    )
    assert noted(corpus, "It has 2 texts, where published results are for 18,846")
    assert (read_corpus("20ng").texts, server.requests) == (corpus.texts, 1)


def test_mr_splits_on_line_feeds_only(server):
    server.offer("mr", b"0\ttrain\t1\n1\ttest\t0", b"so \x85 good \ndull \n")
    assert pairs(read_corpus("mr")) == [("so \x85 good", "pos"), ("dull", "neg")]


def test_reuters(server):
    plain = ">&#2;\n<TITLE>ACME &lt;A> GAINS</TITLE><DATELINE>OHIO - </DATELINE><BODY>It rose.\n Reuter\n&#3;</BODY>"
    stories = [
        story(1, "TRAIN", ["earn"], plain),
        story(2, "TRAIN", ["earn", "acq"], plain),
        story(3, "NOT-USED", ["earn"], plain),
        story(4, "TRAIN", ["earn"], plain, marked="NO"),
        story(5, "TRAIN", ["tea"], ' TYPE="BRIEF">&#2;\n******<TITLE>TEA UP\n</TITLE>Blah blah blah.\n&#3;\n'),
        story(6, "TRAIN", ["tin"], plain),
        story(7, "TEST", ["tea"], plain),
        story(8, "TEST", ["earn"], ' TYPE="UNPROC">&#2;\nRAW STORY\n&#3;\n'),
    ]
    source = archive({"reut2-000.sgm": "".join(stories).encode(), "README.txt": stories[0].encode()})
    server.offer("r8", source)
    server.offer("r52", source)
    assert pairs(read_corpus("r8")) == [("ACME <A> GAINS\nIt rose.", "earn"), ("RAW STORY", "earn")]
    r52 = read_corpus("r52")
    assert (r52.columns["id"], r52.texts[1]) == (["1", "5", "7", "8"], "TEA UP")


def test_ohsumed_keeps_abstracts_of_one_class_and_checks_their_words(server):
    files = {
        "o/training/C01/01": b"one",
        "o/training/C01/02": b"both",
        "o/training/C02/02": b"both",
        "o/test/C02/03": b"3",
    }
    server.offer("ohsumed", archive(files))
    with pytest.raises(UnavailableError, match="wrong checksum"):
        read_corpus("ohsumed")
    server.offer("ohsumed", archive(files), content=hashlib.sha256(b"test/C02/03 3\ntrain/C01/01 one\n").hexdigest())
    assert pairs(read_corpus("ohsumed")) == [("one", "C01"), ("3", "C02")]


@pytest.mark.parametrize(
    ("served", "cause"), [(None, "404"), (archive(NEWS)[:-9], "wrong checksum")], ids=["gone", "cut"]
)
def test_a_failed_download_leaves_nothing(server, tmp_path, served, cause):
    server.offer("20ng", archive(NEWS))
    server.files["/0"] = served
    with pytest.raises(UnavailableError, match=f"{cause}.*TEXTSSL_DATA"):
        read_corpus("20ng")
    assert list(tmp_path.iterdir()) == []


def test_an_archive_cannot_touch_other_files(server, tmp_path, monkeypatch):
    secret = save(tmp_path, "secret", "secret")
    server.offer("20ng", archive({**NEWS, f"{tmp_path}/out": b"x", "../up": b"x"}, [("x-train/a/1", str(secret))]))
    assert len(read_corpus("20ng").texts) == 2
    assert {path.name for path in tmp_path.rglob("*")} == {"secret", "cache", "corpora", "20ng.jsonl.gz"}
    monkeypatch.setattr(limits, "FREE_EXPANSION", 10**5)
    server.offer("r8", archive({"a.sgm": bytes(10**6)}))
    with pytest.raises(UnavailableError, match="unpacks to over"):
        read_corpus("r8")


def test_local_copies_come_first(server, tmp_path, monkeypatch):
    server.offer("20ng", archive(NEWS))
    monkeypatch.setenv("TEXTSSL_DATA", str(tmp_path / "data"))
    for name in ("20ng", "own"):
        save(tmp_path, lzma.compress(b'{"text": "local", "label": "a"}\n'), f"data/{name}.jsonl.xz")
        assert read_corpus(name).texts == ["local"]
    assert server.requests == 0
    with pytest.raises(InputError, match="other: there is no such file or folder, and the benchmarks are 20ng"):
        read_corpus("other")
