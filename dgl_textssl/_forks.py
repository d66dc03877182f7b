"""Lets a process fork while another of its threads predicts. A lock that is held then would stay held in the child."""

import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import functools
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_property = functools.cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """Without the lock that it has before Python 3.12. Threads that race compute twice, and share one result."""

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


FIRST_PROCESS = os.getpid()
# A fork waits until no other thread holds this. Hold it around a late import, which locks the module meanwhile.
no_fork = threading.RLock()
_gate = threading.RLock()  # a fork holds it, so that no further block starts
_running: set[Any] = set()  # a held lock for each block


@contextmanager
def delaying_forks() -> Iterator[None]:
    """As ``no_fork``, but many threads may be inside at once. A fork during a product in OpenBLAS hangs the parent."""
    with (lock := threading.RLock()):
        try:
            with _gate:
                _running.add(lock)
            yield
        finally:
            _running.discard(lock)


def _wait_for_blocks() -> None:
    _gate.acquire()
    for lock in list(_running):
        with lock:
            pass


# Later hooks run first. Those of logging and thread pools must follow ours, as they take locks that a holder may need.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)
    os.register_at_fork(before=_wait_for_blocks, after_in_parent=_gate.release, after_in_child=_gate.release)
