"""Reading word vectors in the text formats of GloVe, word2vec and fastText."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._compression import DAMAGE, decompressor
from ..errors import InputError, LimitError
from .words import fold

Table = tuple[list[str], np.ndarray]

MAX_LINE_LENGTH = 1_000_000
MAX_NUMBERS = 2_000_000_000

_BLOCK_NUMBERS = 500_000
_OPENING = 50  # lines, among which a binary file all but surely has a NUL
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # the bytes that decoding has escaped
_FORMAT = "Each line must be a word and its numbers, with spaces between them."


def read_vector_file(path: Path, member: str | None = None, rows: int | None = None) -> Table:
    """The folded words of a file, or of its first ``rows``, and their float16 vectors.

    Of the spellings that fold to one word, the one in lower case wins, or else the first.
    ``member`` names the file to read in a zip archive.
    """
    try:
        with _open(path, member) as file:
            lines = _lines(file, path)
            opening = list(islice(lines, _OPENING))
            header_lines, dim = _shape([line for _, line in opening], path)
            body = islice(chain(opening[header_lines:], lines), rows)
            spellings: list[str] = []
            numbers = bytearray()  # grows in place, where joining blocks would double the memory
            while block := list(islice(body, max(1, _BLOCK_NUMBERS // dim))):
                words, values = _parse(block, dim, path)
                spellings += words
                numbers += values.tobytes()
                if len(spellings) * dim > MAX_NUMBERS:
                    raise LimitError(f"{path} holds over {MAX_NUMBERS:,} numbers. Keep only its first lines.")
    except (*DAMAGE, zipfile.BadZipFile, UnicodeError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Could not read the vectors in {path} ({reason}). Check the file, or fetch it again."
        ) from error

    chosen: dict[str, int] = {}
    for row, spelling in enumerate(spellings):
        word = fold(spelling)
        if word and (word not in chosen or (spelling.islower() and not spellings[chosen[word]].islower())):
            chosen[word] = row
    if not chosen:
        raise InputError(f"{path} holds no vectors. {_FORMAT}")
    table = np.frombuffer(numbers, np.float16).reshape(-1, dim)
    return list(chosen), table if len(chosen) == len(table) else table[list(chosen.values())]


def pack_table(words: list[str], table: np.ndarray) -> dict[str, np.ndarray]:
    """A table as arrays. Folded words hold no line end."""
    return {"words": np.frombuffer(bytearray("\n".join(words).encode()), np.uint8), "table": table}


def unpack_table(arrays: Mapping[str, np.ndarray]) -> Table:
    """The inverse of :func:`pack_table`."""
    return arrays["words"].tobytes().decode().split("\n"), arrays["table"]


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[str]]:
    """The file as text. Its first bytes say how it is packed and encoded, whatever its name."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        head = file.peek(10)
        if opener := decompressor(head):
            file = stack.enter_context(opener(file))
        elif head.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
            names = [name for name in names if member in (None, name)]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files, not one. Unpack it and name the one you want.")
            file = stack.enter_context(archive.open(names[0]))
        encoding = "utf-16" if file.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        yield io.TextIOWrapper(file, encoding, errors="surrogateescape")


def _lines(file: IO[str], path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
        if number <= _OPENING and "\0" in line:
            raise InputError(
                f"{path} is a binary file. Use the text form of the vectors: fastText's .vec file, "
                "or what gensim writes with save_word2vec_format(binary=False)."
            )
        if len(line) == MAX_LINE_LENGTH:
            raise LimitError(f"Line {number} of {path} has over {MAX_LINE_LENGTH:,} characters. {_FORMAT}")
        if line := line.replace("\t", " ").rstrip(" \n"):
            yield number, line


def _shape(opening: list[str], path: Path) -> tuple[int, int]:
    """The number of header lines, and the length of a vector. A header's count of words is stale after ``head``."""
    if not opening:
        raise InputError(f"{path} is empty. {_FORMAT}")
    first = opening[0].split()
    if len(first) == 2 and all(field.isdecimal() and len(field) < 12 for field in first):
        dim = int(first[1])
        # "7 3" may instead be the word "7" in a file of vectors of length 1.
        if dim and (dim == 1 or len(opening) == 1 or _trailing_numbers(opening[1]) != 1):
            return 1, dim
    if dim := _trailing_numbers(opening[0]):
        return 0, dim
    raise _bad_line(1, opening[0], "does not end in numbers", path)


def _fields(line: str) -> list[str]:
    """Split at plain spaces alone: other kinds occur in words, and a word may itself be a space."""
    word, _, rest = line.partition(" ")
    return [word, *filter(None, rest.split(" "))]


def _trailing_numbers(line: str) -> int:
    count = 0
    for field in reversed(_fields(line)[1:]):
        try:
            float(field)
        except ValueError:
            break
        count += 1
    return count


def _parse(block: list[tuple[int, str]], dim: int, path: Path) -> tuple[list[str], np.ndarray]:
    words, rests = [], []
    for number, line in block:
        word, _, rest = line.partition(" ")
        if not word or rest.count(" ") != dim - 1 or not rest:
            word, rest = _split_unusual(number, line, dim, path)
        if not word.isascii() and _NOT_UTF8.search(word):
            word = word.encode(errors="surrogateescape").decode("cp1252", errors="replace")
        words.append(word)
        rests.append(rest)
    values = _numbers(rests)
    if values is None:
        number, line = next(entry for entry, rest in zip(block, rests, strict=True) if _numbers([rest]) is None)
        raise _bad_line(number, line, f"does not end in {dim} numbers between -65504 and 65504", path)
    return words, values


def _split_unusual(number: int, line: str, dim: int, path: Path) -> tuple[str, str]:
    """The word and the numbers of a line that has spaces in its word, or extra spaces."""
    fields = _fields(line)
    word = " ".join(fields[:-dim]).strip(" ")
    # "route 66" is a word, but "oil 0.25" is a word and one number too many.
    if len(fields) <= dim or (_trailing_numbers(word) and not fields[-dim - 1].isdecimal()):
        raise _bad_line(number, line, f"has {_trailing_numbers(line)} numbers, but the first line says {dim}", path)
    return word, " ".join(fields[-dim:])


def _numbers(rests: list[str]) -> np.ndarray | None:
    try:
        values = np.loadtxt(rests, np.float32, delimiter=" ", comments=None, ndmin=2)
    except ValueError:
        return None
    return values.astype(np.float16) if len(values) == len(rests) and (np.abs(values) <= 65504).all() else None


def _bad_line(number: int, line: str, fault: str, path: Path) -> InputError:
    return InputError(f"Line {number} of {path} ({line[:30]!r}...) {fault}. {_FORMAT}")
