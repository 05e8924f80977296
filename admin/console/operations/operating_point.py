"""What an operating point would mean: on the bundle's curve, and for the site's own recent studies."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import select

from mmga.admin.console.studies.listing import NEWEST_FIRST
from mmga.common.verdict import joint_verdict
from mmga.inference.data.findings import Algorithm, OperatingPoint, Verdict, decide
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import latest_analysis_id
from mmga.scp.ledger.tables import JUDGED, AnalysisRow, SideRow, StudyRow
from mmga.weights.manifest import Bundle, Curve

RECENT = 100


@dataclass(frozen=True)
class Figures:
    sensitivity: float
    specificity: float
    ppv: float | None
    npv: float | None
    flags_per_100: float
    false_flags_per_100: float
    misses_per_100: float


@dataclass(frozen=True)
class Shift:
    """A study in which a side would get another verdict."""

    id: int
    patient_name: str
    accession: str
    arrived_at: float
    verdict: str
    would_be: str
    sides: dict[str, tuple[float, Verdict, Verdict]]
    """Of each side that changes: its score, its verdict, and what that would be."""


@dataclass(frozen=True)
class Preview:
    point: OperatingPoint
    threshold: float
    prevalence: float
    source: str | None
    """Of the curve behind the figures."""
    figures: Figures | None
    recent: int
    """Of the latest live studies with a verdict, those that these weights scored."""
    flagged_now: int
    """By the verdicts that they have, at whichever point each was judged."""
    flagged_then: int
    shifts: list[Shift]


def figures_at(curve: Curve, threshold: float, prevalence: float) -> Figures:
    """Between two of the curve's points, the rates are taken on the straight line."""
    at, *rates = np.array(curve.points).T
    sensitivity, specificity = (float(np.interp(threshold, at, each)) for each in rates)
    found, missed = prevalence * sensitivity, prevalence * (1 - sensitivity)
    cleared, false = (1 - prevalence) * specificity, (1 - prevalence) * (1 - specificity)
    ppv, npv = (
        right / (right + wrong) if right + wrong else None for right, wrong in ((found, false), (cleared, missed))
    )
    return Figures(sensitivity, specificity, ppv, npv, 100 * (found + false), 100 * false, 100 * missed)


def preview(tx: Transaction, bundle: Bundle, point: OperatingPoint, prevalence: float) -> Preview:
    threshold, curve = Algorithm.of(bundle, point).threshold, bundle.manifest.curve
    recent, shifts, now, then = _recent(tx, bundle.hash), [], 0, 0
    for sides in recent:
        after = {side.side: _verdict_at(side, threshold) for side in sides}
        verdict, would_be = joint_verdict(side.verdict for side in sides), joint_verdict(after.values())
        now, then = now + (verdict == Verdict.FLAGGED), then + (would_be == Verdict.FLAGGED)
        changed = {s.side: (_score(s), Verdict(s.verdict), after[s.side]) for s in sides if after[s.side] != s.verdict}
        if changed:
            study = sides[0]
            about = study.id, study.patient_name, study.accession, study.first_arrival_at
            shifts.append(Shift(*about, verdict, would_be, changed))
    source, figures = (curve.source, figures_at(curve, threshold, prevalence)) if curve else (None, None)
    return Preview(point, threshold, prevalence, source, figures, len(recent), now, then, shifts)


def _recent(tx: Transaction, bundle_hash: str) -> list[list[Any]]:
    """The sides of each study, the newest first. Neither a backfill nor a run of skipped studies crowds them out."""
    live = select(StudyRow.id).where(StudyRow.verdict.in_(JUDGED), ~StudyRow.backfill)
    latest = live.order_by(*NEWEST_FIRST).limit(RECENT).correlate(None)
    of_study = StudyRow.id, StudyRow.patient_name, StudyRow.accession, StudyRow.first_arrival_at
    evidence = (
        SideRow.evidence["score"].as_float().label("raw"),
        SideRow.evidence["clearable"].as_boolean().label("clear"),
    )
    query = (
        select(*of_study, SideRow.side, SideRow.verdict, SideRow.score, SideRow.seen_whole, *evidence)
        .select_from(StudyRow)
        .join(AnalysisRow, AnalysisRow.id == latest_analysis_id())
        .join(SideRow, SideRow.analysis_id == AnalysisRow.id)
        .where(StudyRow.id.in_(latest), AnalysisRow.bundle_hash == bundle_hash)
        .order_by(*NEWEST_FIRST, SideRow.side)
    )
    studies = defaultdict(list)
    for side in tx.execute(query):
        studies[side.id].append(side)
    return list(studies.values())


def _score(side: Any) -> Any:
    return side.score if side.raw is None else side.raw


def _verdict_at(side: Any, threshold: float) -> Verdict:
    """An analysis from before evidence was kept has only its score, and whether it saw the gland whole."""
    return decide(_score(side), clearable=side.seen_whole if side.raw is None else side.clear, threshold=threshold)
