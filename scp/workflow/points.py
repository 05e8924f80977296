"""A point that a radiologist marks as a lesion: it waits in the ledger, a worker measures it, and she may sign it."""

from concurrent.futures import Future

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.held_files import series_files
from mmga.scp.ledger.signatures import side_as_json
from mmga.scp.ledger.signing_tables import PointRow, PointState
from mmga.scp.ledger.tables import StudyRow, StudyState
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Failure, Job, JobResult, MarkedPoint
from mmga.scp.workers.pool import JobAnswer, Pool
from mmga.scp.workflow.operating_point import OperatingPoints
from mmga.scp.workflow.priors import earlier_sizes

_NOT_HELD = "the node does not hold this image"


def open_points(tx: Transaction, study: StudyRow, actor: str) -> dict[Side, PointRow]:
    """The point that this person has marked on each side, and has neither signed nor discarded."""
    query = select(PointRow).filter_by(study_id=study.id, actor=actor)
    return {Side(row.side): row for row in tx.scalars(query) if row.state is not PointState.CLOSED}


def mark(tx: Transaction, study: StudyRow, series_uid: str, point: MarkedPoint, *, actor: str) -> PointRow:
    """Queue a point for a worker, in place of this person's earlier one on that side. No report changes.

    Raises :class:`MmgaError` if the study was corrected, or the image is not held.
    """
    if study.state is StudyState.CORRECTED:
        raise MmgaError("the study was corrected to another patient: open the one that replaces it")
    if point.sop_instance_uid not in series_files(tx, study.id, series_uid):
        raise MmgaError(_NOT_HELD)
    discard(tx, study, point.side, actor=actor)
    row = PointRow(
        study_id=study.id,
        side=str(point.side),
        at=tx.now,
        actor=actor,
        series_uid=series_uid,
        sop_instance_uid=point.sop_instance_uid,
        frame=point.frame,
        xy_px=list(point.xy_px),
        state=PointState.PENDING,
    )
    tx.add(row)
    tx.flush()
    tx.record("point marked", study, f"point {row.id}, {point.side}", actor=actor)
    return row


def discard(tx: Transaction, study: StudyRow, side: Side, *, actor: str) -> None:
    """Close this person's point on that side, if there is one."""
    row = open_points(tx, study, actor).get(side)
    if row:
        row.state = PointState.CLOSED
        tx.record("point discarded", study, f"point {row.id}, {side}", actor=actor)


class PointScheduler:
    """Hands the pending points to free workers. They go before any study, since a person waits for each."""

    def __init__(self, ledger: Ledger, data: DataFolder) -> None:
        self._ledger = ledger
        self._data = data
        self._running: dict[Future[JobAnswer], int] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self, pool: Pool, operating_points: OperatingPoints) -> None:
        """Give each free worker a pending point."""
        free = pool.free
        if not free:
            return
        query = select(PointRow).filter_by(state=PointState.PENDING).where(PointRow.id.not_in(self._running.values()))
        with self._ledger.begin_logging_errors("start measuring") as tx:
            for row in tx.scalars(query.order_by(PointRow.id).limit(free)).all():
                job = self._job(tx, row, operating_points)
                if job:
                    self._running[pool.submit(job)] = row.id
                else:
                    _take(tx, row, Failure(_NOT_HELD))

    def collect(self) -> None:
        """Record the answers of the jobs that have ended."""
        for future in [future for future in self._running if future.done()]:
            number = self._running.pop(future)
            with self._ledger.begin_logging_errors("record measurement", point=number) as tx:
                row = tx.get(PointRow, number)
                answer = future.result()
                if answer and row and row.state is PointState.PENDING:
                    _take(tx, row, answer)

    def _job(self, tx: Transaction, row: PointRow, operating_points: OperatingPoints) -> Job | None:
        study = tx.get_one(StudyRow, row.study_id)
        names = series_files(tx, study.id, row.series_uid).values()
        files = tuple(self._data.study(study.id) / name for name in names)
        if not files:
            return None
        x, y = row.xy_px
        return Job(
            files=files,
            reference=files[0],
            set_aside=None,
            reported=None,
            replaces=None,
            folder=None,
            operating_point=operating_points.for_study(tx, study),
            earlier_sizes=earlier_sizes(tx, study),
            point=MarkedPoint(Side(row.side), row.sop_instance_uid, row.frame, (x, y)),
        )


def _take(tx: Transaction, row: PointRow, answer: JobResult | Failure) -> None:
    study = tx.get_one(StudyRow, row.study_id)
    if isinstance(answer, Failure):
        row.state = PointState.FAILED
        row.error = answer.reason
        tx.record("point refused", study, f"point {row.id}: {answer.reason}")
    else:
        stored = answer.sides[Side(row.side)]
        row.state = PointState.READY
        row.finding = side_as_json(stored)
        is_outlined = stored.place and stored.place.outline
        tx.record("point measured", study, f"point {row.id}: {'outlined' if is_outlined else 'no outline'}")
