"""Run independent jobs side by side. One process to a core trains faster than one process on all of them.

A job that runs alone gets no more cores: it would gain a third, but be eight times slower beside any other program.
"""

import ctypes
import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from functools import partial
from typing import Self, TypeVar

import cv2
import psutil
import torch

from mmga.common.process import end_with_parent
from mmga.inference.backend.runtime import CORES
from mmga.training.data.dataset import Source

T = TypeVar("T")
Report = Callable[[str, int, int], None]
"""Told what is being done, how much of it is done, and how much there is."""

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_MOST_PROCESSES = 5
_BYTES_EACH = 6 * 2**30


class Jobs:
    def __init__(self) -> None:
        count = max(1, min(CORES, _MOST_PROCESSES, psutil.virtual_memory().available // _BYTES_EACH))
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(count, context, initializer=_start, initargs=(CORES // count,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:  # the others could train for an hour before the error was shown
            for process in list(self._pool._processes.values()):
                process.kill()
        self._pool.shutdown(cancel_futures=True)

    def run(self, jobs: Mapping[str, Callable[[], T]], on_tick: Callable[[int], None]) -> dict[str, T]:
        """Their results by name. ``on_tick`` hears each second how many are done."""
        futures = {name: self._pool.submit(job) for name, job in jobs.items()}
        while True:
            done, pending = wait(futures.values(), timeout=1, return_when=FIRST_EXCEPTION)
            results = {name: future.result() for name, future in futures.items() if future in done}
            on_tick(len(done))
            if not pending:
                return results

    def for_each(self, title: str, job: Callable[[Source], T], sources: Sequence[Source], report: Report) -> list[T]:
        jobs = {source.name: partial(job, source) for source in sources}
        return list(self.run(jobs, lambda done: report(title, done, len(jobs))).values())


def _start(threads: int) -> None:
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    # Keep freed memory. Otherwise glibc hands each large tensor back, and a step spends a fifth of its time on faults.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    end_with_parent()  # An orphan would go on writing the checkpoints that the resumed run is writing.
