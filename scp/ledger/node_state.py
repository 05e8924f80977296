"""What the ledger says about the node that is running."""

from collections.abc import Callable

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, EventRow, NodeStartRow, ReportRow, StudyRow
from mmga.scp.storage.data_dir import DataFolder

Clock = Callable[[], float]
IS_BACKFILL = DeliveryRow.report.has(ReportRow.study.has(StudyRow.backfill))
"""Of a delivery: its study is backfill."""
SILENT = "silent mode is on: studies are analysed and kept, and nothing is sent"
_LAST_START_OR_STOP = (
    select(EventRow).where(EventRow.action.in_(("started", "stopped"))).order_by(EventRow.id.desc()).limit(1)
)


def record_start(tx: Transaction, settings: Settings, detail: str) -> None:
    """Keep the settings with which the node starts, and put ``detail`` in the audit trail."""
    record_settings(tx, settings)
    tx.record("started", None, detail)


def record_settings(tx: Transaction, settings: Settings) -> None:
    """Keep the settings with which the node runs from now on, after a start or a reload."""
    configured_point = str(settings.inference.operating_point)
    tx.add(NodeStartRow(at=tx.now, silent=settings.node.silent, configured_point=configured_point))


def last_start(tx: Transaction) -> NodeStartRow | None:
    """The latest start or reload, or None if no node has started on this ledger."""
    return tx.scalar(select(NodeStartRow).order_by(NodeStartRow.id.desc()).limit(1))


def is_started(tx: Transaction) -> bool:
    """Whether a node has started, and has not been stopped since. It may have been killed."""
    event = tx.scalar(_LAST_START_OR_STOP)
    return event is not None and event.action == "started"


def is_silent(tx: Transaction, settings: Settings) -> bool:
    """Whether silent mode is on: as the running node has it or, if none is running, as ``settings`` say."""
    start = last_start(tx)
    if start and is_started(tx) and DataFolder(settings.node.data_dir).is_locked():
        return start.silent
    return settings.node.silent
