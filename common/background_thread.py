"""A thread for slow work, so that it does not hold up the node's own thread, which alone uses the ledger."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundThread:
    """One thread, which sets ``done`` after each task. Unlike an executor's, it cannot keep the process from ending."""

    def __init__(self, done: threading.Event) -> None:
        self._done = done
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Queue ``work``. The future gets what it returns or raises."""
        future: Future[T] = Future()
        self._tasks.put((work, future))
        return future

    def close(self) -> None:
        """End the thread after the queued tasks, without waiting for it."""
        self._tasks.put(None)

    def _run(self) -> None:
        for work, future in iter(self._tasks.get, None):
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            self._done.set()
