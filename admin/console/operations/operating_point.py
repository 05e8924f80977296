"""What an operating point would mean: on the bundle's curve, and for the site's own recent studies."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from mmga.admin.console.operations.figures import Basis, Figures, basis_of, figures_at, shown_curve
from mmga.admin.console.studies.listing import NEWEST_FIRST
from mmga.common.verdict import joint_verdict
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Algorithm, Verdict, decide
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import unsigned_analysis_id
from mmga.scp.ledger.tables import UNSKIPPED_VERDICTS, AnalysisRow, SideRow, StudyRow
from mmga.weights.manifest import Bundle

RECENT = 100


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
    basis: Basis | None
    figures: Figures | None
    recent: int
    """Of the latest live studies with a verdict, those that these weights scored."""
    flagged_now: int
    """By the model's verdicts, at whichever point each was judged."""
    flagged_then: int
    shifts: list[Shift]


def preview(tx: Transaction, bundle: Bundle, point: OperatingPoint, prevalence: float) -> Preview:
    """Return the figures of ``point`` on the bundle's curve, and the recent studies whose verdicts it would change."""
    threshold = Algorithm.of(bundle, point).threshold
    curve = shown_curve(bundle.manifest)
    recent = [_shift(sides, threshold) for sides in _recent(tx, bundle.hash)]
    return Preview(
        point=point,
        threshold=threshold,
        prevalence=prevalence,
        source=curve.source if curve else None,
        basis=basis_of(curve) if curve else None,
        figures=figures_at(curve, threshold, prevalence) if curve else None,
        recent=len(recent),
        flagged_now=sum(study.verdict == Verdict.FLAGGED for study in recent),
        flagged_then=sum(study.would_be == Verdict.FLAGGED for study in recent),
        shifts=[study for study in recent if study.sides],
    )


def _shift(sides: list[Any], threshold: float) -> Shift:
    """Return what ``threshold`` would do to one study. Its ``sides`` are empty if no verdict would change."""
    new_verdicts = {row.side: _verdict_at(row, threshold) for row in sides}
    changed = {
        row.side: (_score(row), Verdict(row.verdict), new_verdicts[row.side])
        for row in sides
        if new_verdicts[row.side] != row.verdict
    }
    study = sides[0]
    return Shift(
        id=study.id,
        patient_name=study.patient_name,
        accession=study.accession,
        arrived_at=study.first_arrival_at,
        verdict=joint_verdict(row.verdict for row in sides),
        would_be=joint_verdict(new_verdicts.values()),
        sides=changed,
    )


def _recent(tx: Transaction, bundle_hash: str) -> list[list[Any]]:
    """The sides of each study, the newest first. Neither a backfill nor a run of skipped studies crowds them out."""
    live = select(StudyRow.id).where(StudyRow.verdict.in_(UNSKIPPED_VERDICTS), ~StudyRow.backfill)
    latest = live.order_by(*NEWEST_FIRST).limit(RECENT).correlate(None)
    of_study = StudyRow.id, StudyRow.patient_name, StudyRow.accession, StudyRow.first_arrival_at
    evidence = (
        SideRow.evidence["score"].as_float().label("raw"),
        SideRow.evidence["clearable"].as_boolean().label("clear"),
    )
    query = (
        select(*of_study, SideRow.side, SideRow.verdict, SideRow.score, SideRow.seen_whole, *evidence)
        .select_from(StudyRow)
        .join(AnalysisRow, AnalysisRow.id == unsigned_analysis_id())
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
