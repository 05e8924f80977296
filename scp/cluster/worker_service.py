"""``mmga worker``: a Celery worker around the same watched processes that a node has on one machine.

It needs the broker and the shared data folder, and never opens the ledger.
"""

import secrets
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from pydantic import TypeAdapter
from redis import RedisError

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.cluster.broker import HEARTBEAT_S, TASK, Broker, Heartbeat, JobName
from mmga.scp.cluster.build import build_of
from mmga.scp.cluster.job_folder import JobFolder, JobReply, can_open
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.analyser import PipelineAnalyser
from mmga.scp.workers.job import AnalyserFactory, Failure, Job
from mmga.scp.workers.pool import DRAIN_S, warm_workers
from mmga.scp.workers.supervisor import Worker

_JOB_NAME = TypeAdapter(JobName)


class WorkerService:
    """Celery's threads run the jobs on ``workers``, while :meth:`run` sends heartbeats."""

    def __init__(self, settings: Settings, broker: Broker, workers: Sequence[Worker], build: dict[str, str]) -> None:
        self._name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._settings = settings
        self._broker = broker
        self._build = build
        self._data = DataFolder(settings.node.data_dir)
        self._slots = len(workers)
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            self._idle.put(worker)
        self._running: set[str] = set()
        self._done: deque[str] = deque(maxlen=2 * len(workers))
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._stop_by: float | None = None
        self._trouble: str | None = None
        self._is_connected = True
        self._is_gone = False

    def run(self) -> None:
        """Work until :meth:`stop`. Raises :class:`MmgaError` if Celery gives up."""
        consumer = threading.Thread(target=self._celery_worker().start, name="celery", daemon=True)
        consumer.start()
        logs.info("ready", worker=self._name, slots=self._slots, broker=self._broker.name)
        while consumer.is_alive() and not self._is_drained():
            self._changed.clear()
            self._send_heartbeat()
            self._changed.wait(HEARTBEAT_S)
        self._is_gone = True
        self._send_heartbeat()
        if not self._stop_by:
            raise MmgaError(f"the worker can take no more jobs from the broker {self._broker.name}")
        logs.info("stopped")

    def stop(self) -> None:
        """Take no new job, and allow a while for those under way. Safe in a signal handler."""
        self._stop_by = self._stop_by or time.monotonic() + DRAIN_S

    def _is_drained(self) -> bool:
        return self._stop_by is not None and (not self._running or time.monotonic() > self._stop_by)

    def _celery_worker(self) -> Any:
        def analyse(name: str) -> None:
            self._analyse(_JOB_NAME.validate_python(name))

        app = self._broker.celery
        app.conf.task_queues = [self._broker.queue(self._name)]
        app.task(name=TASK, shared=False)(analyse)
        app.set_default()
        no_events = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
        return app.WorkController(hostname=self._name, pool="threads", concurrency=self._slots, **no_events)

    def _send_heartbeat(self) -> None:
        """It reads the shared folder first, so a worker whose mount hangs falls silent."""
        trouble: str | None = f"it no longer sees the node's folder at {self._data.root}"
        with suppress(MmgaError):
            if self._data.read_key() == self._broker.key:
                trouble = self._trouble
        with self._lock:
            heartbeat = Heartbeat(
                worker=self._name,
                build=self._build,
                slots=0 if self._stop_by else self._slots,
                running=tuple(self._running),
                done=tuple(self._done),
                trouble=trouble,
                gone=self._is_gone,
            )
        try:
            self._broker.redis.publish(self._broker.channel, heartbeat.model_dump_json())
            self._is_connected = True
        except RedisError as error:
            if self._is_connected:
                logs.warning("broker lost", reason=self._broker.complaint(error))
            self._is_connected = False

    def _analyse(self, name: str) -> None:
        """A job comes twice when Celery repeats a send that had arrived. It runs once."""
        with self._lock:
            if self._is_gone or name in self._running or name in self._done:
                return
            self._running.add(name)
        self._changed.set()
        folder = JobFolder(self._data, name)
        try:
            reply = self._run_job(folder.read_job())
            if not self._is_gone:  # Or its process was stopped under it, which is no fault of the study's.
                folder.write_reply(reply)
                failure = reply.answer.reason if isinstance(reply.answer, Failure) else None
                logs.info("answered", job=name, failure=failure)
        except Exception as error:
            logs.warning("job not answered", job=name, reason=logs.describe(error))
        with self._lock:
            self._running.remove(name)
            self._done.append(name)
        self._changed.set()

    def _run_job(self, job: Job) -> JobReply:
        """A file that this machine alone cannot read must not pass for a damaged image."""
        paths = {job.reference, *job.files}
        unread = {path for path in paths if not can_open(path)}
        worker = self._idle.get()
        try:
            answer = worker.run(job)
        finally:
            self._idle.put(worker)
        unread.update(path for path in paths if not can_open(path))
        build = build_of(self._settings)
        if build != self._build:
            self._trouble = "its release or weights have changed on disk: restart it"
        return JobReply(answer=answer, build=build, unread=tuple(path.relative_to(self._data.root) for path in unread))


def serve(settings: Settings, *, analyser: AnalyserFactory = PipelineAnalyser, processes: Any = None) -> None:
    """Work until SIGTERM or SIGINT, logging to standard error. The options are those of a node.

    Raises :class:`MmgaError` if the data folder, the broker or the weights cannot be used.
    """
    logs.log_to_stderr()
    logs.silence_libraries()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Nothing is under way while the workers warm up.
    broker = Broker(settings)
    build = build_of(settings)
    if not broker.key:
        folder = settings.node.data_dir
        raise MmgaError(f"data_dir {folder} is no cluster's: mount the node's there, and start the node first")
    try:
        broker.redis.ping()
    except RedisError as error:
        raise MmgaError(broker.complaint(error)) from None
    with warm_workers(settings, analyser, processes) as workers:
        service = WorkerService(settings, broker, workers, build)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: service.stop())
        service.run()
