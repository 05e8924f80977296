"""A warm worker process, from the node's side. It may crash, hang or run out of memory, and the node goes on."""

import multiprocessing
import signal
import threading
import time
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from mmga.common.errors import MmgaError
from mmga.common.process import end_with_parent, frozen_gc, make_expendable
from mmga.conf.settings import Settings
from mmga.scp.workers.job import Analyser, AnalyserFactory, Failure, Job, JobResult

_WARM_UP_TIMEOUT_S = 600
_WATCH_S = 0.2


class _LostError(Exception):
    """The process gave no answer, and is of no more use."""


def _main(pipe: Connection, settings: Settings, factory: AnalyserFactory, is_expendable: bool) -> None:
    if is_expendable:
        make_expendable()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The node drains, and then stops its workers.
    end_with_parent()
    warnings.simplefilter("ignore")  # Standard error is the node's log, and a warning may quote a header.

    with frozen_gc():
        from mmga.scp.workers.run_job import serve_jobs

    def make_analyser(settings: Settings) -> Analyser:
        with frozen_gc():
            return factory(settings)

    serve_jobs(pipe, settings, make_analyser)


class Worker:
    """One thread at a time may use it, and any may close it. ``processes`` is a multiprocessing context, or None.

    Only one that ``is_expendable`` may be suspended, by any thread.
    """

    def __init__(
        self, settings: Settings, factory: AnalyserFactory, processes: Any, *, is_expendable: bool = False
    ) -> None:
        self._settings = settings
        self._factory = factory
        self._processes: Any = processes or multiprocessing.get_context("spawn")
        self._is_expendable = is_expendable
        self._lock = threading.Lock()
        self._closed = False
        self._launch()

    def _launch(self) -> None:
        self._pipe, theirs = self._processes.Pipe()
        arguments = (theirs, self._settings, self._factory, self._is_expendable)
        process: BaseProcess = self._processes.Process(target=_main, args=arguments, daemon=True)
        process.start()
        self._process = process
        self._is_warm = False
        self._is_suspended = False
        theirs.close()

    def wait_until_warm(self) -> None:
        """Raise :class:`MmgaError` if it cannot load the weights."""
        if not self._is_warm:
            try:
                complaint = self._receive(_WARM_UP_TIMEOUT_S)
            except _LostError as error:
                complaint = f"a worker cannot start: {error}"
            if complaint:
                raise MmgaError(complaint)
            self._is_warm = True

    def run(self, job: Job) -> JobResult | Failure:
        """Run ``job``, and wait for it. A crash, or a job past its time or memory limit, is a failure and restarts the
        process.
        """
        try:
            if not self._process.is_alive():
                self._restart()
            self.wait_until_warm()
            with suppress(OSError):  # The wait for its answer tells why.
                self._pipe.send(job)
            answer: JobResult | Failure = self._receive(self._settings.timing.analysis_timeout_s)
        except _LostError as error:
            answer = Failure(str(error))
        except MmgaError as error:
            answer = Failure(str(error), by_study=False)
        if isinstance(answer, Failure):
            self._restart()  # Even after a mere exception: a CUDA error, for one, spoils the whole process.
        return answer

    def suspend(self, is_suspended: bool) -> None:
        """Stop the process where it is, or let it go on. The time between does not count against its limit."""
        with self._lock:
            if is_suspended != self._is_suspended and not self._closed:
                self._is_suspended = is_suspended
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(self._process.pid).send_signal(signal.SIGSTOP if is_suspended else signal.SIGCONT)

    def close(self) -> None:
        """Kill the process, even in the middle of a job."""
        with self._lock:
            self._closed = True
            self._stop()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _restart(self) -> None:
        with self._lock:
            if not self._closed:
                self._stop()
                self._pipe.close()
                self._launch()

    def _receive(self, timeout_s: float) -> Any:
        deadline = time.monotonic() + timeout_s
        limit_mb = self._settings.limits.worker_memory_mb
        try:
            while not self._pipe.poll(_WATCH_S):
                if self._is_suspended:
                    deadline += _WATCH_S
                elif time.monotonic() > deadline:
                    raise _LostError(f"the analysis took more than {timeout_s:g} s")
                if psutil.Process(self._process.pid).memory_info().rss > limit_mb << 20:
                    raise _LostError(f"the analysis needed more than {limit_mb} MB of memory")
            return self._pipe.recv()
        except (EOFError, OSError, psutil.NoSuchProcess):
            self._process.join(5)
            code = self._process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise _LostError(f"the analysis crashed ({cause})") from None
