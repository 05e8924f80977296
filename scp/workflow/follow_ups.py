"""Plan, change and close the follow-up of a signed lesion. The audit trail gets none of a plan's words."""

from datetime import date

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signing_tables import FollowUpRow, FollowUpState
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.policy.follow_up_plan import Plan


def today(tx: Transaction) -> date:
    """The date in the node's time zone."""
    return date.fromtimestamp(tx.now)


def of_study(tx: Transaction, study: StudyRow) -> dict[Side, FollowUpRow]:
    """The study's follow-ups, in any state."""
    return {Side(row.side): row for row in tx.scalars(select(FollowUpRow).filter_by(study_id=study.id))}


def standing(tx: Transaction, study: StudyRow) -> dict[Side, FollowUpRow]:
    """Those that were not cancelled: one for each side with a signed lesion."""
    return {side: row for side, row in of_study(tx, study).items() if row.state is not FollowUpState.CANCELLED}


def set_plan(tx: Transaction, study: StudyRow, side: Side, plan: Plan, *, actor: str) -> None:
    """Give a side this plan, which opens its follow-up again if it was closed.

    Raises :class:`MmgaError` if the plan lacks its date or its owner.
    """
    if plan.what and not (plan.due_on and plan.owner):
        raise MmgaError(f"the follow-up of the {side} lesion needs a date and an owner")
    row = of_study(tx, study).get(side)
    action = "follow-up changed" if row else "follow-up planned"
    row = row or FollowUpRow(study_id=study.id, side=str(side), version=0)
    row.what = plan.what
    row.due_on = plan.due_on if plan.what else None
    row.owner = plan.owner if plan.what else ""
    row.note = plan.note
    _set_state(tx, study, row, FollowUpState.OPEN if plan.what else FollowUpState.NOT_NEEDED, action, actor)


def require_version(row: FollowUpRow, version: int) -> None:
    """Raise :class:`MmgaError` unless a person who saw this ``version`` may change the follow-up."""
    if row.state is FollowUpState.CANCELLED:
        raise MmgaError("nothing was saved, as this follow-up is cancelled: open its study to see why")
    if row.version != version:
        raise MmgaError("nothing was saved, as this follow-up has changed since you opened it: load its page again")


def mark_done(tx: Transaction, row: FollowUpRow, *, actor: str) -> None:
    """Close an open follow-up. Raises :class:`MmgaError` if it is not open."""
    if row.state is not FollowUpState.OPEN:
        raise MmgaError("this follow-up is not open")
    _set_state(tx, row.study, row, FollowUpState.DONE, "follow-up done", actor)


def cancel(tx: Transaction, row: FollowUpRow, *, actor: str = "node") -> None:
    """End a follow-up whose lesion is no longer signed."""
    _set_state(tx, row.study, row, FollowUpState.CANCELLED, "follow-up cancelled", actor)


def _set_state(
    tx: Transaction, study: StudyRow, row: FollowUpRow, state: FollowUpState, action: str, actor: str
) -> None:
    row.state = state
    row.version += 1
    row.changed_at = tx.now
    row.changed_by = actor
    tx.add(row)
    tx.flush()
    tx.record(action, study, f"follow-up {row.id}, {row.side}: {state}".replace("_", " "), actor=actor)
