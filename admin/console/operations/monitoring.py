"""``/healthz`` and ``/metrics``. They need no login, so they hold only counts, destinations and their causes."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mmga.admin.console.operations.health import read_load, read_scanners
from mmga.admin.console.operations.rate_shifts import current_shifts
from mmga.admin.console.web.dependencies import Site, SiteDep
from mmga.scp.ledger.tables import DeliveryState, StudyState
from mmga.scp.operations.problems import NodeProblem
from mmga.scp.operations.status import NodeStatus, status_in
from mmga.scp.reconcile.status import ReconcileStatus

router = APIRouter(tags=["Monitoring"])


@router.get("/healthz")
def healthz(site: SiteDep, response: Response, strict: bool = False) -> dict[str, str]:
    """`status` is "ok" only if nothing needs an admin. Needs no login.

    The answer is 200 while the node runs and its ledger answers, so that a PACS that is down gets no node restarted.
    With `strict`, it is 503 whenever there is a problem.
    """
    with site.reading.begin() as tx:
        status = status_in(tx, site.settings)
    if not status.running:
        response.status_code = 503
        return {"status": "the node is not running"}
    if not status.problems:
        return {"status": "ok"}
    if strict:
        response.status_code = 503
    answer = {"status": f"problems that need an admin: {len(status.problems)}"}
    failing = [f"{problem.destination} ({_cause(problem)})" for problem in _failing(status)]
    if failing:
        answer["failing"] = ", ".join(failing)
    return answer


def _failing(status: NodeStatus) -> list[NodeProblem]:
    return [problem for problem in status.problem_details if problem.kind == "failing"]


def _cause(problem: NodeProblem) -> str:
    return problem.cause or "other"


@router.get("/metrics", response_class=Response)
def metrics(site: SiteDep) -> Response:
    """For Prometheus. Needs no login."""
    return Response(generate_latest(_Gauges(site)), media_type=CONTENT_TYPE_LATEST)


class _Gauges(Collector):
    def __init__(self, site: Site) -> None:
        self._site = site

    def collect(self) -> Iterator[Metric]:
        site = self._site
        load = read_load(site)
        this_week = [scanner.weeks[-1] for scanner in read_scanners(site)]
        with site.reading.begin() as tx:
            threshold = site.points.in_force(tx).threshold
        for name, meaning, value in (
            ("up", "1 while the node runs", load.status.running),
            ("silent", "1 in silent mode", load.status.silent),
            ("problems", "How many problems mmga status lists", len(load.status.problems)),
            ("rate_shifts", "How many rates of scanners Health shows as shifted", len(current_shifts(site))),
            ("threshold", "That of the operating point in force", threshold),
            ("workers", "Worker processes on this machine", len(load.workers)),
            ("oldest_owed_seconds", "The longest wait of a study that has no report yet", load.oldest_owed_s or 0),
            ("analysis_seconds", "The mean of the latest hundred analyses", load.mean_analysis_s or 0),
            ("disk_free_bytes", "On the data folder's disk", load.disk_free_bytes),
            ("undecided_studies", "That wait for a radiologist, and still have their images", load.undecided),
            ("follow_ups_open", "With those that are due or overdue", load.follow_ups.open),
            ("follow_ups_due", "Open, and due within 30 days", load.follow_ups.due),
            ("follow_ups_overdue", "Open, and past their date", load.follow_ups.overdue),
            ("week_studies", "Assessed or tried since Monday", sum(week.studies for week in this_week)),
            ("week_flagged", "Flagged since Monday", sum(week.flagged for week in this_week)),
            ("week_not_assessed", "Not assessed since Monday", sum(week.not_assessed for week in this_week)),
        ):
            yield GaugeMetricFamily(f"mmga_{name}", meaning, value=value)
        if load.status.reconcile:
            yield from _reconcile_gauges(load.status.reconcile)
        studies = GaugeMetricFamily("mmga_studies", "Studies in the ledger", labels=["state"])
        for state in map(str, StudyState):
            studies.add_metric([state], load.status.studies.get(state, 0))
        deliveries = GaugeMetricFamily("mmga_deliveries", "Deliveries in the ledger", labels=["destination", "state"])
        configured = {destination.name for destination in site.settings.effective_destinations}
        for name in sorted(configured.union(load.status.deliveries)):
            for state in map(str, DeliveryState):
                deliveries.add_metric([name, state], load.status.deliveries.get(name, {}).get(state, 0))
        yield from (studies, deliveries)
        yield from _failure_gauges(load.status, sorted(configured), now=site.reading.clock())


def _reconcile_gauges(status: ReconcileStatus) -> Iterator[Metric]:
    for name, meaning, value in (
        ("fetched", "Studies that reconcile had to fetch in its last days", status.fetched),
        ("unfetched", "Studies whose last fetch failed", status.unfetched),
        ("failing", "1 if the last round failed", bool(status.error)),
        ("listed_timestamp_seconds", "When the source last listed its studies", status.listed_at or 0),
    ):
        yield GaugeMetricFamily(f"mmga_reconcile_{name}", meaning, value=value)


def _failure_gauges(status: NodeStatus, configured: list[str], *, now: float) -> Iterator[Metric]:
    counts = dict.fromkeys(configured, 0)
    meaning = "Until a failing destination is tried again"
    next_try = GaugeMetricFamily("mmga_next_try_seconds", meaning, labels=["destination", "cause"])
    for problem in _failing(status):
        name = str(problem.destination)
        counts[name] = problem.count or 0
        if problem.next_try_at is not None:
            next_try.add_metric([name, _cause(problem)], max(problem.next_try_at - now, 0))
    failing = GaugeMetricFamily("mmga_deliveries_failing", "Whose last try failed", labels=["destination"])
    for name, count in counts.items():
        failing.add_metric([name], count)
    yield from (failing, next_try)
