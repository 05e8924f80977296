"""Hand the studies that are due to the workers that are free."""

import shutil
from collections.abc import Collection
from concurrent.futures import Future

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import EventRow, StudyRow, StudyState
from mmga.scp.policy.timing import RETRY_S
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Failure, JobResult
from mmga.scp.workers.pool import JobAnswer, Pool
from mmga.scp.workflow import corrections, study_state
from mmga.scp.workflow.analyses import JobContext, make_job_context, take_failure, take_result
from mmga.scp.workflow.operating_point import OperatingPoints
from mmga.scp.workflow.points import PointScheduler

_WORKER_ALERT = "workers"


class Scheduler:
    def __init__(self, settings: Settings, ledger: Ledger, pool: Pool, *, points: OperatingPoints) -> None:
        self._settings = settings
        self._ledger = ledger
        self._pool = pool
        self._operating_points = points
        self._data = DataFolder(settings.node.data_dir)
        self._marked_points = PointScheduler(ledger, self._data)
        self._running: dict[Future[JobAnswer], JobContext] = {}
        self._put_off: dict[int, float] = {}
        """Until when, for a study whose last step failed. Tried again at once, it would hold up all the others."""

    @property
    def is_busy(self) -> bool:
        return bool(self._running) or self._marked_points.is_busy

    def reconfigure(self, settings: Settings, pool: Pool, *, points: OperatingPoints) -> None:
        """Use these for the next jobs. Those under way end where they began."""
        self._settings = settings
        self._pool = pool
        self._operating_points = points

    def start(self, *, held_uids: Collection[str]) -> None:
        """Give each free worker a study that is due. Those of ``held_uids`` wait until their images are indexed."""
        self._marked_points.start(self._pool, self._operating_points)
        free = self._pool.free
        now = self._ledger.clock()
        self._put_off = {number: until for number, until in self._put_off.items() if now < until <= now + RETRY_S}
        if not free:
            return
        taken = {context.study_id for context in self._running.values()} | set(self._put_off)
        count = free + len(taken) + len(held_uids)
        for number in study_state.due(self._ledger, StudyState.WAITING, count=count):
            if not free or number in taken:
                continue
            with self._ledger.begin_logging_errors("start analysis", study=number) as tx:
                study = tx.get_one(StudyRow, number)
                if study.uid not in held_uids:
                    self._put_off[number] = tx.now + RETRY_S
                    self._drop_old_drafts(study)
                    operating_point = self._operating_points.for_study(tx, study)
                    context = make_job_context(tx, study, self._settings, operating_point)
                    self._running[self._pool.submit(context.job)] = context
                    free -= 1

    def collect(self) -> None:
        """Record the answers of the jobs that have ended."""
        self._marked_points.collect()
        for future in [future for future in self._running if future.done()]:
            context = self._running.pop(future)
            self._put_off[context.study_id] = self._ledger.clock() + RETRY_S
            with self._ledger.begin_logging_errors("record analysis", study=context.study_id) as tx:
                answer = future.result()
                if answer:
                    self._take(tx, context, answer)
                    tx.commit()
                del self._put_off[context.study_id]

    def _drop_old_drafts(self, study: StudyRow) -> None:
        kept = {report.folder for report in study.reports}
        for folder in self._data.study(study.id).glob("report-*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _take(self, tx: Transaction, context: JobContext, answer: JobResult | Failure) -> None:
        study = tx.get_one(StudyRow, context.study_id)
        stale = study.revision != context.revision
        if context.job.folder and (stale or isinstance(answer, Failure)):
            shutil.rmtree(context.job.folder, ignore_errors=True)
        if stale:
            study.overtaken = True
            study_state.schedule(study, self._settings.timing)
        elif isinstance(answer, Failure):
            take_failure(tx, study, context, answer)
        else:
            take_result(tx, study, context, answer)
            study_state.schedule(study, self._settings.timing)
            corrections.decide_patients(tx, study.uid, self._settings)  # It is now known which series matter.


def post_alerts(tx: Transaction, alerts: frozenset[str]) -> None:
    """Make the ledger's alerts about workers equal to ``alerts``: raise the new ones, and end those that are over."""
    posted = tx.scalars(select(EventRow).filter_by(alert=True, action=_WORKER_ALERT)).all()
    for event in posted:
        if event.detail not in alerts:
            event.alert = False
            tx.record("alert ended", None, event.detail)
    for alert in sorted(alerts - {event.detail for event in posted}):
        tx.record(_WORKER_ALERT, None, alert, alert=True)
