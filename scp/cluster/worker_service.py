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
from mmga.scp.cluster.broker import BEAT_S, TASK, Beat, Broker, Token, build_of
from mmga.scp.cluster.job_folder import JobFolder, JobReply, can_open
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.analyser import PipelineAnalyser
from mmga.scp.workers.job import AnalyserFactory, Failure, Job
from mmga.scp.workers.pool import DRAIN_S, warm_workers
from mmga.scp.workers.supervisor import Worker

_TOKEN = TypeAdapter(Token)


class WorkerService:
    """Celery's threads call :meth:`analyse`, while :meth:`run` beats."""

    def __init__(self, settings: Settings, broker: Broker, workers: Sequence[Worker], build: dict[str, str]) -> None:
        self._settings, self._broker, self._build, self._slots = settings, broker, build, len(workers)
        self._data = DataFolder(settings.node.data_dir)
        self.name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            self._idle.put(worker)
        self._running: set[str] = set()
        self._done: deque[str] = deque(maxlen=2 * len(workers))
        self._lock, self._changed = threading.Lock(), threading.Event()
        self._stop_by: float | None = None
        self._trouble: str | None = None
        self._is_heard, self._is_gone = True, False

    def run(self) -> None:
        consumer = threading.Thread(target=self._consumer().start, name="celery", daemon=True)
        consumer.start()
        logs.info("ready", worker=self.name, slots=self._slots, broker=self._broker.name)
        while consumer.is_alive() and not (self._stop_by and (not self._running or time.monotonic() > self._stop_by)):
            self._changed.clear()
            self._beat()
            self._changed.wait(BEAT_S)
        self._is_gone = True
        self._beat()
        if not self._stop_by:
            raise MmgaError(f"the worker can take no more jobs from the broker {self._broker.name}")
        logs.info("stopped")

    def stop(self) -> None:
        """Safe in a signal handler. It takes no new job, and has a while to finish those that it holds."""
        self._stop_by = self._stop_by or time.monotonic() + DRAIN_S

    def _consumer(self) -> Any:
        app = self._broker.celery(
            task_default_queue=self._broker.queue(self.name).name,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_prefetch_multiplier=0,  # The node sends no more than there are slots.
        )

        def analyse(token: str) -> None:
            self.analyse(token)

        app.task(name=TASK, shared=False)(analyse)
        app.set_default()
        alone = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
        return app.WorkController(hostname=self.name, pool="threads", concurrency=self._slots, **alone)

    def _beat(self) -> None:
        """It reads the shared folder first, so a worker whose mount hangs falls silent."""
        trouble = f"it no longer sees the node's folder at {self._data.root}"
        with suppress(MmgaError):
            if self._data.read_key() == self._broker.key:
                trouble = ""
        with self._lock:
            beat = Beat(
                worker=self.name,
                build=self._build,
                slots=0 if self._stop_by else self._slots,
                running=tuple(self._running),
                done=tuple(self._done),
                trouble=trouble or self._trouble,
                gone=self._is_gone,
            )
        try:
            self._broker.redis.publish(self._broker.channel, beat.model_dump_json())
        except RedisError as error:
            if self._is_heard:
                logs.warning("broker lost", reason=self._broker.complaint(error))
            self._is_heard = False
        else:
            self._is_heard = True

    def analyse(self, token: str) -> None:
        """A job may come more than once, and runs once."""
        folder = JobFolder(self._data, _TOKEN.validate_python(token))
        with self._lock:
            if self._is_gone or token in self._running or token in self._done:
                return
            self._running.add(token)
        self._changed.set()
        try:
            if not folder.has_reply():
                reply = self._reply(folder.read_job())
                if not self._is_gone:  # Or its process was stopped under it, which is no fault of the study's.
                    folder.write_reply(reply)
                    failure = reply.answer.reason if isinstance(reply.answer, Failure) else None
                    logs.info("answered", job=token, failure=failure)
        except Exception as error:
            logs.warning("job not answered", job=token, reason=logs.describe(error))
        with self._lock:
            self._running.remove(token)
            self._done.append(token)
        self._changed.set()

    def _reply(self, job: Job) -> JobReply:
        """A file that this machine alone cannot read must not pass for a damaged image."""
        paths = {job.reference, *job.files}
        unread = {path for path in paths if not can_open(path)}
        worker = self._idle.get()
        try:
            answer = worker.run(job)
        finally:
            self._idle.put(worker)
        unread.update(path for path in paths if not can_open(path))
        if (build := build_of(self._settings)) != self._build:
            self._trouble = "its release or weights have changed on disk: restart it"
        return JobReply(answer, build, tuple(unread))


def serve(settings: Settings, *, analyser: AnalyserFactory = PipelineAnalyser, processes: Any = None) -> None:
    """Work until SIGTERM or SIGINT, logging to standard error. The options are those of a node."""
    logs.log_to_stderr()
    logs.silence_libraries()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Nothing is under way while the workers warm up.
    broker, build = Broker(settings), build_of(settings)
    if not broker.key:
        folder = settings.node.data_dir
        raise MmgaError(f"data_dir {folder} is no cluster's: mount the node's there, and start the node first")
    try:
        broker.redis.ping()
    except RedisError as error:
        raise MmgaError(broker.complaint(error)) from None
    with warm_workers(settings, analyser, processes) as workers:
        station = WorkerService(settings, broker, workers, build)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: station.stop())
        station.run()
