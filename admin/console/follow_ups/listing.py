"""The list of follow-ups, the soonest first. A page is one range of an index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, func, select, tuple_
from sqlalchemy.orm import joinedload

from mmga.admin.console.studies.exports import csv_header, csv_lines
from mmga.admin.console.studies.listing import SideSummary, StudySummary, summarise
from mmga.admin.console.web.wording import person
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.signing_tables import FollowUpRow, FollowUpState
from mmga.scp.policy.follow_up_plan import DUE_DAYS
from mmga.scp.workflow.follow_ups import today
from mmga.scp.workflow.priors import later_studies

FollowUpFilter = Literal["open", "due", "overdue", "done", "not_needed"]
Status = Literal["open", "due", "overdue", "done", "not_needed", "cancelled"]
_PAGE = 500


class FollowUpSearch(BaseModel):
    show: FollowUpFilter = Field("open", description="open includes those that are due (within 30 days) and overdue")
    after: str | None = Field(
        default=None, pattern=r"^[0-9]{1,7}_[0-9]{1,18}$", description="The `next` of the page before"
    )
    limit: int = Field(50, ge=1, le=1000, description="Follow-ups on a page, up to 1,000")


@dataclass(frozen=True)
class LaterStudy:
    """The same gland in a later study of the patient."""

    id: int
    study_date: str
    accession: str
    side: SideSummary | None
    """None if the side of the signed lesion is uncertain."""
    change_mm: int | None
    """Of the long axis, in the whole millimetres that are shown. None unless both lesions were measured."""


@dataclass(frozen=True)
class FollowUp:
    id: int
    version: int
    """A change quotes it, and is refused if it has risen."""
    study: StudySummary
    side: str
    status: Status
    what: str
    due_on: date | None
    owner: str
    note: str
    changed_at: float
    changed_by: str
    later_studies: list[LaterStudy]
    """The newest first."""


@dataclass(frozen=True)
class FollowUpPage:
    follow_ups: list[FollowUp]
    next: str | None


@dataclass(frozen=True)
class FollowUpCounts:
    open: int
    """With those that are due or overdue."""
    due: int
    overdue: int


def find_follow_ups(tx: Transaction, search: FollowUpSearch) -> FollowUpPage:
    """Return one page of follow-ups, and the cursor of the next page if there is one."""
    query = select(FollowUpRow).where(*_conditions(search.show, today(tx))).options(joinedload(FollowUpRow.study))
    if search.after:
        day, number = map(int, search.after.split("_"))
        due_on = date.fromordinal(min(max(day, 1), date.max.toordinal()))
        is_after = tuple_(FollowUpRow.due_on, FollowUpRow.id) > (due_on, number)
        query = query.where(FollowUpRow.id > number if search.show == "not_needed" else is_after)
    rows = tx.scalars(query.order_by(FollowUpRow.due_on, FollowUpRow.id).limit(search.limit + 1)).all()
    shown = rows[: search.limit]
    cursor = f"{(shown[-1].due_on or date.min).toordinal()}_{shown[-1].id}" if len(rows) > search.limit else None
    return FollowUpPage(describe_follow_ups(tx, shown), cursor)


def count_follow_ups(tx: Transaction) -> FollowUpCounts:
    """Count the follow-ups that are open."""

    def count(show: FollowUpFilter) -> int:
        return tx.scalar(select(func.count()).where(*_conditions(show, today(tx)))) or 0

    return FollowUpCounts(count("open"), count("due"), count("overdue"))


def _conditions(show: FollowUpFilter, day: date) -> list[ColumnElement[bool]]:
    if show == "due":
        return [*_conditions("open", day), FollowUpRow.due_on.between(day, day + timedelta(DUE_DAYS))]
    if show == "overdue":
        return [*_conditions("open", day), FollowUpRow.due_on < day]
    undated = [FollowUpRow.due_on.is_(None)] if show == "not_needed" else []
    return [FollowUpRow.state == FollowUpState(show), *undated]


def describe_follow_ups(tx: Transaction, rows: Sequence[FollowUpRow]) -> list[FollowUp]:
    """Return each follow-up with its study, and with the patient's later studies as they are filed now."""
    later = {row.id: later_studies(tx, row.study) for row in rows}
    studies = {row.study for row in rows}.union(*later.values())
    summaries = {summary.id: summary for summary in summarise(tx, list(studies))}
    return [
        FollowUp(
            id=row.id,
            version=row.version,
            study=summaries[row.study_id],
            side=row.side,
            status=_status(row, today(tx)),
            what=row.what,
            due_on=row.due_on,
            owner=row.owner,
            note=row.note,
            changed_at=row.changed_at,
            changed_by=row.changed_by,
            later_studies=[_later(summaries[each.id], summaries[row.study_id], row.side) for each in later[row.id]],
        )
        for row in rows
    ]


def _status(row: FollowUpRow, day: date) -> Status:
    if row.state is not FollowUpState.OPEN or row.due_on is None:
        return row.state.value
    if row.due_on < day:
        return "overdue"
    return "due" if row.due_on <= day + timedelta(DUE_DAYS) else "open"


def _later(later: StudySummary, signed: StudySummary, side: str) -> LaterStudy:
    same_gland = None if _is_uncertain(signed, side) else later.sides.get(side)
    now_mm = _comparable_mm(same_gland)
    then_mm = _comparable_mm(signed.sides.get(side))
    change_mm = round(now_mm) - round(then_mm) if now_mm and then_mm else None
    return LaterStudy(later.id, later.study_date, later.accession, same_gland, change_mm)


def _is_uncertain(study: StudySummary, side: str) -> bool:
    return side in study.sides and bool(study.sides[side].orientation_conflict)


def _comparable_mm(side: SideSummary | None) -> float | None:
    """As in a report, an estimate from a box is compared with nothing, nor is a lesion of uncertain side."""
    return side.long_axis_mm if side and side.is_measured and not side.orientation_conflict else None


def follow_ups_csv(ledger: Ledger, show: FollowUpFilter) -> Iterator[str]:
    """Yield the CSV text for all the follow-ups of one list. Each has the patient's newest later study."""
    about = ("id", "status", "due_on", "what", "owner", "note", "patient_name", "patient_id", "accession", "study_uid")
    later = ("later_study_date", "later_accession", "later_verdict", "later_long_axis_mm", "change_mm")
    yield csv_header(*about, "study_date", "side", "long_axis_mm", *later)
    search = FollowUpSearch(show=show, limit=_PAGE)
    while True:
        with ledger.begin() as tx:
            found = find_follow_ups(tx, search)
        yield csv_lines(map(_cells, found.follow_ups))
        if not found.next:
            return
        search = search.model_copy(update={"after": found.next})


def _cells(each: FollowUp) -> list[object]:
    study = each.study
    cells: list[object] = [each.id, each.status, each.due_on, each.what, each.owner, each.note]
    cells += [person(study.patient_name), study.patient_id, study.accession, study.study_uid, study.study_date]
    cells += ["uncertain" if _is_uncertain(study, each.side) else each.side, _tenths_mm(study.sides.get(each.side))]
    if not each.later_studies:
        return cells + [None] * 5
    later = each.later_studies[0]
    verdict = later.side.verdict if later.side else None
    return [*cells, later.study_date, later.accession, verdict, _tenths_mm(later.side), later.change_mm]


def _tenths_mm(side: SideSummary | None) -> float | None:
    return round(side.long_axis_mm, 1) if side and side.long_axis_mm else None
