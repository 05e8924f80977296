"""A backfill from start to end: check that it can run, list the studies, and work through them."""

import fcntl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.conf.destinations import Destination
from mmga.conf.settings import Settings
from mmga.scp.backfill import csv_report
from mmga.scp.backfill.scheduler import BackfillScheduler, BackfillSummary, Watcher
from mmga.scp.backfill.source import choose_source, open_source
from mmga.scp.backfill.study_query import Selection, list_studies
from mmga.scp.backfill.study_retrieval import BackfillContext
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.node_state import Clock, is_silent
from mmga.scp.storage.data_dir import DataFolder


def choose_destinations(settings: Settings, *, send: bool, send_to: Sequence[str]) -> list[Destination]:
    """The destinations for a backfill's reports. Raises :class:`MmgaError` for an unknown name.

    ``send`` means only the archive itself, which is never a worklist. Any other destination must be in ``send_to``.
    """
    known = {destination.name: destination for destination in settings.effective_destinations}
    unknown = [name for name in send_to if name not in known]
    if unknown:
        raise MmgaError(f"there is no destination {unknown[0]!r}: there are {', '.join(known)}")
    names = set(send_to)
    if send:
        names.add(choose_source(settings).name)
    return [known[name] for name in sorted(names)]


def run_backfill(
    settings: Settings,
    selection: Selection,
    *,
    csv: Path,
    watcher: Watcher,
    destinations: Sequence[Destination] = (),
    clock: Clock = time.time,
    sleep: Callable[[float], None] = time.sleep,
) -> BackfillSummary:
    """Work until every selected study has its row in ``csv``, and give the counts. To resume, call it again.

    Reports go only to ``destinations``. Raises :class:`MmgaError` if no node runs, another backfill does, the archive
    refuses the listing, or many studies fail in a row.
    """
    folder = DataFolder(settings.node.data_dir)
    with ExitStack() as stack:
        source, archive = stack.enter_context(open_source(settings, waiting=watcher.waiting, sleep=sleep))
        if not (folder.has_ledger() and folder.is_locked()):
            raise MmgaError(f"no node is running on data_dir {folder.root}: start `mmga serve` with the same config")
        stack.enter_context(_backfill_lock(folder))
        csv_report.FINDINGS.refuse_to_overwrite(csv)
        writer = stack.enter_context(ledger_of(settings, clock=clock, writing=True))
        reader = stack.enter_context(ledger_of(settings, clock=clock, writing=False))
        with reader.begin() as tx:
            if destinations and is_silent(tx, settings):
                raise MmgaError("silent mode is on, so nothing is sent: leave out --send, or go live first")
        context = BackfillContext(settings, source, archive, writer, destinations, local_user())
        scheduler = BackfillScheduler(context, reader, watcher, sleep)
        listing = list_studies(archive, selection, before_query=scheduler.before_listing)
        watcher.listed(listing, archive.method)
        write_row = stack.enter_context(csv_report.FINDINGS.open(csv))
        return scheduler.work(listing, write_row)


@contextmanager
def _backfill_lock(folder: DataFolder) -> Iterator[None]:
    with (folder.root / "lock-backfill").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MmgaError(f"another backfill is using data_dir {folder.root}") from None
        yield
