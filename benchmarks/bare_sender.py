"""Send each image in an association of its own, from PDUs (PS3.8 9.3) that are encoded beforehand.

Starting ``storescu``, or pynetdicom's polling, costs more for each association than the receivers that are compared.
"""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, build_context
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import split_dataset
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, A_RELEASE_RP, A_RELEASE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE

from support.peers import LOOPBACK

_CONTEXT_ID = 1
_LARGEST_PDU = 131072
"""That of ``storescu``."""
_RELEASE = A_RELEASE_RQ().encode()
_RELEASED = A_RELEASE_RP().encode()


def time_sending(files: Sequence[Path], *, port: int, called: str) -> float:
    """Seconds, for uncompressed CT. Every image must get Success."""
    request = _request(called)
    with _association(port, request) as (_, answer):
        accepted = A_ASSOCIATE_AC()
        accepted.decode(answer)
    size = min(accepted.user_information.maximum_length or _LARGEST_PDU, _LARGEST_PDU)
    stores = [_store(path, size) for path in files]
    replies = []
    started = time.perf_counter()
    for store in stores:
        with _association(port, request) as (connection, _):
            replies.append(_ask(connection, store))
    seconds = time.perf_counter() - started
    assert set(map(_status, replies)) == {0}
    return seconds


@contextmanager
def _association(port: int, request: bytes) -> Iterator[tuple[socket.socket, bytes]]:
    with socket.create_connection((LOOPBACK, port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connection, _ask(connection, request)
        assert _ask(connection, _RELEASE) == _RELEASED


def _ask(connection: socket.socket, pdus: bytes) -> bytes:
    """The one PDU that answers these."""
    connection.sendall(pdus)
    with connection.makefile("rb") as stream:
        head = stream.read(6)
        return head + stream.read(int.from_bytes(head[2:]))


def _request(called: str) -> bytes:
    context = build_context(CTImageStorage, ExplicitVRLittleEndian)
    context.context_id = _CONTEXT_ID
    request = A_ASSOCIATE()
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title = "CT"
    request.called_ae_title = called
    request.presentation_context_definition_list = [context]
    request.maximum_length_received = _LARGEST_PDU
    request.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    return A_ASSOCIATE_RQ(request).encode()


def _store(path: Path, pdu_size: int) -> bytes:
    meta, offset = split_dataset(path)
    store = C_STORE()
    store.MessageID = 1
    store.DataSet = BytesIO(path.read_bytes()[offset:])
    store.AffectedSOPClassUID = CTImageStorage
    store.AffectedSOPInstanceUID = meta.MediaStorageSOPInstanceUID
    message = C_STORE_RQ()
    message.primitive_to_message(store)
    return b"".join(P_DATA_TF(part).encode() for part in message.encode_msg(_CONTEXT_ID, pdu_size))


def _status(reply: bytes) -> int:
    pdu = P_DATA_TF()
    pdu.decode(reply)
    message = DIMSEMessage()
    message.decode_msg(pdu.to_primitive())
    return message.command_set.Status
