"""What the ledger says, for an admin. It may be asked while the node runs, and imports no DICOM library."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sqlalchemy import select

from mmga.common.logs import timestamp
from mmga.common.terminal import printable
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.node_state import Clock, is_silent
from mmga.scp.ledger.tables import EventRow, StateCountRow, StudyRow
from mmga.scp.operations.problems import NodeProblem, find_problems
from mmga.scp.reconcile.status import ReconcileStatus, reconcile_status
from mmga.scp.storage.data_dir import DataFolder


@dataclass(frozen=True)
class NodeStatus:
    running: bool = False
    studies: dict[str, int] = field(default_factory=dict)
    """How many are in each state."""
    deliveries: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each destination, how many are in each state."""
    problems: tuple[str, ...] = ()
    """What needs an admin, one line each."""
    silent: bool = False
    problem_details: tuple[NodeProblem, ...] = ()
    """The same problems, in the same order."""
    reconcile: ReconcileStatus | None = None
    """None while it is off."""


def read_status(settings: Settings, *, clock: Clock = time.time) -> NodeStatus:
    """The node's status, which is empty if no node has run. Raises :class:`MmgaError` if the ledger cannot be used."""
    if not DataFolder(settings.node.data_dir).has_ledger():
        return NodeStatus(silent=settings.node.silent)
    with open_transaction(settings, clock=clock) as tx:
        return status_in(tx, settings)


def status_in(tx: Transaction, settings: Settings) -> NodeStatus:
    """The status, within the caller's transaction. It reads only what is pending or wrong, so it stays quick."""
    folder = DataFolder(settings.node.data_dir)
    running = folder.is_locked()
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for row in tx.scalars(select(StateCountRow).where(StateCountRow.count > 0).order_by(StateCountRow.state)):
        counts[row.destination][row.state] = row.count
    studies = counts.pop("", {})

    # A UID is whatever its sender made it, line breaks and terminal codes included.
    details = tuple(replace(each, text=printable(each.text)) for each in find_problems(tx, settings, running=running))
    lines = tuple(problem.text for problem in details)
    return NodeStatus(running, studies, dict(counts), lines, is_silent(tx, settings), details, reconcile_status(tx))


def read_audit(settings: Settings, *, study_uid: str | None = None) -> Iterator[dict[str, object]]:
    """The audit trail, oldest first: all of it, or that of ``study_uid``. Raises :class:`MmgaError` if there is no
    ledger.
    """
    query = select(EventRow, StudyRow.uid).outerjoin(StudyRow).order_by(EventRow.id).execution_options(yield_per=1000)
    with open_transaction(settings) as tx:
        for event, uid in tx.execute(query.where(StudyRow.uid == study_uid) if study_uid else query):
            about = {"study": event.study_id, "study_uid": uid, "detail": event.detail}
            yield {"time": timestamp(event.at), "actor": event.actor, "action": event.action, **about}
