"""What lets a process fork while another of its threads predicts. A child never sees a held lock released."""

import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import functools
import logging  # noqa: F401
import os
import sys
import threading
from typing import TYPE_CHECKING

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
# Later hooks run first. Those of logging and thread pools must follow ours, as they take locks that a holder may need.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)
