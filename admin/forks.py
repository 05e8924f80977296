"""Work on all the cores. Threads would not do: pydicom and highdicom hold the interpreter's lock."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from mmga.conf.errors import MmgaError
from mmga.scp.worker import end_with_parent

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD = 4
"""Results for each process that may wait in memory behind a slow item, or for a slow reader."""
_work_on: Callable[[int], Any]


@contextmanager
def map_in_forks(
    work: Callable[[Item], Result], items: Sequence[Item], *, processes: int
) -> Iterator[Iterator[Result]]:
    """The results in order. Only they are pickled: the forks inherit the work, the items and all that is imported.

    They start on entry, when no other thread may hold a lock that they need. One process means this one.
    """
    if processes == 1:
        yield map(work, items)
        return
    pool = ProcessPoolExecutor(
        processes, multiprocessing.get_context("fork"), _start, (lambda index: work(items[index]),)
    )
    futures: Iterator[Future[Result]] = (pool.submit(_run, index) for index in range(len(items)))

    def in_order(waiting: deque[Future[Result]]) -> Iterator[Result]:
        while waiting:
            yield waiting.popleft().result()
            waiting.extend(islice(futures, 1))

    try:
        yield in_order(deque(islice(futures, _AHEAD * processes)))
    except BrokenProcessPool:
        raise MmgaError("a process crashed, or was killed for its memory: the results stop here") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work_on: Callable[[int], Any]) -> None:
    global _work_on
    _work_on = work_on
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback.
    end_with_parent()


def _run(index: int) -> Any:
    return _work_on(index)
