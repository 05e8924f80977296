"""The studies in the ledger and the analyses that hold for them, without their patients."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, ScalarSelect, case, exists, func, select
from sqlalchemy.orm import aliased

from mmga.inference.data.findings import Verdict
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import PENDING_STATES, AnalysisRow, ReportRow, ReportState, StudyRow, StudyState

_IS_SIGNED = exists().where(SignatureRow.study_id == StudyRow.id).correlate(StudyRow)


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


def unsigned_analysis_id() -> ColumnElement[Any]:
    """As :func:`current_analysis_id`, but of a signed study the latest analysis, which is the model's own."""
    return case((_IS_SIGNED, latest_analysis_id()), else_=current_analysis_id())


def unsigned_verdict() -> ColumnElement[Any]:
    """The verdict of each study in the query around it: of a signed one, the model's own."""
    each = aliased(AnalysisRow)
    of_study = select(each.verdict).where(each.study_id == StudyRow.id).correlate(StudyRow)
    return case((_IS_SIGNED, of_study.order_by(each.id.desc()).limit(1).scalar_subquery()), else_=StudyRow.verdict)


def scored_studies(tx: Transaction, bundle_hash: str) -> dict[int, bool]:
    """By ledger number, whether the model flags each finished study that this bundle assessed, whatever is signed."""
    query = select(StudyRow.id, unsigned_verdict()).join(AnalysisRow, AnalysisRow.id == latest_analysis_id())
    query = query.where(StudyRow.verdict.is_not(None), StudyRow.state.not_in(PENDING_STATES))
    return {
        number: verdict == Verdict.FLAGGED
        for number, verdict in tx.execute(query.where(AnalysisRow.bundle_hash == bundle_hash))
        if verdict in (Verdict.FLAGGED, Verdict.NOT_FLAGGED)
    }
