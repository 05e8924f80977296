"""The list of studies. A page costs the same however long the ledger is: it counts nothing, and skips nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator
from sqlalchemy import ColumnElement, and_, case, exists, func, or_, select, true, tuple_, union_all
from sqlalchemy.orm import InstrumentedAttribute

from mmga.admin.console.studies.delivery_trouble import DeliveryFilter, DeliveryTrouble, studies_with, troubles_of
from mmga.admin.console.studies.reads import BY_PERSON, ReadState, read_state
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.reconcile_tables import FETCHED
from mmga.scp.ledger.scores import current_analysis_id
from mmga.scp.ledger.search_keys import SearchKeyRow, fold
from mmga.scp.ledger.tables import PENDING_STATES, EventRow, SideRow, StudyRow

NEWEST_FIRST = (StudyRow.first_arrival_at.desc(), StudyRow.id.desc())
_FEW = 5000
"""Up to this many matches are fetched by their index and sorted. More are met soon enough by a walk in order."""
_Blank = BeforeValidator(lambda value: value or None)
_Condition = ColumnElement[bool]


class StudySearch(BaseModel):
    q: str = Field("", max_length=200, description="The start of an accession number, patient ID or name; or a UID")
    verdict: Annotated[Literal["flagged", "not_flagged", "not_assessed", "skipped", "none"] | None, _Blank] = Field(
        None, description="flagged, not_flagged, not_assessed, skipped, or none for those without one"
    )
    origin: Annotated[Literal["live", "backfill"] | None, _Blank] = Field(None, description="live or backfill")
    delivery: Annotated[DeliveryFilter | None, _Blank] = Field(
        None, description="Only studies with a delivery that is failing, given_up or pending"
    )
    destination: Annotated[Annotated[str, Field(pattern=r"^[^\x00]*$")] | None, _Blank] = Field(
        None, description="With `delivery`: only the deliveries to this destination"
    )
    unreported: bool = Field(False, description="Only studies that wait for their analysis or their report")
    fetched: bool = Field(False, description="Only studies that reconcile had to fetch")
    since: date | None = Field(None, description="The first Study Date, as YYYY-MM-DD")
    until: date | None = Field(None, description="The last Study Date")
    order: Literal["flagged", "newest"] = Field("flagged", description="What comes first: flagged or newest")
    after: str | None = Field(
        None, pattern=r"^[01]_[0-9]{1,12}\.[0-9]{1,20}_[0-9]{1,18}$", description="The `next` of the page before"
    )
    limit: int = Field(50, ge=1, le=1000, description="Studies on a page, up to 1,000")

    @field_validator("q")
    @classmethod
    def _as_typed(cls, text: str) -> str:
        return "".join(filter(str.isprintable, " ".join(text.split())))

    @field_validator("since", "until", mode="wrap")
    @classmethod
    def _as_date(cls, typed: object, parse: ValidatorFunctionWrapHandler) -> object:
        try:
            return parse(typed or None)
        except ValidationError:
            raise ValueError("give a date such as 2026-01-31, with four digits in its year") from None

    @property
    def narrows(self) -> bool:
        """Whether the search has any filter."""
        return any(
            (self.q, self.verdict, self.origin, self.since, self.until, self.delivery, self.unreported, self.fetched)
        )


@dataclass(frozen=True)
class SideSummary:
    verdict: str
    score: float | None
    long_axis_mm: float | None
    at_least_mm: float | None
    craniocaudal_mm: float | None
    second_lesion_mm: float | None
    """The long axis of a second lesion on this side."""
    thickening: bool
    seen_share: float | None
    orientation_conflict: str | None
    is_measured: bool
    """The long axis is that of an outline, and no estimate from a box."""
    decision: str | None
    """What a radiologist signed: confirmed, dismissed or added."""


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
    read: ReadState | None
    undelivered: list[DeliveryTrouble]
    """Its deliveries that are failing or were given up."""


@dataclass(frozen=True)
class StudyPage:
    studies: list[StudySummary]
    next: str | None


def find_studies(tx: Transaction, search: StudySearch) -> StudyPage:
    """Return one page of the studies that match, and the cursor of the next page if there is one."""
    conditions, few = _conditions(tx, search)
    rows: list[StudyRow] = []
    for index_range in _index_ranges(search):
        room = search.limit + 1 - len(rows)  # One more than a page shows whether another page follows.
        if room:
            wanted = [*few, _unindexed(*conditions, *index_range)] if few else [*conditions, *index_range]
            rows += tx.scalars(select(StudyRow).where(*wanted).order_by(*NEWEST_FIRST).limit(room))
    shown = rows[: search.limit]
    cursor = None
    if len(rows) > search.limit:
        last = shown[-1]
        cursor = f"{last.flagged:d}_{last.first_arrival_at!r}_{last.id}"
    return StudyPage(summarise(tx, shown), cursor)


def _index_ranges(search: StudySearch) -> list[list[_Condition]]:
    """Return the rest of the list as conditions, each for one range of an index, the newest first."""
    in_flagged = True
    older = []
    if search.after:
        flagged, arrived_at, number = search.after.split("_")
        in_flagged = flagged == "1"
        older = [tuple_(StudyRow.first_arrival_at, StudyRow.id) < (float(arrived_at), int(number))]
    if search.verdict:
        return [older]
    if search.order == "flagged":
        first = StudyRow.flagged == true()
        others = ~StudyRow.flagged
        return [[first, *older], [others]] if in_flagged else [[others, *older]]
    # An origin stands second in its index, so the first column must be named too.
    return [[StudyRow.flagged.in_((True, False)), *older] if search.origin else older]


def _conditions(tx: Transaction, search: StudySearch) -> tuple[list[_Condition], list[_Condition]]:
    """Return the conditions to test while walking an index in order, and those with so few matches that these are
    fetched directly.
    """
    conditions: list[_Condition] = []
    few: list[_Condition] = []
    if search.verdict:
        conditions.append(StudyRow.verdict == (None if search.verdict == "none" else search.verdict))
    if search.origin:
        conditions.append(StudyRow.backfill == (search.origin == "backfill"))
    if search.delivery:
        few.append(StudyRow.id.in_(studies_with(search.delivery, search.destination)))
    if search.unreported:
        few.append(StudyRow.state.in_(PENDING_STATES))
    if search.fetched:
        few.append(StudyRow.id.in_(select(EventRow.study_id).filter_by(action=FETCHED)))
    for ways in (_by_text(search), _by_date(search)):
        if not ways:
            continue
        matches = union_all(*(select(way.study_id).where(way.condition).correlate(None) for way in ways))
        first_matches = matches.limit(_FEW + 1).subquery()
        count = tx.scalar(select(func.count()).select_from(first_matches)) or 0
        if count <= _FEW:
            few.append(StudyRow.id.in_(matches))
        else:
            conditions.append(_unindexed(or_(*(way.of_one_study for way in ways))))
    return conditions, few


def _unindexed(*conditions: _Condition) -> _Condition:
    """As one expression, for which no index is tried."""
    return case((and_(true(), *conditions), 1), else_=0) == 1


@dataclass(frozen=True)
class _Way:
    """One way to match: a condition on an indexed column, and the column of that table that numbers the study."""

    condition: _Condition
    study_id: InstrumentedAttribute[int]

    @property
    def of_one_study(self) -> _Condition:
        if self.study_id is StudyRow.id:
            return self.condition
        return exists().where(self.study_id == StudyRow.id, _unindexed(self.condition))


def _by_text(search: StudySearch) -> list[_Way]:
    ways = [_Way(StudyRow.uid == search.q, StudyRow.id)] if search.q else []
    start = fold(search.q)
    if start:
        begins = and_(SearchKeyRow.key >= start, SearchKeyRow.key < f"{start}\U0010ffff")
        ways.append(_Way(begins, SearchKeyRow.study_id))
    return ways


def _by_date(search: StudySearch) -> list[_Way]:
    if not (search.since or search.until):
        return []
    first = (search.since or date.min).isoformat().replace("-", "")
    last = (search.until or date.max).isoformat().replace("-", "")
    return [_Way(StudyRow.study_date.between(first, last), StudyRow.id)]


def summarise(tx: Transaction, studies: Sequence[StudyRow]) -> list[StudySummary]:
    """Return a list entry for each study, with its sides and whether its readers agree with today's verdicts."""
    numbers = [study.id for study in studies if study.verdict not in (None, "skipped")]
    sides: dict[int, dict[str, SideSummary]] = defaultdict(dict)
    columns = (
        SideRow.verdict,
        SideRow.score,
        SideRow.long_axis_mm,
        SideRow.at_least_mm,
        SideRow.measurement["craniocaudal_mm"].as_float().label("craniocaudal_mm"),
        SideRow.second["long_axis_mm"].as_float().label("second_lesion_mm"),
        SideRow.thickening,
        SideRow.seen_share,
        SideRow.orientation_conflict,
        SideRow.measurement.is_not(None).label("is_measured"),
        SideRow.decision,
    )
    query = select(StudyRow.id, SideRow.side, *columns)
    query = query.join(SideRow, SideRow.analysis_id == current_analysis_id()).where(StudyRow.id.in_(numbers))
    for row in sorted(tx.execute(query), key=lambda row: row.side):
        sides[row.id][row.side] = SideSummary(**{column.name: getattr(row, column.name) for column in columns})
    reads: dict[int, list[ReadRow]] = defaultdict(list)
    for read in tx.scalars(select(ReadRow).where(ReadRow.study_id.in_(numbers), BY_PERSON)):
        reads[read.study_id].append(read)
    troubles = troubles_of(tx, [study.id for study in studies])
    return [
        StudySummary(
            id=study.id,
            study_uid=study.uid,
            patient_name=study.patient_name,
            patient_id=study.patient.id,
            accession=study.accession,
            study_date=study.study_date,
            arrived_at=study.first_arrival_at,
            sender=study.sender,
            scanner=scanner_name(study.manufacturer, study.model, study.station),
            backfill=study.backfill,
            state=str(study.state),
            verdict=study.verdict,
            score=study.score,
            sides=sides[study.id],
            read=read_state(
                reads[study.id],
                {name: side.verdict for name, side in sides[study.id].items()},
                decided=[name for name, side in sides[study.id].items() if side.decision],
            ),
            undelivered=troubles.get(study.id, []),
        )
        for study in studies
    ]


def scanner_name(manufacturer: str, model: str, station: str) -> str:
    """Return the name by which the console shows a scanner.

    >>> scanner_name("Acme", "Scan 64", "CT1")
    'Acme Scan 64 (CT1)'
    """
    make = f"{manufacturer} {model}".strip()
    if make and station:
        return f"{make} ({station})"
    return make or station or "Unknown scanner"
