"""All that the ledger knows of one study."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar

from sqlalchemy import select

from mmga.admin.console.studies.images import image_count
from mmga.admin.console.studies.listing import StudySummary, summarise
from mmga.admin.console.studies.reads import BY_PERSON
from mmga.admin.console.studies.signing_state import SigningState, signing_state
from mmga.inference.data.findings import Decision, Evidence, Side, Verdict
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import current_analysis, stored_sides
from mmga.scp.ledger.tables import AnalysisRow, EventRow, ReportRow, SeriesRow, StudyRow
from mmga.scp.policy.revision import StoredLesion, StoredSideFinding

_EVENTS = 100
_URGENCY = (Verdict.FLAGGED, Verdict.NOT_ASSESSED, Verdict.NOT_FLAGGED)
_View = TypeVar("_View", "Read", "Analysis", "Series", "Delivery", "ReportDetail", "Event", "SideDetail")


@dataclass(frozen=True)
class Read:
    reader: str
    at: float
    analysis_id: int
    verdict: str
    agrees: bool
    lesion: bool | None


@dataclass(frozen=True)
class SideDetail:
    verdict: Verdict
    reason: str | None
    score: float | None
    series_uid: str | None
    seen_whole: bool
    seen_share: float | None
    orientation_conflict: str | None
    report_sentence: str | None
    decision: Decision | None
    gland_ml: float | None
    opinions: dict[str, float]
    evidence: Evidence | None
    lesion: StoredLesion | None
    images: int
    key_image: int
    reads: list[Read]


@dataclass(frozen=True)
class Analysis:
    id: int
    finished_at: float
    seconds: float
    version: str
    bundle_hash: str
    operating_point: str
    threshold: float
    reason: str | None
    assumptions: list[str]


@dataclass(frozen=True)
class Series:
    uid: str
    number: str
    description: str
    senders: list[str]
    instance_count: int
    set_aside: str | None
    stacks: list[dict[str, Any]]


@dataclass(frozen=True)
class Delivery:
    destination: str
    state: str
    owed_since: float
    failures: int
    stored: list[str]
    error: str | None
    retracts: bool


@dataclass(frozen=True)
class ReportDetail:
    id: int
    state: str
    issued_at: float | None
    operating_point: str
    verified: bool
    sentences: list[str]
    objects: dict[str, str]
    """The kind of each file that is still kept."""
    deliveries: list[Delivery]


@dataclass(frozen=True)
class Event:
    at: float
    actor: str
    action: str
    detail: str


@dataclass(frozen=True)
class StudyDetail:
    study: StudySummary
    birth_date: str
    purged_at: float | None
    corrects_id: int | None
    corrected_by_id: int | None
    other_accessions: list[str]
    """Numbers that its images came with, and that their series do not bear."""
    analysis: Analysis | None
    sides: dict[Side, SideDetail]
    """The more urgent first."""
    series: list[Series]
    reports: list[ReportDetail]
    events: list[Event]
    signing: SigningState


def describe(tx: Transaction, study: StudyRow, actor: str) -> StudyDetail:
    """Return everything that the API shows ``actor`` of a study, with its current analysis and its newest events."""
    (summary,) = summarise(tx, [study])
    analysis = current_analysis(tx, study)
    events = select(EventRow).filter_by(study_id=study.id).order_by(EventRow.id.desc()).limit(_EVENTS)
    successor = select(StudyRow.id).filter_by(uid=study.uid, corrects_id=study.id).limit(1)
    return StudyDetail(
        study=summary,
        birth_date=study.birth_date,
        purged_at=study.purged_at,
        corrects_id=study.corrects_id,
        corrected_by_id=tx.scalar(successor),
        other_accessions=_other_accessions(study),
        analysis=_view(Analysis, analysis) if analysis else None,
        sides=_sides(tx, study, analysis) if analysis and summary.sides else {},
        series=[_series(row, analysis) for row in study.series],
        reports=[_report(report) for report in reversed(study.reports)],
        events=[_view(Event, event) for event in tx.scalars(events)],
        signing=signing_state(tx, study, actor),
    )


def _other_accessions(study: StudyRow) -> list[str]:
    numbers = {number for series in study.series for number in series.accessions if number != series.accession}
    return sorted(numbers - {study.accession})


def _sides(tx: Transaction, study: StudyRow, analysis: AnalysisRow) -> dict[Side, SideDetail]:
    """Return both sides, the more urgent first."""
    stored = stored_sides(analysis)
    reads = tx.scalars(select(ReadRow).filter_by(study_id=study.id).where(BY_PERSON).order_by(ReadRow.at)).all()
    sides = {}
    for side in sorted(stored, key=lambda side: (_URGENCY.index(stored[side].finding.verdict), side)):
        side_reads = [read for read in reads if read.side == side]
        sides[side] = _side(tx, study, stored[side], side_reads)
    return sides


def _series(row: SeriesRow, analysis: AnalysisRow | None) -> Series:
    notes = analysis.series if analysis else []
    return _view(Series, row, stacks=[note for note in notes if note["series_uid"] == row.uid])


def _view(kind: type[_View], row: object, **given: Any) -> _View:
    """The fields that are not given are the row's of the same name."""
    copied = {field.name: getattr(row, field.name) for field in fields(kind) if field.name not in given}
    return kind(**copied, **given)


def _side(tx: Transaction, study: StudyRow, stored: StoredSideFinding, reads: list[ReadRow]) -> SideDetail:
    images, key_image = image_count(tx, study, stored)
    shown_reads = [_view(Read, read) for read in reads]
    return _view(SideDetail, stored.finding, lesion=stored.place, images=images, key_image=key_image, reads=shown_reads)


def _report(row: ReportRow) -> ReportDetail:
    return _view(
        ReportDetail,
        row,
        operating_point=row.analysis.operating_point,
        objects={name: row.kinds[name] for name in row.files if row.folder},
        deliveries=[
            _view(Delivery, each, retracts=bool(each.retracts)) for each in sorted(row.deliveries, key=attrgetter("id"))
        ],
    )
