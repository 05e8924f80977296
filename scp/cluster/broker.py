"""What passes through Redis: a job's random name to one worker's queue, and each worker's beat back to the node.

Nothing there has to last. The node sends a job again until a beat shows it, and each beat tells a worker's whole state.
"""

import hashlib
import socket
import ssl
from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from celery import Celery
from kombu import Queue
from pydantic import BaseModel, StringConstraints
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from mmga.common.errors import MmgaError
from mmga.conf.cluster import shown
from mmga.conf.settings import Settings
from mmga.scp.storage.data_dir import DataFolder
from mmga.weights.manifest import Bundle

TASK = "mmga.analyse"
BEAT_S = 1.0
Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
_SOCKET: dict[str, Any] = {
    "socket_timeout": 10,
    "socket_connect_timeout": 5,
    "socket_keepalive": True,
    "socket_keepalive_options": {socket.TCP_KEEPIDLE: 4, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 3},
}
_TELLING = ("second_opinions", "refine_outlines", "guideline")
"""The settings, beside the bundle's, that a report depends on. The operating point comes with each job."""


class Beat(BaseModel, frozen=True):
    """It bears no time: the node measures silence by its own clock."""

    worker: str
    """New at each start."""
    build: dict[str, str]
    slots: int
    running: tuple[Token, ...] = ()
    done: tuple[Token, ...] = ()
    trouble: str | None = None
    gone: bool = False


def build_of(settings: Settings) -> dict[str, str]:
    """All that a worker must share with its node, for a study to get the same report wherever it is analysed."""
    inference = settings.inference
    bundle = Bundle.open(inference.bundle, inference.scorer)
    return {
        "release": version("mmga"),
        "weights and scorer": bundle.hash[:12],
        "thresholds": hashlib.sha256(bundle.manifest.thresholds.model_dump_json().encode()).hexdigest()[:12],
        **{f"inference.{key}": str(value) for key, value in inference.model_dump(include=set(_TELLING)).items()},
    }


def difference(theirs: Mapping[str, str], ours: Mapping[str, str]) -> str | None:
    for key, value in ours.items():
        if theirs.get(key) != value:
            return f"it differs from the node in {key}: {theirs.get(key)}, and not {value}"
    return None


class Broker:
    """Its names come from the data folder's key, so only a worker that sees a node's folder can serve that node."""

    def __init__(self, settings: Settings) -> None:
        cluster, folder = settings.cluster, DataFolder(settings.node.data_dir)
        if not cluster.broker_url:
            raise MmgaError("cluster.broker_url is not set: see docs/cluster.md")
        self.key = folder.read_key()
        self.channel, self.name = f"mmga.{self.key}", shown(cluster.broker_url)
        self._url, self._tls = cluster.broker_url.get_secret_value(), {}
        if cluster.broker_has_tls:
            trusted = cluster.trusted_certificates and str(cluster.trusted_certificates)
            self._tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, "ssl_ca_certs": trusted}
        self.redis = Redis.from_url(self._url, retry=Retry(NoBackoff(), 1), **_SOCKET, **self._tls)

    def queue(self, worker: str) -> Queue:
        return Queue(name := f"{self.channel}.{worker}", routing_key=name)

    def drop_queue(self, worker: str) -> None:
        self.redis.delete(name := self.queue(worker).name, f"_kombu.binding.{name}")

    def celery(self, **options: object) -> Celery:
        """A message is acknowledged on receipt, so Celery never delivers it again: the node does."""
        app = Celery("mmga", set_as_current=False, fixups=[])
        app.conf.update(
            broker_read_url=self._url,
            broker_write_url=self._url,
            broker_use_ssl=self._tls or None,
            accept_content=["json"],
            task_serializer="json",
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            broker_transport_options={**_SOCKET, "max_retries": 0},
            **options,
        )
        return app

    def complaint(self, error: Exception) -> str:
        """A server that does not know a command quotes it, with the password."""
        password, text = unquote(urlsplit(self._url).password or ""), str(error)
        return f"cannot use the broker {self.name}: {text.replace(password, '***') if password else text}"
