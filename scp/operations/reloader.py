"""The node's side of a reload: it prepares all that the new config needs, so that applying it cannot fail."""

import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select, update

from mmga.common import logs
from mmga.common.background_thread import BackgroundThread
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings, load_settings
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.reload_tables import ReloadRow, RunningConfigRow
from mmga.scp.ledger.tables import EventRow
from mmga.scp.net import tls
from mmga.scp.operations.bundles import points_for
from mmga.scp.operations.config_changes import WORKER_KEYS, applicable, differing_keys, digests_of
from mmga.scp.operations.reload import UNCHANGED
from mmga.scp.send.delivery import Transport
from mmga.scp.workers.pool import LocalPool
from mmga.scp.workflow.operating_point import OperatingPoints
from mmga.scp.workflow.outbox import transports_of
from mmga.scp.workflow.served_bundle import BundleChoices, BundleLabel, Swap
from mmga.weights.manifest import Bundle

_SIGNAL = "SIGHUP"
_REFUSED = "reload refused"
_UNANSWERED = ~ReloadRow.is_answered


@dataclass(frozen=True)
class NewConfig:
    """Settings, and the parts that were made from them."""

    settings: Settings
    """With the served bundle."""
    choices: BundleChoices
    bundle: BundleLabel
    swap: Swap | None
    """None if the config file was read."""
    points: OperatingPoints
    transports: dict[str, Transport]
    listener_tls: ssl.SSLContext | None
    pool: LocalPool | None
    """None if the running workers will do."""
    digests: dict[str, str]
    changed: list[str]
    needs_restart: list[str]


@dataclass(frozen=True)
class _UnderWay:
    request_id: int
    config: NewConfig
    ready: Future[None] | None


class Reloader:
    """Answers the requests in the ledger, one at a time. Only the node's thread may use it, but for :meth:`signal`.

    ``path`` is the config file. ``start_pool`` starts workers for new settings, and does not wait for them.
    A request to swap the bundle is a reload that leaves the file unread, since someone may be editing it.
    """

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        *,
        path: Path | None,
        choices: BundleChoices,
        points: OperatingPoints,
        start_pool: Callable[[Settings], LocalPool],
        wake: threading.Event,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._path = path
        self._choices = choices
        self._points = points
        self._start_pool = start_pool
        self._wake = wake
        self._digests = digests_of(settings, Bundle.open(settings.inference.bundle).manifest)
        self._under_way: _UnderWay | None = None
        self._is_signalled = False

    @property
    def is_busy(self) -> bool:
        return self._under_way is not None

    def record_start(self, tx: Transaction) -> None:
        """Note the config with which the node starts."""
        self._record_running(tx, self._digests)
        self._choices.record(tx, BundleLabel.of(self._points.bundle, self._choices.serving(tx).source))

    def signal(self) -> None:
        """Ask for a reload. Safe in a signal handler."""
        self._is_signalled = True

    def step(self, record: Callable[[Transaction, NewConfig], None]) -> NewConfig | None:
        """The config that the node must now switch to, if one is ready. The caller then owns its pool.

        ``record`` makes the ledger's changes for it, in the transaction that answers the request.
        """
        if not self._under_way:
            self._begin()
        under_way = self._under_way
        if not under_way or (under_way.ready and not under_way.ready.done()):
            return None
        error = under_way.ready and under_way.ready.exception()
        config = under_way.config
        with self._ledger.begin_logging_errors("reload") as tx:
            request = tx.get_one(ReloadRow, under_way.request_id)
            if error:
                _refuse(tx, request, error)
                tx.commit()
                self.close()
                return None
            record(tx, config)
            self._accept(tx, request, config)
            tx.commit()
            self._under_way = None
            self._settings = config.settings
            self._choices = config.choices
            self._points = config.points
            self._digests = config.digests
            return config
        return None

    def _begin(self) -> None:
        with self._ledger.begin_logging_errors("begin reload") as tx:
            if self._is_signalled:
                self._is_signalled = False
                tx.add(ReloadRow(actor=_SIGNAL))
            request = tx.scalar(select(ReloadRow).where(_UNANSWERED).order_by(ReloadRow.id).limit(1))
            if not request:
                return
            tx.commit()  # The ledger is not held while the files are read.
            try:
                config = self._prepare(tx, Swap(**request.swap) if request.swap else None)
            except Exception as error:
                _refuse(tx, request, error)
                return
            self._under_way = _UnderWay(request.id, config, self._warm_up(config))

    def _read_file(self) -> Settings:
        if not self._path:
            raise MmgaError("the node started with no config file: restart it with --config")
        return load_settings(self._path)

    def _prepare(self, tx: Transaction, swap: Swap | None) -> NewConfig:
        in_file = None if swap else self._read_file()
        choices = BundleChoices(applicable(in_file, self._choices.configured)) if in_file else self._choices
        serving = choices.serving(tx, swap)
        settings = serving.settings
        points = points_for(tx, serving, swap)
        wanted = BundleChoices(in_file).serving(tx).settings if in_file else settings
        tx.commit()
        digests = digests_of(settings, Bundle.open(settings.inference.bundle).manifest)
        wanted_digests = digests_of(wanted, Bundle.open(wanted.inference.bundle).manifest)
        is_cluster = bool(settings.cluster.broker_url)
        if is_cluster:  # Its weights stay, even if their folder has changed.
            points = OperatingPoints(settings, self._points.bundle)
            digests["inference.bundle"] = self._digests["inference.bundle"]
        changed = differing_keys(self._digests, digests)
        return NewConfig(
            settings=settings,
            choices=choices,
            bundle=BundleLabel.of(points.bundle, serving.source),
            swap=swap,
            points=points,
            transports=transports_of(settings),
            listener_tls=tls.context(settings, server=True) if settings.node.tls else None,
            digests=digests,
            changed=changed,
            needs_restart=differing_keys(digests, wanted_digests),
            pool=self._start_pool(settings) if WORKER_KEYS.intersection(changed) and not is_cluster else None,
        )

    def _warm_up(self, config: NewConfig) -> Future[None] | None:
        pool = config.pool
        if not pool:
            return None

        def wait() -> None:
            config.points.bundle.verify()
            pool.wait_until_warm()

        with closing(BackgroundThread(self._wake)) as thread:
            return thread.submit(wait)

    def _accept(self, tx: Transaction, request: ReloadRow, config: NewConfig) -> None:
        request.is_answered = True
        request.changed = config.changed
        request.needs_restart = config.needs_restart
        config.choices.record(tx, config.bundle, config.swap, actor=request.actor)
        if config.swap:
            config.points.carry_over(tx, self._points.in_force(tx).point, actor=request.actor)
            tx.scalars(select(RunningConfigRow)).one().digests = config.digests
            return
        self._record_running(tx, config.digests)
        parts = [f"changed: {', '.join(config.changed) or 'nothing'}"]
        if "node.silent" in config.changed:
            parts.append(f"silent mode is {'on' if config.settings.node.silent else 'off'}")
        if "destinations" in config.changed:
            parts.append(f"destinations from {_destinations(self._settings)} to {_destinations(config.settings)}")
        parts.append(f"operating point {config.points.in_force(tx)}")
        if config.needs_restart:
            parts.append(f"needs a restart: {', '.join(config.needs_restart)}")
        is_unseen = request.actor == _SIGNAL and bool(config.needs_restart)
        tx.record("reloaded", None, "; ".join(parts), actor=request.actor, alert=is_unseen)

    def _record_running(self, tx: Transaction, digests: dict[str, str]) -> None:
        """It also ends the alerts of earlier reloads, which this config has overtaken."""
        running = tx.scalar(select(RunningConfigRow)) or RunningConfigRow()
        running.path = str(self._path) if self._path else None
        running.digests = digests
        tx.add(running)
        is_of_reload = EventRow.action.in_((_REFUSED, "reloaded"))
        tx.execute(update(EventRow).where(EventRow.alert, is_of_reload).values(alert=False))

    def close(self) -> None:
        """End the workers of any reload that is under way."""
        if self._under_way and self._under_way.config.pool:
            self._under_way.config.pool.close()
        self._under_way = None


def _refuse(tx: Transaction, request: ReloadRow, error: BaseException) -> None:
    """Nobody waits for the answer to a signal, so that one is an alert."""
    request.is_answered = True
    request.error = str(error) if isinstance(error, MmgaError) else logs.describe(error)
    action = "bundle refused" if request.swap else _REFUSED
    tx.record(action, None, f"{request.error}. {UNCHANGED}", actor=request.actor, alert=request.actor == _SIGNAL)


def _destinations(settings: Settings) -> str:
    return str([destination.name for destination in settings.effective_destinations])
