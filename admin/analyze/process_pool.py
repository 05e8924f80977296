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

_Item = TypeVar("_Item")
_Output = TypeVar("_Output")

_AHEAD = 4
"""Results for each process that may wait in memory behind a slow item, or for a slow reader."""
_work_on: Callable[[int], Any]


@contextmanager
def map_in_processes(
    work: Callable[[_Item], _Output], items: Sequence[_Item], *, processes: int, on_crash: Callable[[_Item], _Output]
) -> Iterator[Iterator[_Output]]:
    """Give an iterator over ``work(item)`` for each item, in order. An item that crashes its process gives
    ``on_crash(item)``.

    Only the results are pickled: the processes are forked, and inherit the work, the items and all that is
    imported. They start on entry, when no other thread may hold a lock that they need. With ``processes=1`` the
    work is done in this process. After a crash the rest go to one process at a time, which needs the least memory
    and shows which item is to blame.
    """
    if processes == 1:
        yield map(work, items)
        return

    def start(first: int, count: int) -> Iterator[_Output]:
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, context, _start, (lambda index: work(items[index]),))
        pools.callback(pool.shutdown, cancel_futures=True)
        futures: Iterator[Future[_Output]] = (pool.submit(_run, index) for index in range(first, len(items)))
        waiting = deque(islice(futures, 1))  # The first submission forks the processes.
        return _in_order(waiting, futures, ahead=_AHEAD * count if count > 1 else 1)

    def resume_after_crashes(results: Iterator[_Output]) -> Iterator[_Output]:
        done = 0
        one_at_a_time = False
        while True:
            with suppress(BrokenProcessPool):
                for result in results:
                    done += 1
                    yield result
                return
            pools.close()
            if one_at_a_time:
                yield on_crash(items[done])
                done += 1
            results = start(done, 1)
            one_at_a_time = True

    with ExitStack() as pools:
        yield resume_after_crashes(start(0, processes))


def _in_order(waiting: deque[Future[_Output]], more: Iterator[Future[_Output]], *, ahead: int) -> Iterator[_Output]:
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
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent's handler would keep the pool from ending it.
    end_with_parent()


def _run(index: int) -> Any:
    return _work_on(index)
