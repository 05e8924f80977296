"""The counts that triggers keep, on both databases."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, select, update

from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, StudyRow, StudyState
from mmga.scp.operations.status import status_in
from mmga.scp.storage.data_dir import DataFolder
from support.console import fill


@pytest.mark.parametrize(("before", "after"), [("SQLite",) * 2, ("PostgreSQL",) * 2, ("SQLite", "PostgreSQL")])
def test_the_counts_stay_right_through_any_change_and_a_move(idle_rig, request, before, after):
    clusters = {"SQLite": {}}
    rng = random.Random(0)
    if after == "PostgreSQL":
        clusters[after] = {"database_url": request.getfixturevalue("postgres").new_database()}
    DataFolder(idle_rig.data_dir).prepare()

    def churn(ledger):
        fill(SimpleNamespace(writing=ledger, points=SimpleNamespace(bundle=SimpleNamespace(hash="0"))), 20)
        with ledger.begin() as transaction:
            for _ in range(20):
                some = rng.sample(range(1, 40), 3)
                for row, values in (
                    (StudyRow, {"state": rng.choice([*StudyState])}),
                    (DeliveryRow, {"state": rng.choice([*DeliveryState])}),
                    (DeliveryRow, {"destination": rng.choice(["pacs", "ris"])}),
                ):
                    transaction.execute(update(row).where(row.id.in_(some)).values(values))
            transaction.execute(delete(DeliveryRow).where(DeliveryRow.id.in_(some)))

    def counted(ledger):
        with ledger.begin() as transaction:
            rows = transaction.execute(select(DeliveryRow.destination, DeliveryRow.state)).all()
            deliveries = {name: Counter(state for to, state in rows if to == name) for name, _ in rows}
            return Counter(transaction.scalars(select(StudyRow.state))), deliveries

    def told(ledger):
        with ledger.begin() as transaction:
            status = status_in(transaction, idle_rig.settings)
        return status.studies, status.deliveries

    with ledger_of(idle_rig.configure(cluster=clusters[before])) as ledger:
        churn(ledger)
        held = counted(ledger)
    with ledger_of(idle_rig.configure(cluster=clusters[after]), moving=True) as ledger:
        assert told(ledger) == counted(ledger) == held
        churn(ledger)
        assert told(ledger) == counted(ledger) != held


def test_writers_that_count_in_opposite_orders_neither_deadlock_nor_miscount(idle_rig, postgres):
    """Each holds the tallies of two states until it commits, so they rely on going one at a time."""
    settings = idle_rig.configure(cluster={"database_url": postgres.new_database()})

    def swing(number):
        with ledger_of(settings) as ledger:
            for turn in range(number, number + 20):
                state = (StudyState.WAITING, StudyState.ANALYSED)[turn % 2]
                with ledger.begin() as transaction:
                    transaction.execute(update(StudyRow).filter_by(id=number).values(state=state))

    with ledger_of(settings) as ledger, ThreadPoolExecutor(4) as pool:
        fill(SimpleNamespace(writing=ledger, points=SimpleNamespace(bundle=SimpleNamespace(hash="0"))), 4)
        list(pool.map(swing, range(1, 5)))
    assert idle_rig.status().studies == {"analysed": 2, "waiting": 2}
