"""Tells the full install from the runtime install, which lacks what only training, explanations and GPUs need."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import UnavailableError

FULL_ONLY = ("torch", "transformers", "sklearn", "scipy", "nltk")
GET_FULL = "run `pip install .` in the source folder, without TEXTSSL_INSTALL=runtime"


class _NotInstalledError(UnavailableError, ModuleNotFoundError):
    """Also an ``ImportError``, so that code which guards an import catches it."""


@contextmanager
def needing_full(purpose: str) -> Iterator[None]:
    """Around imports that a runtime install cannot satisfy."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in FULL_ONLY or isinstance(error, _NotInstalledError):
            raise
        message = f"{purpose} needs the full install, and {package} is missing: {GET_FULL}."
        raise _NotInstalledError(message) from error


def is_runtime() -> bool:
    """Whether the package was installed with ``TEXTSSL_INSTALL=runtime``."""
    from importlib import metadata

    try:
        requirements = metadata.requires(__package__) or []
    except metadata.PackageNotFoundError:
        return False
    return not any(requirement.startswith("torch") for requirement in requirements)
