"""HL7 messages over MLLP, a connection to each. python-hl7's own client has no time limit and reads only one packet."""

import codecs
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import hl7  # type: ignore[import-untyped, unused-ignore]
from pydicom import dcmread

from mmga.common import logs
from mmga.conf.destinations import Hl7Destination
from mmga.conf.settings import Settings
from mmga.scp.net import association, tls
from mmga.scp.net.errors import FailureCause, PeerError
from mmga.scp.send import hl7_oru
from mmga.scp.send.delivery import DeliveryAttempt

_START = b"\x0b"
_END = b"\x1c\r"
_MAX_ANSWER_BYTES = 1 << 16
_ACCEPTED = ("AA", "CA")
_REFUSED = {"AE": "application error", "AR": "application reject", "CE": "commit error", "CR": "commit reject"}


class MllpClient:
    """The :class:`~mmga.scp.send.delivery.Transport` for an HL7 destination."""

    def __init__(self, destination: Hl7Destination, settings: Settings) -> None:
        self._destination = destination
        self._settings = settings
        self._tls = tls.context(settings, server=False) if destination.tls else None
        self._connections: set[socket.socket] = set()

    def deliver(self, attempt: DeliveryAttempt) -> None:
        """Send one message, made from the attempt's SR. Raises :class:`PeerError` unless it is accepted."""
        (path,) = attempt.paths
        sender = self._settings.node.ae_title
        variant = attempt.variant
        to = self._destination
        issued_at = attempt.issued_at
        if attempt.retracts:
            text = hl7_oru.retraction(attempt.retracts, variant, sender=sender, to=to, issued_at=issued_at)
        else:
            text = hl7_oru.message(dcmread(path), variant, sender=sender, to=to, issued_at=issued_at)
        with self._connect() as connection:
            attempt.mark_sending()
            connection.sendall(_START + text.encode() + _END)
            answer = _receive(connection, timeout_s=self._settings.timing.idle_timeout_s)
        _require_acceptance(answer, hl7_oru.control_id_of(text))
        attempt.stored.append(path.name)

    def probe(self) -> str:
        with self._connect():
            return f"{self._destination.host} port {self._destination.port} takes connections. No message was sent"

    @contextmanager
    def _connect(self) -> Iterator[socket.socket]:
        peer = self._destination
        timing = self._settings.timing
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(
                    socket.create_connection((peer.host, peer.port), timing.connect_timeout_s)
                )
                if self._tls:
                    connection = stack.enter_context(self._tls.wrap_socket(connection, server_hostname=peer.host))
            except OSError as error:
                cause = error.reason if isinstance(error, ssl.SSLError) else error.strerror or "no answer in time"
                message = f"no connection with {peer.host} port {peer.port}: {cause}"
                raise PeerError(message, FailureCause.NO_ANSWER) from None
            connection.settimeout(timing.idle_timeout_s)
            self._connections.add(connection)
            stack.callback(self._connections.discard, connection)
            try:
                yield connection
            except TimeoutError:
                raise PeerError("it did not acknowledge in time", FailureCause.NO_ANSWER) from None
            except OSError as error:
                raise PeerError(f"it broke off: {logs.describe(error)}", FailureCause.NO_ANSWER) from None

    def close(self) -> None:
        association.cut(self._connections)


def _receive(connection: socket.socket, *, timeout_s: float) -> bytes:
    answer = b""
    deadline = time.monotonic() + timeout_s
    while _END[:1] not in answer:
        connection.settimeout(max(deadline - time.monotonic(), 1e-3))
        more = connection.recv(4096)
        if not more:
            raise PeerError("it closed the connection with no acknowledgement", FailureCause.NO_ANSWER)
        answer += more
        if len(answer) > _MAX_ANSWER_BYTES:
            raise PeerError("its answer is too long to be an acknowledgement")
    return answer.partition(_END[:1])[0].rpartition(_START)[2]


def _require_acceptance(answer: bytes, control_id: str) -> None:
    """The receiver's own words are not passed on, since they may name the patient."""
    text = answer.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    try:
        acknowledgement = hl7.parse(text.replace("\r\n", "\r").replace("\n", "\r"))
        code = str(acknowledgement["MSA.1"]).strip()
        answered = str(acknowledgement["MSA.2"]).strip()
    except Exception:  # python-hl7 has no one class for damage.
        raise PeerError("its answer is no HL7 acknowledgement") from None
    if code in _REFUSED:
        raise PeerError(f"it answered {code} ({_REFUSED[code]}) to message {control_id}")
    if code not in _ACCEPTED:
        raise PeerError("its acknowledgement has an unknown code")
    if answered != control_id:
        raise PeerError(f"it acknowledged another message than {control_id}")
