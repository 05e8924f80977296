"""The studies in the ledger and the analyses that hold for them, without their patients."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, ScalarSelect, case, exists, func, select
from sqlalchemy.orm import aliased

from mmga.inference.data.findings import Verdict
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import PENDING_STATES, AnalysisRow, ReportRow, ReportState, StudyRow, StudyState


@dataclass(frozen=True)
class Entry:
    """What a study is known by."""

    id: int
    uid: str
    accession: str
    state: StudyState
    backfill: bool = False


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
    """By ledger number, whether the model flags each finished study that this bundle assessed, whatever is signed."""
    is_signed = exists().where(SignatureRow.study_id == StudyRow.id)
    flagged = case((is_signed, AnalysisRow.verdict == Verdict.FLAGGED), else_=StudyRow.flagged).label("flagged")
    query = select(StudyRow.id, flagged).join(AnalysisRow, AnalysisRow.id == latest_analysis_id())
    assessed = StudyRow.verdict.in_((Verdict.FLAGGED, Verdict.NOT_FLAGGED)), StudyRow.state.not_in(PENDING_STATES)
    return {row.id: row.flagged for row in tx.execute(query.where(*assessed, AnalysisRow.bundle_hash == bundle_hash))}
