"""Whether a scanner's flag or not-assessed rate has really shifted.

The last 7 and the last 28 days are each set against the 91 days before them, by Fisher's exact test. Health looks
again and again, at many scanners, and the mix of patients always drifts a little. So the level is strict and is shared
among all the tests, and the shift must also be large enough to matter.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from sqlalchemy import select

from mmga.admin.console.studies.listing import scanner_name
from mmga.admin.console.web.dependencies import Site
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.scores import latest_analysis_id
from mmga.scp.ledger.tables import UNSKIPPED_VERDICTS, AnalysisRow, StudyRow
from mmga.scp.policy.timing import DAY_S

RECENT_DAYS = (7, 28)
BASELINE_DAYS = 91
LEVEL = 0.0001
LEAST_DIFFERENCE = 0.05
LEAST_RATIO = 1.5
WatchedVerdict = Literal["flagged", "not_assessed"]
_RATES: tuple[WatchedVerdict, ...] = ("flagged", "not_assessed")


class Arrival(NamedTuple):
    at: float
    patient: Hashable
    verdict: str


@dataclass(frozen=True)
class RateShift:
    """It counts patients, each by their latest study of the period."""

    scanner: str
    verdict: WatchedVerdict
    days: int
    recent_count: int
    recent_patients: int
    baseline_count: int
    """In the 91 days before those."""
    baseline_patients: int
    p_value: float

    @property
    def recent_share(self) -> float:
        return self.recent_count / self.recent_patients

    @property
    def baseline_share(self) -> float:
        return self.baseline_count / self.baseline_patients


def current_shifts(site: Site) -> list[RateShift]:
    """As :func:`read_shifts`, but looked for only once an hour."""
    return _shifts_of_hour(site, int(site.reading.clock() // 3600))


@lru_cache(maxsize=2)  # Two consoles in one process, as in the benchmark, must not evict each other.
def _shifts_of_hour(site: Site, hour: int) -> list[RateShift]:
    with site.reading.begin() as tx:
        return read_shifts(tx)


def read_shifts(tx: Transaction) -> list[RateShift]:
    """The shifts in the model's own verdicts on live studies, whatever a radiologist decided since.

    Only studies with the weights and the threshold of a scanner's newest count, since a change of those is no news.
    """
    since = tx.now - (max(RECENT_DAYS) + BASELINE_DAYS) * DAY_S
    names = "id", "first_arrival_at", "patient_id", "issuer", "manufacturer", "model", "station"
    query = select(*(StudyRow.__table__.columns[name] for name in names)).select_from(StudyRow)
    query = query.add_columns(AnalysisRow.verdict, AnalysisRow.bundle_hash, AnalysisRow.threshold)
    query = query.join(AnalysisRow, AnalysisRow.id == latest_analysis_id())
    query = query.where(StudyRow.first_arrival_at >= since, ~StudyRow.backfill)
    query = query.where(StudyRow.verdict.in_(UNSKIPPED_VERDICTS), AnalysisRow.verdict.in_(UNSKIPPED_VERDICTS))
    rows = tx.execute(query)  # An ORDER BY would walk past all the backfill.
    arrivals: dict[str, list[Arrival]] = defaultdict(list)
    newest: dict[str, tuple[str, float]] = {}
    for row in sorted(rows, key=lambda row: row.first_arrival_at, reverse=True):
        scanner = scanner_name(row.manufacturer, row.model, row.station)
        judged_by = (row.bundle_hash, row.threshold)
        if newest.setdefault(scanner, judged_by) == judged_by:
            patient = (row.patient_id, row.issuer) if row.patient_id else row.id
            arrivals[scanner].append(Arrival(row.first_arrival_at, patient, row.verdict))
    return find_shifts(arrivals, now=tx.now)


def find_shifts(by_scanner: Mapping[str, Sequence[Arrival]], *, now: float) -> list[RateShift]:
    """At most one shift for each scanner and rate: that of the clearer period. The arrivals are newest first."""
    level = LEVEL / (len(RECENT_DAYS) * len(_RATES) * max(len(by_scanner), 1))
    shifts: dict[tuple[str, str], RateShift] = {}
    for scanner, arrivals in sorted(by_scanner.items()):
        for shift in sorted(_large_differences(scanner, arrivals, now=now), key=lambda shift: shift.p_value):
            if shift.p_value < level:
                shifts.setdefault((scanner, shift.verdict), shift)
    return list(shifts.values())


def _large_differences(scanner: str, arrivals: Sequence[Arrival], *, now: float) -> Iterator[RateShift]:
    for days in RECENT_DAYS:
        split = now - days * DAY_S
        start = split - BASELINE_DAYS * DAY_S
        recent = list({each.patient: each.verdict for each in reversed(arrivals) if each.at >= split}.values())
        before = list({each.patient: each.verdict for each in reversed(arrivals) if start <= each.at < split}.values())
        for verdict in _RATES if recent and before else ():
            counts = (recent.count(verdict), len(recent), before.count(verdict), len(before))
            low, high = sorted((counts[0] / counts[1], counts[2] / counts[3]))
            if high - low >= LEAST_DIFFERENCE and high >= LEAST_RATIO * low:
                yield RateShift(scanner, verdict, days, *counts, fisher_test(*counts))


def fisher_test(count: int, total: int, other_count: int, other_total: int) -> float:
    """Fisher's exact test of two shares: twice the smaller tail. The console starts without scipy.

    >>> round(fisher_test(1, 10, 11, 14), 5)
    0.00276
    """
    drawn = count + other_count
    log_all = _log_comb(total + other_total, drawn)
    chances = {
        each: math.exp(_log_comb(total, each) + _log_comb(other_total, drawn - each) - log_all)
        for each in range(max(0, drawn - other_total), min(drawn, total) + 1)
    }
    below = sum(chance for each, chance in chances.items() if each <= count)
    above = sum(chance for each, chance in chances.items() if each >= count)
    return min(2 * min(below, above), 1.0)


def _log_comb(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
