"""One old study's way through the node: a series, its analysis, and another series only if that was not enough.

All that a later run needs is in the study's mark, so a kill costs at most the series that was on its way.
"""

import enum
import time
from collections.abc import Sequence
from dataclasses import dataclass

from mmga.common.errors import MmgaError
from mmga.conf.destinations import Destination, DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.backfill import results
from mmga.scp.backfill.archive import Archive, ArchiveDestination, Retrieval, is_uid
from mmga.scp.backfill.series_selection import Plan, SeriesMatch, plan
from mmga.scp.backfill.study_query import StudyMatch
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import OPEN, BackfillClaimRow, BackfillClaimState
from mmga.scp.net.errors import PeerError, PeerUnreachableError
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims


class Phase(enum.Enum):
    FETCH = enum.auto()
    """It needs the archive. In the others it waits for the node."""
    FILING = enum.auto()
    ANALYSIS = enum.auto()
    REPORT = enum.auto()


@dataclass(frozen=True)
class BackfillContext:
    """What all the studies of a run share."""

    settings: Settings
    source: ArchiveDestination
    archive: Archive
    ledger: Ledger
    destinations: Sequence[Destination]
    actor: str


@dataclass(frozen=True)
class _Fetch:
    series: SeriesMatch
    retrieval: Retrieval
    ended_at: float
    """By the system's clock, as the names of spooled files are."""


class StudyRetrieval:
    def __init__(
        self, found: StudyMatch, means: BackfillContext, *, is_recent: bool, phase: Phase = Phase.FETCH
    ) -> None:
        self.found, self.phase = found, phase
        self._means, self._is_recent = means, is_recent
        self._plan: Plan | None = None
        self._tried: set[str] = set()
        self._errors: list[str] = []
        self._last: _Fetch | None = None
        self._has_met_outage = False

    def fetch(self) -> None:
        """Raises :class:`PeerUnreachableError` if it is to be called again later."""
        if self._plan is None:
            self._begin()
        elif series := self._ask():
            if (retrieval := self._retrieve(series)).error:
                self._raise_if_down()
            self._tried.add(series.uid)
            self._last, self.phase = _Fetch(series, retrieval, time.time()), Phase.FILING
            if retrieval.is_hopeless:
                self._give_up(series, f"{self._means.source.name}: {retrieval.error}")

    def _begin(self) -> None:
        means, source = self._means, self._means.source
        try:
            planned, errors = plan(means.archive, self.found), []
        except PeerUnreachableError:
            raise
        except PeerError as error:
            planned, errors = Plan([]), [f"{source.name}: {error}"]
        if not planned.series:
            self._raise_if_down()
        self._errors += errors
        senders = [source.ae_title] if isinstance(source, DimseDestination) and not self._is_recent else []
        send_to = [destination.name for destination in means.destinations]
        with means.ledger.begin() as tx:
            mark = backfill_claims.place(tx, self.found.uid, senders=senders, send_to=send_to, actor=means.actor)
            self._plan, self._tried = planned, set(mark.fetched if mark else ())
            if not mark:
                self.phase = Phase.REPORT
                return
            for report, _ in results.unsent(backfill_claims.studies_of(tx, mark.uid), means.destinations):
                report.study.reissue = True
            if mark.state is BackfillClaimState.ANALYSING or not self._next():
                backfill_claims.pace(tx, mark, BackfillClaimState.ANALYSING, means.settings.timing)
                self.phase = Phase.ANALYSIS

    def _next(self) -> SeriesMatch | None:
        return next((each for each in (self._plan.series if self._plan else ()) if each.uid not in self._tried), None)

    def _ask(self) -> SeriesMatch | None:
        """The mark is committed before the archive hears of the series."""
        series, is_moved = self._next(), self._means.archive.method == "C-MOVE"
        with self._means.ledger.begin() as tx:
            if not (series and (mark := self._open_mark(tx))):
                return None
            mark.awaited = sorted({*mark.awaited, *[series.uid] * is_moved})
            backfill_claims.pace(tx, mark, BackfillClaimState.FETCHING, self._means.settings.timing)
        return series

    def _retrieve(self, series: SeriesMatch) -> Retrieval:
        try:
            return self._means.archive.retrieve(self.found.uid, series.uid)
        except PeerUnreachableError:
            raise
        except PeerError as error:
            return Retrieval(0, str(error))

    def _raise_if_down(self) -> None:
        """An archive that went down under a request is waited for. Once only, since the study may be the cause."""
        if self._has_met_outage or not is_uid(self.found.uid):
            return
        self._means.archive.rest()
        try:
            self._means.archive.find("SERIES", {"StudyInstanceUID": self.found.uid}, ["SeriesInstanceUID"])
        except PeerUnreachableError:
            self._has_met_outage = True
            raise
        except PeerError:
            pass

    def _give_up(self, series: SeriesMatch, error: str) -> None:
        with self._means.ledger.begin() as tx:
            if mark := self._open_mark(tx):
                mark.awaited = [uid for uid in mark.awaited if uid != series.uid]
                backfill_claims.close(tx, mark, BackfillClaimState.FAILED, error)
        raise MmgaError(error)

    def is_filed(self, tx: Transaction) -> bool:
        """The ledger has all of the last series that is going to come. Some archives answer a C-MOVE at once."""
        assert self._last
        means, fetch = self._means, self._last
        since_s = time.time() - fetch.ended_at
        try:
            if DataFolder(means.settings.node.data_dir).unfiled_for_s() >= since_s:
                return False
        except FileNotFoundError:  # The node has just removed a batch.
            return False
        if means.archive.method != "C-MOVE" or fetch.retrieval.error or not self._shortfall(tx):
            return True
        quiet_s = (tx.now - study.quiet_since for study in backfill_claims.studies_of(tx, self.found.uid))
        return min([since_s, *quiet_s]) >= means.settings.timing.wait_s

    def _shortfall(self, tx: Transaction) -> str | None:
        """The archive's own count includes the objects that the node passes over."""
        assert self._last
        series, sent = self._last.series, self._last.retrieval.sent
        rows = [each for study in backfill_claims.studies_of(tx, self.found.uid) for each in study.series]
        held = sum(each.instance_count for each in rows if each.uid == series.uid)
        if not held and (self._means.archive.method == "C-MOVE" or not sent):
            return "no image reached the node"
        return f"{held} of {series.count} images came" if max(held, sent) < (series.count or 0) else None

    def analyse(self) -> None:
        assert self._last
        series, retrieval = self._last.series, self._last.retrieval
        with self._means.ledger.begin() as tx:
            if not (mark := self._open_mark(tx)):
                return
            if error := retrieval.error or self._shortfall(tx):
                self._errors.append(f"{self._means.source.name}, series {series.uid}: {error}")
            else:
                mark.fetched = [*mark.fetched, series.uid]
            if retrieval.has_ended and error == retrieval.error:
                mark.awaited = [uid for uid in mark.awaited if uid != series.uid]
            backfill_claims.pace(tx, mark, BackfillClaimState.ANALYSING, self._means.settings.timing)
        self.phase = Phase.ANALYSIS

    def decide(self) -> None:
        """Once the node has analysed what it holds."""
        assert self._plan
        with self._means.ledger.begin() as tx:
            if not (mark := self._open_mark(tx)) or results.busy(tx, [mark.uid]):
                return
            is_whole = results.is_seen_whole(tx, mark, in_series=self._tried)
            if not is_whole and self._next():
                self.phase = Phase.FETCH
                return
            held = backfill_claims.studies_of(tx, mark.uid)
            errors = self._errors + [series.set_aside for study in held for series in study.series if series.set_aside]
            if is_whole:
                backfill_claims.close(tx, mark, BackfillClaimState.DONE)
            elif errors:
                backfill_claims.close(tx, mark, BackfillClaimState.FAILED, errors[0])
            else:
                notes = ("the archive lists no axial CT series of it" * (not held), self._plan.caveat)
                backfill_claims.close(tx, mark, BackfillClaimState.DONE, "; ".join(filter(None, notes)))
        self.phase = Phase.REPORT

    def _open_mark(self, tx: Transaction) -> BackfillClaimRow | None:
        """The node closes it when the study comes live."""
        mark = backfill_claims.find(tx, self.found.uid)
        if mark and mark.state in OPEN:
            return mark
        self.phase = Phase.REPORT
        return None
