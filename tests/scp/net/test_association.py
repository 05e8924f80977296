"""What the node relies on in pynetdicom. A release that breaks one of these needs a change in ``association.py``."""

import ast
import socket
import struct
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, build_role, evt
from pynetdicom.acse import ACSE
from pynetdicom.pdu_primitives import AsynchronousOperationsWindowNegotiation, UserIdentityNegotiation

from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.scp.backfill.query_retrieve_scu import FIND
from mmga.scp.net.association import MAX_PDU_BYTES, Server, _Dimse, why_rejected
from mmga.scp.net.dimse import COMMITMENT
from mmga.scp.receive.listener import Listener
from support.node_peers import association
from support.peers import LOOPBACK, wait_until

ROOT = Path(__file__).parents[3]
RELEASE, ABORT = b"\5\0\0\0\0\4\0\0\0\0", b"\7\0\0\0\0\4\0\0\0\0"


@pytest.fixture
def events():
    return []


@pytest.fixture
def listener(idle_rig, pacs, events):
    settings = idle_rig.configure(destinations=[pacs.destination | {"storage_commitment": True}])
    with closing(Listener(settings, full_series=(), post=events.append)) as listener:
        listener.start()
        yield listener


def handshake(port, contexts=((CTImageStorage, ExplicitVRLittleEndian),), extras=()):
    """The bytes of the request and of its answer."""
    ae, pdus = AE("CT"), []
    handlers = [(each, lambda event: pdus.append(event.pdu.encode())) for each in (evt.EVT_PDU_SENT, evt.EVT_PDU_RECV)]
    proposed = [build_context(*each) for each in contexts]
    ae.associate(LOOPBACK, port, proposed, "MMGA", ext_neg=list(extras), evt_handlers=handlers).release()
    return pdus[:2]


@contextmanager
def raw(port):
    """Gives a function that sends bytes, and returns the PDU that answers them, or nothing if the node hangs up."""
    with socket.create_connection((LOOPBACK, port), timeout=30) as connection, connection.makefile("rb") as answers:

        def ask(content):
            connection.sendall(content)
            head = answers.read(6)
            return head and head + answers.read(struct.unpack(">2xI", head)[0])

        yield ask


def test_a_request_gets_the_very_answer_that_pynetdicom_alone_gives(listener):
    stock = AE("MMGA")
    stock.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    stock.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    stock.maximum_pdu_size, identity = MAX_PDU_BYTES, UserIdentityNegotiation()
    identity.user_identity_type, identity.primary_field = 1, b"someone"
    window = AsynchronousOperationsWindowNegotiation()
    window.maximum_number_operations_invoked = 4
    plain = [ImplicitVRLittleEndian, ExplicitVRLittleEndian]
    contexts = [(CTImageStorage, plain), (FIND, plain), (CTImageStorage, "1.2.3"), (COMMITMENT, plain)]
    extras = [build_role(COMMITMENT, scp_role=True), identity, window]
    server = stock.start_server((LOOPBACK, 0), block=False, contexts=listener._server.contexts)
    try:
        expected = handshake(server.server_address[1], contexts, extras)
    finally:
        server.shutdown()
    assert expected[1][0] == 2  # An acceptance.
    assert handshake(listener.port, contexts, extras) == expected


def test_a_request_is_negotiated_once_and_admitted_each_time(listener, events, monkeypatch):
    request, acceptance = handshake(listener.port)
    monkeypatch.delattr(ACSE, "negotiate_association")
    with raw(listener.port) as ask:
        assert (ask(request), listener.is_receiving) == (acceptance, True)
        assert (ask(RELEASE)[0], ask(b"")) == (6, b"")
    assert [end.complete for end in events] == [True, True]


def with_user_item(request, kind, value):
    """The User Information item comes last, and starts with the Maximum Length."""
    at, item = request.rindex(b"\x51\0\0\4"), struct.pack(">BxH", kind, len(value)) + value
    body = request[6 : at - 2] + struct.pack(">H", len(request) - at + len(item)) + request[at:] + item
    return struct.pack(">BxI", 1, len(body)) + body


def test_padding_and_items_that_the_node_has_no_use_for_refuse_nobody(listener):
    request, acceptance = handshake(listener.port)
    for odd in (
        request[:10] + request[10:42].replace(b" ", b"\0") + request[42:],
        with_user_item(request, 0x5F, b"of a later edition"),
        with_user_item(request, 0x55, b"A VERSION NAME THAT IS TOO LONG"),
        struct.pack(">BxI", 1, len(request) - 2) + request[6:] + b"\x60\0\0\0",
    ):
        with raw(listener.port) as ask:
            assert ask(odd) == acceptance


def test_no_password_is_remembered_with_a_request(listener):
    request, acceptance = handshake(listener.port)
    with raw(listener.port) as ask:
        assert ask(with_user_item(request, 0x58, b"\2\0\0\2me\0\6secret")) == acceptance
    assert listener._server.negotiate.cache_info().currsize == 1


def test_a_request_whose_last_item_is_cut_short_is_aborted(listener):
    request, _ = handshake(listener.port)
    with raw(listener.port) as ask:
        assert ask(struct.pack(">BxI", 1, len(request) - 7) + request[6:-1])[0] == 7


def test_another_version_of_the_protocol_is_rejected(listener):
    request, _ = handshake(listener.port)
    with raw(listener.port) as ask:
        assert ask(request[:6] + b"\0\2" + request[8:]) == b"\3\0\0\0\0\4\0\1\2\2"


@pytest.mark.parametrize(("kind", "answer"), [(1, b"\7"), (2, b"\7"), (6, b"\7"), (7, b""), (9, b"\7")])
def test_an_abort_or_a_pdu_out_of_place_is_no_release(listener, events, kind, answer):
    request, _ = handshake(listener.port)
    with raw(listener.port) as ask:
        ask(request)
        assert ask(bytes([kind]) + ABORT[1:])[:1] == answer
    assert [end.complete for end in events] == [True, False]
    assert wait_until(lambda: not listener._server.connections)


def test_a_rejection_that_outruns_the_requesting_thread_keeps_its_reason(listener):
    def fall_behind(event):
        wait_until(lambda: event.assoc.dul.peek_next_pdu() and not event.assoc.dul.is_alive(), what="the rejection")

    ae = AE()
    ae.add_requested_context(CTImageStorage)
    assoc = ae.associate(LOOPBACK, listener.port, ae_title="OTHER", evt_handlers=[(evt.EVT_REQUESTED, fall_behind)])
    assert not assoc.is_rejected
    assert why_rejected(assoc) == "Called AE title not recognised"


def test_a_requested_association_is_tuned(listener):
    with association(listener.port) as assoc:
        connection = assoc.dul.socket.socket
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) and connection.gettimeout()
        assert isinstance(assoc.dimse, _Dimse)
    assert assoc.is_released


@pytest.mark.parametrize(
    ("ours", "own"),
    [(Server, {"_negotiate", "reconfigure"}), (_Dimse, set())],
)
def test_every_override_still_overrides_something(ours, own):
    """One whose name has changed would simply never be called."""
    assert {name for name in vars(ours) if not hasattr(ours.__base__, name)} == own


def test_the_logging_switches_are_still_read():
    source = "".join(path.read_text() for path in Path(_config.__file__).parent.glob("*.py"))
    for name in ("LOG_HANDLER_LEVEL", "LOG_REQUEST_IDENTIFIERS", "LOG_RESPONSE_IDENTIFIERS"):
        assert f"_config.{name}" in source


def test_no_other_module_subclasses_pynetdicom_or_reaches_into_it():
    extending = set()
    for path in (*ROOT.glob("scp/**/*.py"), *ROOT.glob("admin/**/*.py")):
        if "pynetdicom" not in (source := path.read_text()):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and "pynetdicom" in node.module]
        names = {alias.asname or alias.name for node in imports for alias in node.names}
        bases = {ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases}
        parts = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        if names & bases or any(name.startswith("_") for name in names) or parts & {"dul", "acse", "dimse"}:
            extending.add(path.relative_to(ROOT).as_posix())
    assert extending == {"scp/net/association.py"}
