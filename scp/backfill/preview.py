"""A dry run: what a backfill would do. It asks the archive, retrieves nothing and writes nothing."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from mmga.conf.settings import Settings
from mmga.scp.backfill import marks
from mmga.scp.backfill.archive import Archive
from mmga.scp.backfill.choice import plan
from mmga.scp.backfill.listing import Found, Selection, list_studies
from mmga.scp.backfill.run import Watcher, consulting
from mmga.scp.couriers.parcel import DeliveryError
from mmga.scp.folders import DataFolder
from mmga.scp.ledger.database import Ledger, ledger_of
from mmga.scp.ledger.tables import MarkState

PLANS_SHOWN = 20
"""Each takes a query for every series, which a whole archive should be spared."""


def preview(settings: Settings, selection: Selection, *, watcher: Watcher) -> Iterator[tuple[Found, str]]:
    """Each study, and what would become of it."""
    with ExitStack() as stack:
        _, archive = stack.enter_context(consulting(settings))
        has_ledger = DataFolder(settings.node.data_dir).has_ledger()
        ledger = stack.enter_context(ledger_of(settings, writing=False)) if has_ledger else None
        listing = list_studies(archive, selection, before_query=watcher.listing)
        watcher.listed(listing, archive.method)
        wanted, now = 0, time.time()
        for found in listing.studies:
            fate = _known_fate(ledger, found) if ledger else None
            if not fate and archive.method == "C-MOVE" and marks.is_recent(settings.backfill, found.day, now=now):
                fate = "too recent for C-MOVE"
            wanted += not fate
            yield found, fate or (_first_series(archive, found) if wanted <= PLANS_SHOWN else "to fetch")


def _known_fate(ledger: Ledger, found: Found) -> str | None:
    with ledger.begin() as transaction:
        if marks.is_taken_live(marks.studies_of(transaction, found.uid)):
            return "seen live"
        mark = marks.find(transaction, found.uid)
        return "done before" if mark and mark.state is MarkState.DONE else None


def _first_series(archive: Archive, found: Found) -> str:
    try:
        series = plan(archive, found).series
    except DeliveryError as error:
        return f"would fail: {error}"
    if not series:
        return "no axial CT series"
    first, spare = series[0], len(series) - 1
    size = f" ({first.count} images)" if first.count else ""
    return f"to fetch: series {first.description or first.uid!r}{size}" + f", and {spare} more if needed" * bool(spare)
