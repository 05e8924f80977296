"""Workers on other machines, from the node's side.

A job goes to one worker that has a free slot, so nothing waits in the broker. The node keeps no record of it but in
memory: whatever goes wrong, the ledger still owes the study.
"""

import secrets
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError
from redis import RedisError
from redis.client import PubSub

from mmga.common import logs
from mmga.common.background_thread import BackgroundThread
from mmga.conf.settings import Settings
from mmga.scp.cluster.broker import BEAT_S, TASK, Beat, Broker, build_of, difference
from mmga.scp.cluster.job_folder import JobFolder, JobReply, can_open
from mmga.scp.cluster.worker_registry import Errand, RemoteWorker, WorkerRegistry
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Failure, Job, JobResult
from mmga.scp.workers.pool import JobAnswer

_REVIEW_S = 0.25
_RESEND_S = 2 * BEAT_S
_SWEEP_S = 5
_FREE_LOSSES = 2
"""A study that goes on to lose more workers than this may be what kills them."""


class RemotePool:
    """One thread listens and judges, and a lane sends. The lock guards the roster, and is never held while waiting."""

    def __init__(self, settings: Settings, wake: threading.Event) -> None:
        self._data, self._wake = DataFolder(settings.node.data_dir), wake
        self._broker = Broker(settings)
        self._app = self._broker.celery()
        self._roster = WorkerRegistry(
            build_of(settings), silence_s=settings.cluster.worker_silence_s, now=time.monotonic()
        )
        self._losses: Counter[Path] = Counter()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._sender = BackgroundThread(threading.Event())
        self._heard_broker_at, self._swept_at = time.monotonic(), 0.0
        self.alerts: frozenset[str] = frozenset()
        self._listener = threading.Thread(target=self._listen, name="workers", daemon=True)
        self._listener.start()

    @property
    def free(self) -> int:
        with self._lock:
            now = time.monotonic()
            return sum(self._roster.room(member, now) for member in self._roster.members.values())

    def submit(self, job: Job) -> Future[JobAnswer]:
        with self._lock:
            now = time.monotonic()
            member = max(self._roster.members.values(), key=partial(self._roster.room, now=now), default=None)
            if not (member and self._roster.room(member, now)):
                nothing = Future[JobAnswer]()
                nothing.set_result(None)
                return nothing
            errand = Errand(secrets.token_hex(16), job, member.beat.worker, seen_at=now, sent_at=now)
            member.errands[errand.token] = errand
        self._sender.submit(partial(self._begin, member, errand))
        return errand.future

    def close(self) -> None:
        self._closed.set()
        self._listener.join(5)
        self._sender.submit(self._app.close)
        self._sender.close()
        self._broker.redis.close()

    def _begin(self, member: RemoteWorker, errand: Errand) -> None:
        try:
            JobFolder(self._data, errand.token).write_job(errand.job)
        except Exception as error:
            self._end(member, errand, Failure(f"the job cannot be written ({logs.describe(error)})", by_study=False))
        else:
            self._send(errand)

    def _send(self, errand: Errand) -> None:
        try:
            if not errand.future.done():
                self._app.send_task(TASK, [errand.token], queue=self._broker.queue(errand.worker), declare=[])
        except Exception as error:  # It is sent again.
            logs.warning("job not sent", worker=errand.worker, reason=self._broker.complaint(error))

    def _end(self, member: RemoteWorker, errand: Errand, answer: JobAnswer) -> None:
        with self._lock:
            if not member.errands.pop(errand.token, None):
                return
            errand.future.set_result(answer)
        self._wake.set()
        JobFolder(self._data, errand.token).remove()

    def _listen(self) -> None:
        complaint = None
        while not self._closed.is_set():
            try:
                with self._broker.redis.pubsub() as beats:
                    beats.subscribe(self._broker.channel)
                    while not self._closed.is_set():
                        self._gather(beats)
                        complaint, self._heard_broker_at = None, time.monotonic()
                        self._review()
            except RedisError as error:
                if not complaint:
                    logs.warning("broker lost", reason=self._broker.complaint(error))
                complaint = self._broker.complaint(error)
                if time.monotonic() - self._heard_broker_at > self._roster.silence_s:
                    self.alerts = frozenset([f"studies wait, as the node {complaint}"])
            except Exception:
                logs.failure("step failed")
            self._closed.wait(_REVIEW_S)

    def _gather(self, beats: PubSub) -> None:
        """For a while, and then until no beat is left: a node that fell behind must take nobody for silent."""
        until = time.monotonic() + _REVIEW_S
        while message := beats.get_message(timeout=max(until - time.monotonic(), 0)):
            if message["type"] == "subscribe":
                self._roster.listening_since = time.monotonic()
                continue
            try:
                beat = Beat.model_validate_json(message["data"])
            except ValidationError:
                continue
            self._hear(beat)

    def _hear(self, beat: Beat) -> None:
        with self._lock:
            now, known = time.monotonic(), self._roster.members.get(beat.worker)
            had_room = known and self._roster.room(known, now)
            member = self._roster.hear(beat, now)
            done = [member.errands[token] for token in member.errands.keys() & beat.done]
            if not had_room and self._roster.room(member, now):
                self._wake.set()
        for errand in done:
            self._end(member, errand, self._answer(member, errand))
        if beat.gone:
            self._dismiss(member)

    def _answer(self, member: RemoteWorker, errand: Errand) -> JobAnswer:
        folder = JobFolder(self._data, errand.token)
        try:
            reply = folder.read_reply()
            if not (fault := self._fault(reply)):
                if isinstance(reply.answer, JobResult) and errand.job.folder:
                    folder.move_report(reply.answer, to=errand.job.folder)
                member.fault = None
                self._losses.pop(errand.job.reference.parent, None)
                return reply.answer
        except Exception as error:
            fault = f"its answer cannot be read from the shared folder ({logs.describe(error)})"
        member.blame(fault, time.monotonic())
        return None

    def _fault(self, reply: JobReply) -> str | None:
        if any(map(can_open, reply.unread)):
            return "it cannot read images that the node can"
        if isinstance(reply.answer, Failure) and not reply.answer.by_study:
            return reply.answer.reason
        return difference(reply.build, self._roster.build)

    def _review(self) -> None:
        roster, now = self._roster, self._heard_broker_at
        with self._lock:
            held = [(member, list(member.errands.values())) for member in roster.members.values()]
        for member, errands in held:
            if roster.is_overdue(member.heard_at, now):
                self._dismiss(member)
                continue
            for errand in errands:
                if errand.token in member.beat.running:
                    continue
                if roster.is_overdue(errand.seen_at, member.heard_at):
                    member.blame("it does not take its jobs from the broker", now)
                    self._end(member, errand, None)
                elif member.heard_at - errand.sent_at > _RESEND_S:
                    errand.sent_at = now
                    self._sender.submit(partial(self._send, errand))
        self.alerts = roster.troubles(now)
        if now - self._swept_at > _SWEEP_S:
            self._swept_at = now
            self._sender.submit(self._sweep)

    def _dismiss(self, member: RemoteWorker) -> None:
        """If it is heard again it joins anew, and its answers to these jobs count for nothing."""
        beat = member.beat
        with self._lock:
            del self._roster.members[beat.worker]
        if beat.gone:
            logs.info("worker left", worker=beat.worker, jobs=len(member.errands))
        else:
            logs.warning("worker lost", worker=beat.worker, jobs=len(member.errands))
        for errand in list(member.errands.values()):
            study, was_at_it = errand.job.reference.parent, errand.token in beat.running and not beat.gone
            self._losses += Counter({study: int(was_at_it)})
            is_deadly = was_at_it and self._losses[study] > _FREE_LOSSES
            self._end(member, errand, Failure("the analysis ended worker after worker") if is_deadly else None)
        with suppress(RedisError):
            self._broker.drop_queue(beat.worker)

    def _sweep(self) -> None:
        """What late workers have left behind names a patient."""
        found = {path.name for path in self._data.jobs.glob("*")}
        with self._lock:
            wanted = {token for member in self._roster.members.values() for token in member.errands}
        for token in found - wanted:
            JobFolder(self._data, token).remove()
