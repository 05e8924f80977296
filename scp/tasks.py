"""Slow work leaves the node's own thread, which alone touches the ledger."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T], *, done: threading.Event) -> Future[T]:
    """Unlike an executor's, this thread cannot keep the process alive when a peer or a mount hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        done.set()

    threading.Thread(target=run, daemon=True).start()
    return future
