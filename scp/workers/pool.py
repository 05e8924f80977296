"""Where jobs run: in the node's own worker processes, or on other machines."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Protocol

from mmga.common.background_thread import BackgroundThread
from mmga.conf.settings import Settings
from mmga.scp.workers.job import AnalyserFactory, Failure, Job, JobResult
from mmga.scp.workers.supervisor import Worker

JobAnswer = JobResult | Failure | None
"""None when a job came to nothing through its worker's fault: the study keeps its place and its tries."""
DRAIN_S = 30
"""How long a stopping node or worker waits for what is under way. Whatever is cut off then is still owed."""


class Pool(Protocol):
    @property
    def free(self) -> int:
        """How many jobs could start now. A pool queues none, so the ledger alone decides what is next."""

    @property
    def alerts(self) -> frozenset[str]:
        """What needs an admin, one line each."""

    def submit(self, job: Job) -> Future[JobAnswer]:
        """Start ``job`` on a free worker."""

    def close(self) -> None:
        """Take no more jobs."""


class LocalPool:
    """A :class:`Pool` of this machine's workers, which it starts at once. It sets ``wake`` when a job ends.

    ``processes`` is a multiprocessing context, or None.
    """

    alerts: frozenset[str] = frozenset()

    def __init__(self, settings: Settings, analyser: AnalyserFactory, processes: Any, wake: threading.Event) -> None:
        self._resources = ExitStack()
        workers = self._resources.enter_context(_started_workers(settings, analyser, processes))
        self._threads = {worker: self._resources.enter_context(closing(BackgroundThread(wake))) for worker in workers}
        self._latest: dict[Worker, Future[JobAnswer]] = {}

    def wait_until_warm(self) -> None:
        """Raise :class:`MmgaError` if a worker cannot load the weights."""
        for worker in self._threads:
            worker.wait_until_warm()

    @property
    def is_idle(self) -> bool:
        return self.free == len(self._threads)

    def _idle(self) -> list[Worker]:
        return [worker for worker in self._threads if worker not in self._latest or self._latest[worker].done()]

    @property
    def free(self) -> int:
        return len(self._idle())

    def submit(self, job: Job) -> Future[JobAnswer]:
        worker = self._idle()[-1]
        self._latest[worker] = self._threads[worker].submit(partial(worker.run, job))
        return self._latest[worker]

    def close(self) -> None:
        """Kill the workers, even in the middle of a job."""
        self._resources.close()


@contextmanager
def warm_workers(settings: Settings, analyser: AnalyserFactory, processes: Any) -> Iterator[list[Worker]]:
    """Start this machine's workers, and wait until they are warm. ``processes`` is a multiprocessing context, or None.

    Raises :class:`MmgaError` if one cannot load the weights.
    """
    with _started_workers(settings, analyser, processes) as workers:
        for worker in workers:
            worker.wait_until_warm()
        yield workers


@contextmanager
def _started_workers(settings: Settings, analyser: AnalyserFactory, processes: Any) -> Iterator[list[Worker]]:
    count = settings.node.workers
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Worker(settings, analyser, processes))) for _ in range(count)]
