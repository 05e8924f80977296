"""The list of studies. A page costs the same however long the ledger is: it counts nothing, and skips nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, field_validator
from sqlalchemy import ColumnElement, and_, func, or_, select, tuple_, union_all

from mmga.inference.dicom.identity import name_key_of
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import SideRow, StudyRow
from mmga.scp.scores import latest_analysis_id

_FEW = 2000
"""Up to this many matches are fetched by their index and sorted. More are met soon enough by a walk in order."""
_Blank = BeforeValidator(lambda value: value or None)
_Column = Callable[[Any], Any]


class Search(BaseModel):
    q: str = Field("", max_length=200, description="The start of an accession number, patient ID or name; or a UID")
    verdict: Annotated[Literal["flagged", "not_flagged", "not_assessed", "skipped", "none"] | None, _Blank] = Field(
        None, description="flagged, not_flagged, not_assessed, skipped, or none for those without one"
    )
    origin: Annotated[Literal["live", "backfill"] | None, _Blank] = Field(None, description="live or backfill")
    since: Annotated[date | None, _Blank] = Field(None, description="The first Study Date, as YYYY-MM-DD")
    until: Annotated[date | None, _Blank] = Field(None, description="The last Study Date")
    order: Literal["flagged", "newest"] = Field("flagged", description="What comes first: flagged or newest")
    after: str | None = Field(
        None, pattern=r"^[01]_[0-9]{1,12}\.[0-9]{1,20}_[0-9]{1,18}$", description="The `next` of the page before"
    )
    limit: int = Field(50, ge=1, le=1000, description="Studies on a page, up to 1,000")

    @field_validator("q")
    @classmethod
    def _as_typed(cls, text: str) -> str:
        return "".join(filter(str.isprintable, " ".join(text.split())))

    @property
    def narrows(self) -> bool:
        return bool(self.q or self.verdict or self.origin or self.since or self.until)


@dataclass(frozen=True)
class SideSummary:
    verdict: str
    score: float | None
    long_axis_mm: float | None


@dataclass(frozen=True)
class StudySummary:
    id: int
    study_uid: str
    patient_name: str
    patient_id: str
    accession: str
    study_date: str
    arrived_at: float
    sender: str
    scanner: str
    backfill: bool
    state: str
    verdict: str | None
    score: float | None
    sides: dict[str, SideSummary]
    read: Literal["agreed", "disagreed"] | None


@dataclass(frozen=True)
class StudyPage:
    studies: list[StudySummary]
    next: str | None


def find_studies(ledger: Transaction, search: Search) -> StudyPage:
    keys: list[Any] = [StudyRow.flagged, StudyRow.first_arrival_at, StudyRow.id]
    skipped = 0 if search.order == "flagged" and not search.verdict else 1
    query = select(StudyRow).where(*_conditions(ledger, search)).order_by(*(key.desc() for key in keys[skipped:]))
    if search.after:
        flagged, arrived_at, number = search.after.split("_")
        last = (flagged == "1", float(arrived_at), int(number))
        query = query.where(tuple_(*keys[skipped:]) < last[skipped:])
    rows = ledger.scalars(query.limit(search.limit + 1)).all()
    shown = rows[: search.limit]
    cursor = f"{shown[-1].flagged:d}_{shown[-1].first_arrival_at!r}_{shown[-1].id}" if rows[search.limit :] else None
    return StudyPage(summarise(ledger, shown), cursor)


def _conditions(ledger: Transaction, search: Search) -> Iterator[ColumnElement[bool]]:
    if search.verdict:
        yield StudyRow.verdict == (None if search.verdict == "none" else search.verdict)
    if search.origin:
        yield StudyRow.backfill == (search.origin == "backfill")
    for ways in (_by_text, _by_date):
        if not (indexed := ways(search, lambda column: column)):
            continue
        matches = union_all(*(select(StudyRow.id).where(way).correlate(None) for way in indexed))
        if (ledger.scalar(select(func.count()).select_from(matches.limit(_FEW + 1).subquery())) or 0) <= _FEW:
            yield StudyRow.id.in_(matches)
        else:
            yield or_(*ways(search, lambda column: column + ""))  # An expression, for which no index is tried.


def _by_text(search: Search, of: _Column) -> list[ColumnElement[bool]]:
    """A name may be typed with the family name first or last."""
    if not (text := search.q):
        return []
    *given, family = text.split()
    names = {name_key_of(text), name_key_of(" ".join([family, *given]))} - {""}
    starts: list[tuple[Any, str]] = [(StudyRow.__table__.c.name_key, name) for name in names]
    for column in (StudyRow.accession, StudyRow.__table__.c.patient_id):
        starts += [(column, start) for start in {text, text.upper(), text.lower()}]
    ranges = [and_(of(column) >= start, of(column) < f"{start}\U0010ffff") for column, start in starts]
    return [of(StudyRow.uid) == text, *ranges]


def _by_date(search: Search, of: _Column) -> list[ColumnElement[bool]]:
    if not (search.since or search.until):
        return []
    ends = (day.isoformat().replace("-", "") for day in (search.since or date.min, search.until or date.max))
    return [of(StudyRow.study_date).between(*ends)]


def summarise(ledger: Transaction, studies: Sequence[StudyRow]) -> list[StudySummary]:
    numbers = [study.id for study in studies if study.verdict not in (None, "skipped")]
    sides: dict[int, dict[str, SideSummary]] = defaultdict(dict)
    query = select(StudyRow.id, SideRow.side, SideRow.verdict, SideRow.score, SideRow.long_axis_mm)
    query = query.join(SideRow, SideRow.analysis_id == latest_analysis_id()).where(StudyRow.id.in_(numbers))
    for number, side, verdict, score, long_axis_mm in sorted(ledger.execute(query), key=lambda row: row.side):
        sides[number][side] = SideSummary(verdict, score, long_axis_mm)
    reads: dict[int, Literal["agreed", "disagreed"]] = {}
    for read in ledger.scalars(select(ReadRow).where(ReadRow.study_id.in_(numbers))):
        verdict = sides[read.study_id][read.side].verdict
        if read.verdict == verdict or (read.lesion is not None and verdict != "not_assessed"):
            agrees = read.agrees == (read.verdict == verdict)  # With the verdict that stands now.
            reads[read.study_id] = reads.get(read.study_id, "agreed") if agrees else "disagreed"
    return [
        StudySummary(
            study.id,
            study.uid,
            study.patient_name,
            study.patient.id,
            study.accession,
            study.study_date,
            study.first_arrival_at,
            study.sender,
            scanner_name(study.manufacturer, study.model, study.station),
            study.backfill,
            str(study.state),
            study.verdict,
            study.score,
            sides[study.id],
            reads.get(study.id),
        )
        for study in studies
    ]


def scanner_name(manufacturer: str, model: str, station: str) -> str:
    make = f"{manufacturer} {model}".strip()
    return f"{make} ({station})" if make and station else make or station or "Unknown scanner"
