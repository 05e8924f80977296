"""Set up a process: its garbage collector, and its end when its parent ends."""

import ctypes
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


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


def make_expendable() -> None:
    """Have Linux kill this process first when memory runs out, and with its parent even while it is suspended."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):  # Some containers forbid it.
        Path("/proc/self/oom_score_adj").write_text("1000")
