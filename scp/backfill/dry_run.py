"""A dry run: what a backfill would do. It asks the archive, retrieves nothing and writes nothing."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from mmga.conf.settings import Settings
from mmga.scp.backfill.archive import Archive
from mmga.scp.backfill.run import Watcher, consulting
from mmga.scp.backfill.series_selection import plan
from mmga.scp.backfill.study_query import Selection, StudyMatch, list_studies
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.database import Ledger
from mmga.scp.ledger.tables import BackfillClaimState
from mmga.scp.net.errors import PeerError
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims

PLANS_SHOWN = 20
"""Each takes a query for every series, which a whole archive should be spared."""


def preview(settings: Settings, selection: Selection, *, watcher: Watcher) -> Iterator[tuple[StudyMatch, str]]:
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
            if (
                not fate
                and archive.method == "C-MOVE"
                and backfill_claims.is_recent(settings.backfill, found.day, now=now)
            ):
                fate = "too recent for C-MOVE"
            wanted += not fate
            yield found, fate or (_first_series(archive, found) if wanted <= PLANS_SHOWN else "to fetch")


def _known_fate(ledger: Ledger, found: StudyMatch) -> str | None:
    with ledger.begin() as transaction:
        if backfill_claims.is_taken_live(backfill_claims.studies_of(transaction, found.uid)):
            return "seen live"
        mark = backfill_claims.find(transaction, found.uid)
        return "done before" if mark and mark.state is BackfillClaimState.DONE else None


def _first_series(archive: Archive, found: StudyMatch) -> str:
    try:
        series = plan(archive, found).series
    except PeerError as error:
        return f"would fail: {error}"
    if not series:
        return "no axial CT series"
    first, spare = series[0], len(series) - 1
    size = f" ({first.count} images)" if first.count else ""
    return f"to fetch: series {first.description or first.uid!r}{size}" + f", and {spare} more if needed" * bool(spare)
