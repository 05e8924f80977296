"""One round of reconcile: list the source's recent studies, and fetch what the node lacks of each.

A study is fetched only once it has stayed the same at the source, and at the node, for ``timing.wait_s``. So a round
that first sees a missing study only notes it, and another round follows after that time.
"""

import threading
from collections.abc import Sequence
from datetime import date, timedelta

from sqlalchemy import delete, func, select

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.backfill.archive import Archive, Match
from mmga.scp.backfill.series_selection import ct_series, list_series
from mmga.scp.backfill.study_query import Listing, Selection, StudyMatch, list_studies
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.erased_studies import was_erased
from mmga.scp.ledger.reconcile_tables import FETCHED, ListedStudyRow, ReconcileStateRow, digest
from mmga.scp.ledger.tables import StudyRow, StudyState
from mmga.scp.net.errors import PeerError, PeerUnreachableError
from mmga.scp.policy.timing import DAY_S
from mmga.scp.reconcile.lacking import Holding, LackingSeries, holding_of, lacking_series
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims
from mmga.sr_writer.equipment import SERIES_DESCRIPTIONS

_FAILURES_TO_ALERT = 3
_SPARE_DAYS = 4
"""A study is listed from the day before its date, to the end of its last day."""
_POLL_S = 0.05
_INDEXING_POLLS = 60
_PAUSE_S = 0.5
_HOUR_S = 3600


class StoppedError(Exception):
    """The node is stopping, or has other settings now."""


def recent_studies(settings: Settings, *, now: float) -> Selection:
    """The studies that reconcile looks after. Tomorrow is included, for a scanner whose clock is ahead."""
    today = date.fromtimestamp(now)
    first = today - timedelta(days=settings.reconcile.days)
    return Selection(first, today + timedelta(days=1), settings.reconcile.descriptions)


class Round:
    """It runs outside the node's thread, and holds the ledger only between its requests to the source."""

    def __init__(
        self, settings: Settings, ledger: Ledger, archive: Archive, *, stop: threading.Event, wake: threading.Event
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._archive = archive
        self._stop = stop
        self._wake = wake
        self.is_waiting = False
        """A study lacks images, and may still be arriving. The next round should come after ``timing.wait_s``."""

    def run(self) -> str | None:
        """Returns why the listing may lack studies, if it may.

        Raises :class:`PeerError` or :class:`MmgaError` if no study can be fetched, and :class:`StoppedError`.
        """
        selection = recent_studies(self._settings, now=self._ledger.clock())
        listing = list_studies(self._archive, selection, before_query=lambda share, found: self._pause(0))
        rows = self._note_listing(listing)
        for study in sorted(listing.studies, key=lambda study: rows[digest(study.uid)].failures):
            self._pause(0)
            row = rows[digest(study.uid)]
            if row.settled_as == digest(study.instance_count):
                continue
            try:
                self._reconcile(study, row)
            except PeerError as error:
                self._note_failure(study, row, str(error))  # It may be what makes the source fail, so it goes last.
                if isinstance(error, PeerUnreachableError):
                    raise
            finally:
                with self._ledger.begin() as tx:
                    tx.merge(row)
        gap = next((gap for gap in listing.gaps if gap.is_likely), None)
        return f"it may have listed only some studies of {gap.keys}: raise its limit on matches" if gap else None

    def _note_listing(self, listing: Listing) -> dict[str, ListedStudyRow]:
        """Give each listed study a row, and forget those that are past."""
        reconcile = self._settings.reconcile
        with self._ledger.begin() as tx:
            self._pause(0)
            state = tx.scalars(select(ReconcileStateRow)).one()
            is_past = ListedStudyRow.first_listed_at < tx.now - (reconcile.days + _SPARE_DAYS) * DAY_S
            tx.execute(delete(ListedStudyRow).where(is_past))
            rows = {row.uid_digest: row for row in tx.scalars(select(ListedStudyRow))}
            listed = {digest(study.uid) for study in listing.studies}
            for key in listed - rows.keys():
                is_first = state.listed_at is None
                rows[key] = ListedStudyRow(
                    uid_digest=key, first_listed_at=tx.now, unchanged_since=tx.now, is_catch_up=is_first
                )
                tx.add(rows[key])
            for key in rows.keys() - listed:
                rows[key].error = None
            if state.listed_at is not None and tx.now - state.listed_at > reconcile.days * DAY_S:
                days = f"--from {date.fromtimestamp(state.listed_at)} --to {date.fromtimestamp(tx.now)}"
                detail = f"studies of over {reconcile.days} days ago were never checked: run `mmga backfill {days}`"
                tx.record("reconcile fell behind", None, detail, alert=True)
            state.listed_at = tx.now
        return rows

    def _reconcile(self, study: StudyMatch, row: ListedStudyRow) -> None:
        now = self._ledger.clock()
        holding = self._holding(study, row)
        if holding.is_off_limits:
            _settle(row, digest(study.instance_count) if study.instance_count else None)
            return
        all_series, _ = list_series(self._archive, study)
        series = ct_series(all_series)
        contents = _contents(series, now=now)
        if row.settled_as == contents:
            return
        is_reported_elsewhere = not holding.images and any(map(_is_our_report, all_series))
        lacking = [] if is_reported_elsewhere else lacking_series(self._archive, study, series, holding)
        lost = [each for each in lacking if self._was_lost(each, row, holding)]
        lacking = [each for each in lacking if each in lost or row.fetched.get(digest(each.uid)) != each.count]
        if not lacking:
            _settle(row, digest(study.instance_count) if study.instance_count else contents)
        elif not self._is_backing_off(row, now=now) and self._is_still(row, lacking, holding, now=now):
            if lost:
                row.fetched = {}
                row.held_before = None
                raise PeerError("it said that it sent the images, but they did not all reach the node")
            self._fetch(study, row, lacking)

    def _is_backing_off(self, row: ListedStudyRow, *, now: float) -> bool:
        retry_s = self._settings.reconcile.every_minutes * 60 * 2 ** min(row.failures - 1, 6)
        return row.failed_at is not None and 0 <= now - row.failed_at < retry_s

    def _was_lost(self, series: LackingSeries, row: ListedStudyRow, holding: Holding) -> bool:
        """The images of a C-MOVE may go to a wrong address, or fail after the source has answered."""
        was_sent = row.fetched.get(digest(series.uid)) == series.count
        return was_sent and self._archive.method == "C-MOVE" and (series.is_surely_short or not holding.images)

    def _is_still(self, row: ListedStudyRow, lacking: Sequence[LackingSeries], holding: Holding, *, now: float) -> bool:
        """Whether neither the source nor the node has had new images of the study for ``timing.wait_s``."""
        contents = digest([(series.uid, series.count) for series in lacking])
        if contents != row.contents or now < row.unchanged_since:
            row.contents = contents
            row.unchanged_since = now
        elif now - row.unchanged_since >= self._settings.timing.wait_s and not holding.is_arriving:
            return True
        self.is_waiting = True
        return False

    def _fetch(self, study: StudyMatch, row: ListedStudyRow, lacking: Sequence[LackingSeries]) -> None:
        self._wait_for_room()
        holding = self._holding(study, row)
        self.is_waiting = True  # The next round sees what came.
        if holding.is_off_limits or holding.is_arriving:
            return
        row.held_before = holding.total
        with self._ledger.begin() as tx:
            tx.merge(row)
        errors = []
        for series in lacking:
            self._pause(0)
            if self._is_erased(study):
                return
            retrieval = self._archive.retrieve(study.uid, series.uid)
            if retrieval.is_fatal:
                row.held_before = None
                raise MmgaError(str(retrieval.error))
            if retrieval.error or not (retrieval.sent or self._archive.method == "C-MOVE"):
                errors.append(retrieval.error or "it sent no image")
            else:
                row.fetched = row.fetched | {digest(series.uid): series.count}
        row.unchanged_since = self._ledger.clock()
        self._wake.set()
        for _ in range(_INDEXING_POLLS if len(errors) < len(lacking) else 0):
            self._pause(_POLL_S)
            if self._holding(study, row).total > holding.total:
                break
        if errors:
            row.held_before = None
            raise PeerError(errors[0])

    def _is_erased(self, study: StudyMatch) -> bool:
        with self._ledger.begin() as tx:
            return was_erased(tx, study.uid)

    def _holding(self, study: StudyMatch, row: ListedStudyRow) -> Holding:
        """It also audits the gain of the last fetch, once the node has entered those images."""
        with self._ledger.begin() as tx:
            holding = holding_of(tx, study.uid, self._settings)
            if row.held_before is not None and holding.total > row.held_before:
                self._record_gain(tx, study, row)
        return holding

    def _record_gain(self, tx: Transaction, study: StudyMatch, row: ListedStudyRow) -> None:
        why = "it came only in part" if row.held_before else "it never came"
        held = next(iter(backfill_claims.studies_of(tx, study.uid)), None)
        detail = f"from {self._settings.reconcile.source}, as {why}"
        tx.record(FETCHED, held, detail, actor="reconcile", alert=not row.is_catch_up)
        row.held_before = None
        tx.merge(row)

    def _note_failure(self, study: StudyMatch, row: ListedStudyRow, error: str) -> None:
        """The alert outlasts the study's days, after which nothing tries again."""
        row.failures += 1
        row.failed_at = self._ledger.clock()
        row.error = error
        logs.warning("fetch failed", study_uid=study.uid, reason=error)
        if row.failures == _FAILURES_TO_ALERT:
            with self._ledger.begin() as tx:
                detail = f"study {study.uid}: {error}. Send it to the node, unless it has come since"
                tx.record("study not fetched", None, detail, actor="reconcile", alert=True)

    def _wait_for_room(self) -> None:
        """Many missing studies must not bury those that arrive meanwhile."""
        settings = self._settings
        while True:
            if DataFolder(settings.node.data_dir).is_full(settings.limits.min_free_mb):
                raise MmgaError("the disk is nearly full, so no study is fetched")
            with self._ledger.begin() as tx:
                is_due = (StudyRow.state == StudyState.WAITING, StudyRow.due_at <= tx.now, ~StudyRow.backfill)
                if (tx.scalar(select(func.count()).where(*is_due)) or 0) < settings.backfill.in_flight:
                    return
            self._archive.release()
            self._pause(_PAUSE_S)

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise StoppedError


def _settle(row: ListedStudyRow, listed_as: str | None) -> None:
    row.settled_as = listed_as
    row.held_before = None
    row.failures = 0
    row.failed_at = None
    row.error = None


def _contents(series: Sequence[Match], *, now: float) -> str:
    """A digest of the series and their counts. Where the source gives no counts, it changes each hour."""
    counts = sorted((each["SeriesInstanceUID"], each["NumberOfSeriesRelatedInstances"]) for each in series)
    is_counted = all(count for _, count in counts)
    return digest(counts, None if is_counted else now // _HOUR_S)


def _is_our_report(series: Match) -> bool:
    """The ledger may not know of it: another node made it, or this one did after the backup that was restored."""
    return series["SeriesDescription"] in SERIES_DESCRIPTIONS.values()
