"""A backfill from end to end. It keeps a few studies in flight, and asks the archive for one thing at a time."""

import fcntl
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Protocol

from sqlalchemy import select

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.conf.destinations import Destination, DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.backfill import csv_report, results
from mmga.scp.backfill.archive import Archive, ArchiveDestination, choose_source
from mmga.scp.backfill.rate_limit import Pace, is_within
from mmga.scp.backfill.study_query import Listing, Selection, StudyMatch, list_studies
from mmga.scp.backfill.study_retrieval import BackfillContext, Phase, StudyRetrieval
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.node_state import Clock, is_silent
from mmga.scp.ledger.tables import OPEN, PENDING_STATES, BackfillClaimState, StudyRow
from mmga.scp.net.errors import PeerError, PeerUnreachableError
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims
from mmga.scp.workflow.retention import is_short_of_room

FAILURES_IN_A_ROW = 10
_POLL_S, _PAUSE_S = 0.25, 1.0
_IDLE_POLLS = 8
"""After these it hangs up on the archive, and polls less often."""
_LIVE_FIRST_S = 10
"""So long at most does it wait for a live study: one that takes longer is held up by something else."""


class Watcher(Protocol):
    """Shows a person how it goes."""

    def listing(self, share: float, found: int) -> None: ...

    def listed(self, listing: Listing, method: str) -> None: ...

    def advanced(self, done: int) -> None: ...

    def waiting(self, cause: str | None) -> None: ...


@dataclass
class BackfillSummary:
    outcomes: Counter[str] = field(default_factory=Counter)
    flagged: int = 0
    sent: int = 0


def choose_destinations(settings: Settings, *, send: bool, send_to: Sequence[str]) -> list[Destination]:
    """``send`` means the archive itself, which is never a worklist. Any other destination must be named."""
    known = {destination.name: destination for destination in settings.effective_destinations}
    if unknown := [name for name in send_to if name not in known]:
        raise MmgaError(f"there is no destination {unknown[0]!r}: there are {', '.join(known)}")
    return [known[name] for name in sorted({*send_to, *[choose_source(settings).name] * send})]


@contextmanager
def consulting(settings: Settings) -> Iterator[tuple[ArchiveDestination, Archive]]:
    logs.silence_libraries()
    source = choose_source(settings)
    archive = open_archive(source, settings)
    try:
        yield source, archive
    except PeerError as error:
        raise MmgaError(f"{source.name}: {error}") from None
    finally:
        archive.rest()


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
    """Until every study has its row. To resume, call it again with the same selection."""
    folder = DataFolder(settings.node.data_dir)
    with ExitStack() as stack:
        source, archive = stack.enter_context(consulting(settings))
        if not (folder.has_ledger() and folder.is_locked()):
            raise MmgaError(f"no node is running on data_dir {folder.root}: start `mmga serve` with the same config")
        stack.enter_context(_alone(folder))
        csv_report.refuse_to_overwrite(csv)
        writer, reader = (stack.enter_context(ledger_of(settings, clock=clock, writing=each)) for each in (True, False))
        with reader.begin() as tx:
            if destinations and is_silent(tx, settings):
                raise MmgaError("silent mode is on, so nothing is sent: leave out --send, or go live first")
        run = _Run(
            BackfillContext(settings, source, archive, writer, destinations, local_user()), reader, watcher, sleep
        )
        listing = list_studies(archive, selection, before_query=run.before_listing)
        watcher.listed(listing, archive.method)
        return run.work(listing, stack.enter_context(csv_report.open_sheet(csv)))


@contextmanager
def _alone(folder: DataFolder) -> Iterator[None]:
    with (folder.root / "lock-backfill").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MmgaError(f"another backfill is using data_dir {folder.root}") from None
        yield


class _Run:
    """It polls through ``reader``, which holds up no writer."""

    def __init__(
        self, means: BackfillContext, reader: Ledger, watcher: Watcher, sleep: Callable[[float], None]
    ) -> None:
        self._means, self._settings, self._reader = means, means.settings, reader
        self._watcher, self._sleep, self._clock = watcher, sleep, reader.clock
        self._pace = Pace(self._settings.backfill)
        self._queue: deque[StudyMatch] = deque()
        self._flight: list[StudyRetrieval] = []
        self._failed_before: set[str] = set()
        self._summary = BackfillSummary()
        self._write: Callable[[csv_report.CsvRow], None] = lambda row: None
        self._done = self._streak = 0
        self._archive_trouble: str | None = None
        self._destination_trouble: str | None = None

    def before_listing(self, share: float, found: int) -> None:
        while cause := self._after_hours():
            self._pause(cause)
        self._watcher.waiting(None)
        self._watcher.listing(share, found)

    def work(self, listing: Listing, write: Callable[[csv_report.CsvRow], None]) -> BackfillSummary:
        self._write = write
        self._sort(listing.studies)
        idle = 0
        while self._queue or self._flight:
            may_ask = self._pace.may_ask(self._clock()) and not self._is_live_under_way()
            has_moved = not (may_ask and self._to_fetch()) and self._follow()
            if not DataFolder(self._settings.node.data_dir).is_locked():
                self._pause("the node has stopped")
            elif (may_ask and self._fetch()) or has_moved:
                self._watcher.waiting(self._hindrance())
                idle = 0
            elif (cause := self._hindrance()) or idle >= _IDLE_POLLS:
                self._pause(cause)
            else:
                self._sleep(_POLL_S)
                idle += 1
        return self._summary

    def _sort(self, listed: Sequence[StudyMatch]) -> None:
        """What is settled gets its row. What was cut short comes first, and what failed before comes last."""
        cut_short, failed = [], []
        for found in listed:
            with self._reader.begin() as tx:
                mark, held = backfill_claims.find(tx, found.uid), backfill_claims.studies_of(tx, found.uid)
                state = mark.state if mark else None
                is_finished = state is BackfillClaimState.DONE and not any(
                    results.unsent(held, self._means.destinations)
                )
                if backfill_claims.is_taken_live(held) or (is_finished and not results.busy(tx, [found.uid])):
                    self._finish(results.rows(tx, found, self._means.destinations))
                elif state in OPEN:
                    cut_short.append(found)
                elif state is BackfillClaimState.FAILED:
                    failed.append(found)
                else:
                    self._queue.append(found)
        self._queue = deque([*cut_short, *self._queue, *failed])
        self._failed_before = {found.uid for found in failed}

    def _follow(self) -> bool:
        """Move on each study that the node is done with."""
        waiting = [passage for passage in self._flight if passage.phase is not Phase.FETCH]
        with self._reader.begin() as tx:
            busy = results.busy(tx, [passage.found.uid for passage in waiting])
            ready = [
                passage
                for passage in waiting
                if (passage.is_filed(tx) if passage.phase is Phase.FILING else passage.found.uid not in busy)
            ]
            for passage in [passage for passage in ready if passage.phase is Phase.REPORT]:
                self._land(tx, passage)
        self._destination_trouble = next(
            (f"reports are not reaching {error}" for error in busy.values() if error), None
        )
        for passage in ready:
            if passage.phase is Phase.FILING:
                passage.analyse()
            elif passage.phase is Phase.ANALYSIS:
                passage.decide()
        return bool(ready)

    def _land(self, tx: Transaction, passage: StudyRetrieval) -> None:
        self._flight.remove(passage)
        self._finish(rows := results.rows(tx, passage.found, self._means.destinations))
        if rows[0]["outcome"] == "analysed":
            self._streak = 0
        self._streak += rows[0]["outcome"] == "failed" and passage.found.uid not in self._failed_before
        if self._streak >= FAILURES_IN_A_ROW and self._queue:
            raise MmgaError(f"stopped after {self._streak} failed studies in a row. The last: {rows[0]['reason']}")

    def _finish(self, rows: Sequence[csv_report.CsvRow]) -> None:
        for row in rows:
            self._write(row)
            self._summary.outcomes[row["outcome"]] += 1
            self._summary.flagged += row.get("verdict") == "flagged"
            self._summary.sent += bool(row.get("sent_to")) and row["outcome"] != "live"
        self._done += 1
        self._watcher.advanced(self._done)

    def _is_live_under_way(self) -> bool:
        """A retrieval would compete with it for the cores and the disk, and by C-MOVE for the listener."""
        with self._reader.begin() as tx:
            owed = select(StudyRow.id).where(StudyRow.state.in_(PENDING_STATES), ~StudyRow.backfill)
            return tx.scalar(owed.where(StudyRow.owed_since > tx.now - _LIVE_FIRST_S).limit(1)) is not None

    def _to_fetch(self) -> StudyRetrieval | None:
        return next((passage for passage in self._flight if passage.phase is Phase.FETCH), None)

    def _fetch(self) -> bool:
        """A study that was begun goes before a new one, and is finished whatever the hour."""
        if not (passage := self._to_fetch()):
            return self._start()
        try:
            passage.fetch()
        except PeerUnreachableError as error:
            self._pace.note_silence(self._clock())
            self._archive_trouble = f"{self._means.source.name} is out of reach: {error}"
        else:
            self._pace.note_answer()
            self._archive_trouble = None
        return True

    def _start(self) -> bool:
        means, now = self._means, self._clock()
        has_place = len(self._flight) < self._settings.backfill.in_flight and self._pace.may_start(now)
        if not (self._queue and has_place) or self._after_hours() or self._want_of_room():
            return False
        found = self._queue.popleft()
        recent = backfill_claims.is_recent(self._settings.backfill, found.day, now=now)
        with means.ledger.begin() as tx:
            mark = backfill_claims.find(tx, found.uid)
            is_done = (
                mark
                and mark.state is BackfillClaimState.DONE
                and results.send_kept(tx, mark, means.destinations, actor=means.actor)
            )
        if is_done:
            self._flight.append(StudyRetrieval(found, means, is_recent=recent, phase=Phase.REPORT))
        elif recent and means.archive.method == "C-MOVE":
            reason = "it is too recent: by C-MOVE its images could not be told from live ones"
            self._finish([csv_report.bare_row(found, "skipped", reason)])
            return True
        else:
            self._flight.append(StudyRetrieval(found, means, is_recent=recent))
        self._pace.note_start(now)
        return True

    def _hindrance(self) -> str | None:
        if not self._queue:
            return self._archive_trouble or self._destination_trouble
        return self._archive_trouble or self._destination_trouble or self._after_hours() or self._want_of_room()

    def _after_hours(self) -> str | None:
        hours = self._settings.backfill.hours
        return None if is_within(hours, datetime.fromtimestamp(self._clock())) else f"it works only {hours}"

    def _want_of_room(self) -> str | None:
        needed_mb = self._settings.limits.min_free_mb + self._settings.backfill.reserve_mb
        return f"the disk has under {needed_mb:.0f} MB free" if is_short_of_room(self._settings) else None

    def _pause(self, cause: str | None) -> None:
        self._watcher.waiting(cause)
        self._means.archive.rest()
        self._sleep(_PAUSE_S)


def open_archive(source: ArchiveDestination, settings: Settings) -> Archive:
    if isinstance(source, DimseDestination):
        from mmga.scp.backfill.query_retrieve_scu import DimseArchive

        return DimseArchive(source, settings)

    from mmga.scp.backfill.qido_wado import DicomwebArchive

    if settings.backfill.retrieve == "move":
        raise MmgaError(f'retrieve = "move" needs a DIMSE source, and {source.name} is DICOMweb')
    return DicomwebArchive(source, settings)
