"""Deliveries, with back-off. Each destination has one under way at most, which orders them, and waits for no other."""

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom.uid import generate_uid
from sqlalchemy import select

from mmga.conf.destinations import DicomwebDestination, DimseDestination
from mmga.conf.settings import Settings
from mmga.scp import commitment, logs, policy, recipients, retraction, studies
from mmga.scp.backfill import marks
from mmga.scp.commitment import Receipt
from mmga.scp.couriers import courier_for
from mmga.scp.couriers.parcel import Parcel, explain
from mmga.scp.folders import DataFolder
from mmga.scp.lane import Lane
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportState
from mmga.scp.status import IS_OLD

_PENDING = select(DeliveryRow).filter_by(state=DeliveryState.PENDING)
_UNCONFIRMED = "it has not answered storage commitment: it must know the node's address, and be among [[senders]]"
_IS_URGENT = ~IS_OLD & DeliveryRow.error.is_distinct_from(_UNCONFIRMED)
"""Asking again for commitment takes seconds for each report, which the PACS already shows."""


@dataclass(frozen=True)
class _Trip:
    delivery_id: int
    parcel: Parcel
    future: Future[None]


class Outbox:
    def __init__(self, settings: Settings, ledger: Ledger, *, wake: threading.Event) -> None:
        self._settings, self._ledger = settings, ledger
        self._outlets = {} if settings.node.silent else {outlet.name: outlet for outlet in settings.outlets}
        self._couriers = {name: courier_for(outlet, settings) for name, outlet in self._outlets.items()}
        self._lanes = {name: Lane(wake) for name in self._couriers}
        self._trips: dict[str, _Trip] = {}
        self.receipts: deque[Receipt] = deque()
        """The listener's threads append to it. One that a crash loses is asked for again."""
        cause = "silent mode was turned on" if settings.node.silent else "the destination is no longer in the config"
        with ledger.begin() as transaction:
            for delivery in transaction.scalars(_PENDING.where(DeliveryRow.destination.not_in(self._couriers))).all():
                delivery.error = cause
                _expire(transaction, delivery)

    @property
    def is_busy(self) -> bool:
        return bool(self._trips or self.receipts)

    def start(self) -> None:
        for name in self._couriers:
            with self._ledger.attempt() as ledger:
                if trip := self._trips.get(name):
                    if ledger.get_one(DeliveryRow, trip.delivery_id).state is not DeliveryState.PENDING:
                        trip.parcel.cancelled.set()
                    continue
                due = _PENDING.filter_by(destination=name).where(DeliveryRow.due_at <= ledger.now)
                due = due.order_by(DeliveryRow.due_at, DeliveryRow.id).limit(1)
                if first := ledger.scalar(due):
                    self._depart(ledger, ledger.scalar(due.where(_IS_URGENT)) or first)

    def _depart(self, ledger: Transaction, delivery: DeliveryRow) -> None:
        report, name = delivery.report, delivery.destination
        outlet, outlets = self._outlets[name], self._settings.outlets
        edition = retraction.taken_back(delivery, outlet, outlets) if delivery.retracts else report.edition(name)
        if not edition:
            delivery.state = DeliveryState.CANCELLED
            ledger.record("delivery cancelled", report.study, f"{_name(delivery)}: there is nothing to retract")
            studies.settle(ledger, report.study)
            return
        if not (files := self._files(delivery)):
            delivery.error = "the destination now takes none of the report's objects"
            _expire(ledger, delivery)
            return
        folder = DataFolder(self._settings.node.data_dir).study(report.study_id) / str(report.folder)
        parcel = Parcel(
            [folder / file for file in files],
            Path(f"study-{report.study_id}", f"report-{report.id}"),
            edition,
            issued_at=delivery.owed_since if delivery.retracts else report.issued_at or ledger.now,
            retracts=delivery.retracts,
            stored=list(delivery.stored),
            plain_uid=delivery.plain_uid,
        )
        if isinstance(outlet, DimseDestination) and outlet.storage_commitment:
            delivery.commitment_root = delivery.commitment_root or str(generate_uid(None))
            parcel.transaction_uid = commitment.transaction_uid(delivery.commitment_root)
        elif not parcel.lacking:  # The config asks for less than it did.
            _fulfil(ledger, delivery, "all that it now takes")
            return
        if isinstance(outlet, DimseDestination | DicomwebDestination):
            marks.expect_echo(ledger, report.study, self._settings.backfill)
        delivery.sends += 1
        delivery.receiver = retraction.receiver_of(outlet)
        ledger.commit()  # First, so that after a crash the report counts as one that may have left.
        future = self._lanes[name].submit(partial(self._couriers[name].deliver, parcel))
        self._trips[name] = _Trip(delivery.id, parcel, future)

    def _files(self, delivery: DeliveryRow) -> list[str]:
        return recipients.files_for(delivery.report, self._outlets[delivery.destination])

    def collect(self) -> None:
        for name, trip in list(self._trips.items()):
            if trip.future.done():
                del self._trips[name]
                with self._ledger.attempt() as ledger:
                    self._arrive(ledger, ledger.get_one(DeliveryRow, trip.delivery_id), trip)
                self.receipts.extend(trip.parcel.receipts)
        while self.receipts:
            receipt = self.receipts.popleft()
            with self._ledger.attempt() as ledger:
                self._take_receipt(ledger, receipt)

    def _arrive(self, ledger: Transaction, delivery: DeliveryRow, trip: _Trip) -> None:
        parcel, error = trip.parcel, trip.future.exception()
        progressed = len(parcel.stored) > len(delivery.stored)
        delivery.sends -= not parcel.has_left
        delivery.stored, delivery.plain_uid = list(parcel.stored), parcel.plain_uid
        delivery.error = explain(error) if error else None
        count = f"{len(parcel.paths) - len(parcel.lacking)} of {len(parcel.paths)} objects"
        if not (parcel.lacking or parcel.transaction_uid):
            _fulfil(ledger, delivery, count)
            return
        if progressed:
            action = "stored" if parcel.transaction_uid else "delivered"
            ledger.record(action, delivery.report.study, f"{_name(delivery)}: {count}")
        if delivery.state is DeliveryState.PENDING and error:
            self._retry(ledger, delivery)
        elif delivery.state is DeliveryState.PENDING:
            delivery.error = _UNCONFIRMED
            self._put_off(ledger, delivery, self._settings.timing.commitment_wait_s)

    def _take_receipt(self, ledger: Transaction, receipt: Receipt) -> None:
        """What was not committed is stored again."""
        delivery = ledger.scalar(select(DeliveryRow).filter_by(commitment_root=receipt.root))
        if not delivery or delivery.destination not in self._outlets:
            logs.warning("storage commitment result for no known request")
        elif (trip := self._trips.get(delivery.destination)) and trip.delivery_id == delivery.id:
            trip.parcel.receipts.append(receipt)
            trip.parcel.answered.set()
        elif delivery.state in (DeliveryState.PENDING, DeliveryState.EXPIRED):
            files = self._files(delivery)
            delivery.stored = [file for file in files if _uid_sent(delivery, file) in receipt.committed]
            if delivery.stored == files:
                _fulfil(ledger, delivery, f"{len(files)} of {len(files)} objects, committed")
            elif delivery.state is DeliveryState.PENDING:
                reasons = "".join(f", reason 0x{reason:04X}" for reason in receipt.reasons[:3])
                delivery.error = f"it committed to {len(delivery.stored)} of {len(files)} objects{reasons}"
                self._retry(ledger, delivery)

    def _retry(self, ledger: Transaction, delivery: DeliveryRow) -> None:
        delivery.failures += 1
        logs.warning("delivery failed", study=delivery.report.study_id, to=delivery.destination, reason=delivery.error)
        self._put_off(ledger, delivery, policy.back_off_s(delivery.failures))

    def _put_off(self, ledger: Transaction, delivery: DeliveryRow, seconds: float) -> None:
        delivery.due_at = ledger.now + seconds
        if policy.is_expired(self._settings.timing, owed_s=ledger.now - delivery.owed_since):
            _expire(ledger, delivery)

    def close(self) -> None:
        for name, courier in self._couriers.items():
            courier.close()
            self._lanes[name].close()


def _uid_sent(delivery: DeliveryRow, file: str) -> str:
    return (delivery.plain_uid if delivery.report.kinds[file] == "sr" else None) or Path(file).stem


def _name(delivery: DeliveryRow) -> str:
    return f"{'retraction of ' * bool(delivery.retracts)}report {delivery.report_id} to {delivery.destination}"


def _fulfil(ledger: Transaction, delivery: DeliveryRow, detail: str) -> None:
    delivery.state, delivery.error = DeliveryState.DELIVERED, None
    ledger.record("delivered", delivery.report.study, f"{_name(delivery)}: {detail}")
    if not delivery.retracts and delivery.report.state is not ReportState.MISFILED:
        retraction.yield_to(ledger, delivery)
    studies.settle(ledger, delivery.report.study)


def _expire(ledger: Transaction, delivery: DeliveryRow) -> None:
    delivery.state = DeliveryState.EXPIRED
    ledger.record("delivery given up", delivery.report.study, f"{_name(delivery)}: {delivery.error}")
    studies.settle(ledger, delivery.report.study)
