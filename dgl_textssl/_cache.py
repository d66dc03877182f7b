"""Where downloads and computed vectors are kept between runs."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """The path of one part of the cache, under ``TEXTSSL_CACHE`` or the user's cache folder. Not created."""
    user = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TEXTSSL_CACHE") or user / "dgl_textssl") / name


def make_private(folder: Path) -> None:
    """Create a part of the cache, or close one that exists, so that only its owner can read it."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # one that exists may be shared with other programs
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(0o700)
