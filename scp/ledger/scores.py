"""The studies in the ledger and their current scores, without their patients."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, ScalarSelect, func, select
from sqlalchemy.orm import aliased

from mmga.common.verdict import joint_verdict
from mmga.inference.data.findings import Verdict
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import PENDING_STATES, AnalysisRow, ReportRow, ReportState, SideRow, StudyRow, StudyState


@dataclass(frozen=True)
class Entry:
    """What a study is known by."""

    id: int
    uid: str
    accession: str
    state: StudyState
    backfill: bool = False


class NoScoreError(Exception):
    """The message says why, as a phrase."""


def list_studies(tx: Transaction) -> list[Entry]:
    """Every study in the ledger, in no particular order."""
    query = select(StudyRow.id, StudyRow.uid, StudyRow.accession, StudyRow.state, StudyRow.backfill)
    return [Entry(*row) for row in tx.execute(query)]


def latest_analysis_id() -> ScalarSelect[Any]:
    """A subquery for the ID of the latest analysis of each study in the query around it."""
    each = aliased(AnalysisRow)
    return select(func.max(each.id)).where(each.study_id == StudyRow.id).correlate(StudyRow).scalar_subquery()


def current_analysis_id() -> ColumnElement[Any]:
    """As :func:`latest_analysis_id`, for the analysis that :func:`mmga.scp.ledger.mapping.current_analysis` gives."""
    report = aliased(ReportRow)
    reported = select(func.max(report.analysis_id)).where(report.study_id == StudyRow.id)
    current = reported.where(report.state == ReportState.CURRENT).correlate(StudyRow).scalar_subquery()
    return func.coalesce(current, latest_analysis_id())


def scored_studies(tx: Transaction, bundle_hash: str) -> dict[int, bool]:
    """By ledger number, whether each study is flagged. Only finished studies that this bundle assessed are included."""
    query = select(StudyRow.id, StudyRow.flagged).join(AnalysisRow, AnalysisRow.id == latest_analysis_id())
    assessed = StudyRow.verdict.in_((Verdict.FLAGGED, Verdict.NOT_FLAGGED)), StudyRow.state.not_in(PENDING_STATES)
    return {row.id: row.flagged for row in tx.execute(query.where(*assessed, AnalysisRow.bundle_hash == bundle_hash))}


def current_score(tx: Transaction, study: Entry, *, bundle_hash: str) -> float:
    """The score of a study that is flagged or not flagged. Raises :class:`NoScoreError` unless that bundle gave it one.

    It comes from the latest analysis, which is newer than the report when images came again and changed no verdict.
    """
    if study.state is StudyState.CORRECTED:
        raise NoScoreError("the study was corrected since: its images came again as another patient's")
    if study.state in PENDING_STATES:
        raise NoScoreError("the node has not finished the study")
    if study.state is StudyState.SKIPPED:
        raise NoScoreError("the node skipped the study")
    analyses = tx.scalars(select(AnalysisRow).filter_by(study_id=study.id).order_by(AnalysisRow.id)).all()
    sides = analyses[-1].sides if analyses else []
    # A side that later images showed less well is carried over, with the score that an earlier bundle gave it.
    foreign = {_score_key(side) for each in analyses if each.bundle_hash != bundle_hash for side in each.sides}
    if any(_score_key(side) in foreign for side in sides if side.score is not None):
        raise NoScoreError("other weights scored the study. Send all of it to the node again")
    if joint_verdict(side.verdict for side in sides) == Verdict.NOT_ASSESSED:
        raise NoScoreError("the study failed" if study.state is StudyState.FAILED else "the study was not assessed")
    return max(side.score for side in sides if side.score is not None)


def _score_key(side: SideRow) -> tuple[str, str | None, float | None]:
    return side.side, side.series_uid, side.score
