"""Between an analysis and its rows."""

import json
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from mmga.inference.findings import Evidence, Side, SideFinding, Verdict
from mmga.inference.study import Kernel
from mmga.scp.job import Outcome
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import AnalysisRow, SideRow, StudyRow
from mmga.scp.revision import Place, Standing

_PLACE, _EVIDENCE = TypeAdapter(Place), TypeAdapter[Evidence | None](Evidence | None)


def analysis_row(outcome: Outcome, *, study_id: int, now: float) -> AnalysisRow:
    algorithm = outcome.algorithm
    return AnalysisRow(
        study_id=study_id,
        finished_at=now,
        seconds=outcome.seconds,
        verdict=str(outcome.verdict),
        version=algorithm.version,
        bundle_hash=algorithm.bundle_hash,
        operating_point=str(algorithm.operating_point),
        threshold=algorithm.threshold,
        reason=outcome.reason,
        series=_plain(outcome.series),
        assumptions=list(outcome.assumptions),
        sides=[_side_row(side, standing) for side, standing in outcome.sides.items()],
    )


def latest_analysis(ledger: Transaction, study: StudyRow) -> AnalysisRow | None:
    """Its sides are what stands. It is newer than the report's when images came again and changed nothing."""
    return ledger.scalar(select(AnalysisRow).filter_by(study_id=study.id).order_by(AnalysisRow.id.desc()).limit(1))


def standings(analysis: AnalysisRow) -> dict[Side, Standing]:
    return {Side(row.side): _standing(row) for row in analysis.sides}


def _plain(value: Any) -> Any:
    """Data classes as dictionaries, and NumPy's numbers as Python's."""
    return json.loads(json.dumps(value, default=lambda it: it.tolist() if hasattr(it, "tolist") else asdict(it)))


def _side_row(side: Side, standing: Standing) -> SideRow:
    finding = standing.finding
    return SideRow(
        side=str(side),
        verdict=str(finding.verdict),
        reason=finding.reason,
        score=finding.score,
        series_uid=finding.series_uid,
        kernel=finding.kernel.name.lower(),
        seen_whole=finding.seen_whole,
        gland_ml=_plain(finding.gland_ml),
        opinions=_plain(dict(finding.opinions)),
        evidence=_plain(finding.evidence),
        **(_plain(standing.place) or {}),
    )


def _standing(row: SideRow) -> Standing:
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
    )
    if row.sop_instance_uid is None:
        return Standing(finding)
    return Standing(finding, _PLACE.validate_python({each.name: getattr(row, each.name) for each in fields(Place)}))
