"""Work on all the cores. Threads would not do: pydicom and highdicom hold the interpreter's lock."""

import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

from mmga.common.process import end_with_parent

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD = 4
"""Results for each process that may wait in memory behind a slow item, or for a slow reader."""
_work_on: Callable[[int], Any]


@contextmanager
def map_in_forks(
    work: Callable[[Item], Result], items: Sequence[Item], *, processes: int, on_crash: Callable[[Item], Result]
) -> Iterator[Iterator[Result]]:
    """The results in order. Only they are pickled: the forks inherit the work, the items and all that is imported.

    They start on entry, when no other thread may hold a lock that they need. One process means this one.
    After a crash the rest go to one fork at a time, which needs the least memory and shows which item is to blame.
    """
    if processes == 1:
        yield map(work, items)
        return

    def start(first: int, count: int) -> Iterator[Result]:
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, context, _start, (lambda index: work(items[index]),))
        pools.callback(pool.shutdown, cancel_futures=True)
        futures: Iterator[Future[Result]] = (pool.submit(_run, index) for index in range(first, len(items)))
        return _in_order(deque(islice(futures, 1)), futures, ahead=_AHEAD * count if count > 1 else 1)

    def survive(results: Iterator[Result]) -> Iterator[Result]:
        done, alone = 0, False
        while True:
            with suppress(BrokenProcessPool):
                for result in results:
                    done += 1
                    yield result
                return
            pools.close()
            if alone:
                yield on_crash(items[done])
                done += 1
            results, alone = start(done, 1), True

    with ExitStack() as pools:
        yield survive(start(0, processes))


def _in_order(waiting: deque[Future[Result]], more: Iterator[Future[Result]], *, ahead: int) -> Iterator[Result]:
    waiting.extend(islice(more, ahead - len(waiting)))
    while waiting:
        yield waiting.popleft().result()
        waiting.extend(islice(more, 1))


def _start(work_on: Callable[[int], Any]) -> None:
    global _work_on
    _work_on = work_on
    sys.stderr = sys.__stderr__  # A progress bar stands in for it, and that one's thread may have held its lock.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback.
    end_with_parent()


def _run(index: int) -> Any:
    return _work_on(index)
