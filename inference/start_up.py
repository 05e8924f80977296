"""Loading what a process keeps for life."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def kept_for_life() -> Iterator[None]:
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
