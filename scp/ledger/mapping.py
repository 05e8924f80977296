"""Read an analysis back from its rows."""

from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from mmga.inference.data.findings import Decision, Evidence, Side, SideFinding, Verdict
from mmga.inference.data.study import Kernel
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import AnalysisRow, ReportState, SideRow, StudyRow
from mmga.scp.policy.revision import StoredLesion, StoredSideFinding

_LESION = TypeAdapter(StoredLesion)
_EVIDENCE = TypeAdapter[Evidence | None](Evidence | None)


def current_analysis(tx: Transaction, study: StudyRow) -> AnalysisRow | None:
    """What every view shows of a study: the analysis of its current report or, if it has none, the latest."""
    report = study.issued
    if report and report.state is ReportState.CURRENT:
        return report.analysis
    return latest_analysis(tx, study)


def latest_analysis(tx: Transaction, study: StudyRow) -> AnalysisRow | None:
    """The study's newest analysis, or None before the first. It holds no radiologist's decision.

    It is newer than the report's when the report is signed, or when images came again and changed nothing.
    """
    return tx.scalar(select(AnalysisRow).filter_by(study_id=study.id).order_by(AnalysisRow.id.desc()).limit(1))


def stored_sides(analysis: AnalysisRow) -> dict[Side, StoredSideFinding]:
    """The finding and the lesion of each side."""
    return {Side(row.side): _stored_side(row, row.scored_by or analysis.bundle_hash) for row in analysis.sides}


def _stored_side(row: SideRow, scored_by: str) -> StoredSideFinding:
    opinions: Any = row.opinions
    finding = SideFinding(
        Verdict(row.verdict),
        row.reason,
        row.score,
        row.series_uid,
        Kernel[row.kernel.upper()],
        row.seen_whole,
        gland_ml=row.gland_ml,
        opinions=opinions,
        evidence=_EVIDENCE.validate_python(row.evidence),
        seen_share=row.seen_share,
        orientation_conflict=row.orientation_conflict,
        report_sentence=row.report_sentence,
        decision=Decision(row.decision) if row.decision else None,
    )
    if row.sop_instance_uid is None:
        return StoredSideFinding(finding, scored_by=scored_by)
    columns = {each.name: getattr(row, each.name) for each in fields(StoredLesion)}
    return StoredSideFinding(finding, _LESION.validate_python(columns), scored_by)
