"""A second bundle analyses the studies that the served one has finished. Its results are only stored.

It has one worker, with one CPU thread, which is suspended whenever the node has an analysis of its own under way.
"""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Select, delete, exists, select

from mmga.common.background_thread import BackgroundThread
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.conf.values import parse_operating_point
from mmga.scp.ledger.bundle_tables import BundleChoiceRow, BundleRole, ShadowResultRow
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.scores import latest_analysis_id
from mmga.scp.ledger.tables import AnalysisRow, StudyRow, StudyState
from mmga.scp.workers.job import AnalyserFactory, Failure, JobResult
from mmga.scp.workers.supervisor import Worker
from mmga.scp.workflow.analyses import make_job_context
from mmga.scp.workflow.operating_point import OperatingPoints
from mmga.scp.workflow.served_bundle import chosen, name_choice, served_label, with_copy

_NOT_REPORTED = [state for state in StudyState if state is not StudyState.REPORTED]


def awaiting_shadow(digest: str, *, served_hash: str) -> "Select[StudyRow, AnalysisRow]":
    """A query for each study that the shadow has yet to analyse, with the served bundle's latest analysis of it.

    The study must still have all its images. Backfill is left out, since only its flagged studies keep theirs.
    """
    is_done = exists().where(ShadowResultRow.analysis_id == AnalysisRow.id, ShadowResultRow.digest == digest)
    # NOT IN keeps the database off the index of states, in which nearly every study is "reported".
    is_held = (StudyRow.settled_at > 0, StudyRow.purged_at.is_(None), StudyRow.state.not_in(_NOT_REPORTED))
    query = select(StudyRow, AnalysisRow).join_from(StudyRow, AnalysisRow, AnalysisRow.id == latest_analysis_id())
    return query.where(*is_held, ~StudyRow.backfill, AnalysisRow.bundle_hash == served_hash, ~is_done)


@dataclass(frozen=True)
class _Task:
    study_id: int
    revision: int
    analysis_id: int


class Shadow:
    """Follows the ledger's choice of a shadow bundle. Only the node's thread may use it.

    ``processes`` is a multiprocessing context, or None.
    """

    def __init__(
        self, settings: Settings, ledger: Ledger, analyser: AnalyserFactory, processes: Any, *, wake: threading.Event
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._analyser = analyser
        self._processes = processes
        self._wake = wake
        self._choice_id: int | None = None
        self._worker: Worker | None = None
        self._answer: Future[Any] | None = None
        self._task: _Task | None = None
        """None while the worker warms up."""

    @property
    def is_busy(self) -> bool:
        return self._answer is not None

    def reconfigure(self, settings: Settings) -> None:
        """Start afresh with ``settings`` at the next step."""
        self.close()
        self._settings = settings

    def step(self, *, must_yield: bool) -> None:
        """Store a finished analysis, and start the next. With ``must_yield``, suspend the worker instead."""
        if self._worker:
            self._worker.suspend(must_yield)
        if must_yield:
            return
        with self._ledger.begin_logging_errors("shadow") as tx:
            choice = next(iter(chosen(tx, BundleRole.SHADOW)), None)
            if not choice or choice.id != self._choice_id:
                self.close()
            if choice:
                self._follow(tx, choice)

    def _follow(self, tx: Transaction, choice: BundleChoiceRow) -> None:
        try:
            if self._choice_id is None:
                self._launch(choice)
            if self._answer and self._answer.done():
                self._collect(tx, choice, self._answer)
            if self._worker and not self._answer:
                self._start_next(tx, choice, self._worker)
        except MmgaError as error:
            self.close()
            self._choice_id = choice.id  # It is not tried again until a reload, a start or a new choice.
            choice.error = str(error)
            detail = f"{name_choice(self._settings, choice)}: {error}. Reports are not affected. Start the shadow again"
            tx.record("shadow failed", None, detail, alert=True)

    def _launch(self, choice: BundleChoiceRow) -> None:
        settings = with_copy(self._settings, choice.digest)
        changes = {"device": "cpu", "threads": 1, "second_opinions": ()}  # A GPU's memory is the served bundle's.
        settings = settings.model_copy(update={"inference": settings.inference.model_copy(update=changes)})
        self._points = OperatingPoints(settings)
        self._thread = BackgroundThread(self._wake)
        self._worker = Worker(settings, self._analyser, self._processes, is_expendable=True)
        self._choice_id = choice.id
        self._answer = self._thread.submit(self._worker.wait_until_warm)
        choice.error = None

    def _start_next(self, tx: Transaction, choice: BundleChoiceRow, worker: Worker) -> None:
        served = served_label(tx)
        assert served, "the node has started"
        awaiting = awaiting_shadow(choice.digest, served_hash=served.hash)
        found = tx.execute(awaiting.order_by(StudyRow.settled_at.desc()).limit(1)).first()
        if not found:
            return
        study, analysis = found
        point = parse_operating_point(analysis.operating_point)
        if not isinstance(point, str):  # A number means nothing on other weights. This is what a promotion would use.
            point = self._points.in_force(tx).point
        job = replace(make_job_context(tx, study, self._settings, point).job, folder=None, reported=None)
        self._task = _Task(study.id, study.revision, analysis.id)
        self._answer = self._thread.submit(partial(worker.run, job))

    def _collect(self, tx: Transaction, choice: BundleChoiceRow, future: Future[Any]) -> None:
        task = self._task
        self._answer = None
        self._task = None
        answer: JobResult | Failure = future.result()
        if task is None:
            return
        if isinstance(answer, Failure) and not answer.by_study:
            raise MmgaError(answer.reason)
        study = tx.get(StudyRow, task.study_id)
        if not study or study.revision != task.revision or study.purged_at:  # Its files changed under the worker.
            return
        key = {"study_id": study.id, "digest": choice.digest}
        tx.execute(delete(ShadowResultRow).filter_by(**key))
        tx.add(ShadowResultRow(**key, analysis_id=task.analysis_id, finished_at=tx.now, **_columns(answer)))

    def close(self) -> None:
        """Kill the worker. Its study is still to be analysed."""
        if self._worker:
            self._worker.close()
            self._thread.close()
        self._choice_id = None
        self._worker = None
        self._answer = None
        self._task = None


def _columns(answer: JobResult | Failure) -> dict[str, Any]:
    if isinstance(answer, Failure):
        return {"sides": {}, "error": answer.reason}
    findings = {str(side): stored.finding for side, stored in answer.sides.items()}
    sides = {
        side: {"verdict": str(it.verdict), "score": it.score, "reason": it.reason} for side, it in findings.items()
    }
    return {"sides": sides, "threshold": answer.algorithm.threshold}
