"""The compressed forms that any of a user's files may have. Its first bytes say which, whatever its name."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

Opener = Callable[[Any], Any]

DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error)  # what reading damaged data raises

_OPENERS: dict[bytes, Opener] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


def decompressor(head: bytes) -> Opener | None:
    """What unpacks a binary stream that starts with ``head``. None unless it is gz, bz2 or xz."""
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)
