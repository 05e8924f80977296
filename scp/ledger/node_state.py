"""What the ledger says about the node that is running."""

from collections.abc import Callable

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, EventRow, ReportRow, StudyRow
from mmga.scp.storage.data_dir import DataFolder

Clock = Callable[[], float]
IS_BACKFILL = DeliveryRow.report.has(ReportRow.study.has(StudyRow.backfill))
"""Of a delivery: its study is backfill."""
SILENT = "silent mode is on: studies are analysed and kept, and nothing is sent"
LAST_START_OR_STOP = (
    select(EventRow).where(EventRow.action.in_(("started", "stopped"))).order_by(EventRow.id.desc()).limit(1)
)


def is_silent(tx: Transaction, settings: Settings) -> bool:
    """A running node is as it was started, whatever the config file has come to say."""
    last = tx.scalar(LAST_START_OR_STOP)
    if last and last.action == "started" and DataFolder(settings.node.data_dir).is_locked():
        return last.detail.endswith(SILENT)
    return settings.node.silent
