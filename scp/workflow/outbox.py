"""Deliveries, with back-off. Each destination has one under way at most, which orders them, and waits for no other."""

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom.uid import generate_uid
from sqlalchemy import func, select

from mmga.common import logs
from mmga.common.background_thread import BackgroundThread
from mmga.conf.destinations import Destination, DicomwebDestination, DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.delivery_health import AWAITING_COMMITMENT
from mmga.scp.ledger.node_state import IS_BACKFILL
from mmga.scp.ledger.tables import UNSENT_STATES, DeliveryRow, DeliveryState, ReportState
from mmga.scp.net import storage_commitment
from mmga.scp.net.errors import FailureCause, PeerUnreachableError
from mmga.scp.net.storage_commitment import CommitmentResult
from mmga.scp.policy import timing
from mmga.scp.send.delivery import DeliveryAttempt, Transport, explain
from mmga.scp.send.transports import transport_for
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims, hl7_retraction, report_routing, study_state

_PENDING = select(DeliveryRow).filter_by(state=DeliveryState.PENDING)
_UNCONFIRMED = FailureCause.NOT_COMMITTED.describe("it has not answered storage commitment")
_ONLY_UNCOMMITTED = (AWAITING_COMMITMENT, _UNCONFIRMED)
_IS_URGENT = ~IS_BACKFILL & func.coalesce(DeliveryRow.error, "").not_in(_ONLY_UNCOMMITTED)
"""Asking again for commitment takes seconds for each report, which the PACS already shows."""


@dataclass(frozen=True)
class _InFlight:
    delivery_id: int
    study_id: int
    attempt: DeliveryAttempt
    future: Future[None]
    transport: Transport


@dataclass(frozen=True)
class _Pause:
    """One that a destination asked for. It is over, too, if the clock is put back to before its start."""

    starts_at: float
    ends_at: float


class Outbox:
    """Sends the pending deliveries, each destination's on its own thread, and sets ``wake`` when an attempt ends.

    When it is made, it calls :func:`give_up_unroutable`.
    """

    def __init__(self, settings: Settings, ledger: Ledger, *, wake: threading.Event) -> None:
        self._ledger = ledger
        self._wake = wake
        self._destinations: dict[str, Destination] = {}
        self._threads: dict[str, BackgroundThread] = {}
        self._in_flight: dict[str, _InFlight] = {}
        self._paused: dict[str, _Pause] = {}
        self.commitments: deque[CommitmentResult] = deque()
        """The listener's threads append to it. One that a crash loses is asked for again."""
        self.reconfigure(settings, transports_of(settings))
        with ledger.begin() as tx:
            give_up_unroutable(tx, settings)

    def reconfigure(self, settings: Settings, transports: dict[str, Transport]) -> None:
        """Use ``settings``, and their :func:`transports_of`. Attempts to a changed destination are broken off."""
        destinations = _destinations_of(settings)
        for name, former in self._destinations.items():
            in_flight = self._in_flight.get(name)
            if in_flight and name not in destinations:
                in_flight.attempt.cancelled.set()
            if destinations.get(name) != former:
                self._paused.pop(name, None)
                if in_flight:
                    in_flight.transport.close()
        for name in destinations.keys() - self._threads.keys():
            self._threads[name] = BackgroundThread(self._wake)
        self._settings = settings
        self._destinations = destinations
        self._transports = transports

    def hasten(self, tx: Transaction, settings: Settings) -> None:
        """Before :meth:`reconfigure`: end the back-off from each destination that ``settings`` change."""
        changed = [name for name, each in _destinations_of(settings).items() if each != self._destinations.get(name)]
        for delivery in tx.scalars(_PENDING.where(DeliveryRow.destination.in_(changed), DeliveryRow.due_at > tx.now)):
            delivery.due_at = tx.now

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight or self.commitments)

    def start(self) -> None:
        """Start the next delivery to each idle destination, and cancel any under way whose report was replaced."""
        for name in self._transports:
            with self._ledger.begin_logging_errors("start delivery", to=name) as tx:
                in_flight = self._in_flight.get(name)
                if in_flight:
                    if tx.get_one(DeliveryRow, in_flight.delivery_id).state is not DeliveryState.PENDING:
                        in_flight.attempt.cancelled.set()
                    continue
                pause = self._paused.get(name)
                if pause and pause.starts_at <= tx.now < pause.ends_at:
                    continue
                delivery = _next_due(tx, name)
                if delivery:
                    tx.error_fields["study"] = delivery.report.study_id
                    self._start_attempt(tx, delivery)

    def _start_attempt(self, tx: Transaction, delivery: DeliveryRow) -> None:
        report = delivery.report
        name = delivery.destination
        destination = self._destinations[name]
        destinations = self._settings.effective_destinations
        if delivery.retracts:
            variant = hl7_retraction.taken_back(delivery, destination, destinations)
        else:
            variant = report.variant(name)
        if not variant:
            hl7_retraction.warn_if_too_old(tx, [report], destination)
            _cancel(tx, delivery, "there is nothing to retract")
            return
        if not delivery.retracts and report_routing.awaits_signature(destination, report):
            _cancel(tx, delivery, "it now waits for a signature")
            return
        files = self._files(delivery)
        if not files:
            delivery.error = "the destination now takes none of the report's objects"
            _expire(tx, delivery)
            return
        folder = DataFolder(self._settings.node.data_dir).study(report.study_id) / str(report.folder)
        attempt = DeliveryAttempt(
            [folder / file for file in files],
            Path(f"study-{report.study_id}", f"report-{report.id}"),
            variant,
            issued_at=delivery.owed_since if delivery.retracts else report.issued_at or tx.now,
            retracts=delivery.retracts,
            stored=list(delivery.stored),
            plain_uid=delivery.plain_uid,
            study_files=frozenset(file for each in report.study.reports for file in each.kinds),
        )
        if isinstance(destination, DimseDestination) and destination.storage_commitment:
            delivery.commitment_root = delivery.commitment_root or str(generate_uid(None))
            attempt.transaction_uid = storage_commitment.transaction_uid(delivery.commitment_root)
        elif not attempt.lacking:  # The config asks for less than it did.
            _set_delivered(tx, delivery, "all that it now takes")
            return
        if isinstance(destination, DimseDestination | DicomwebDestination):
            backfill_claims.expect_echo(tx, report.study, self._settings.backfill)
        delivery.sends += 1
        delivery.receiver = hl7_retraction.receiver_of(destination)
        tx.commit()  # First, so that after a crash the report counts as one that may have left.
        future = self._threads[name].submit(partial(self._transports[name].deliver, attempt))
        self._in_flight[name] = _InFlight(delivery.id, report.study_id, attempt, future, self._transports[name])

    def _files(self, delivery: DeliveryRow) -> list[str]:
        return report_routing.files_for(delivery.report, self._destinations[delivery.destination])

    def collect(self) -> None:
        """Record the attempts that have ended, and the storage commitment results that have come."""
        for name, in_flight in list(self._in_flight.items()):
            if in_flight.future.done():
                del self._in_flight[name]
                with self._ledger.begin_logging_errors("record delivery", study=in_flight.study_id, to=name) as tx:
                    self._record_result(tx, tx.get_one(DeliveryRow, in_flight.delivery_id), in_flight)
                self.commitments.extend(in_flight.attempt.commitments)
        while self.commitments:
            commitment = self.commitments.popleft()
            with self._ledger.begin_logging_errors("record storage commitment") as tx:
                self._take_commitment(tx, commitment)

    def _record_result(self, tx: Transaction, delivery: DeliveryRow, in_flight: _InFlight) -> None:
        attempt = in_flight.attempt
        error = in_flight.future.exception()
        progressed = len(attempt.stored) > len(delivery.stored)
        if not attempt.may_have_been_sent:
            delivery.sends -= 1
        delivery.stored = list(attempt.stored)
        delivery.plain_uid = attempt.plain_uid
        was_asked_before = delivery.error in _ONLY_UNCOMMITTED
        if delivery.state is not DeliveryState.EXPIRED:  # Or a reload gave it up meanwhile, and said why.
            delivery.error = explain(error) if error else None
        count = f"{len(attempt.paths) - len(attempt.lacking)} of {len(attempt.paths)} objects"
        if not (attempt.lacking or attempt.transaction_uid):
            _set_delivered(tx, delivery, count)
            return
        if progressed:
            action = "stored" if attempt.transaction_uid else "delivered"
            tx.record(action, delivery.report.study, f"{_name(delivery)}: {count}")
        if delivery.state is DeliveryState.PENDING and error:
            self._retry(tx, delivery)
        elif delivery.state is DeliveryState.PENDING:
            delivery.error = _UNCONFIRMED if was_asked_before else AWAITING_COMMITMENT
            self._put_off(tx, delivery, self._settings.timing.commitment_wait_s)
        if isinstance(error, PeerUnreachableError) and error.retry_after_s:
            self._pause(tx, delivery.destination, error.retry_after_s)

    def _pause(self, tx: Transaction, destination: str, seconds: float) -> None:
        ends_at = tx.now + seconds
        self._paused[destination] = _Pause(tx.now, ends_at)
        for delivery in tx.scalars(_PENDING.filter_by(destination=destination).where(DeliveryRow.due_at < ends_at)):
            delivery.due_at = ends_at

    def _take_commitment(self, tx: Transaction, commitment: CommitmentResult) -> None:
        """What was not committed is stored again."""
        delivery = tx.scalar(select(DeliveryRow).filter_by(commitment_root=commitment.root))
        if not delivery or delivery.destination not in self._destinations:
            logs.warning("storage commitment result for no known request")
            return
        tx.error_fields["study"] = delivery.report.study_id
        in_flight = self._in_flight.get(delivery.destination)
        if in_flight and in_flight.delivery_id == delivery.id:
            in_flight.attempt.commitments.append(commitment)
            in_flight.attempt.answered.set()
        elif delivery.state in UNSENT_STATES:
            files = self._files(delivery)
            delivery.stored = [file for file in files if _uid_sent(delivery, file) in commitment.committed]
            if delivery.stored == files:
                _set_delivered(tx, delivery, f"{len(files)} of {len(files)} objects, committed")
            elif delivery.state is DeliveryState.PENDING:
                reasons = "".join(f", reason 0x{reason:04X}" for reason in commitment.reasons[:3])
                detail = f"it committed to {len(delivery.stored)} of {len(files)} objects{reasons}"
                delivery.error = FailureCause.NOT_COMMITTED.describe(detail)
                self._retry(tx, delivery)

    def _retry(self, tx: Transaction, delivery: DeliveryRow) -> None:
        delivery.failures += 1
        logs.warning("delivery failed", study=delivery.report.study_id, to=delivery.destination, reason=delivery.error)
        self._put_off(tx, delivery, timing.back_off_s(delivery.failures))

    def _put_off(self, tx: Transaction, delivery: DeliveryRow, seconds: float) -> None:
        delivery.due_at = tx.now + seconds
        if timing.is_expired(self._settings.timing, owed_s=tx.now - delivery.owed_since):
            _expire(tx, delivery)

    def close(self) -> None:
        """Break off the attempts that are under way. Their deliveries stay pending."""
        for in_flight in self._in_flight.values():
            in_flight.transport.close()
        for thread in self._threads.values():
            thread.close()


def _destinations_of(settings: Settings) -> dict[str, Destination]:
    return {} if settings.node.silent else {each.name: each for each in settings.effective_destinations}


def transports_of(settings: Settings) -> dict[str, Transport]:
    """By name, one for each destination, or none in silent mode. Raises :class:`MmgaError` for bad TLS files."""
    return {name: transport_for(destination, settings) for name, destination in _destinations_of(settings).items()}


def give_up_unroutable(tx: Transaction, settings: Settings) -> None:
    """Give up the pending deliveries whose destination has left the config, and all of them in silent mode."""
    cause = "silent mode was turned on" if settings.node.silent else "the destination is no longer in the config"
    for delivery in tx.scalars(_PENDING.where(DeliveryRow.destination.not_in(_destinations_of(settings)))).all():
        delivery.error = cause
        _expire(tx, delivery)


def _uid_sent(delivery: DeliveryRow, file: str) -> str:
    if delivery.plain_uid and delivery.report.kinds[file] == "sr":
        return delivery.plain_uid
    return Path(file).stem


def _next_due(tx: Transaction, destination: str) -> DeliveryRow | None:
    """The urgent delivery that has been due longest or, if none is urgent, any that has."""
    due = _PENDING.filter_by(destination=destination).where(DeliveryRow.due_at <= tx.now)
    due = due.order_by(DeliveryRow.due_at, DeliveryRow.id).limit(1)
    oldest = tx.scalar(due)
    if oldest is None:
        return None
    return tx.scalar(due.where(_IS_URGENT)) or oldest


def _name(delivery: DeliveryRow) -> str:
    what = "retraction of report" if delivery.retracts else "report"
    return f"{what} {delivery.report_id} to {delivery.destination}"


def _cancel(tx: Transaction, delivery: DeliveryRow, why: str) -> None:
    delivery.state = DeliveryState.CANCELLED
    tx.record("delivery cancelled", delivery.report.study, f"{_name(delivery)}: {why}")
    study_state.settle(tx, delivery.report.study)


def _set_delivered(tx: Transaction, delivery: DeliveryRow, detail: str) -> None:
    delivery.state = DeliveryState.DELIVERED
    delivery.error = None
    tx.record("delivered", delivery.report.study, f"{_name(delivery)}: {detail}")
    if not delivery.retracts and delivery.report.state is not ReportState.MISFILED:
        hl7_retraction.yield_to(tx, delivery)
    study_state.settle(tx, delivery.report.study)


def _expire(tx: Transaction, delivery: DeliveryRow) -> None:
    delivery.state = DeliveryState.EXPIRED
    tx.record("delivery given up", delivery.report.study, f"{_name(delivery)}: {delivery.error}")
    study_state.settle(tx, delivery.report.study)
