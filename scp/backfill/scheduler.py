"""What a backfill does next. It keeps a few studies in flight, and asks the archive for one thing at a time."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.scp.backfill import csv_report, results
from mmga.scp.backfill.rate_limit import RateLimit, is_within
from mmga.scp.backfill.study_query import Listing, StudyMatch
from mmga.scp.backfill.study_retrieval import BackfillContext, Phase, StudyRetrieval
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import OPEN_CLAIM_STATES, PENDING_STATES, BackfillClaimState, StudyRow
from mmga.scp.net.errors import PeerUnreachableError
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims
from mmga.scp.workflow.retention import is_short_of_room

FAILURES_IN_A_ROW = 10
_POLL_S = 0.25
_PAUSE_S = 1.0
_IDLE_POLLS = 8
"""After these it releases the archive, and polls less often."""
_LIVE_FIRST_S = 10
"""The longest wait for a live study. One that takes longer is held up by something else."""


class Watcher(Protocol):
    """Shows a person how it goes."""

    def listing(self, share: float, found: int) -> None:
        """This share of the days is listed, with so many studies."""

    def listed(self, listing: Listing, method: str) -> None:
        """The listing is complete, and images will come by ``method``."""

    def advanced(self, done: int) -> None:
        """So many studies have their row."""

    def waiting(self, cause: str | None) -> None:
        """Why nothing moves, or None."""


@dataclass
class BackfillSummary:
    """Counts of the CSV's rows."""

    outcomes: Counter[str] = field(default_factory=Counter)
    flagged: int = 0
    sent: int = 0


class BackfillScheduler:
    """One run of a backfill. It polls through ``reader``, which holds up no writer."""

    def __init__(
        self, context: BackfillContext, reader: Ledger, watcher: Watcher, sleep: Callable[[float], None]
    ) -> None:
        self._context = context
        self._settings = context.settings
        self._reader = reader
        self._watcher = watcher
        self._sleep = sleep
        self._clock = reader.clock
        self._rate_limit = RateLimit(self._settings.backfill)
        self._queue: deque[StudyMatch] = deque()
        self._in_flight: list[StudyRetrieval] = []
        self._live: list[StudyMatch] = []
        """Listed studies that came by the live route. Each gets its row when the node has finished it."""
        self._failed_before: set[str] = set()
        self._summary = BackfillSummary()
        self._write: Callable[[csv_report.CsvRow], None] = lambda row: None
        self._done = 0
        self._failures_in_a_row = 0
        self._archive_error: str | None = None
        self._destination_error: str | None = None

    def before_listing(self, share: float, found: int) -> None:
        """Wait for the working hours, and show the listing's progress."""
        while self._after_hours():
            self._pause(self._after_hours())
        self._watcher.waiting(None)
        self._watcher.listing(share, found)

    def work(self, listing: Listing, write: Callable[[csv_report.CsvRow], None]) -> BackfillSummary:
        """Give each listed study's rows to ``write``. Raises :class:`MmgaError` if many studies fail in a row."""
        self._write = write
        self._fill_queue(listing.studies)
        idle = 0
        while self._queue or self._in_flight:
            may_ask = self._rate_limit.may_ask(self._clock()) and not self._is_live_under_way()
            has_moved = not (may_ask and self._to_fetch()) and self._advance()
            if not DataFolder(self._settings.node.data_dir).is_locked():
                self._pause("the node has stopped")
            elif (may_ask and self._fetch()) or has_moved:
                self._watcher.waiting(self._why_waiting())
                idle = 0
            elif self._why_waiting() or idle >= _IDLE_POLLS:
                self._pause(self._why_waiting())
            else:
                self._sleep(_POLL_S)
                idle += 1
        while self._write_finished_live():
            is_running = DataFolder(self._settings.node.data_dir).is_locked()
            unfinished = f"listed studies that came live, and that the node has not finished: {len(self._live)}"
            self._pause(unfinished if is_running else "the node has stopped")
        return self._summary

    def _write_finished_live(self) -> bool:
        """Returns whether any are left."""
        with self._reader.begin() as tx:
            unfinished = results.live_and_unfinished(tx)
            for found in self._live:
                if found.uid not in unfinished:
                    self._write_rows(results.rows(tx, found, self._context.destinations))
        self._live = [found for found in self._live if found.uid in unfinished]
        return bool(self._live)

    def _fill_queue(self, listed: Sequence[StudyMatch]) -> None:
        """What is settled gets its row. What was cut short comes first, and what failed before comes last."""
        cut_short = []
        failed = []
        for found in listed:
            with self._reader.begin() as tx:
                claim = backfill_claims.find(tx, found.uid)
                held = backfill_claims.studies_of(tx, found.uid)
                state = claim.state if claim else None
                is_finished = state is BackfillClaimState.DONE and not any(
                    results.unsent(held, self._context.destinations)
                )
                if backfill_claims.is_taken_live(held):
                    self._live.append(found)
                elif is_finished and not results.busy(tx, [found.uid]):
                    self._write_rows(results.rows(tx, found, self._context.destinations))
                elif state in OPEN_CLAIM_STATES:
                    cut_short.append(found)
                elif state is BackfillClaimState.FAILED:
                    failed.append(found)
                else:
                    self._queue.append(found)
        self._queue = deque([*cut_short, *self._queue, *failed])
        self._failed_before = {found.uid for found in failed}
        self._write_finished_live()

    def _advance(self) -> bool:
        """Move on each study that the node is done with."""
        waiting = [retrieval for retrieval in self._in_flight if retrieval.phase is not Phase.FETCH]
        with self._reader.begin() as tx:
            busy = results.busy(tx, [retrieval.found.uid for retrieval in waiting])
            ready = [
                retrieval
                for retrieval in waiting
                if (retrieval.is_indexed(tx) if retrieval.phase is Phase.INDEXING else retrieval.found.uid not in busy)
            ]
            for retrieval in [retrieval for retrieval in ready if retrieval.phase is Phase.REPORT]:
                self._complete(tx, retrieval)
        self._destination_error = next((f"reports are not reaching {error}" for error in busy.values() if error), None)
        for retrieval in ready:
            if retrieval.phase is Phase.INDEXING:
                retrieval.analyse()
            elif retrieval.phase is Phase.ANALYSIS:
                retrieval.decide()
        return bool(ready)

    def _complete(self, tx: Transaction, retrieval: StudyRetrieval) -> None:
        self._in_flight.remove(retrieval)
        if retrieval.found.uid in results.live_and_unfinished(tx):
            self._live.append(retrieval.found)
            return
        rows = results.rows(tx, retrieval.found, self._context.destinations)
        self._write_rows(rows)
        if rows[0]["outcome"] == "analysed":
            self._failures_in_a_row = 0
        elif rows[0]["outcome"] == "failed" and retrieval.found.uid not in self._failed_before:
            self._failures_in_a_row += 1
        if self._failures_in_a_row >= FAILURES_IN_A_ROW and self._queue:
            raise MmgaError(
                f"stopped after {self._failures_in_a_row} failed studies in a row. The last: {rows[0]['reason']}"
            )

    def _write_rows(self, rows: Sequence[csv_report.CsvRow]) -> None:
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
            pending = select(StudyRow.id).where(StudyRow.state.in_(PENDING_STATES), ~StudyRow.backfill)
            return tx.scalar(pending.where(StudyRow.owed_since > tx.now - _LIVE_FIRST_S).limit(1)) is not None

    def _to_fetch(self) -> StudyRetrieval | None:
        return next((retrieval for retrieval in self._in_flight if retrieval.phase is Phase.FETCH), None)

    def _fetch(self) -> bool:
        """A study that was begun goes before a new one, and is finished whatever the hour."""
        retrieval = self._to_fetch()
        if not retrieval:
            return self._start()
        try:
            retrieval.fetch()
        except PeerUnreachableError as error:
            self._rate_limit.note_unreachable(self._clock(), at_least_s=error.retry_after_s)
            self._archive_error = f"{self._context.source.name} is out of reach: {error}"
        else:
            self._rate_limit.note_answer()
            self._archive_error = None
        return True

    def _start(self) -> bool:
        context = self._context
        now = self._clock()
        has_place = len(self._in_flight) < self._settings.backfill.in_flight and self._rate_limit.may_start(now)
        if not (self._queue and has_place) or self._after_hours() or self._low_disk():
            return False
        found = self._queue.popleft()
        recent = backfill_claims.is_recent(self._settings.backfill, found.day, now=now)
        with context.ledger.begin() as tx:
            claim = backfill_claims.find(tx, found.uid)
            is_done = (
                claim
                and claim.state is BackfillClaimState.DONE
                and results.send_kept(tx, claim, context.destinations, actor=context.actor)
            )
        if is_done:
            self._in_flight.append(StudyRetrieval(found, context, is_recent=recent, phase=Phase.REPORT))
        elif recent and context.archive.method == "C-MOVE":
            reason = "it is too recent: by C-MOVE its images could not be told from live ones"
            self._write_rows([csv_report.bare_row(found, "skipped", reason)])
            return True
        else:
            self._in_flight.append(StudyRetrieval(found, context, is_recent=recent))
        self._rate_limit.note_start(now)
        return True

    def _why_waiting(self) -> str | None:
        if not self._queue:
            return self._archive_error or self._destination_error
        return self._archive_error or self._destination_error or self._after_hours() or self._low_disk()

    def _after_hours(self) -> str | None:
        hours = self._settings.backfill.hours
        return None if is_within(hours, datetime.fromtimestamp(self._clock())) else f"it works only {hours}"

    def _low_disk(self) -> str | None:
        needed_mb = self._settings.limits.min_free_mb + self._settings.backfill.reserve_mb
        return f"the disk has under {needed_mb:.0f} MB free" if is_short_of_room(self._settings) else None

    def _pause(self, cause: str | None) -> None:
        self._watcher.waiting(cause)
        self._context.archive.release()
        self._sleep(_PAUSE_S)
