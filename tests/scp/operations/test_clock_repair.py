"""A clock that was ahead, and is put back."""

import pytest
from sqlalchemy import Double, false, func, select

from mmga.common.roles import Role
from mmga.conf.backfill import Backfill
from mmga.scp.backfill.rate_limit import RateLimit
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.console_tables import CredentialRow, PassKind, UserRow
from mmga.scp.ledger.tables import DeliveryRow, Row, StudyRow
from mmga.scp.operations.actions import analyse_again
from mmga.scp.workflow import backfill_claims
from support.node_toy import scan

YEAR_S = 365 * 86400
HISTORY = {"at", "first_arrival_at", "finished_at", "issued_at", "purged_at", "set_at", "ended_at", "created_at"}
"""Columns that say when something happened, and from which no wait is counted."""


def ahead(rig):
    """The time columns that hold a value more than an hour from now."""
    times = [
        column
        for table in Row.metadata.tables.values()
        for column in table.columns
        if isinstance(column.type, Double) and column.name.endswith(("_at", "_since")) and column.name not in HISTORY
    ]
    finished = {"quiet_since": StudyRow.state == "reported", "deliveries": DeliveryRow.state == "delivered"}
    found = {}
    with open_transaction(rig.settings) as tx:
        for column in times:
            is_history = finished.get(column.name, finished.get(column.table.name, false()))
            found[str(column)] = (tx.scalar(select(func.max(column)).where(~is_history)) or 0) > rig.now + 3600
    return found


@pytest.mark.parametrize("restarts", [False, True])
def test_no_stored_time_waits_for_the_wrong_date(rig, pacs, restarts):
    rig.now += YEAR_S
    rig.send(scan(1), then_s=1)
    pacs.stop()
    rig.send(scan(2), then_s=1)
    rig.send(scan(3)[:4])
    with open_transaction(rig.settings, clock=rig.clock, writing=True) as tx:
        backfill_claims.place(tx, "1.2.3", senders=[], send_to=[], actor="test")
        user = UserRow(name="admin", role=Role.ADMIN, created_at=tx.now)
        tx.add(CredentialRow(user=user, kind=PassKind.SESSION, digest="0", created_at=tx.now, expires_at=tx.now + 900))
    rig.now -= YEAR_S
    assert sum(ahead(rig).values()) >= 9
    assert rig.status().problems
    pacs.start()
    if restarts:
        rig.start()
    rig.advance(0)
    assert [name for name, is_ahead in ahead(rig).items() if is_ahead] == []
    assert len(pacs.reports) == 2
    analyse_again(rig.settings, study_id=1, clock=rig.clock)
    rig.advance(60)
    assert rig.status().studies == {"reported": 3}
    assert (len(pacs.reports), rig.status().problems) == (3, ())
    rig.advance(4 * 86400)
    assert rig.images() == []


def test_the_alert_to_a_stray_part_does_not_wait_for_the_wrong_date(rig):
    rig.now += YEAR_S
    rig.send(scan(), then_s=1)
    rig.send(scan(AccessionNumber="A2")[:1])
    rig.advance(-YEAR_S)
    rig.advance(60)
    assert "changed nothing" in rig.status().problems[0]


def test_a_backfill_does_not_wait_for_the_wrong_date():
    limit = RateLimit(Backfill(studies_per_hour=1))
    limit.note_start(YEAR_S)
    limit.note_unreachable(YEAR_S, at_least_s=30)
    assert (limit.may_start(YEAR_S + 29), limit.may_ask(YEAR_S + 29)) == (False, False)
    assert (limit.may_start(0), limit.may_ask(0)) == (True, True)
