"""Writing a page to disk without overwriting a file of the user's."""

import os
from pathlib import Path

from .._files import check_writable, is_our_page, write_atomically
from ..errors import InputError


def check_page_path(path: str | os.PathLike[str], overwrite: bool = False, future_folder: Path | None = None) -> Path:
    """Check that a page can safely be written to ``path``, and return that path with its links resolved.

    ``future_folder`` does not exist yet, but will when the page is written.
    """
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A page's name must end in .html; got {os.fspath(path)!r}.")
    if not target.parent.is_dir():
        if future_folder is not None and future_folder.resolve().is_relative_to(target.parent):
            return target
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Make it, or choose another path.")
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a plain file. Choose another path for the page.")
    if target.exists() and not overwrite and target.stat().st_size and not is_our_page(target):
        raise InputError(
            f"{path} exists and is not a page that textssl wrote. "
            "Choose another path, or replace it with --overwrite (in Python, overwrite=True)."
        )
    check_writable(target.parent, InputError)
    return target


def write_page(path: str | os.PathLike[str], page: str, overwrite: bool = False) -> None:
    write_atomically(check_page_path(path, overwrite), page.encode())
