"""When the rounds of reconcile run, and what the ledger says of how they end."""

import threading
from concurrent.futures import Future
from functools import partial

from sqlalchemy import select

from mmga.common import logs
from mmga.common.background_thread import BackgroundThread
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.reconcile_tables import ReconcileStateRow
from mmga.scp.net.errors import PeerError, PeerUnreachableError
from mmga.scp.reconcile.one_round import Round, StoppedError
from mmga.scp.reconcile.source import open_reconcile_source

_SHORTEST_GAP_S = 1.0


class Reconciler:
    """Runs a round at once and then every few minutes, on a thread of its own. Without a source it does nothing."""

    def __init__(self, settings: Settings, ledger: Ledger, *, wake: threading.Event) -> None:
        self._ledger = ledger
        self._wake = wake
        self._thread = BackgroundThread(wake)
        self._round: Future[tuple[float, str | None]] | None = None
        self._stop = threading.Event()
        self.reconfigure(settings)

    @property
    def is_busy(self) -> bool:
        return self._round is not None

    def reconfigure(self, settings: Settings) -> None:
        """End any round that is under way, and start the next at once with ``settings``."""
        self._stop.set()
        self._stop = threading.Event()
        self._settings = settings
        self._round = None
        self._ended_at = 0.0
        self._gap_s = 0.0

    def step(self) -> None:
        """Record a round that has ended, or start one that is due."""
        if self._round and self._round.done():
            self._gap_s, error = self._round.result()
            self._round = None
            self._ended_at = self._ledger.clock()
            if error:
                logs.warning("reconcile failed", source=self._settings.reconcile.source, reason=error)
            with self._ledger.begin_logging_errors("record reconcile") as tx:
                tx.scalars(select(ReconcileStateRow)).one().error = error
        is_resting = 0 <= self._ledger.clock() - self._ended_at < self._gap_s
        if self._settings.reconcile.source and not (self._round or is_resting):
            self._round = self._thread.submit(partial(self._run, self._settings, self._stop))

    def _run(self, settings: Settings, stop: threading.Event) -> tuple[float, str | None]:
        """Returns the seconds until the next round, and why this one failed or may have missed studies."""
        every_s = max(settings.reconcile.every_minutes * 60, _SHORTEST_GAP_S)
        soon_s = min(every_s, max(settings.timing.wait_s, _SHORTEST_GAP_S))

        def sleep(seconds: float) -> None:
            if stop.wait(seconds):
                raise StoppedError

        try:
            with open_reconcile_source(settings, sleep=sleep) as archive:
                one_round = Round(settings, self._ledger, archive, stop=stop, wake=self._wake)
                caveat = one_round.run()
                return soon_s if one_round.is_waiting else every_s, caveat
        except StoppedError:
            return every_s, None
        except PeerUnreachableError as error:
            return max(soon_s, error.retry_after_s), str(error)
        except (MmgaError, PeerError) as error:
            return every_s, str(error)
        except Exception as error:
            logs.failure("step failed", step="reconcile")
            return every_s, logs.describe(error)

    def close(self) -> None:
        """Start no more requests. What a round leaves undone, the next start does."""
        self._stop.set()
        self._round = None
        self._thread.close()


def record_source(tx: Transaction, settings: Settings) -> None:
    """Tell the ledger whether reconcile is on, and for which source."""
    reconcile = settings.reconcile
    state = tx.scalar(select(ReconcileStateRow))
    if state and reconcile.source:
        state.source = reconcile.source
        state.days = reconcile.days
    elif state:
        tx.delete(state)
    elif reconcile.source:
        tx.add(ReconcileStateRow(source=reconcile.source, days=reconcile.days))
