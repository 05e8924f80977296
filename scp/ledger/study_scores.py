"""The scores of many studies at once, for setting them against the truth."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Row, Select, exists, func, select

from mmga.common.verdict import joint_verdict
from mmga.inference.data.findings import Side, SideFinding, Verdict, decide
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import Entry, latest_analysis_id
from mmga.scp.ledger.tables import PENDING_STATES, AnalysisRow, SeriesRow, SideRow, StudyRow, StudyState

_BATCH = 500
_SIDES = select(
    AnalysisRow.study_id,
    func.coalesce(SideRow.scored_by, AnalysisRow.bundle_hash).label("scored_by"),
    SideRow.side,
    SideRow.verdict,
    SideRow.reason,
    SideRow.score,
    SideRow.series_uid,
    SideRow.kernel,
    SideRow.seen_whole,
    SideRow.evidence["score"].as_float().label("evidence_score"),
    SideRow.evidence["clearable"].as_boolean().label("clearable"),
).join_from(AnalysisRow, SideRow)
"""The database picks the two values out of the evidence, which is long."""


@dataclass(frozen=True)
class SideScore:
    """What gives a side's verdict at any threshold."""

    score: float | None
    """Also of a gland that was seen in part."""
    clearable: bool
    reason: str | None
    """Why it was not assessed."""
    series_uid: str | None = None
    kernel: str = "unknown"

    @classmethod
    def of(cls, finding: SideFinding) -> Self:
        """Take it from a finding that the pipeline has just made."""
        score, clearable = (finding.evidence.score, finding.evidence.clearable) if finding.evidence else (None, False)
        return cls(score, clearable, finding.reason, finding.series_uid, finding.kernel.name.lower())

    def verdict_at(self, threshold: float) -> Verdict:
        """Give the verdict that would be reported."""
        return decide(self.score, clearable=self.clearable, threshold=threshold)

    def score_at(self, threshold: float) -> float | None:
        """Give the score that would be reported: none for a side that is not assessed."""
        return None if self.verdict_at(threshold) is Verdict.NOT_ASSESSED else self.score


@dataclass(frozen=True, kw_only=True)
class StudyScores:
    """A finished study's scores, and what is known of its patient and its scan."""

    sides: Mapping[Side, SideScore]
    score: float
    """As it was reported. It means nothing if the study was not assessed."""
    why_unassessed: str | None
    patient: Hashable
    """Equal for the studies of one patient."""
    patient_id: str
    birth_date: str
    study_date: str
    scanner: str
    series: Sequence[Mapping[str, Any]]
    has_images: bool


class _NoScoreError(Exception):
    """The message says why, as a phrase."""


def current_scores(
    tx: Transaction, studies: Sequence[Entry], *, bundle_hash: str
) -> tuple[dict[int, StudyScores], dict[int, str]]:
    """By ledger number, the scores of each study that this bundle finished, and why for each of the others.

    They come from the latest analysis, which is newer than the report when images came again and changed no verdict.
    """
    scores = {}
    unusable = {}
    for start in range(0, len(studies), _BATCH):
        numbers = [study.id for study in studies[start : start + _BATCH]]
        batch = tx.execute(_studies().where(StudyRow.id.in_(numbers))).all()
        sides: dict[int, list[Any]] = defaultdict(list)
        for side in tx.execute(_SIDES.where(AnalysisRow.id.in_([study.analysis_id for study in batch]))):
            sides[side.study_id].append(side)
        for study in batch:
            try:
                scores[study.id] = _scores(study, sides[study.id], bundle_hash)
            except _NoScoreError as error:
                unusable[study.id] = str(error)
    return scores, unusable


def _studies() -> Select[Any]:
    columns = StudyRow.__table__.columns
    names = "id", "state", "patient_id", "issuer", "birth_date", "study_date", "manufacturer", "model"
    held = exists().where(SeriesRow.study_id == StudyRow.id, SeriesRow.instance_count > 0).label("has_images")
    latest = AnalysisRow.id.label("analysis_id"), AnalysisRow.series, AnalysisRow.reason, AnalysisRow.bundle_hash
    query = select(*(columns[name] for name in names), held, *latest).select_from(StudyRow)
    return query.outerjoin(AnalysisRow, AnalysisRow.id == latest_analysis_id())


def _scores(study: Row[Any], latest: Sequence[Row[Any]], bundle_hash: str) -> StudyScores:
    """``latest`` are the sides of its latest analysis."""
    if study.state is StudyState.CORRECTED:
        raise _NoScoreError("the study's images are filed under other patient details")
    if study.state in PENDING_STATES:
        raise _NoScoreError("the node has not finished the study")
    # A side that later images showed less well is carried over, with the score that an earlier bundle gave it.
    foreign = [row for row in latest if row.scored_by != bundle_hash]
    is_skipped = study.state is StudyState.SKIPPED
    if any(row.score is not None or study.bundle_hash != bundle_hash for row in foreign):
        if not is_skipped:
            raise _NoScoreError("other weights scored the study. Send all of it to the node again")
        latest = []
    why = "the study failed" if study.state is StudyState.FAILED else "the study was not assessed"
    why = "the node skipped the study" if is_skipped else why
    sides = dict.fromkeys(Side, SideScore(None, False, study.reason or why))
    for row in latest:
        score = row.score if row.score is not None or row.scored_by != bundle_hash else row.evidence_score
        # A release before 0.3.0 kept no evidence.
        clearable = row.seen_whole and row.score is not None if row.clearable is None else row.clearable
        sides[Side(row.side)] = SideScore(score, clearable, row.reason, row.series_uid, row.kernel)
    is_assessed = latest and joint_verdict(row.verdict for row in latest) != Verdict.NOT_ASSESSED
    return StudyScores(
        sides=sides,
        score=max((row.score for row in latest if row.score is not None), default=0),
        why_unassessed=None if is_assessed and not is_skipped else why,
        patient=(study.patient_id, study.issuer) if study.patient_id else study.id,
        patient_id=study.patient_id,
        birth_date=study.birth_date,
        study_date=study.study_date,
        scanner=f"{study.manufacturer} {study.model}",
        series=study.series or [],
        has_images=bool(study.has_images),
    )
