"""The node: a listener, workers and an outbox around one ledger."""

import ctypes
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.extras import extra_needed
from mmga.conf.settings import Settings
from mmga.conf.values import parse_operating_point
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.database import Transaction, refuse_if_behind
from mmga.scp.ledger.node_state import SILENT, last_start, record_settings, record_start
from mmga.scp.ledger.tables import PENDING_STATES, DeliveryRow, DeliveryState, StudyRow, StudyState
from mmga.scp.net.storage_commitment import CommitmentResult
from mmga.scp.operations.bundles import points_for
from mmga.scp.operations.clock_repair import ClockRepair
from mmga.scp.operations.old_details import forget_old_studies
from mmga.scp.operations.refusal_alert import RefusalAlert
from mmga.scp.operations.reloader import NewConfig, Reloader
from mmga.scp.receive.listener import Listener
from mmga.scp.receive.store_handler import AssociationClosed, InstanceStored, ReceiveEvent, WriteFailed
from mmga.scp.reconcile.reconciler import Reconciler, record_source
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.storage.pause import POLL_S, WorkLock
from mmga.scp.workers.analyser import PipelineAnalyser
from mmga.scp.workers.job import AnalyserFactory
from mmga.scp.workers.pool import DRAIN_S, LocalPool, Pool
from mmga.scp.workflow import study_state
from mmga.scp.workflow.finalise_report import finalise_report
from mmga.scp.workflow.ingest import Ingest
from mmga.scp.workflow.outbox import Outbox, give_up_unroutable
from mmga.scp.workflow.retention import purge_due
from mmga.scp.workflow.scheduler import Scheduler, post_alerts
from mmga.scp.workflow.served_bundle import BundleChoices, with_fixed_bundle
from mmga.scp.workflow.shadow import Shadow

_LONGEST_IDLE_S = 1.0
_SHORTEST_IDLE_S = 0.01
_GATHER_S = 0.2
"""Associations that follow one another this closely share a step, as when each image has its own."""
_M_ARENA_MAX = -8


class Node:
    """Ready once made: it holds the data folder and the port, and any workers of its own are warm.

    :meth:`run` takes steps until :meth:`stop`. ``processes`` is the multiprocessing context of the workers.
    ``config_path`` is the file that a reload reads, and ``on_reload`` is given the settings that hold from the start
    and after each reload. Their bundle is the served one, which may be a promoted one.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        analyser: AnalyserFactory = PipelineAnalyser,
        clock: Callable[[], float] = time.time,
        processes: Any = None,
        config_path: Path | None = None,
        on_reload: Callable[[Settings], None] = lambda settings: None,
    ) -> None:
        self._on_reload = on_reload
        choices = BundleChoices(settings)
        self.wake = threading.Event()
        self._stopping = False
        self._gathering_until = 0.0
        logs.silence_libraries()
        folder = DataFolder(settings.node.data_dir)
        folder.prepare()
        with ExitStack() as stack:
            stack.enter_context(folder.locked())
            self._work = stack.enter_context(closing(WorkLock(folder)))
            ledger = stack.enter_context(ledger_of(settings, clock=clock, moving=True))
            self._ledger = ledger
            with ledger.begin() as tx:
                refuse_if_behind(tx, folder)
                serving = choices.serving(tx)
                self._points = points_for(tx, serving)
            settings = serving.settings
            self._settings = settings
            purge_due(settings, ledger)  # On a full disk, this makes the room to start in.
            self._clock_repair = ClockRepair(ledger, settings.timing)
            self._refusal_alert = RefusalAlert(ledger)
            self._ingest = Ingest(settings, ledger)
            self._outbox = stack.enter_context(closing(Outbox(settings, ledger, wake=self.wake)))
            listener = Listener(settings, full_series=self._ingest.full_series, post=self._post)
            self._listener = stack.enter_context(closing(listener))
            shutil.rmtree(folder.jobs, ignore_errors=True)  # Their studies are still owed.
            self._pool = open_pool(settings, analyser, processes, self.wake)
            self._old_pools: list[LocalPool] = []
            stack.callback(self._close_pools)
            self._alerts: frozenset[str] | None = None
            self._scheduler = Scheduler(settings, ledger, self._pool, points=self._points)
            reloader = Reloader(
                settings,
                ledger,
                path=config_path,
                choices=choices,
                points=self._points,
                start_pool=lambda new: LocalPool(with_fixed_bundle(new), analyser, processes, self.wake),
                wake=self.wake,
            )
            self._reloader = stack.enter_context(closing(reloader))
            self._reconciler = stack.enter_context(closing(Reconciler(settings, ledger, wake=self.wake)))
            self._shadow = stack.enter_context(closing(Shadow(settings, ledger, analyser, processes, wake=self.wake)))
            self._resume()
            on_reload(settings)
            listener.start()
            self._work.release()
            self._resources = stack.pop_all()
        logs.info("listening", ae_title=settings.node.ae_title, host=settings.node.host, port=self.port)
        if settings.node.silent:
            logs.warning("silent mode", detail=SILENT)

    @property
    def port(self) -> int:
        """The port that the listener holds, which the system chose if the settings say 0."""
        return self._listener.port

    @property
    def is_busy(self) -> bool:
        """Some work is under way, or the listener has events that are not in the ledger yet."""
        parts = (self._scheduler, self._outbox, self._reloader, self._reconciler, self._shadow)
        return any(part.is_busy for part in parts) or bool(self._ingest.events)

    def _post(self, event: ReceiveEvent) -> None:
        if isinstance(event, InstanceStored | WriteFailed):
            self._refusal_alert.note(event)
        if isinstance(event, CommitmentResult):
            self._outbox.commitments.append(event)
        elif not isinstance(event, WriteFailed):
            self._ingest.events.append(event)
        if isinstance(event, AssociationClosed | CommitmentResult):
            self.wake.set()

    def _resume(self) -> None:
        settings = self._settings
        with self._ledger.begin() as tx:
            _withhold_silent_drafts(tx, settings)
            for study in tx.scalars(select(StudyRow).where(StudyRow.state.in_(PENDING_STATES))).all():
                study.quiet_since = tx.now
                study_state.schedule(study, settings.timing)
            destinations = ", ".join(destination.name for destination in settings.effective_destinations)
            self._points.yield_to_config(tx)
            self._points.follow_new_weights(tx)
            sending = SILENT if settings.node.silent else f"to {destinations}"
            record_start(tx, settings, f"operating point {self._points.in_force(tx)}; {sending}")
            self._reloader.record_start(tx)
            record_source(tx, settings)

    def reload(self) -> None:
        """Safe in a signal handler. The node reads its config file again within a second."""
        self._reloader.signal()

    def _record_reload(self, tx: Transaction, config: NewConfig) -> None:
        settings = config.settings
        _withhold_silent_drafts(tx, settings)
        give_up_unroutable(tx, settings)
        self._outbox.hasten(tx, settings)
        config.points.yield_to_config(tx)
        if not config.swap:  # A swap carries the point over in the name of whoever asked for it.
            config.points.follow_new_weights(tx)
        record_settings(tx, settings)
        record_source(tx, settings)

    def _switch_to(self, config: NewConfig) -> None:
        settings = config.settings
        if config.pool:
            assert isinstance(self._pool, LocalPool), "a cluster's workers need a restart"
            self._old_pools.append(self._pool)
            self._pool = config.pool
        self._settings = settings
        self._points = config.points
        self._clock_repair = ClockRepair(self._ledger, settings.timing)
        self._listener.reconfigure(settings, config.listener_tls)
        self._ingest.reconfigure(settings)
        self._scheduler.reconfigure(settings, self._pool, points=config.points)
        self._outbox.reconfigure(settings, config.transports)
        self._reconciler.reconfigure(settings)
        self._shadow.reconfigure(settings)
        self._on_reload(settings)

    def _close_idle_old_pools(self) -> None:
        for pool in [pool for pool in self._old_pools if pool.is_idle]:
            pool.close()
            self._old_pools.remove(pool)

    def _close_pools(self) -> None:
        for pool in (*self._old_pools, self._pool):
            pool.close()

    def step(self) -> float:
        """Do all that is due. Returns the seconds until more is, unless :attr:`wake` is set first."""
        return self._unless_paused(self._step)

    def _unless_paused(self, work: Callable[[], float | None]) -> float:
        """Do ``work``, and return its seconds. In a pause, for a backup or an erasure, only end what is under way."""
        try:
            if self._work.take():
                return work() or 0
            if self._work.is_taken:
                self._scheduler.collect()
                self._outbox.collect()
            return POLL_S
        finally:
            if not (self._scheduler.is_busy or self._outbox.is_busy):
                self._work.release()

    def _step(self) -> float:
        now = self._ledger.clock()
        self._clock_repair.step()
        self._collect()
        config = self._reloader.step(self._record_reload)
        if config:
            self._switch_to(config)
        self._close_idle_old_pools()
        self._reconciler.step()
        held_uids = {arrival.instance.header.study_uid for arrival in self._ingest.unindexed}
        for number in study_state.due(self._ledger, StudyState.ANALYSED):
            with self._ledger.begin_logging_errors("finalise report", study=number) as tx:
                study = tx.get_one(StudyRow, number)
                if study.uid not in held_uids:
                    finalise_report(tx, study, self._settings, self._points.for_study(tx, study))
        self._scheduler.start(held_uids=held_uids)
        self._outbox.start()
        self._shadow.step(must_yield=self._scheduler.is_busy)
        self._post_alerts()
        self._refusal_alert.post()
        forget_old_studies(self._settings, self._ledger)
        has_more = purge_due(self._settings, self._ledger) or self._ingest.imports.has_more
        return 0 if has_more else self._idle_s(now)

    def _collect(self) -> None:
        if self._ingest.step():
            self._gathering_until = time.monotonic() + _GATHER_S
        self._scheduler.collect()
        self._outbox.collect()

    def _post_alerts(self) -> None:
        alerts = self._pool.alerts
        if alerts != self._alerts:
            with self._ledger.begin_logging_errors("post alerts") as tx:
                post_alerts(tx, alerts)
                tx.commit()
                self._alerts = alerts

    def _idle_s(self, began_at: float) -> float:
        """The seconds until the next study or delivery is due, and at most one."""
        waits_s = [_LONGEST_IDLE_S]
        with self._ledger.begin_logging_errors("find next due time") as tx:
            for due_at, is_pending in (
                (StudyRow.due_at, StudyRow.state.in_(PENDING_STATES)),
                (DeliveryRow.due_at, DeliveryRow.state == DeliveryState.PENDING),
            ):
                soonest = tx.scalar(select(func.min(due_at)).where(is_pending, due_at > began_at))
                if soonest:
                    waits_s.append(max(soonest - tx.now, 0))
        return min(waits_s)

    def run(self) -> None:
        """Take steps until :meth:`stop`, and then wait a while for what is under way."""
        # Each association has a new thread, which glibc spreads over many heaps that each keep their peak.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        while not self._stopping:
            self.wake.clear()
            idle_s = self.step()
            time.sleep(_SHORTEST_IDLE_S)  # Events gather meanwhile, and share a transaction.
            self.wake.wait(0 if self._stopping else idle_s - _SHORTEST_IDLE_S)
            if self._ingest.events:
                time.sleep(max(self._gathering_until - time.monotonic(), 0))
        self._drain()

    def stop(self) -> None:
        """Safe in a signal handler. :meth:`run` notices within a second."""
        self._stopping = True

    def _drain(self) -> None:
        self._listener.stop_accepting()
        self._reloader.close()
        self._reconciler.close()
        self._shadow.close()
        logs.info("draining")
        deadline = time.monotonic() + DRAIN_S
        while (self._listener.is_receiving or self.is_busy) and time.monotonic() < deadline:
            self.wake.wait(0.1)
            self.wake.clear()
            self._unless_paused(self._collect)
        with self._ledger.begin_logging_errors("record stop") as tx:
            tx.record("stopped", None)

    def close(self) -> None:
        """Stop the workers, and give up the port, the ledger and the data folder."""
        self._resources.close()


def _withhold_silent_drafts(tx: Transaction, settings: Settings) -> None:
    """As the node goes live with ``settings``: what it analysed in silent mode is reported now, and stays unsent."""
    former = last_start(tx)
    if settings.node.silent or not (former and former.silent):
        return
    silent = settings.model_copy(update={"node": settings.node.model_copy(update={"silent": True})})
    for study in tx.scalars(select(StudyRow).where(StudyRow.state == StudyState.ANALYSED, ~StudyRow.backfill)).all():
        assert study.draft, "an analysed study has a draft"
        finalise_report(tx, study, silent, parse_operating_point(study.draft.analysis.operating_point))


def serve(settings: Settings, *, on_listening: Callable[[], None] | None = None, **parts: Any) -> None:
    """Run a node until SIGTERM or SIGINT, logging to standard error. SIGHUP reloads its config file.

    ``on_listening`` is called once the node accepts associations. ``parts`` are the keyword arguments of :class:`Node`.
    Raises :class:`MmgaError` if the node cannot start.
    """
    logs.log_to_stderr()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Nothing is under way while the workers warm up.
    early_reload = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: early_reload.set())
    with closing(Node(settings, **parts)) as node:
        signal.signal(signal.SIGHUP, lambda *_: node.reload())
        if early_reload.is_set():
            node.reload()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: node.stop())
        if on_listening:
            on_listening()
        node.run()


@contextmanager
def running(settings: Settings, **parts: Any) -> Iterator[Node]:
    """A node that runs in a thread until the block ends."""
    with closing(Node(settings, **parts)) as node:
        thread = threading.Thread(target=node.run, name="node")
        thread.start()
        try:
            yield node
        finally:
            node.stop()
            node.wake.set()
            thread.join()


def open_pool(settings: Settings, analyser: AnalyserFactory, processes: Any, wake: threading.Event) -> Pool:
    """The node's own workers, warm, or those on other machines if a broker is set. ``wake`` is set when a job ends.

    The caller closes it. Raises :class:`MmgaError` if a worker cannot start, or the cluster's settings are incomplete.
    """
    if not settings.cluster.broker_url:
        with ExitStack() as on_failure:
            local = on_failure.enter_context(closing(LocalPool(with_fixed_bundle(settings), analyser, processes, wake)))
            local.wait_until_warm()
            on_failure.pop_all()
        return local
    if not settings.cluster.database_url:
        raise MmgaError("cluster.broker_url needs cluster.database_url, since SQLite is not safe on shared storage")

    with extra_needed("cluster.broker_url"):
        from mmga.scp.cluster.remote_pool import RemotePool

    return RemotePool(settings, wake)
