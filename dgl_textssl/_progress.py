"""Progress of long steps, as a bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, done: int, total: int, note: str = "") -> None: ...


def silent(done: int, total: int, note: str = "") -> None:
    """Report nothing."""


@contextmanager
def progress(title: str, shown: bool) -> Iterator[Advance]:
    """A function to report progress to. Where standard error is a log, it gets few lines."""
    if not shown:
        yield silent
        return
    from tqdm import tqdm

    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(desc=title, unit="", delay=0.5, mininterval=0.2 if live else 15, maxinterval=60) as bar:

        def advance(done: int, total: int, note: str = "") -> None:
            bar.total = total
            if note:
                bar.set_postfix_str(note, refresh=False)
            bar.update(done - bar.n)

        yield advance


def duration(seconds: float) -> str:
    """Rounded, as befits an estimate."""
    minutes = max(round(seconds / 60), 1)
    return f"{minutes / 60:.1f} hours" if minutes >= 90 else f"{minutes} minute{'s' * (minutes > 1)}"
