"""A dry run: what a backfill would do. It asks the archive, retrieves nothing and writes nothing."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from mmga.common.plural import counted
from mmga.conf.settings import Settings
from mmga.scp.backfill.archive import Archive
from mmga.scp.backfill.scheduler import Watcher
from mmga.scp.backfill.series_selection import plan
from mmga.scp.backfill.source import open_source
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
    """Yield each study, and what a backfill would do with it. Raises :class:`MmgaError` if the listing fails."""
    with ExitStack() as stack:
        _, archive = stack.enter_context(open_source(settings, waiting=watcher.waiting))
        has_ledger = DataFolder(settings.node.data_dir).has_ledger()
        ledger = stack.enter_context(ledger_of(settings, writing=False)) if has_ledger else None
        listing = list_studies(archive, selection, before_query=watcher.listing)
        watcher.listed(listing, archive.method)
        now = time.time()
        to_fetch = 0
        for found in listing.studies:
            known = _why_not_needed(ledger, found) if ledger else None
            if known:
                yield found, known
            elif archive.method == "C-MOVE" and backfill_claims.is_recent(settings.backfill, found.day, now=now):
                yield found, "too recent for C-MOVE"
            else:
                to_fetch += 1
                yield found, _first_series(archive, found) if to_fetch <= PLANS_SHOWN else "to fetch"


def _why_not_needed(ledger: Ledger, found: StudyMatch) -> str | None:
    with ledger.begin() as tx:
        if backfill_claims.is_taken_live(backfill_claims.studies_of(tx, found.uid)):
            return "seen live"
        claim = backfill_claims.find(tx, found.uid)
        return "done before" if claim and claim.state is BackfillClaimState.DONE else None


def _first_series(archive: Archive, found: StudyMatch) -> str:
    try:
        series = plan(archive, found).series
    except PeerError as error:
        return f"would fail: {error}"
    if not series:
        return "no axial CT series"
    first, *spare = series
    size = f" ({counted(first.count, 'image')})" if first.count else ""
    more = f", and {len(spare)} more if needed" if spare else ""
    return f"to fetch: series {first.description or first.uid!r}{size}{more}"
