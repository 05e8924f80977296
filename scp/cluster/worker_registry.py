"""The workers that the node has heard, and the jobs that each holds. No input or output, and one clock: the node's."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from mmga.common import logs
from mmga.scp.cluster.broker import BEAT_S, Beat, difference
from mmga.scp.policy.timing import RETRY_S
from mmga.scp.workers.job import Job
from mmga.scp.workers.pool import JobAnswer

_FRESH_S = 3 * BEAT_S
"""A worker that has been quiet for longer gets no new job."""
_REMEMBERED_S = 600
"""For how long a fault stays a trouble, when no later job shows whether it is mended."""


@dataclass
class Errand:
    token: str
    job: Job
    worker: str
    seen_at: float
    """When it was made, or last stood in a beat."""
    sent_at: float
    future: Future[JobAnswer] = field(default_factory=Future)


@dataclass
class RemoteWorker:
    beat: Beat
    heard_at: float
    errands: dict[str, Errand] = field(default_factory=dict)
    fault: str | None = None
    """Why its last job came to nothing."""
    rests_until: float = 0

    def blame(self, fault: str, now: float) -> None:
        """It would otherwise take study after study, and fail each at once."""
        self.fault, self.rests_until = fault, now + RETRY_S
        logs.warning("job taken back", worker=self.beat.worker, reason=fault)


class WorkerRegistry:
    def __init__(self, build: dict[str, str], *, silence_s: float, now: float) -> None:
        self.build, self.silence_s = build, silence_s
        self.members: dict[str, RemoteWorker] = {}
        self.listening_since = now
        """While the node could not hear, nobody was silent."""
        self._served_at = now

    def hear(self, beat: Beat, now: float) -> RemoteWorker:
        if beat.worker not in self.members:
            logs.info("worker joined", worker=beat.worker, slots=beat.slots)
        member = self.members.setdefault(beat.worker, RemoteWorker(beat, now))
        member.beat, member.heard_at = beat, now
        for token in member.errands.keys() & beat.running:
            member.errands[token].seen_at = now
        if not self._unfitness(member):
            self._served_at = now
        return member

    def room(self, member: RemoteWorker, now: float) -> int:
        """A job that was taken back, or that an earlier node sent, still fills a slot."""
        if self._unfitness(member) or now < member.rests_until or now - member.heard_at > _FRESH_S:
            return 0
        return max(member.beat.slots - len(member.errands.keys() | member.beat.running), 0)

    def is_overdue(self, since: float, now: float) -> bool:
        return now - max(since, self.listening_since) > self.silence_s

    def troubles(self, now: float) -> frozenset[str]:
        faults = {name: each.fault for name, each in self.members.items() if now < each.rests_until + _REMEMBERED_S}
        causes = {name: self._unfitness(member) or faults.get(name) for name, member in self.members.items()}
        lines = {f"worker {name} analyses nothing: {cause}" for name, cause in causes.items() if cause}
        if self.is_overdue(self._served_at, now):
            lines.add("no worker is at hand, so studies wait: start `mmga worker`")
        return frozenset(lines)

    def _unfitness(self, member: RemoteWorker) -> str | None:
        return difference(member.beat.build, self.build) or member.beat.trouble
