"""The deliveries that are failing or were given up, for the list's marks and the top of a study's page."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Select, select

from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.delivery_health import IS_FAILING, IS_GIVEN_UP
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow
from mmga.scp.operations.problems import remedy

DeliveryFilter = Literal["failing", "given_up", "pending"]
_CONDITIONS = {"failing": IS_FAILING, "given_up": IS_GIVEN_UP, "pending": DeliveryRow.state == DeliveryState.PENDING}


@dataclass(frozen=True)
class DeliveryTrouble:
    destination: str
    state: Literal["failing", "given_up"]
    retracts: bool
    error: str | None
    remedy: str
    next_try_at: float | None
    """None once it was given up."""


def studies_with(delivery: DeliveryFilter, destination: str | None) -> Select[int]:
    """Return a query for the numbers of the studies with such a delivery, to ``destination`` if one is given."""
    query = select(ReportRow.study_id).join(ReportRow.deliveries).where(_CONDITIONS[delivery])
    return query.where(DeliveryRow.destination == destination) if destination else query


def troubles_of(tx: Transaction, study_ids: Collection[int]) -> dict[int, list[DeliveryTrouble]]:
    """Return the troubles of these studies, by their numbers. A study with none has no entry."""
    troubles: dict[int, list[DeliveryTrouble]] = defaultdict(list)
    query = select(ReportRow.study_id, DeliveryRow).join(ReportRow.deliveries)
    query = query.where(ReportRow.study_id.in_(study_ids), IS_FAILING | IS_GIVEN_UP).order_by(DeliveryRow.id)
    for study_id, row in tx.execute(query):
        is_given_up = row.state is DeliveryState.EXPIRED
        trouble = DeliveryTrouble(
            destination=row.destination,
            state="given_up" if is_given_up else "failing",
            retracts=bool(row.retracts),
            error=row.error,
            remedy=remedy(row.error),
            next_try_at=None if is_given_up else row.due_at,
        )
        troubles[study_id].append(trouble)
    return dict(troubles)
