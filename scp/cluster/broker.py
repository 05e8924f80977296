"""What passes through Redis: a job's random name to one worker's queue, and each worker's heartbeat to the node.

Celery sends the jobs, retries a send, reconnects and runs the worker's threads. Two of its features do not fit:

- Its events and remote control subscribe to a pattern, which Redis refuses to a user whose ACL allows the channels
  ``mmga.*``. Its heartbeat also names no jobs. So heartbeats use a plain channel.
- On Redis it delivers a dead worker's job again only after a fixed time, which must exceed the longest analysis. So a
  job is acknowledged on receipt, and a lost one is started again from the ledger.
"""

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from celery import Celery
from kombu import Queue
from pydantic import BaseModel, StringConstraints, ValidationError
from redis import Redis
from redis.backoff import NoBackoff
from redis.client import PubSub
from redis.retry import Retry

from mmga.common.errors import MmgaError
from mmga.conf.cluster import shown
from mmga.conf.settings import Settings
from mmga.scp.storage.data_dir import DataFolder

TASK = "mmga.analyse"
HEARTBEAT_S = 1.0
JobName = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
_SOCKET: dict[str, Any] = {
    "socket_timeout": 10,
    "socket_connect_timeout": 5,
    "socket_keepalive": True,
    "socket_keepalive_options": {socket.TCP_KEEPIDLE: 4, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 3},
}


class Heartbeat(BaseModel, frozen=True):
    """A worker's whole state, so a lost heartbeat loses nothing. Other releases read it, to name the difference."""

    worker: str
    """New at each start."""
    build: dict[str, str]
    slots: int
    running: tuple[JobName, ...] = ()
    done: tuple[JobName, ...] = ()
    trouble: str | None = None
    gone: bool = False


class Broker:
    """One node's part of Redis. Its names come from the data folder's key, so a worker must see that folder.

    Raises :class:`MmgaError` if the settings name no broker.
    """

    def __init__(self, settings: Settings) -> None:
        cluster = settings.cluster
        if not cluster.broker_url:
            raise MmgaError("cluster.broker_url is not set: see docs/cluster.md")
        self.key = DataFolder(settings.node.data_dir).read_key()
        self.channel = f"mmga.{self.key}"
        self.name = shown(cluster.broker_url)
        self._url = cluster.broker_url.get_secret_value()
        tls: dict[str, Any] = {}
        if cluster.broker_has_tls:
            trusted = cluster.trusted_certificates and str(cluster.trusted_certificates)
            tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, "ssl_ca_certs": trusted}
        self.redis = Redis.from_url(self._url, retry=Retry(NoBackoff(), 1), **_SOCKET, **tls)
        self.celery = Celery("mmga", set_as_current=False, fixups=[])
        self.celery.conf.update(
            broker_read_url=self._url,
            broker_write_url=self._url,
            broker_use_ssl=tls or None,
            broker_transport_options={**_SOCKET, "max_retries": 0},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            accept_content=["json"],
            task_ignore_result=True,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=0,  # The node sends no more jobs than there are slots.
        )

    def queue(self, worker: str) -> Queue:
        """A worker's own queue. It is never declared, so Redis holds nothing for it while it is empty."""
        name = f"{self.channel}.{worker}"
        return Queue(name, routing_key=name, no_declare=True)

    def purge(self, worker: str) -> None:
        """Drop the jobs that a worker never took."""
        with self.celery.connection_for_write() as connection:
            self.queue(worker).bind(connection).purge()

    def complaint(self, error: Exception) -> str:
        """Word an error without the password, which a server quotes when it does not know a command."""
        password = unquote(urlsplit(self._url).password or "")
        text = str(error).replace(password, "***") if password else str(error)
        return f"cannot use the broker {self.name}: {text}"


def read_heartbeats(
    subscription: PubSub, *, for_s: float, on_subscribe: Callable[[], None] = lambda: None
) -> Iterator[Heartbeat]:
    """Yield heartbeats for a while, and then until none is left, so that a slow reader takes nobody for silent.

    ``on_subscribe`` is called each time the subscription starts anew. Raises :class:`RedisError`.
    """
    until = time.monotonic() + for_s
    while True:
        message = subscription.get_message(timeout=max(until - time.monotonic(), 0))
        if message is None:
            return
        if message["type"] == "subscribe":
            on_subscribe()
            continue
        with suppress(ValidationError):
            yield Heartbeat.model_validate_json(message["data"])
