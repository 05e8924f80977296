"""What the ledger says of reconcile. It imports no DICOM library."""

from dataclasses import dataclass

from sqlalchemy import func, select

from mmga.common.logs import timestamp
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.reconcile_tables import FETCHED, ListedStudyRow, ReconcileStateRow
from mmga.scp.ledger.tables import EventRow
from mmga.scp.policy.timing import DAY_S


@dataclass(frozen=True)
class ReconcileStatus:
    source: str
    days: int
    listed_at: float | None
    """When the source last listed its studies."""
    error: str | None
    """Why the last round failed, or may have missed studies."""
    fetched: int
    """How many studies it had to fetch in the last ``days``."""
    unfetched: int
    """How many it failed to fetch, and tries again."""
    fetch_error: str | None
    """Of the latest of those."""

    def summary(self) -> str:
        """One line for an admin."""
        asked = f"last listed its studies at {timestamp(self.listed_at)}" if self.listed_at else "has not answered yet"
        return f"{self.fetched} fetched in the last {self.days} days; {self.source} {asked}"


def reconcile_status(tx: Transaction) -> ReconcileStatus | None:
    """None if the node last ran with reconcile off."""
    state = tx.scalar(select(ReconcileStateRow))
    if not state:
        return None
    is_recent_fetch = (EventRow.action == FETCHED, EventRow.at > tx.now - state.days * DAY_S)
    fetched = tx.scalar(select(func.count(EventRow.study_id.distinct())).where(*is_recent_fetch)) or 0
    failing = select(ListedStudyRow.error).where(ListedStudyRow.error.is_not(None))
    errors = tx.scalars(failing.order_by(ListedStudyRow.failed_at.desc())).all()
    latest_error = errors[0] if errors else None
    return ReconcileStatus(state.source, state.days, state.listed_at, state.error, fetched, len(errors), latest_error)
