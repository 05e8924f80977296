"""Hand the studies that are due to the workers that are free."""

import shutil
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from functools import partial

from mmga.conf.settings import Settings
from mmga.scp import studies
from mmga.scp.analyses import RETRY_S, Ticket, make_ticket, take_failure, take_outcome
from mmga.scp.folders import DataFolder
from mmga.scp.job import Failure, Outcome
from mmga.scp.lane import Lane
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import StudyRow, StudyState
from mmga.scp.operating_point import OperatingPoints
from mmga.scp.worker import Worker


class Dispatch:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        workers: Sequence[Worker],
        *,
        points: OperatingPoints,
        wake: threading.Event,
    ) -> None:
        self._settings, self._ledger, self._points = settings, ledger, points
        self._data = DataFolder(settings.node.data_dir)
        self._lanes = {worker: Lane(wake) for worker in workers}
        self._running: dict[Worker, tuple[Ticket, Future[Outcome | Failure]]] = {}
        self._put_off: dict[int, float] = {}
        """Until when, for a study whose last step failed. Tried again at once, it would hold up all the others."""

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self, *, held_uids: Collection[str]) -> None:
        free = [worker for worker in self._lanes if worker not in self._running]
        self._put_off = {number: until for number, until in self._put_off.items() if until > self._ledger.clock()}
        taken = {ticket.study_id for ticket, _ in self._running.values()} | set(self._put_off)
        count = len(free) + len(taken) + len(held_uids)
        for number in studies.due(self._ledger, StudyState.WAITING, count=count) if free else ():
            if not free:
                break
            with self._ledger.attempt() as ledger:
                study = ledger.get_one(StudyRow, number)
                if number not in taken and study.uid not in held_uids:
                    self._put_off[number] = ledger.now + RETRY_S
                    self._drop_old_drafts(study)
                    ticket = make_ticket(ledger, study, self._settings, self._points.for_study(ledger, study))
                    worker = free.pop()
                    self._running[worker] = ticket, self._lanes[worker].submit(partial(worker.run, ticket.job))

    def collect(self) -> None:
        for worker, (ticket, future) in list(self._running.items()):
            if future.done():
                del self._running[worker]
                self._put_off[ticket.study_id] = self._ledger.clock() + RETRY_S
                with self._ledger.attempt() as ledger:
                    self._take(ledger, ticket, future.result())
                    ledger.commit()
                    del self._put_off[ticket.study_id]

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.close()

    def _drop_old_drafts(self, study: StudyRow) -> None:
        kept = {report.folder for report in study.reports}
        for folder in self._data.study(study.id).glob("report-*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _take(self, ledger: Transaction, ticket: Ticket, answer: Outcome | Failure) -> None:
        study = ledger.get_one(StudyRow, ticket.study_id)
        stale = study.revision != ticket.revision
        if ticket.job.folder and (stale or isinstance(answer, Failure)):
            shutil.rmtree(ticket.job.folder, ignore_errors=True)
        if stale:
            study.overtaken = True
            studies.schedule(study, self._settings.timing)
        elif isinstance(answer, Failure):
            take_failure(ledger, study, ticket, answer)
        else:
            take_outcome(ledger, study, ticket, answer)
            studies.schedule(study, self._settings.timing)
