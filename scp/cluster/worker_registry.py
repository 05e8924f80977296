"""The workers that the node has heard, and the jobs that each holds. It does no input or output."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from mmga.common import logs
from mmga.scp.cluster.broker import HEARTBEAT_S, Heartbeat
from mmga.scp.cluster.build import difference
from mmga.scp.policy.timing import RETRY_S
from mmga.scp.workers.job import Job
from mmga.scp.workers.pool import JobAnswer

_FRESH_S = 3 * HEARTBEAT_S
"""A worker that has been quiet for longer gets no new job."""
_REMEMBERED_S = 600
"""For how long a fault stays an alert, when no later job shows whether it is mended."""


@dataclass
class Assignment:
    """A job that was given to one worker."""

    name: str
    job: Job
    seen_at: float
    """When it was made, or last stood in a heartbeat."""
    future: Future[JobAnswer] = field(default_factory=Future)


@dataclass
class RemoteWorker:
    """What the node knows of one ``mmga worker``."""

    heartbeat: Heartbeat
    heard_at: float
    assignments: dict[str, Assignment] = field(default_factory=dict)
    fault: str | None = None
    """Why its last job came to nothing."""
    paused_until: float = 0

    def pause(self, fault: str, now: float) -> None:
        """Give it no job for a while. It would otherwise take study after study, and fail each at once."""
        self.fault = fault
        self.paused_until = now + RETRY_S
        logs.warning("job taken back", worker=self.heartbeat.worker, reason=fault)


class WorkerRegistry:
    """All times are by the node's monotonic clock, so a worker's clock may be wrong."""

    def __init__(self, build: dict[str, str], *, silence_s: float, now: float) -> None:
        self.build = build
        self.silence_s = silence_s
        self.workers: dict[str, RemoteWorker] = {}
        self.listening_since = now
        """While the node could not hear, nobody was silent."""
        self._fit_worker_heard_at = now

    def hear(self, heartbeat: Heartbeat, now: float) -> RemoteWorker:
        """Note a heartbeat, and give its worker, which may be new."""
        if heartbeat.worker not in self.workers:
            logs.info("worker joined", worker=heartbeat.worker, slots=heartbeat.slots)
        worker = self.workers.setdefault(heartbeat.worker, RemoteWorker(heartbeat, now))
        worker.heartbeat = heartbeat
        worker.heard_at = now
        for name in worker.assignments.keys() & heartbeat.running:
            worker.assignments[name].seen_at = now
        if not self._why_unfit(worker):
            self._fit_worker_heard_at = now
        return worker

    def free_slots(self, worker: RemoteWorker, now: float) -> int:
        """How many jobs it could start. A job that was taken back, or that an earlier node sent, still fills a slot."""
        if self._why_unfit(worker) or now < worker.paused_until or now - worker.heard_at > _FRESH_S:
            return 0
        return max(worker.heartbeat.slots - len(worker.assignments.keys() | worker.heartbeat.running), 0)

    def is_overdue(self, since: float, now: float) -> bool:
        """Whether the node has listened for longer than ``silence_s`` since then."""
        return now - max(since, self.listening_since) > self.silence_s

    def alerts(self, now: float) -> frozenset[str]:
        """What needs an admin, one line each."""
        lines = set()
        for name, worker in self.workers.items():
            fault = worker.fault if now < worker.paused_until + _REMEMBERED_S else None
            cause = self._why_unfit(worker) or fault
            if cause:
                lines.add(f"worker {name} analyses nothing: {cause}")
        if self.is_overdue(self._fit_worker_heard_at, now):
            lines.add("no worker is at hand, so studies wait: start `mmga worker`")
        return frozenset(lines)

    def _why_unfit(self, worker: RemoteWorker) -> str | None:
        return difference(worker.heartbeat.build, self.build) or worker.heartbeat.trouble
