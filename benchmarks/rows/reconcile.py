"""Rounds of reconcile with a PACS whose recent studies the node all has."""

import threading
from collections.abc import Iterator
from datetime import datetime, timedelta

from bench import Bench, timed
from pydicom import Dataset
from sqlalchemy import func, select, update
from table import Comparison, tenfold

from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger
from mmga.scp.ledger.reconcile_tables import ListedStudyRow, ReconcileStateRow
from mmga.scp.ledger.tables import SeriesRow
from mmga.scp.reconcile.one_round import Round
from mmga.scp.reconcile.source import open_reconcile_source
from support.backfill import dimse, run_archive
from support.console import fill, open_console
from support.node_toy import scan
from support.peers import Orthanc, free_port


def measure(bench: Bench) -> Iterator[Comparison]:
    first, later = {}, {}
    for count in (bench.count(100, smoke=10), bench.count(1000, smoke=20)):
        with run_archive(bench.new_folder(), node_port=free_port()) as pacs:
            _store(pacs, count)
            node = {"data_dir": bench.new_folder()}
            settings = Settings(node=node, destinations=[dimse(pacs)], reconcile={"source": "archive"})
            with open_console(settings) as console:
                fill(console.site, count)
                ledger = console.site.writing
                with ledger.begin() as tx:
                    tx.execute(update(SeriesRow).values(purged_count=1))
                    tx.add(ReconcileStateRow(source="archive", days=settings.reconcile.days))
                first[count] = [timed(_round, settings, ledger, count)]
                later[count] = [timed(_round, settings, ledger, count) for _ in range(bench.count(2))]
    yield tenfold("Reconcile, the round that first sees each study", "studies", first)
    yield tenfold("Reconcile, each later round", "studies", later)


def _store(pacs: Orthanc, count: int) -> None:
    """The ledger's studies, over the last two days, each with one tiny image."""

    def images() -> Iterator[Dataset]:
        image = scan(StudyDescription="CT Lumbar Spine")[0]
        for number in range(1, count + 1):
            made = datetime.now() - timedelta(days=2 * number / count)
            uid = f"2.25.{number}"
            image.update({"StudyInstanceUID": uid, "SeriesInstanceUID": f"{uid}.1", "SOPInstanceUID": f"{uid}.1.1"})
            image.update({"StudyDate": f"{made:%Y%m%d}", "StudyTime": f"{made:%H%M%S}", "PatientID": f"P{number}"})
            yield image

    pacs.store(images())


def _round(settings: Settings, ledger: Ledger, count: int) -> None:
    with open_reconcile_source(settings) as archive:
        assert Round(settings, ledger, archive, stop=threading.Event(), wake=threading.Event()).run() is None
    with ledger.begin() as tx:
        assert tx.scalar(select(func.count(ListedStudyRow.settled_as))) == count
