"""Nothing that a page, a command or the node asks takes longer as the ledger grows, by SQLite's count of its steps."""

from collections import Counter
from contextlib import contextmanager

from sqlalchemy import Engine, event, update

from mmga.admin.console.studies import listing
from mmga.scp.backfill import results
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.operations import actions
from mmga.scp.workflow import backfill_claims, operating_point
from support.console import fill
from support.node_toy import ROOT, scan

MANY = 1500
FILTERS = (
    "",
    "order=newest",
    "verdict=none",
    "verdict=not_flagged",
    "after=0_1500000000.0_1",
    "after=1_1500000000.0_1",
)
SEARCHES = ("", "origin=live", "origin=backfill", "q=nobody", "q=A0000042", "since=2030-01-01")
PATHS = (
    *(f"/api/studies?limit=2&{one}&{other}" for one in FILTERS for other in SEARCHES),
    *("/api/studies?limit=2&q=A", "/studies/42", "/health", "/metrics", "/healthz", "/operating-point"),
    *("/api/labels.csv", "/api/studies.csv?q=A0000042"),
)


@contextmanager
def counting_steps():
    """Gives the most that each statement has taken."""
    most = Counter()

    def watch(connection, cursor, statement, *details):
        steps = 0

        def count():
            nonlocal steps
            steps += 20
            most[statement] = max(most[statement], steps)

        cursor.connection.set_progress_handler(count, 20)

    event.listen(Engine, "before_cursor_execute", watch)
    try:
        yield most
    finally:
        event.remove(Engine, "before_cursor_execute", watch)


def work(console, rig, number):
    """A draft that is dropped, a report, a correction, a purge, a start, and all that people ask."""
    rig.send(scan(number, left=20)[:4], then_s=1)
    rig.send(scan(number, left=20), then_s=1)
    rig.send(scan(number, left=20, PatientID=f"OTHER-{number}"), then_s=1)
    with console.site.writing.begin() as tx:
        backfill_claims.place(tx, f"{ROOT}.{number + 1}", senders=[], send_to=[], actor="test")
        results.busy(tx, [f"{ROOT}.{number}", f"{ROOT}.{number + 1}"])
    client = console.person()
    client.put("/api/studies/42/sides/left/read", json={"analysis_id": 42, "agrees": True}).raise_for_status()
    for path in PATHS:
        client.get(path).raise_for_status()
    rig.status()
    operating_point.current(rig.settings)
    actions.resend(rig.settings, study_uid=f"{ROOT}.{number}", clock=rig.clock)
    actions.acknowledge(rig.settings, clock=rig.clock)
    rig.advance(0)
    rig.advance(4 * 86400)
    rig.start()


def test_no_statement_walks_the_ledger(live, monkeypatch):
    """A walk takes at least three steps for each row. After years of live studies comes a backfill, within an hour."""
    console, rig, _ = live
    monkeypatch.setattr(listing, "_FEW", 20)
    fill(console.site, 120, apart_s=3 * 86400)
    with counting_steps() as few:
        work(console, rig, 1)
    for number, backfill, apart_s in ((3, False, 3 * 86400), (5, True, 1)):
        fill(console.site, MANY, apart_s=apart_s)
        with console.site.writing.begin() as tx:
            tx.execute(update(StudyRow).where(StudyRow.id > MANY + 140).values(backfill=backfill))
        with counting_steps() as many:
            work(console, rig, number)
        assert len(many) > 50
        assert {statement: steps for statement, steps in (many - few).items() if steps > 2 * MANY} == {}
