"""The retrieval of one old study: a series, its analysis, and another series only if that was not enough.

All that a later run needs is in the study's claim, so a kill costs at most the series that was on its way.
"""

import enum
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mmga.common.errors import MmgaError
from mmga.conf.destinations import Destination, DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.backfill import results
from mmga.scp.backfill.archive import Archive, ArchiveDestination, Retrieval, is_uid
from mmga.scp.backfill.series_selection import FetchPlan, SeriesMatch, plan
from mmga.scp.backfill.study_query import StudyMatch
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import OPEN_CLAIM_STATES, BackfillClaimRow, BackfillClaimState
from mmga.scp.net.errors import PeerError, PeerUnreachableError
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import backfill_claims


class Phase(enum.Enum):
    """What a study's retrieval waits for."""

    FETCH = enum.auto()
    """It needs the archive. In the others it waits for the node."""
    INDEXING = enum.auto()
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
    """The scheduler calls :meth:`fetch`, :meth:`analyse` or :meth:`decide`, as ``phase`` says. Each sets the next."""

    def __init__(
        self, found: StudyMatch, context: BackfillContext, *, is_recent: bool, phase: Phase = Phase.FETCH
    ) -> None:
        self.found = found
        self.phase = phase
        self._context = context
        self._is_recent = is_recent
        self._plan: FetchPlan | None = None
        self._tried: set[str] = set()
        self._errors: list[str] = []
        self._last: _Fetch | None = None
        self._has_met_outage = False

    def fetch(self) -> None:
        """Choose the series on the first call, and retrieve the next one on each later call.

        Raises :class:`PeerUnreachableError` if it is to be called again later, and :class:`MmgaError` if no study can
        be retrieved.
        """
        if self._plan is None:
            self._begin()
            return
        series = self._claim_next_series()
        if not series:
            return
        retrieval = self._retrieve(series)
        if retrieval.error:
            self._raise_if_down()
        self._tried.add(series.uid)
        self._last = _Fetch(series, retrieval, time.time())
        self.phase = Phase.INDEXING
        if retrieval.is_fatal:
            self._give_up(series, f"{self._context.source.name}: {retrieval.error}")

    def _begin(self) -> None:
        context = self._context
        source = context.source
        errors = []
        try:
            planned = plan(context.archive, self.found)
        except PeerUnreachableError:
            raise
        except PeerError as error:
            planned = FetchPlan([])
            errors.append(f"{source.name}: {error}")
        if not planned.series:
            self._raise_if_down()
        self._errors += errors
        senders = [source.ae_title] if isinstance(source, DimseDestination) and not self._is_recent else []
        send_to = [destination.name for destination in context.destinations]
        with context.ledger.begin() as tx:
            claim = backfill_claims.place(tx, self.found.uid, senders=senders, send_to=send_to, actor=context.actor)
            self._plan = planned
            self._tried = set(claim.fetched if claim else ())
            if not claim:
                self.phase = Phase.REPORT
                return
            for report, _ in results.unsent(backfill_claims.studies_of(tx, claim.uid), context.destinations):
                report.study.reissue = True
            if claim.state is BackfillClaimState.ANALYSING or not self._next_series():
                backfill_claims.pace(tx, claim, BackfillClaimState.ANALYSING, context.settings.timing)
                self.phase = Phase.ANALYSIS

    def _next_series(self) -> SeriesMatch | None:
        return next((each for each in (self._plan.series if self._plan else ()) if each.uid not in self._tried), None)

    def _claim_next_series(self) -> SeriesMatch | None:
        """The claim is committed before the archive hears of the series."""
        series = self._next_series()
        if not series:
            return None
        is_moved = self._context.archive.method == "C-MOVE"
        with self._context.ledger.begin() as tx:
            claim = self._open_claim(tx)
            if not claim:
                return None
            if is_moved:
                claim.awaited = sorted({*claim.awaited, series.uid})
            backfill_claims.pace(tx, claim, BackfillClaimState.FETCHING, self._context.settings.timing)
        return series

    def _retrieve(self, series: SeriesMatch) -> Retrieval:
        try:
            return self._context.archive.retrieve(self.found.uid, series.uid)
        except PeerUnreachableError:
            raise
        except PeerError as error:
            return Retrieval(0, str(error))

    def _raise_if_down(self) -> None:
        """An archive that went down under a request is waited for. Once only, since the study may be the cause."""
        if self._has_met_outage or not is_uid(self.found.uid):
            return
        self._context.archive.release()
        try:
            self._context.archive.find("SERIES", {"StudyInstanceUID": self.found.uid}, ["SeriesInstanceUID"])
        except PeerUnreachableError:
            self._has_met_outage = True
            raise
        except PeerError:
            pass

    def _give_up(self, series: SeriesMatch, error: str) -> None:
        with self._context.ledger.begin() as tx:
            claim = self._open_claim(tx)
            if claim:
                claim.awaited = [uid for uid in claim.awaited if uid != series.uid]
                backfill_claims.close(tx, claim, BackfillClaimState.FAILED, error)
        raise MmgaError(error)

    def is_indexed(self, tx: Transaction) -> bool:
        """Whether the ledger has all that will come of the last series. Some archives answer a C-MOVE at once."""
        assert self._last
        context = self._context
        fetch = self._last
        since_s = time.time() - fetch.ended_at
        if since_s < 0:  # The clock was put back.
            self._last = replace(fetch, ended_at=time.time())
            return False
        try:
            if DataFolder(context.settings.node.data_dir).unindexed_for_s() >= since_s:
                return False
        except FileNotFoundError:  # The node has just removed a batch.
            return False
        if context.archive.method != "C-MOVE" or fetch.retrieval.error or not self._shortfall(tx):
            return True
        quiet_s = (tx.now - study.quiet_since for study in backfill_claims.studies_of(tx, self.found.uid))
        return min([since_s, *quiet_s]) >= context.settings.timing.wait_s

    def _shortfall(self, tx: Transaction) -> str | None:
        """The archive's own count includes the objects that the node discards."""
        assert self._last
        series = self._last.series
        sent = self._last.retrieval.sent
        rows = [each for study in backfill_claims.studies_of(tx, self.found.uid) for each in study.series]
        held = sum(each.instance_count for each in rows if each.uid == series.uid)
        if not held and (self._context.archive.method == "C-MOVE" or not sent):
            return "no image reached the node"
        return f"{held} of {series.count} images came" if max(held, sent) < (series.count or 0) else None

    def analyse(self) -> None:
        """Note what came of the last series, and let the node analyse the study."""
        assert self._last
        series = self._last.series
        retrieval = self._last.retrieval
        with self._context.ledger.begin() as tx:
            claim = self._open_claim(tx)
            if not claim:
                return
            error = retrieval.error or self._shortfall(tx)
            if error:
                self._errors.append(f"{self._context.source.name}, series {series.uid}: {error}")
            else:
                claim.fetched = [*claim.fetched, series.uid]
            if retrieval.has_ended and error == retrieval.error:
                claim.awaited = [uid for uid in claim.awaited if uid != series.uid]
            backfill_claims.pace(tx, claim, BackfillClaimState.ANALYSING, self._context.settings.timing)
        self.phase = Phase.ANALYSIS

    def decide(self) -> None:
        """Once the node has analysed what it holds: fetch another series, or close the study's claim."""
        assert self._plan
        with self._context.ledger.begin() as tx:
            claim = self._open_claim(tx)
            if not claim or results.busy(tx, [claim.uid]):
                return
            is_whole = results.is_seen_whole(tx, claim, in_series=self._tried)
            if not is_whole and self._next_series():
                self.phase = Phase.FETCH
                return
            held = backfill_claims.studies_of(tx, claim.uid)
            errors = self._errors + [series.set_aside for study in held for series in study.series if series.set_aside]
            if is_whole:
                backfill_claims.close(tx, claim, BackfillClaimState.DONE)
            elif errors:
                backfill_claims.close(tx, claim, BackfillClaimState.FAILED, errors[0])
            else:
                notes = ("" if held else "the archive lists no axial CT series of it", self._plan.caveat)
                backfill_claims.close(tx, claim, BackfillClaimState.DONE, "; ".join(filter(None, notes)))
        self.phase = Phase.REPORT

    def _open_claim(self, tx: Transaction) -> BackfillClaimRow | None:
        """The node closes it when the study comes live."""
        claim = backfill_claims.find(tx, self.found.uid)
        if claim and claim.state in OPEN_CLAIM_STATES:
            return claim
        self.phase = Phase.REPORT
        return None
