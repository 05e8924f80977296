"""Where jobs run: in the node's own worker processes, or on other machines."""

import multiprocessing
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, Protocol

from sqlalchemy import select

from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.job import AnalyserFactory, Failure, Job, Outcome
from mmga.scp.lane import Lane
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import EventRow
from mmga.scp.worker import Worker

Answer = Outcome | Failure | None
"""None when a job came to nothing through its worker's fault: the study keeps its place and its tries."""
DRAIN_S = 30
"""How long a stopping node or worker waits for what is under way. Whatever is cut off then is still owed."""
_TROUBLE = "workers"


class Pool(Protocol):
    @property
    def free(self) -> int:
        """How many jobs could start now. A pool queues none, so the ledger alone decides what is next."""

    @property
    def troubles(self) -> frozenset[str]:
        """What needs an admin, one line each."""

    def submit(self, job: Job) -> Future[Answer]: ...

    def close(self) -> None: ...


class LocalPool:
    troubles: frozenset[str] = frozenset()

    def __init__(self, workers: Sequence[Worker], wake: threading.Event) -> None:
        self._lanes = {worker: Lane(wake) for worker in workers}
        self._latest: dict[Worker, Future[Answer]] = {}

    def _idle(self) -> list[Worker]:
        return [worker for worker in self._lanes if worker not in self._latest or self._latest[worker].done()]

    @property
    def free(self) -> int:
        return len(self._idle())

    def submit(self, job: Job) -> Future[Answer]:
        worker = self._idle()[-1]
        self._latest[worker] = self._lanes[worker].submit(partial(worker.run, job))
        return self._latest[worker]

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.close()


@contextmanager
def warm_workers(settings: Settings, analyser: AnalyserFactory, processes: Any) -> Iterator[list[Worker]]:
    """This machine's. ``processes`` is a multiprocessing context, or None."""
    context, count = processes or multiprocessing.get_context("spawn"), settings.node.workers
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(settings, analyser, context))) for _ in range(count)]
        for worker in workers:
            worker.wait_until_warm()
        yield workers


@contextmanager
def open_pool(settings: Settings, analyser: AnalyserFactory, processes: Any, wake: threading.Event) -> Iterator[Pool]:
    if not settings.cluster.broker_url:
        with warm_workers(settings, analyser, processes) as workers, closing(LocalPool(workers, wake)) as local:
            yield local
        return
    if not settings.cluster.database_url:
        raise MmgaError("cluster.broker_url needs cluster.database_url, since SQLite is not safe on shared storage")

    from mmga.scp.cluster import extra_needed

    with extra_needed("cluster.broker_url"):
        from mmga.scp.cluster.remote import RemotePool

    with closing(RemotePool(settings, wake)) as remote:
        yield remote


def post_troubles(ledger: Transaction, troubles: frozenset[str]) -> None:
    """Each is an alert for as long as it lasts."""
    posted = ledger.scalars(select(EventRow).filter_by(alert=True, action=_TROUBLE)).all()
    for event in posted:
        if event.detail not in troubles:
            event.alert = False
            ledger.record("alert ended", None, event.detail)
    for trouble in sorted(troubles - {event.detail for event in posted}):
        ledger.record(_TROUBLE, None, trouble, alert=True)
