"""Everything that extends pynetdicom, and so everything that a new release of it can break.

pynetdicom still negotiates, releases and aborts. These subclasses wait on the socket where it would poll, bound what a
peer can make the node read or wait for, and hand the data of an association to :class:`Exchange`.
"""

import contextlib
import select
import socket
import socketserver
import ssl
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, Self

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu import A_ASSOCIATE_RQ, A_RELEASE_RQ
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationSocket, RequestHandler, ThreadedAssociationServer

from mmga.scp import logs
from mmga.scp.messages import Context, Exchange, Receiver

MAX_PDU_BYTES = 1 << 20
_PDU_HEADER = struct.Struct(">BxI")
_P_DATA = 4
_AWAITING_REQUEST, _TRANSFERRING = "Sta2", "Sta6"  # PS3.8 section 9.2
_PDU_CLOSED = "Evt17"
_POLL_S = 0.1

_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


class Rejection(NamedTuple):
    """PS3.8 table 9-21."""

    result: int
    source: int
    reason: int


class Gate(Protocol):
    """Decides who is served."""

    def opens_to(self, address: str, *, connections: int) -> bool: ...

    def admit(self, *, address: str, calling: str, called: str) -> Receiver | Rejection: ...


class _Dimse(DIMSEServiceProvider):
    """Keeps the association's own thread away from messages, where it could take a response from a waiting sender."""

    def get_msg(self, block: bool = False) -> Any:
        if block:
            return super().get_msg(block)
        primitives = self.dul.to_user_queue
        with primitives.not_empty:
            if self.assoc.is_acceptor and not primitives.queue:
                primitives.not_empty.wait(_POLL_S)
        return None, None


class _AcceptorDul(DULServiceProvider):
    def __init__(self, assoc: Association, connection: socket.socket, *, server: "Server", address: str) -> None:
        super().__init__(assoc)
        self.daemon = True
        self.rejection: Rejection | None = None
        self._connection, self._server, self._address = connection, server, address
        self._receiver: Receiver | None = None
        self._exchange: Exchange | None = None
        self._buffer = memoryview(bytearray())
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def run_reactor(self) -> None:
        try:
            super().run_reactor()
        finally:
            self._close_receiver(released=False)
            self._server.shutdown_request(self._connection)
            self._buffer = memoryview(b"")  # The association is a cycle, which lives until the collector comes.

    def _close_receiver(self, *, released: bool) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver:
            receiver.close(released=released)

    def _is_transport_event(self) -> bool:
        if self.state_machine.current_state not in (_AWAITING_REQUEST, _TRANSFERRING):
            return super()._is_transport_event()
        while self.event_queue.empty() and self.to_provider_queue.empty() and self._is_readable():
            self._read_pdu_data()
            self._idle_timer.restart()
        return False

    def _is_readable(self) -> bool:
        decrypted = isinstance(self._connection, ssl.SSLSocket) and self._connection.pending()
        return bool(decrypted or self._poll.poll(_POLL_S * 1000))

    def _read_pdu_data(self) -> None:
        transferring = self.state_machine.current_state == _TRANSFERRING
        deadline = time.monotonic() + float((self.network_timeout if transferring else self.assoc.acse_timeout) or 0)
        try:
            header = bytes(self._read(_PDU_HEADER.size, deadline))
            kind, length = _PDU_HEADER.unpack(header)
            if length > MAX_PDU_BYTES:
                raise ValueError(f"a PDU of {length} bytes is past the limit")
            body = self._read(length, deadline)
            if kind == _P_DATA and transferring:
                self._take_data(body)
            else:
                self._take_control(bytearray(header) + body)
        except OSError:
            self.event_queue.put(_PDU_CLOSED)
        except Exception as error:
            logs.warning("protocol error", address=self._address, error=logs.describe(error))
            raise  # pynetdicom aborts.

    def _read(self, length: int, deadline: float) -> memoryview:
        if length > len(self._buffer):
            self._buffer = memoryview(bytearray(length))
        done = 0
        while done < length:
            self._connection.settimeout(max(deadline - time.monotonic(), 1e-3))
            if hasattr(socket, "TCP_QUICKACK"):  # Or a sender that uses Nagle's algorithm waits 40 ms an instance.
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            count = self._connection.recv_into(self._buffer[done:length])
            if not count or time.monotonic() > deadline:
                raise ConnectionError
            done += count
        return self._buffer[:length]

    def _take_data(self, body: memoryview) -> None:
        assert self._receiver
        if self._exchange is None:
            contexts = {
                accepted.context_id or 0: Context(str(accepted.abstract_syntax), accepted.transfer_syntax[0])
                for accepted in self.assoc.accepted_contexts
            }
            self._exchange = Exchange(contexts, self._receiver)
        for response in self._exchange.feed(body):
            self._connection.sendall(response)

    def _take_control(self, encoded: bytearray) -> None:
        pdu, event = self._decode_pdu(encoded)
        if isinstance(pdu, A_ASSOCIATE_RQ) and not self._receiver:
            answer = self._server.gate.admit(
                address=self._address, calling=pdu.calling_ae_title, called=pdu.called_ae_title
            )
            if isinstance(answer, Rejection):
                self.rejection = answer
            else:
                self._receiver = answer
        elif isinstance(pdu, A_RELEASE_RQ):
            self._close_receiver(released=True)
        self._recv_pdu.put(pdu)
        self.event_queue.put(event)


def _reject_if_told(event: evt.Event) -> None:
    if isinstance(event.assoc.dul, _AcceptorDul) and event.assoc.dul.rejection:
        event.assoc.acse.send_reject(*event.assoc.dul.rejection)
        event.assoc.kill()


class _Handler(RequestHandler):
    server: "Server"

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.request.settimeout(self.ae.acse_timeout)
        if isinstance(self.request, ssl.SSLSocket):
            self.request.do_handshake()
        super().handle()

    def _create_association(self) -> Association:
        assoc = super()._create_association()
        assoc.dimse = _Dimse(assoc)
        assoc.dul = _AcceptorDul(assoc, self.request, server=self.server, address=self.client_address[0])
        assoc.set_socket(AssociationSocket(assoc, client_socket=self.request))
        assoc.acse_timeout, assoc.network_timeout = self.ae.acse_timeout, self.ae.network_timeout
        return assoc


class _SharedContexts(list[PresentationContext]):
    """Negotiation only reads them, and copying them costs more than all the rest of an association."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Server(ThreadedAssociationServer):
    """A storage SCP for ``ae``'s supported contexts. It is bound at once, and answers from ``serve_forever`` on."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, ae: AE, address: tuple[str, int], *, gate: Gate, tls: ssl.SSLContext | None) -> None:
        self.gate = gate
        self.connections: set[socket.socket] = set()
        ae.maximum_pdu_size = MAX_PDU_BYTES
        ae.maximum_associations = 1 << 30  # The gate counts them: pynetdicom would count idle connections too.
        contexts = _SharedContexts(ae.supported_contexts)
        super().__init__(ae, address, ae.ae_title, contexts, tls, [(evt.EVT_REQUESTED, _reject_if_told)], _Handler)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        """Leaves the TLS handshake to the connection's thread, where a silent client holds up no other."""
        connection, address = socketserver.TCPServer.get_request(self)
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.connections.add(connection)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.gate.opens_to(client_address[0], connections=len(self.connections))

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

    def tune(event: evt.Event) -> None:
        assert event.assoc.dul.socket and event.assoc.dul.socket.socket
        connection = event.assoc.dul.socket.socket
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(ae.network_timeout)  # pynetdicom would wait for ever on a peer that stops reading.
        event.assoc.dimse = _Dimse(event.assoc)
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
            if not assoc.acse.is_aborted() and assoc.dul.state_machine.current_state == _TRANSFERRING:
                assoc.release()
    finally:
        cut(opened)
        connections -= opened
