"""Hand the studies that are due to the workers that are free."""

import shutil
from collections.abc import Collection
from concurrent.futures import Future

from mmga.conf.settings import Settings
from mmga.scp import studies
from mmga.scp.analyses import RETRY_S, Ticket, make_ticket, take_failure, take_outcome
from mmga.scp.folders import DataFolder
from mmga.scp.job import Failure, Outcome
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import StudyRow, StudyState
from mmga.scp.operating_point import OperatingPoints
from mmga.scp.pool import Answer, Pool


class Dispatch:
    def __init__(self, settings: Settings, ledger: Ledger, pool: Pool, *, points: OperatingPoints) -> None:
        self._settings, self._ledger, self._pool, self._points = settings, ledger, pool, points
        self._data = DataFolder(settings.node.data_dir)
        self._running: dict[Future[Answer], Ticket] = {}
        self._put_off: dict[int, float] = {}
        """Until when, for a study whose last step failed. Tried again at once, it would hold up all the others."""

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self, *, held_uids: Collection[str]) -> None:
        free = self._pool.free
        self._put_off = {number: until for number, until in self._put_off.items() if until > self._ledger.clock()}
        taken = {ticket.study_id for ticket in self._running.values()} | set(self._put_off)
        count = free + len(taken) + len(held_uids)
        for number in studies.due(self._ledger, StudyState.WAITING, count=count) if free else ():
            if not free or number in taken:
                continue
            with self._ledger.attempt() as ledger:
                if (study := ledger.get_one(StudyRow, number)).uid not in held_uids:
                    self._put_off[number] = ledger.now + RETRY_S
                    self._drop_old_drafts(study)
                    ticket = make_ticket(ledger, study, self._settings, self._points.for_study(ledger, study))
                    self._running[self._pool.submit(ticket.job)] = ticket
                    free -= 1

    def collect(self) -> None:
        for future in [future for future in self._running if future.done()]:
            ticket = self._running.pop(future)
            self._put_off[ticket.study_id] = self._ledger.clock() + RETRY_S
            with self._ledger.attempt() as ledger:
                if answer := future.result():
                    self._take(ledger, ticket, answer)
                    ledger.commit()
                del self._put_off[ticket.study_id]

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
