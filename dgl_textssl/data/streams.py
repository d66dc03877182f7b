"""Bytes to lines: decompression, encodings and line ends, for files and pipes alike."""

import codecs
import io
import re
import select
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import IO, Any, cast

from .._compression import DAMAGE, Opener, decompressor
from ..errors import InputError, LimitError
from . import limits
from .table import Notes

_CHUNK = 2**16
_PATIENCE = 0.05  # seconds of silence after which a pipe counts as stalled
_HEAD = 2**20  # bytes by which a file's encoding is told; a live pipe is not kept waiting for more than a chunk
_CONFIDENCE = 0.05  # where chardet is less sure, a file is more often damaged UTF-8 than in a legacy encoding
_ASCII_RUN = re.compile(rb"([\t-\r -~]{16})[\t-\r -~]+([\t-\r -~]{16})")  # long ASCII runs mislead chardet


class NotTextError(InputError):
    """The bytes are not text in any encoding."""


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(limits.FREE_EXPANSION, limits.EXPANSION_RATIO * packed):
        raise LimitError(
            f"it unpacks to over {limits.FREE_EXPANSION // 2**20} MiB and {limits.EXPANSION_RATIO} times its size, "
            "which is the limit; if that is right, unpack it or save it as CSV first"
        )


def check_length(characters: int, place: str) -> None:
    if characters > limits.DOCUMENT_CHARACTERS:
        raise LimitError(f"{place} is longer than the limit of {limits.DOCUMENT_CHARACTERS:,} characters; split it")


class Bytes:
    """A binary stream, or else ``chunks``, whose first bytes, ``head``, can be looked at before it is read."""

    def __init__(self, stream: Any, live: bool = False, chunks: Iterator[bytes] | None = None) -> None:
        self.stream, self.live, self.delivered = stream, live, 0
        self._chunks = chunks or iter(partial(stream.read1, _CHUNK), b"")  # read1 does not wait for a pipe to fill
        self.head = self._unread = b""
        for chunk in self._chunks:
            self.head += chunk
            if len(self.head) >= (_CHUNK if live else _HEAD) or (b"\n" in chunk and self.stalled()):
                break
        self._unread = self.head

    def read(self, size: int = _CHUNK) -> bytes:
        unread = self._unread or next(self._chunks, b"")
        chunk, self._unread = unread[:size], unread[size:]
        self.delivered += len(chunk)
        return chunk

    def stalled(self) -> bool:
        """Whether a live pipe has nothing more for now."""
        try:
            return self.live and not self._unread and not select.select([self.stream], [], [], _PATIENCE)[0]
        except (OSError, ValueError, TypeError):  # no descriptor, or a pipe on Windows
            return False


def _unpacked(packed: Bytes, opener: Opener) -> Iterator[bytes]:
    file, size = opener(packed), 0
    try:
        while chunk := file.read(_CHUNK):
            check_expansion(packed.delivered, size := size + len(chunk))
            yield chunk
    except DAMAGE as error:
        raise InputError(f"the compressed data is damaged or cut short ({error}); fetch it again") from None


def open_bytes(stream: Any, live: bool = False) -> Bytes:
    """The content of ``stream``, unpacked if it is gz, bz2 or xz. A ``live`` pipe may report that it has stalled."""
    content = Bytes(stream, live)
    if (opener := decompressor(content.head)) is None:
        return content
    if stream.seekable():
        # Parsing is far slower than unpacking, so find a bomb or damage now, and not minutes later.
        start = stream.tell() - len(content.head)
        deque(islice(_unpacked(content, opener), 4 * limits.FREE_EXPANSION // _CHUNK), maxlen=0)
        stream.seek(start)
        content = Bytes(stream)
    return Bytes(None, chunks=_unpacked(content, opener))


def seekable(content: Bytes, stack: ExitStack) -> IO[bytes]:
    """The file itself, or a temporary copy of what comes from a pipe or was compressed."""
    if isinstance(content.stream, io.IOBase) and content.stream.seekable():
        return cast(IO[bytes], content.stream)
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(content, copy)
    return copy


def decode(content: Bytes, encoding: str | None, notes: Notes) -> Iterator[str]:
    """The text in chunks, with every line end as ``\\n``. It is UTF-8 unless the user or chardet says otherwise."""
    from chardet import EncodingEra, detect  # charset-normalizer takes much Western text for Windows-1250

    head = content.head if content.head.isascii() else _ASCII_RUN.sub(rb"\1 \2", content.head)
    guess = detect(head, encoding_era=EncodingEra.MODERN_WEB, max_bytes=_HEAD, compat_names=False)
    found = encoding or (guess["encoding"] if guess["confidence"] >= _CONFIDENCE else "utf-8")
    try:
        is_ascii = head.decode(found or "utf-8", "ignore").encode(errors="replace") == head and head.isascii()
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding} is unknown; use a name such as utf-8, cp1252 or gb18030") from None
    encoding = notes.encoding = encoding or (found if found and not is_ascii else "utf-8")
    if not is_ascii:
        notes.add(f"Encoding: {encoding}")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line = 1
    for chunk in chain(iter(content.read, b""), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            if found is None:
                raise NotTextError("it is not text; save it as CSV, or name its encoding with --encoding") from None
            line += chunk.count(b"\n", 0, getattr(error, "start", 0))
            raise InputError(
                f"line {line} is not valid {encoding}; correct it, save the file as UTF-8, "
                "or name its encoding, as in --encoding cp1252"
            ) from None
        line += text.count("\n")
        yield text


def read_text(stream: Any, encoding: str | None, notes: Notes) -> str:
    """The whole of a binary stream as one text."""
    text = io.StringIO()
    for chunk in decode(open_bytes(stream), encoding, notes):
        text.write(chunk)
        check_length(text.tell(), "the text")
    return text.getvalue().lstrip("\ufeff")


class Lines(Iterator[str]):
    """An iterator of lines, each with its ``\\n``, that can look ahead and take lines back."""

    def __init__(self, chunks: Iterable[str], live: Bytes | None = None) -> None:
        self.number = 0  # of the last line handed out
        self._chunks, self._live = iter(chunks), live
        self._pieces: deque[str] = deque()  # lines, or parts of them where a chunk ended

    def _fill(self) -> bool:
        if (chunk := next(self._chunks, None)) is not None:
            self._pieces.extend(io.StringIO(chunk, newline="\n"))  # splitlines() would also break at U+0085
        return chunk is not None

    def piece(self) -> str:
        """The next line or part of one, for formats whose lines may have any length. Empty at the end."""
        while not self._pieces and self._fill():
            pass
        return self._pieces.popleft() if self._pieces else ""

    def __next__(self) -> str:
        parts, size = [], 0
        while piece := self.piece():
            parts.append(piece)
            size += len(piece)
            check_length(size, f"line {self.number + 1}")
            if piece[-1] == "\n":
                break
        line = "".join(parts).lstrip("\ufeff")  # joined files have a mark at the start of each
        if not line.strip("\x1a\x00"):  # DOS ends a file with Ctrl-Z
            raise StopIteration
        self.number += 1
        return line

    def put_back(self, lines: list[str]) -> None:
        self._pieces.extendleft(reversed(lines))
        self.number -= len(lines)

    def start(self) -> str:
        """The first few thousand characters, whatever the lines' lengths."""
        while not (text := "".join(self._pieces)[:4096].lstrip("\ufeff")).strip() and len(text) < 1024 and self._fill():
            pass
        return text

    def sample(self, at_least: int = 1) -> list[str]:
        """Enough of the next lines to tell the format, left in place. The sample tries to end outside quotes."""
        lines = []
        size = quotes = 0
        for line in self:
            lines.append(line)
            size += len(line)
            quotes += line.count('"')
            slack = 5 if quotes % 2 else 1
            is_long = size > slack * limits.SAMPLE_CHARACTERS and len(lines) >= 4
            if is_long or len(lines) >= slack * limits.SAMPLE_ROWS or (len(lines) >= at_least and self.stalled()):
                break
        self.put_back(lines)
        return lines

    def stalled(self, blank_counts: bool = True) -> bool:
        """Whether a live pipe has no further whole line for now."""
        while self._live and not any(p[-1] == "\n" and (blank_counts or p.strip()) for p in self._pieces):
            if self._live.stalled():
                return True
            if len(self._pieces) > limits.SAMPLE_ROWS or not self._fill():
                break
        return False
