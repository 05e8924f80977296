"""The queue of studies that wait for a radiologist. A page, or a step to the next study, is one range of an index."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from sqlalchemy import Select, func, select, tuple_
from sqlalchemy.orm import joinedload

from mmga.admin.console.studies.listing import StudySummary, summarise
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signing_tables import QueueReason, QueueRow

QueueOrder = Literal["largest", "oldest"]
POSITION = r"^[0-9]{1,12}\.[0-9]{1,20}_[0-9]{1,18}$"
"""A place in the queue: a size or a time, and a study's number. It stays valid when that study leaves the queue."""


class QueueSearch(BaseModel):
    order: QueueOrder = Field(
        default="largest", description="What comes first: the largest lesion, or the oldest study"
    )
    images: Literal["held", "deleted"] = Field("held", description="A study whose images are deleted cannot be signed")
    after: str | None = Field(default=None, pattern=POSITION, description="The `next` of the page before")
    limit: int = Field(50, ge=1, le=1000, description="Studies on a page, up to 1,000")


class InQueue(BaseModel):
    """How a study's page was reached from the queue, if it was."""

    queue: QueueOrder = "largest"
    at: str | None = Field(None, pattern=POSITION)

    @property
    def query(self) -> str:
        """What an address needs to keep this place."""
        return f"?{urlencode(self.model_dump())}" if self.at else ""


@dataclass(frozen=True)
class QueueEntry:
    study: StudySummary
    reason: QueueReason
    size_mm: float | None
    """Of its largest undecided lesion."""
    position: str


@dataclass(frozen=True)
class QueuePage:
    entries: list[QueueEntry]
    next: str | None


def find_entries(tx: Transaction, search: QueueSearch) -> QueuePage:
    """Return one page of the queue, and the position after which the next page starts if there is one."""
    query = _in_order(search.order, has_images=search.images == "held", beyond=search.after)
    rows = tx.scalars(query.options(joinedload(QueueRow.study)).limit(search.limit + 1)).all()
    shown = rows[: search.limit]
    entries = [
        QueueEntry(study, row.reason, row.size_mm or None, _position(row, search.order))
        for row, study in zip(shown, summarise(tx, [row.study for row in shown]), strict=True)
    ]
    return QueuePage(entries, entries[-1].position if len(rows) > search.limit else None)


def count_entries(tx: Transaction) -> int:
    """Return how many studies wait and can be signed. The time for which images are kept bounds the count."""
    return tx.scalar(select(func.count()).select_from(QueueRow).filter_by(has_images=True)) or 0


def neighbour(tx: Transaction, place: InQueue, *, backwards: bool) -> tuple[int, InQueue] | None:
    """Return the number and the place of the study after ``place``, or before it. None at the queue's end."""
    row = tx.scalar(_in_order(place.queue, has_images=True, beyond=place.at, backwards=backwards).limit(1))
    return (row.study_id, InQueue(queue=place.queue, at=_position(row, place.queue))) if row else None


def _in_order(order: QueueOrder, *, has_images: bool, beyond: str | None, backwards: bool = False) -> Select[QueueRow]:
    key = (QueueRow.size_mm if order == "largest" else QueueRow.arrived_at, QueueRow.study_id)
    descends = (order == "largest") != backwards
    query = select(QueueRow).filter_by(has_images=has_images)
    if beyond:
        value, number = beyond.split("_")
        start = (float(value), int(number))
        query = query.where(tuple_(*key) < start if descends else tuple_(*key) > start)
    return query.order_by(*(column.desc() if descends else column for column in key))


def _position(row: QueueRow, order: QueueOrder) -> str:
    return f"{float(row.size_mm if order == 'largest' else row.arrived_at)!r}_{row.study_id}"
