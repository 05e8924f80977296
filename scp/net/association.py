"""Everything that extends pynetdicom, and so everything that a new release of it can break.

As an acceptor, pynetdicom gives an association two threads that poll each other, and negotiates each from the start.
Here one thread waits on the socket, bounds what a peer can make it read or wait for, and hands the data to
:class:`DimseSession`. pynetdicom still codes the PDUs and negotiates, once for each different request.
"""

import contextlib
import io
import socket
import socketserver
import ssl
import struct
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from pydicom.uid import UID
from pynetdicom import AE, _config, build_context, evt, presentation
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ, A_RELEASE_RP
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from mmga.common import logs
from mmga.conf.destinations import DimseDestination
from mmga.scp.net.ae import is_storage_class
from mmga.scp.net.dimse import DimseSession, PresentationContext, Receiver
from mmga.scp.net.errors import FailureCause, PeerError, PeerUnreachableError

MAX_PDU_BYTES = 1 << 20
_PDU_HEADER = struct.Struct(">BxI")
_ITEM_HEADER = struct.Struct(">BxH")
_TITLES = slice(4, 36)  # PS3.8 table 9-11
_FIRST_ITEM = 68

# Item types, PS3.8 section 9.3.2 and PS3.7 Annex D
_APPLICATION = 0x10
_PRESENTATION = 0x20
_USER = 0x50
_MAXIMUM_LENGTH = 0x51
_ROLE = 0x54

# PDU types, PS3.8 section 9.3
_ASSOCIATE = 1
_DATA = 4
_RELEASE = 5
_ABORT = 7

# Sources of an abort, PS3.8 table 9-26
_BY_USER = 0
_BY_PROVIDER = 2

_TRANSFERRING = "Sta6"  # PS3.8 section 9.2
_READ_BYTES = 1 << 18
_REQUESTS_REMEMBERED = 32

_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


class Rejection(NamedTuple):
    """PS3.8 table 9-21."""

    result: int
    source: int
    reason: int

    def encode(self) -> bytes:
        pdu = A_ASSOCIATE_RJ()
        pdu.result, pdu.source, pdu.reason_diagnostic = self
        return pdu.encode()


_UNKNOWN_VERSION = Rejection(1, 2, 2)


class AssociationPolicy(Protocol):
    """Decides who is served."""

    def opens_to(self, address: str, *, connections: int) -> bool:
        """Whether to keep a new connection from ``address``, which makes ``connections`` open ones."""

    def admit(self, *, address: str, calling: str, called: str) -> Receiver | Rejection:
        """The receiver of a new association's instances, or why the association is rejected."""


class _Negotiated(NamedTuple):
    """What a request comes to, if its sender is let in."""

    calling: str
    called: str
    contexts: Mapping[int, PresentationContext]
    acceptance: bytes
    refused: list[dict[str, object]]
    """The contexts that were not accepted, for the log."""


def _essentials(request: bytes) -> bytes:
    """The body of an A-ASSOCIATE-RQ, less what the answer does not depend on.

    So no password is remembered, and pynetdicom meets neither NULs that pad a title nor an item that it does not know
    (PS3.8 section 9.3.1), for which it would turn the sender away.
    """
    start = bytearray(request[:_FIRST_ITEM])
    start[_TITLES] = start[_TITLES].replace(b"\0", b" ")
    return bytes(start) + b"".join(_items(request[_FIRST_ITEM:], _APPLICATION, _PRESENTATION, _USER))


def _items(content: bytes, *wanted: int) -> Iterator[bytes]:
    """The items of the ``wanted`` types, each with its header."""
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        kind, length = _ITEM_HEADER.unpack(stream.read(_ITEM_HEADER.size))
        value = stream.read(length)
        if len(value) < length:
            raise ValueError(f"an item of type {kind} is cut short")
        if kind not in wanted:
            continue
        if kind == _USER:
            value = b"".join(_items(value, _MAXIMUM_LENGTH, _ROLE))
        yield _ITEM_HEADER.pack(kind, len(value)) + value


class _DeadlineReader(io.RawIOBase):
    """What a peer sends before a deadline."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._deadline = 0.0

    def allow(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (seconds or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left_s = self._deadline - time.monotonic()
        if left_s <= 0:
            raise TimeoutError
        self._connection.settimeout(left_s)
        # Or a sender that uses Nagle's algorithm waits 40 ms an instance.
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        count = self._connection.recv_into(buffer)
        if not count:
            raise ConnectionError
        return count


class _Handler(RequestHandler):
    """One connection, from its first byte to its last."""

    server: "Server"

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.request.settimeout(self.ae.acse_timeout)
        if isinstance(self.request, ssl.SSLSocket):
            self.request.do_handshake()
        self._socket_reader = _DeadlineReader(self.request)
        self._reader = io.BufferedReader(self._socket_reader, _READ_BYTES)
        try:
            self._answer_request()
        except TimeoutError:
            self._abort(_BY_USER)
        except OSError:
            pass  # The peer has gone.
        except Exception as error:  # pynetdicom has no one class for damage.
            logs.warning("protocol error", address=self.client_address[0], error=logs.describe(error))
            self._abort(_BY_PROVIDER)

    def finish(self) -> None:
        self.server.shutdown_request(self.request)

    def _answer_request(self) -> None:
        _, body = self._read_pdu(_ASSOCIATE, within_s=self.ae.acse_timeout)
        negotiated = self.server.negotiate(_essentials(body))
        if not negotiated:
            self.request.sendall(_UNKNOWN_VERSION.encode())
            return
        receiver = self.server.policy.admit(
            address=self.client_address[0], calling=negotiated.calling, called=negotiated.called
        )
        if isinstance(receiver, Rejection):
            self.request.sendall(receiver.encode())
            return
        if negotiated.refused:
            address = self.client_address[0]
            logs.warning("contexts refused", sender=negotiated.calling, address=address, contexts=negotiated.refused)
        released = False
        try:
            self.request.sendall(negotiated.acceptance)
            self._transfer(DimseSession(negotiated.contexts, receiver), receiver)
            released = True
        finally:
            receiver.close(released=released)
        self.request.sendall(A_RELEASE_RP().encode())

    def _transfer(self, session: DimseSession, receiver: Receiver) -> None:
        """Until the peer asks for a release."""
        while True:
            kind, body = self._read_pdu(_DATA, _RELEASE, within_s=self.ae.network_timeout)
            if kind == _RELEASE:
                return
            for response in session.feed(memoryview(body)):
                self.request.sendall(response)
                receiver.prepare()

    def _read_pdu(self, *expected: int, within_s: float | None) -> tuple[int, bytes]:
        self._socket_reader.allow(within_s)
        kind, length = _PDU_HEADER.unpack(self._reader.read(_PDU_HEADER.size))
        if kind == _ABORT:
            raise ConnectionAbortedError
        if kind not in expected:
            raise ValueError(f"a PDU of type {kind} is out of place")
        if length > MAX_PDU_BYTES:
            raise ValueError(f"a PDU of {length} bytes is past the limit")
        self._socket_reader.allow(within_s)
        return kind, self._reader.read(length)

    def _abort(self, source: int) -> None:
        pdu = A_ABORT_RQ()
        pdu.source = source
        pdu.reason_diagnostic = 0
        with contextlib.suppress(OSError):
            self.request.setblocking(False)
            self.request.send(pdu.encode())


def _other_storage(
    proposed: Iterable[presentation.PresentationContext], served: Iterable[presentation.PresentationContext]
) -> list[presentation.PresentationContext]:
    """A context for each proposed storage class that is not served, with its syntaxes in the sender's order."""
    known = {context.abstract_syntax for context in served}
    syntaxes: dict[str, list[str | UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and sop_class not in known and is_storage_class(sop_class):
            syntaxes.setdefault(sop_class, []).extend(context.transfer_syntax)
    return [build_context(sop_class, offered) for sop_class, offered in syntaxes.items()]


class Server(ThreadedAssociationServer):
    """An SCP for ``ae``'s supported contexts, and for every other storage class in any transfer syntax.

    It is bound at once, and answers from ``serve_forever`` on.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, ae: AE, address: tuple[str, int], *, policy: AssociationPolicy, tls: ssl.SSLContext | None
    ) -> None:
        self.policy = policy
        self.connections: set[socket.socket] = set()
        # A sender asks the same each time, and negotiating its 128 contexts takes as long as storing ten slices.
        self.negotiate = lru_cache(_REQUESTS_REMEMBERED)(self._negotiate)
        super().__init__(ae, address, ae.ae_title, ae.supported_contexts, tls, request_handler=_Handler)

    def reconfigure(self, ae: AE, tls: ssl.SSLContext | None) -> None:
        """Serve new connections with ``ae``'s contexts and time limits, and with ``tls``."""
        self.ae = ae
        self.contexts = ae.supported_contexts
        self.ssl_context = tls
        self.negotiate = lru_cache(_REQUESTS_REMEMBERED)(self._negotiate)

    def _negotiate(self, body: bytes) -> _Negotiated | None:
        """For the body of an A-ASSOCIATE-RQ. None if it is of another version of the protocol."""
        request = A_ASSOCIATE_RQ()
        request.decode(_PDU_HEADER.pack(_ASSOCIATE, len(body)) + body)
        if not request.protocol_version & 1:
            return None
        assoc = Association(self.ae, "acceptor")  # It is never started, and has no socket.
        primitive = request.to_primitive()
        assoc.requestor.primitive = primitive
        proposed = primitive.presentation_context_definition_list
        ours = assoc.acceptor
        ours.maximum_length = MAX_PDU_BYTES
        ours.supported_contexts = [*self.contexts, *_other_storage(proposed, self.contexts)]
        ours.implementation_class_uid = self.ae.implementation_class_uid
        ours.implementation_version_name = self.ae.implementation_version_name
        assoc.acse.negotiate_association()
        contexts = {
            accepted.context_id or 0: PresentationContext(str(accepted.abstract_syntax), accepted.transfer_syntax[0])
            for accepted in assoc.accepted_contexts
        }
        acceptance = A_ASSOCIATE_AC(ours.primitive).encode()
        reasons = {rejected.context_id: rejected.status for rejected in assoc.rejected_contexts}
        refused: list[dict[str, object]] = [
            {"sop_class": each.abstract_syntax, "syntaxes": each.transfer_syntax, "reason": reasons[each.context_id]}
            for each in proposed
            if each.context_id in reasons
        ]
        return _Negotiated(request.calling_ae_title, request.called_ae_title, contexts, acceptance, refused)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        """Leaves the TLS handshake to the connection's thread, where a silent client holds up no other."""
        connection, address = socketserver.TCPServer.get_request(self)
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.connections.add(connection)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.policy.opens_to(client_address[0], connections=len(self.connections))

    def handle_error(self, request: Any, client_address: Any) -> None:
        logs.failure("connection failed", address=client_address[0])

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self.connections.discard(request)

    def service_actions(self) -> None:
        """pynetdicom runs a full garbage collection here, which stalls every association."""

    def shutdown(self) -> None:
        socketserver.TCPServer.shutdown(self)


def cut(connections: set[socket.socket]) -> None:
    """Break connections, so that the threads that wait on them end."""
    for connection in connections.copy():
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Dimse(DIMSEServiceProvider):
    """Keeps the association's own thread away from messages, where it could take a response from a waiting sender.

    pynetdicom pauses that thread for each request, but it still counts as paused for a moment after it has gone on.
    If it is held up just then, it takes the response, and drops it as an "unexpected service message".
    """

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


def _serve_event_reports(assoc: Association, *, holding: threading.Lock) -> None:
    """pynetdicom answers an N-EVENT-REPORT from a thread of its own. The lock keeps a release from overtaking that.

    That thread also leaves the association's thread marked as running when it is paused, and then the next request or
    release would wait for ever for it to pause.
    """
    serve = assoc._serve_request

    def serve_in_turn(msg: Any, context_id: int) -> None:
        with holding:
            serve(msg, context_id)
            assoc._is_paused = True

    assoc._serve_request = serve_in_turn  # type: ignore[method-assign]


def why_rejected(assoc: Association) -> str | None:
    """The peer's reason for rejecting ``assoc``, or None if it did not.

    pynetdicom takes a very quick rejection for a failure to connect, and leaves it unread.
    """
    answer = assoc.acceptor.primitive or assoc.dul.peek_next_pdu()
    return answer.reason_str if isinstance(answer, A_ASSOCIATE) and answer.result else None


@contextlib.contextmanager
def associate(
    ae: AE,
    address: tuple[str, int],
    *,
    called: str,
    tls: ssl.SSLContext | None,
    connections: set[socket.socket],
    **options: Any,
) -> Iterator[Association]:
    """Request an association, and release it afterwards. While it is open, its socket is in ``connections``.

    ``options`` are those of :meth:`pynetdicom.ae.ApplicationEntity.associate`.
    """
    opened: set[socket.socket] = set()
    turn = threading.Lock()

    def tune(event: evt.Event) -> None:
        assert event.assoc.dul.socket and event.assoc.dul.socket.socket
        connection = event.assoc.dul.socket.socket
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(ae.network_timeout)  # pynetdicom would wait for ever on a peer that stops reading.
        event.assoc.dimse = _Dimse(event.assoc)
        _serve_event_reports(event.assoc, holding=turn)
        opened.add(connection)
        connections.add(connection)

    tls_args = (tls, address[0]) if tls else None
    try:
        assoc = ae.associate(
            *address, ae_title=called, tls_args=tls_args, evt_handlers=[(evt.EVT_CONN_OPEN, tune)], **options
        )
        try:
            yield assoc
        finally:
            # Just after an abort pynetdicom may still count it as established, and would wait for a reply.
            with turn:
                if not assoc.acse.is_aborted() and assoc.dul.state_machine.current_state == _TRANSFERRING:
                    assoc.release()
    finally:
        cut(opened)
        connections -= opened


def require_established(assoc: Association, peer: DimseDestination, needed: Iterable[str]) -> None:
    """Raise :class:`PeerError` if ``peer`` accepted none of the ``needed`` SOP classes.

    Raise :class:`PeerUnreachableError` if it rejected the association, or there is none for another reason.
    """
    reason = why_rejected(assoc)
    if reason:
        raise PeerUnreachableError(f"it rejected the association: {reason}", FailureCause.REFUSED)
    if assoc.rejected_contexts and not assoc.accepted_contexts:
        raise refusal_of(needed)
    if not assoc.is_established:
        kind = "TLS association" if peer.tls else "association"
        raise PeerUnreachableError(f"no {kind} with {peer.host} port {peer.port}")


def refusal_of(sop_classes: Iterable[str]) -> PeerError:
    """The error for a peer that does not accept these SOP Class UIDs."""
    names = " and ".join(UID(sop_class).name for sop_class in sop_classes)
    return PeerError(f"it refuses {names}", FailureCause.CLASS_NOT_ACCEPTED)
