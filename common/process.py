"""Set up a process: its garbage collector, and its end when its parent ends."""

import gc
import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def frozen_gc() -> Iterator[None]:
    """Hide all that exists by the end of this block from the garbage collector.

    Torch and highdicom make a million objects as they load. The collector would search them again and again: while
    they load, in the middle of a study, and at exit.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def end_with_parent() -> None:
    """Have this process end when the one that started it does, even if that is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        if parent:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
