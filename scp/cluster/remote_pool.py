"""Workers on other machines, from the node's side.

A job goes once, to one worker that has a free slot, so nothing waits in the broker. A job that comes to nothing is
answered with None: the ledger still has the study as pending, and the scheduler starts it again.
"""

import secrets
import threading
import time
from collections import Counter
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from redis import RedisError

from mmga.common import logs
from mmga.common.background_thread import BackgroundThread
from mmga.conf.settings import Settings
from mmga.scp.cluster.broker import HEARTBEAT_S, TASK, Broker, Heartbeat, read_heartbeats
from mmga.scp.cluster.build import build_of, difference
from mmga.scp.cluster.job_folder import JobFolder, JobReply, can_open
from mmga.scp.cluster.worker_registry import Assignment, RemoteWorker, WorkerRegistry
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Failure, Job, JobResult
from mmga.scp.workers.pool import JobAnswer

_REVIEW_S = 0.25
_SWEEP_S = 5
_FREE_LOSSES = 2
"""A study that goes on to lose more workers than this may be what kills them."""


class RemotePool:
    """A :class:`Pool`. One thread listens and another sends. The lock guards the registry, and never spans a wait."""

    def __init__(self, settings: Settings, wake: threading.Event) -> None:
        self.alerts: frozenset[str] = frozenset()
        self._wake = wake
        self._data = DataFolder(settings.node.data_dir)
        self._broker = Broker(settings)
        self._broker_heard_at = time.monotonic()
        self._registry = WorkerRegistry(
            build_of(settings), silence_s=settings.cluster.worker_silence_s, now=time.monotonic()
        )
        self._losses: Counter[Path] = Counter()
        self._swept_at = 0.0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sender = BackgroundThread(threading.Event())
        self._listener = threading.Thread(target=self._listen, name="workers", daemon=True)
        self._listener.start()

    @property
    def free(self) -> int:
        """How many jobs could start now."""
        with self._lock:
            return sum(map(self._free_slots, self._registry.workers.values()))

    def submit(self, job: Job) -> Future[JobAnswer]:
        """Give the job to the worker with the most free slots. If none has any, the answer is None at once."""
        assignment = Assignment(secrets.token_hex(16), job, seen_at=time.monotonic())
        with self._lock:
            worker = max(self._registry.workers.values(), key=self._free_slots, default=None)
            if worker and self._free_slots(worker):
                worker.assignments[assignment.name] = assignment
                self._sender.submit(partial(self._send, worker, assignment))
            else:
                assignment.future.set_result(None)
        return assignment.future

    def close(self) -> None:
        """Stop listening. The studies of jobs that are under way stay pending."""
        self._closed.set()
        self._listener.join(5)
        self._sender.submit(self._broker.celery.close)
        self._sender.close()
        self._broker.redis.close()

    def _free_slots(self, worker: RemoteWorker) -> int:
        return self._registry.free_slots(worker, time.monotonic())

    def _send(self, worker: RemoteWorker, assignment: Assignment) -> None:
        try:
            JobFolder(self._data, assignment.name).write_job(assignment.job)
        except Exception as error:
            reason = f"the job cannot be written ({logs.describe(error)})"
            self._end(worker, assignment, Failure(reason, by_study=False))
            return
        try:
            self._broker.celery.send_task(TASK, [assignment.name], queue=self._broker.queue(worker.heartbeat.worker))
        except Exception as error:  # The worker is not at fault. The ledger starts the job again, after a rest.
            logs.warning("job not sent", worker=worker.heartbeat.worker, reason=self._broker.complaint(error))
            self._closed.wait(_REVIEW_S)
            self._end(worker, assignment, None)

    def _end(self, worker: RemoteWorker, assignment: Assignment, answer: JobAnswer) -> None:
        with self._lock:
            if not worker.assignments.pop(assignment.name, None):
                return
            assignment.future.set_result(answer)
        self._wake.set()
        JobFolder(self._data, assignment.name).remove()

    def _listen(self) -> None:
        is_connected = True
        while not self._closed.is_set():
            try:
                with self._broker.redis.pubsub() as subscription:
                    subscription.subscribe(self._broker.channel)
                    while not self._closed.is_set():
                        for heartbeat in read_heartbeats(subscription, for_s=_REVIEW_S, on_subscribe=self._subscribed):
                            self._hear(heartbeat)
                        is_connected = True
                        self._broker_heard_at = time.monotonic()
                        self._review(self._broker_heard_at)
            except RedisError as error:
                if is_connected:
                    logs.warning("broker lost", reason=self._broker.complaint(error))
                is_connected = False
                if time.monotonic() - self._broker_heard_at > self._registry.silence_s:
                    self.alerts = frozenset([f"studies wait, as the node {self._broker.complaint(error)}"])
            except Exception:
                logs.failure("step failed", step="listen to workers")
            self._closed.wait(_REVIEW_S)

    def _subscribed(self) -> None:
        self._registry.listening_since = time.monotonic()

    def _hear(self, heartbeat: Heartbeat) -> None:
        with self._lock:
            known = self._registry.workers.get(heartbeat.worker)
            was_free = known and self._free_slots(known)
            worker = self._registry.hear(heartbeat, time.monotonic())
            done = [worker.assignments[name] for name in worker.assignments.keys() & heartbeat.done]
            if not was_free and self._free_slots(worker):
                self._wake.set()
        for assignment in done:
            self._end(worker, assignment, self._accept(worker, assignment))
        if heartbeat.gone:
            self._remove(worker)

    def _accept(self, worker: RemoteWorker, assignment: Assignment) -> JobAnswer:
        """The worker's answer, with its report moved to the study. None if the worker is at fault."""
        folder = JobFolder(self._data, assignment.name)
        try:
            reply = folder.read_reply()
            fault = self._fault(folder, reply)
            if not fault:
                if isinstance(reply.answer, JobResult) and assignment.job.folder:
                    folder.move_report(reply.answer, to=assignment.job.folder)
                worker.fault = None
                self._losses.pop(assignment.job.reference.parent, None)
                return reply.answer
        except Exception as error:
            fault = f"its answer cannot be read from the shared folder ({logs.describe(error)})"
        worker.pause(fault, time.monotonic())
        return None

    def _fault(self, folder: JobFolder, reply: JobReply) -> str | None:
        if any(can_open(folder.absolute(path)) for path in reply.unread):
            return "it cannot read images that the node can"
        if isinstance(reply.answer, Failure) and not reply.answer.by_study:
            return reply.answer.reason
        return difference(reply.build, self._registry.build)

    def _review(self, now: float) -> None:
        for worker in list(self._registry.workers.values()):
            if self._registry.is_overdue(worker.heard_at, now):
                self._remove(worker)
            else:
                self._take_back_lost_jobs(worker, now)
        self.alerts = self._registry.alerts(now)
        if now - self._swept_at > _SWEEP_S:
            self._swept_at = now
            self._sender.submit(self._sweep)

    def _take_back_lost_jobs(self, worker: RemoteWorker, now: float) -> None:
        """Those that its heartbeats do not show. One that was lost while the broker was down is not its fault."""
        with self._lock:
            unseen = [each for name, each in worker.assignments.items() if name not in worker.heartbeat.running]
        for assignment in unseen:
            if assignment.seen_at < self._registry.listening_since < worker.heard_at - 2 * HEARTBEAT_S:
                self._end(worker, assignment, None)
            elif self._registry.is_overdue(assignment.seen_at, worker.heard_at):
                worker.pause("it does not take its jobs from the broker", now)
                self._end(worker, assignment, None)

    def _remove(self, worker: RemoteWorker) -> None:
        """If it is heard again it joins anew, and its answers to these jobs count for nothing."""
        heartbeat = worker.heartbeat
        with self._lock:
            del self._registry.workers[heartbeat.worker]
        if heartbeat.gone:
            logs.info("worker left", worker=heartbeat.worker, jobs=len(worker.assignments))
        else:
            logs.warning("worker lost", worker=heartbeat.worker, jobs=len(worker.assignments))
        self._sender.submit(partial(self._broker.purge, heartbeat.worker))
        for assignment in list(worker.assignments.values()):
            answer = None
            if assignment.name in heartbeat.running and not heartbeat.gone:
                study_folder = assignment.job.reference.parent
                self._losses[study_folder] += 1
                if self._losses[study_folder] > _FREE_LOSSES:
                    answer = Failure("the analysis ended worker after worker")
            self._end(worker, assignment, answer)

    def _sweep(self) -> None:
        """Delete what late workers have left behind, since it names a patient."""
        found = {path.name for path in self._data.jobs.glob("*")}
        with self._lock:
            wanted = {name for worker in self._registry.workers.values() for name in worker.assignments}
        for name in found - wanted:
            JobFolder(self._data, name).remove()
