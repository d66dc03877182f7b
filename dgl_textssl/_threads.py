"""Work on several cores, by threads that sleep while they wait."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from ._forks import FIRST_PROCESS, no_fork

_MOST_THREADS = 8  # unless asked for more, since a container may see all of a large host's cores
BESIDE = "textssl-beside"  # begins the name of each thread that start() runs work on
_allowed = ContextVar("allowed", default=0)  # the threads of work that runs beside other work

Item = TypeVar("Item")
Result = TypeVar("Result")


def cpu_threads() -> int:
    """How many threads the library may take: torch's number where it is loaded, and one in a forked worker."""
    if os.getpid() != FIRST_PROCESS or not threading.main_thread().is_alive():  # after its end, a pool refuses work
        return 1
    if hasattr(torch := sys.modules.get("torch"), "get_num_threads"):
        return torch.get_num_threads()  # type: ignore[union-attr]
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else min(os.cpu_count() or 1, _MOST_THREADS)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products. BLAS's other threads would be waited for at each, and would spin long after the last."""
    from threadpoolctl import threadpool_limits

    with no_fork, threadpool_limits(1, "blas"):  # the limit is the whole process's, so threads take turns
        yield


def start(function: Callable[[], Result], threads: int) -> Future[Result]:
    """Run ``function`` on at most so many other ``threads``. An error or Ctrl-C in the caller does not wait for it."""
    pool = ThreadPoolExecutor(1, BESIDE, initializer=partial(_allowed.set, threads))
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As ``map``, for a function that releases the GIL. Only a few results are computed ahead, which bounds memory."""
    if len(items) < 2 or (threads := _allowed.get() or cpu_threads()) == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
