"""How the node is doing: its queue, disk and workers, and each scanner's verdicts by week. It names no patient."""

import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import psutil
from sqlalchemy import func, select

from mmga.admin.console.follow_ups.listing import FollowUpCounts, count_follow_ups
from mmga.admin.console.studies.listing import scanner_name
from mmga.admin.console.studies.queue import count_entries
from mmga.admin.console.web.dependencies import Site
from mmga.scp.ledger.bundle_tables import BundleRole
from mmga.scp.ledger.scores import unsigned_verdict
from mmga.scp.ledger.tables import PENDING_STATES, UNSKIPPED_VERDICTS, AnalysisRow, StudyRow
from mmga.scp.operations.status import NodeStatus, status_in
from mmga.scp.workflow.served_bundle import chosen

WEEKS = 13
WEEK_S = 7 * 86400
_MONDAY_S = 4 * 86400
"""The first, since 1970."""
_TIMED = 100
_Counts = Counter[tuple[str, int, str]]
"""By scanner, week and verdict."""


@dataclass(frozen=True)
class WorkerProcess:
    pid: int
    started_at: float
    memory_bytes: int


@dataclass(frozen=True)
class Load:
    status: NodeStatus
    oldest_owed_s: float | None
    disk_free_bytes: int
    disk_total_bytes: int
    workers: list[WorkerProcess]
    """On this machine. That of a shadow bundle is among them."""
    has_shadow: bool
    mean_analysis_s: float | None
    """Of the latest hundred."""
    last_analysis_at: float | None
    undecided: int
    """The studies in the radiologists' queue."""
    follow_ups: FollowUpCounts


@dataclass(frozen=True)
class Week:
    starts_at: float
    studies: int
    flagged: int
    not_assessed: int


@dataclass(frozen=True)
class Scanner:
    name: str
    studies: int
    weeks: list[Week]


def read_load(site: Site) -> Load:
    """Return the node's status, its longest wait, its disk and its workers."""
    latest = (
        select(AnalysisRow.seconds, AnalysisRow.finished_at).order_by(AnalysisRow.id.desc()).limit(_TIMED).subquery()
    )
    with site.reading.begin() as tx:
        since = tx.scalar(
            select(func.min(StudyRow.owed_since)).where(StudyRow.state.in_(PENDING_STATES), ~StudyRow.backfill)
        )
        mean_s, last_at = tx.execute(select(func.avg(latest.c.seconds), func.max(latest.c.finished_at))).one()
        status = status_in(tx, site.settings)
        has_shadow = bool(chosen(tx, BundleRole.SHADOW))
        undecided = count_entries(tx)
        follow_ups = count_follow_ups(tx)
    disk = shutil.disk_usage(site.settings.node.data_dir)
    return Load(
        status=status,
        oldest_owed_s=None if since is None else tx.now - since,
        disk_free_bytes=disk.free,
        disk_total_bytes=disk.total,
        workers=_workers(site.node_pid),
        has_shadow=has_shadow,
        mean_analysis_s=mean_s,
        last_analysis_at=last_at,
        undecided=undecided,
        follow_ups=follow_ups,
    )


def _workers(node_pid: int | None) -> list[WorkerProcess]:
    if not node_pid:
        return []
    found = []
    for child in psutil.Process(node_pid).children():
        with suppress(psutil.Error):
            if "--multiprocessing-fork" in child.cmdline():
                found.append(WorkerProcess(child.pid, child.create_time(), child.memory_info().rss))
    return found


def read_scanners(site: Site) -> list[Scanner]:
    """Return each scanner's verdicts by week of arrival, the busiest first.

    They are the model's own, whatever was signed. Skipped studies and backfill do not count.
    """
    now = site.reading.clock()
    this_week = int((now - _MONDAY_S) // WEEK_S)
    weeks = range(this_week - WEEKS + 1, this_week + 1)
    counts = _past_counts(site, weeks[:-1], int(now // 3600)) + _counts(site, weeks[-1:])
    totals: dict[str, int] = defaultdict(int)
    for (name, _, _), count in counts.items():
        totals[name] += count

    def week_of(name: str, week: int) -> Week:
        flagged, clear, unassessed = (counts[name, week, verdict] for verdict in UNSKIPPED_VERDICTS)
        return Week(_start(week), flagged + clear + unassessed, flagged, unassessed)

    names = sorted(totals, key=lambda name: (-totals[name], name))
    return [Scanner(name, totals[name], [week_of(name, week) for week in weeks]) for name in names]


def _start(week: int) -> float:
    return week * WEEK_S + _MONDAY_S


@lru_cache(maxsize=2)  # Two consoles in one process, as in the benchmark, must not evict each other.
def _past_counts(site: Site, weeks: range, hour: int) -> _Counts:
    """Weeks that are over hardly change, so they are counted once an hour."""
    return _counts(site, weeks)


def _counts(site: Site, weeks: range) -> _Counts:
    arrived = StudyRow.first_arrival_at
    counts = _Counts()
    keys = StudyRow.manufacturer, StudyRow.model, StudyRow.station, unsigned_verdict().label("verdict")
    live = select(*keys).where(StudyRow.verdict.in_(UNSKIPPED_VERDICTS), ~StudyRow.backfill)
    with site.reading.begin() as tx:
        for week in weeks:
            of_week = live.where(arrived >= _start(week), arrived < _start(week + 1)).subquery()
            query = select(of_week, func.count()).group_by(*of_week.c)
            for manufacturer, model, station, verdict, count in tx.execute(query):
                if verdict in UNSKIPPED_VERDICTS:
                    counts[scanner_name(manufacturer, model, station), week, verdict] += count
    return counts
