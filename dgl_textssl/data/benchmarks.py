"""The benchmark corpora by name: from ``TEXTSSL_DATA``, else from the cache, else from their public sources.

Archives are read in memory, member by member, so none of their paths ever reaches the file system.
"""

import gzip
import hashlib
import html
import io
import json
import os
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from .._cache import cache_folder
from .._files import replacing
from ..errors import InputError, UnavailableError
from .streams import open_bytes
from .table import Notes, Row, Table

Record = dict[str, str]  # id, split, label, text

_TEXT_GCN = "https://raw.githubusercontent.com/yao8839836/text_gcn/962223652e9bb164ac2d83cd09fc7b8845ce860b/data/"
_R8 = {"acq", "crude", "earn", "grain", "interest", "money-fx", "ship", "trade"}
_EMOTICON = re.compile(r">?[:;=]-?\s?[)(]+|[:;]-?[DdpP]\b|\(+-?:(?!//)")


def _members(archive: bytes) -> Iterator[tuple[list[str], str]]:
    """The parts of each regular file's path, and its text."""
    content: Any = open_bytes(io.BytesIO(archive))
    with tarfile.open(fileobj=content, mode="r|") as tar:
        for member in tar:
            if member.isfile() and not member.issparse() and (file := tar.extractfile(member)):
                yield member.name.split("/"), file.read().decode("latin-1")


def _movie_reviews(index: bytes, texts: bytes) -> list[Record]:
    lines = texts.decode("latin-1").removesuffix("\n").split("\n")  # not splitlines(): U+0085 stands inside lines
    rows = [row.split() for row in index.decode().strip().split("\n")]
    return [
        {"id": number, "split": split, "label": {"0": "neg", "1": "pos"}.get(label, label), "text": line.strip()}
        for (number, split, label), line in zip(rows, lines, strict=True)
    ]


def _class_folders(archive: bytes) -> list[Record]:
    """The files at ``...train/CLASS/ID`` and ``...test/CLASS/ID``."""
    records = [
        {"id": "/".join([match[1], *path[-2:]]), "split": match[1], "label": path[-2], "text": text.strip()}
        for path, text in _members(archive)
        if len(path) > 2 and path[-1].isdigit() and (match := re.search("(train|test)(ing)?$", path[-3]))
    ]
    return sorted(records, key=lambda record: (record["split"] == "test", record["id"]))


def _ohsumed(archive: bytes) -> list[Record]:
    records = _class_folders(archive)
    classes = Counter(record["id"].split("/")[-1] for record in records)
    return [record for record in records if classes[record["id"].split("/")[-1]] == 1]


def _element(name: str, sgml: str) -> str:
    match = re.search(f"<{name}(?: [^>]*)?>(.*?)</{name}>", sgml, re.DOTALL)
    return match[1] if match else ""


def _reuters(archive: bytes, topics: set[str] | None = None) -> list[Record]:
    """The ModApte stories with one topic, which is among ``topics`` or else occurs in both splits."""
    records = []
    for _, sgml in sorted(member for member in _members(archive) if member[0][-1].endswith(".sgm")):
        for attributes, story in re.findall("<REUTERS ([^>]*)>(.*?)</REUTERS>", sgml, re.DOTALL):
            marks = dict(re.findall(r'(\w+)="([^"]*)"', attributes))
            labels = re.findall("<D>(.*?)</D>", _element("TOPICS", story))
            split = marks["LEWISSPLIT"].lower()
            if marks["TOPICS"] == "YES" and split in ("train", "test") and len(labels) == 1:
                parts = _element("TITLE", story) + "\n" + _element("BODY", story)
                text = html.unescape(parts.strip() or _element("TEXT", story))  # some stories were never marked up
                text = re.sub(r"(?i)\sreuter\s*$", "", text).strip()
                records.append({"id": marks["NEWID"], "split": split, "label": labels[0], "text": text})
    train, test = ({record["label"] for record in records if record["split"] == split} for split in ("train", "test"))
    return [record for record in records if record["label"] in (topics or train & test)]


def content_digest(records: Iterable[Record]) -> str:
    """A checksum of the records' ids and words, for a source that publishes none of its file."""
    lines = sorted(f"{record['id']} {' '.join(record['text'].split())}\n" for record in records)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


@dataclass(frozen=True)
class Benchmark:
    files: Mapping[str, str | None]  # address: SHA-256
    build: Callable[..., list[Record]]
    documents: int
    content: str | None = None


_MR = {
    _TEXT_GCN + "mr.txt": "184c1b3b7f9695174fcf949738a661ba9d798b0e500721d0644daab4d095e134",
    _TEXT_GCN + "corpus/mr.txt": "2ce386f81c1ebd45fd2c0d2a41e8702e78f2dbeeb88fc8f3cff680211f303689",
}
_REUTERS = "https://kdd.ics.uci.edu/databases/reuters21578/reuters21578.tar.gz"
_REUTERS_SHA256 = "3bae43c9b14e387f76a61b6d82bf98a4fb5d3ef99ef7e7075ff2ccbcf59f9d30"
_OHSUMED = "http://disi.unitn.it/moschitti/corpora/ohsumed-first-20000-docs.tar.gz"
_OHSUMED_CONTENT = "47866b477fc4d06001d1ad02a37baa01e4ab70f07a8ee0ecf100281d10622d21"
_NEWSGROUPS = "https://ndownloader.figshare.com/files/5975967"
_NEWSGROUPS_SHA256 = "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610"
BENCHMARKS = {
    "mr": Benchmark(_MR, _movie_reviews, 10_662),
    "r8": Benchmark({_REUTERS: _REUTERS_SHA256}, partial(_reuters, topics=_R8), 7674),
    "r52": Benchmark({_REUTERS: _REUTERS_SHA256}, _reuters, 9100),
    "ohsumed": Benchmark({_OHSUMED: None}, _ohsumed, 7400, content=_OHSUMED_CONTENT),
    "20ng": Benchmark({_NEWSGROUPS: _NEWSGROUPS_SHA256}, _class_folders, 18_846),
}


def _download(address: str, sha256: str | None) -> bytes:
    from urllib.request import Request, urlopen

    from tqdm import tqdm

    with (
        urlopen(Request(address, headers={"User-Agent": "dgl_textssl"}), timeout=30) as response,
        tqdm.wrapattr(response, "read", response.length, desc="Downloading", disable=None) as file,
    ):
        chunks = iter(partial(file.read, 2**16), b"")
        content = b"".join(islice(chunks, 2**11))  # a file of over 128 MiB is no corpus of ours, so it is cut there
    if sha256 and hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError("the file has the wrong checksum")
    return content


def _fetch(name: str, path: Path, notes: Notes) -> None:
    from http.client import HTTPException

    benchmark = BENCHMARKS[name]
    try:
        records = benchmark.build(*(_download(*file) for file in benchmark.files.items()))
        if benchmark.content and content_digest(records) != benchmark.content:
            raise ValueError("its texts have the wrong checksum")
    except (ValueError, OSError, HTTPException, tarfile.TarError) as error:
        raise UnavailableError(
            f"could not download {' and '.join(benchmark.files)} ({error}); "
            f"try again, or set TEXTSSL_DATA to a folder with {name}.jsonl.xz"
        ) from None
    notes.add(f"Downloaded {name} to {path}")
    if len(records) != benchmark.documents:
        notes.add(f"It has {len(records):,} texts, where published results are for {benchmark.documents:,}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, gzip.open(file, "wt", compresslevel=3, encoding="utf-8") as text:
        text.writelines(json.dumps(record) + "\n" for record in records)


def without_label_leaks(name: str, table: Table, notes: Notes) -> Table:
    """The labels of ``twitter`` were made from its emoticons, so a model that sees them only copies the answer."""
    if name.lower() != "twitter":
        return table
    notes.add("Emoticons were removed, since this corpus's labels were made from them")
    return Table(Row(place, row | {"text": _EMOTICON.sub(" ", row["text"])}) for place, row in table.rows)


def find_benchmark(name: str, notes: Notes) -> Path:
    """The file of the corpus called ``name``, which is downloaded the first time."""
    folder = os.environ.get("TEXTSSL_DATA")
    for spelling in (name, name.lower()) if folder else ():
        if (path := Path(folder or "").expanduser() / f"{spelling}.jsonl.xz").is_file():
            return path
    name = name.lower()
    if name not in BENCHMARKS:
        raise InputError(f"there is no such file or folder, and the benchmarks are {', '.join(BENCHMARKS)}")
    path = cache_folder("corpora") / f"{name}.jsonl.gz"
    if not path.is_file():
        _fetch(name, path, notes)
    return path
