"""The alert that the listener could not write an image. It ends when an image is stored again."""

from sqlalchemy import select

from mmga.scp.ledger.database import Ledger
from mmga.scp.ledger.tables import EventRow
from mmga.scp.receive.store_handler import InstanceStored, WriteFailed

_ACTION = "images refused"


class RefusalAlert:
    """The listener's threads call :meth:`note`, and the node's thread :meth:`post`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._latest: InstanceStored | WriteFailed | None = None
        self._posted: InstanceStored | WriteFailed | None = None

    def note(self, event: InstanceStored | WriteFailed) -> None:
        """How the latest write ended."""
        self._latest = event

    def post(self) -> None:
        """Raise or end the alert. After it was acknowledged, the next refusal raises it again."""
        latest = self._latest
        is_still_storing = isinstance(latest, InstanceStored) and isinstance(self._posted, InstanceStored)
        if latest is self._posted or is_still_storing:
            return
        with self._ledger.begin_logging_errors("post refusal") as tx:
            alert = tx.scalar(select(EventRow).filter_by(alert=True, action=_ACTION))
            if isinstance(latest, WriteFailed) and not alert:
                detail = f"writing failed ({latest.reason}). Repair the data folder, and send the images again"
                tx.record(_ACTION, None, detail, alert=True)
            elif isinstance(latest, InstanceStored) and alert:
                alert.alert = False
                tx.record("alert ended", None, "images are stored again")
            tx.commit()
            self._posted = latest
