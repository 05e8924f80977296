"""Mend the times that were stored while the clock was ahead, so that nothing waits for that date to come again.

Times that only record history, such as the audit trail's, stay as they were written.
"""

import math

from sqlalchemy import true, update

from mmga.conf.schema import Timing
from mmga.scp.ledger.console_tables import CredentialRow
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import PENDING_STATES, BackfillClaimRow, DeliveryRow, DeliveryState, SenderRow, StudyRow
from mmga.scp.net.errors import LONGEST_RETRY_AFTER_S
from mmga.scp.policy.timing import RETRY_S

_STUDY_IS_PENDING = StudyRow.state.in_(PENDING_STATES)
_DELIVERY_IS_PENDING = DeliveryRow.state == DeliveryState.PENDING
_STARTS_OF_WAITS = (
    (StudyRow.quiet_since, _STUDY_IS_PENDING),
    (StudyRow.owed_since, _STUDY_IS_PENDING),
    (StudyRow.settled_at, true()),
    (DeliveryRow.owed_since, _DELIVERY_IS_PENDING),
    (BackfillClaimRow.updated_at, true()),
    (SenderRow.last_arrival_at, true()),
)
"""Each with the rows in which it counts, so that a long ledger is not read whole."""


class ClockRepair:
    """Looks at the ledger on its first step, and whenever the clock has gone back since the last."""

    def __init__(self, ledger: Ledger, timing: Timing) -> None:
        self._ledger = ledger
        self._timing = timing
        self._last_seen_at = math.inf

    def step(self) -> None:
        """Call before the work that is due. If the ledger fails, that is logged and the next step tries again."""
        now = self._ledger.clock()
        if now >= self._last_seen_at:
            self._last_seen_at = now
            return
        with self._ledger.begin_logging_errors("repair times") as tx:
            count = _pull_back(tx, self._timing)
            if count:
                tx.record("clock went back", None, f"stored times that lay in the future, and were reset: {count}")
            tx.commit()
            self._last_seen_at = now


def _pull_back(tx: Transaction, timing: Timing) -> int:
    """Start each wait again from now. Returns how many values were changed."""
    study_limit = tx.now + max(timing.wait_s, timing.quiet_s, RETRY_S)
    delivery_limit = tx.now + max(timing.commitment_wait_s, LONGEST_RETRY_AFTER_S)
    lifetime_s = CredentialRow.expires_at - CredentialRow.created_at
    updates = [
        *(update(start.class_).where(rows, start > tx.now).values({start: tx.now}) for start, rows in _STARTS_OF_WAITS),
        update(StudyRow).where(_STUDY_IS_PENDING, StudyRow.due_at > study_limit).values(due_at=study_limit),
        update(StudyRow).where(StudyRow.stray_due_at > study_limit).values(stray_due_at=study_limit),
        update(DeliveryRow).where(_DELIVERY_IS_PENDING, DeliveryRow.due_at > delivery_limit).values(due_at=tx.now),
        update(CredentialRow)
        .where(CredentialRow.created_at > tx.now)
        .values(created_at=tx.now, expires_at=tx.now + lifetime_s),
    ]
    return sum(tx.connection().execute(each).rowcount for each in updates)
