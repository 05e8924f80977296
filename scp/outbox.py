"""Deliveries, with back-off. Each destination has one under way at most, which orders them, and waits for no other."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.scp import logs, policy, studies
from mmga.scp.couriers import Parcel, courier_for, explain
from mmga.scp.folders import DataFolder
from mmga.scp.lane import Lane
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState

_PENDING = select(DeliveryRow).filter_by(state=DeliveryState.PENDING)


@dataclass(frozen=True)
class _Trip:
    delivery_id: int
    parcel: Parcel
    future: Future[None]


class Outbox:
    def __init__(self, settings: Settings, ledger: Ledger, *, wake: threading.Event) -> None:
        self._settings, self._ledger = settings, ledger
        self._couriers = {outlet.name: courier_for(outlet, settings) for outlet in settings.outlets}
        self._lanes = {name: Lane(wake) for name in self._couriers}
        self._trips: dict[str, _Trip] = {}
        with ledger.begin() as transaction:
            for delivery in transaction.scalars(_PENDING.where(DeliveryRow.destination.not_in(self._couriers))).all():
                delivery.error = "the destination is no longer in the config"
                _expire(transaction, delivery)

    @property
    def is_busy(self) -> bool:
        return bool(self._trips)

    def start(self) -> None:
        for name in self._couriers:
            with self._ledger.attempt() as ledger:
                if trip := self._trips.get(name):
                    if ledger.get_one(DeliveryRow, trip.delivery_id).state is not DeliveryState.PENDING:
                        trip.parcel.cancelled.set()
                    continue
                due = _PENDING.filter_by(destination=name).where(DeliveryRow.due_at <= ledger.now)
                if delivery := ledger.scalar(due.order_by(DeliveryRow.due_at).limit(1)):
                    self._depart(ledger, delivery)

    def _depart(self, ledger: Transaction, delivery: DeliveryRow) -> None:
        report = delivery.report
        folder = DataFolder(self._settings.node.data_dir).study(report.study_id) / str(report.folder)
        paths = [folder / name for name in report.files if name not in delivery.stored]
        parcel = Parcel(paths, Path(f"study-{report.study_id}", f"report-{report.id}"))
        delivery.sends += 1
        ledger.commit()  # First, so that after a crash the report counts as one that may have left.
        name = delivery.destination
        future = self._lanes[name].submit(partial(self._couriers[name].deliver, parcel))
        self._trips[name] = _Trip(delivery.id, parcel, future)

    def collect(self) -> None:
        for name, trip in list(self._trips.items()):
            if trip.future.done():
                del self._trips[name]
                with self._ledger.attempt() as ledger:
                    self._arrive(ledger, ledger.get_one(DeliveryRow, trip.delivery_id), trip)

    def _arrive(self, ledger: Transaction, delivery: DeliveryRow, trip: _Trip) -> None:
        report, error = delivery.report, trip.future.exception()
        delivery.sends -= not trip.parcel.has_left
        delivery.stored = delivery.stored + trip.parcel.stored
        delivery.error = explain(error) if error else None
        if trip.parcel.stored:
            count = f"{len(delivery.stored)} of {len(report.files)} objects"
            ledger.record("delivered", report.study, f"report {report.id} to {delivery.destination}: {count}")
        if len(delivery.stored) == len(report.files):
            delivery.state = DeliveryState.DELIVERED
            studies.settle(ledger, report.study)
        elif delivery.state is DeliveryState.PENDING:
            delivery.failures += 1
            delivery.due_at = ledger.now + policy.back_off_s(delivery.failures)
            logs.warning("delivery failed", study=report.study_id, to=delivery.destination, reason=delivery.error)
            if policy.is_expired(self._settings.timing, owed_s=ledger.now - delivery.owed_since):
                _expire(ledger, delivery)

    def close(self) -> None:
        for name, courier in self._couriers.items():
            courier.close()
            self._lanes[name].close()


def _expire(ledger: Transaction, delivery: DeliveryRow) -> None:
    report = delivery.report
    delivery.state = DeliveryState.EXPIRED
    ledger.record("delivery given up", report.study, f"report {report.id} to {delivery.destination}: {delivery.error}")
    studies.settle(ledger, report.study)
