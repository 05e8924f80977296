"""C-ECHO, C-STORE and N-EVENT-REPORT requests, taken fragment by fragment (PS3.8 Annex E, PS3.7 section 9.3).

pynetdicom gathers an instance in memory and builds a data set for every command and reply. This streams the instance
to its receiver, so memory does not grow with its size, and the time for each one is mostly the disk's.
"""

import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from io import BytesIO
from typing import NamedTuple, Protocol

from pydicom.filereader import data_element_generator

COMMITMENT = "1.2.840.10008.1.20.1"
"""Storage Commitment Push Model, the one class whose events are taken."""

# Command elements, PS3.7 table E.1-1
_CLASS = 0x0002
_FIELD = 0x0100
_ID = 0x0110
_ANSWERED_ID = 0x0120
_DATA_SET_TYPE = 0x0800
_STATUS = 0x0900
_COMMENT = 0x0902
_INSTANCE = 0x1000

# Values of Command Field, and of Command Data Set Type
_STORE = 0x0001
_ECHO = 0x0030
_EVENT_REPORT = 0x0100
_RESPONSE = 0x8000
_NO_DATA_SET = 0x0101

# Bits of the message control header, PS3.8 section E.2
_IS_COMMAND = 1
_IS_LAST = 2

_MAX_COMMAND_BYTES = 4096
_US = struct.Struct("<H")
_FRAGMENT = struct.Struct(">IBB")


class DimseStatus(IntEnum):
    """PS3.4 table B.2-1, PS3.7 Annex C and PS3.18 table I.2-2."""

    SUCCESS = 0x0000
    PROCESSING_FAILURE = 0x0110
    CLASS_NOT_SUPPORTED = 0x0122
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000
    PAST_LIMIT = 0xC001
    SYNTAX_NOT_SUPPORTED = 0xC122


class StoreResponse(NamedTuple):
    status: DimseStatus = DimseStatus.SUCCESS
    comment: str = ""


class PresentationContext(NamedTuple):
    sop_class_uid: str
    transfer_syntax_uid: str


class Receiver(Protocol):
    """Takes the instances of one association, one after another."""

    def begin(self, context: PresentationContext, sop_instance_uid: bytes) -> None:
        """A request has come, and its data set follows."""

    def write(self, fragment: memoryview) -> None:
        """Take the next fragment of the data set."""

    def finish(self) -> StoreResponse:
        """The data set is whole. Returns what to answer."""

    def prepare(self) -> None:
        """A response has left, and the sender is busy with its next instance."""

    def close(self, *, released: bool) -> None:
        """The association has ended: ``released``, or else aborted or broken."""


class DimseSession:
    """The requests of one association. Raises :class:`ValueError` at anything that breaks the protocol."""

    def __init__(self, contexts: Mapping[int, PresentationContext], receiver: Receiver) -> None:
        self._contexts = contexts
        self._receiver = receiver
        self._command = b""
        self._storing: dict[int, bytes] | None = None

    def feed(self, body: memoryview) -> Iterator[bytes]:
        """Take the body of a P-DATA-TF PDU, and yield a whole PDU for each request that it completes."""
        while body:
            length, context_id, control = _FRAGMENT.unpack_from(body)
            if not 2 <= length <= len(body) - 4 or context_id not in self._contexts:
                raise ValueError(f"a fragment of {length} bytes in context {context_id} does not fit")
            fragment = body[_FRAGMENT.size : length + 4]
            body = body[length + 4 :]
            take = self._take_command if control & _IS_COMMAND else self._take_data
            response = take(fragment, self._contexts[context_id], bool(control & _IS_LAST))
            if response:
                item = _FRAGMENT.pack(len(response) + 2, context_id, _IS_COMMAND | _IS_LAST) + response
                yield struct.pack(">BxI", 4, len(item)) + item

    def _take_command(self, fragment: memoryview, context: PresentationContext, is_last: bool) -> bytes | None:
        self._command += fragment
        if self._storing or len(self._command) > _MAX_COMMAND_BYTES:
            raise ValueError("a command is too long, or interrupts an instance")
        if not is_last:
            return None
        elements = data_element_generator(BytesIO(self._command), is_implicit_VR=True, is_little_endian=True)
        command = {int(element.tag): element.value or b"" for element in elements}
        self._command = b""
        (field,) = _US.unpack(command[_FIELD])
        (data_set_type,) = _US.unpack(command[_DATA_SET_TYPE])
        if field == _ECHO:
            return _response(command, StoreResponse())
        served = _EVENT_REPORT if context.sop_class_uid == COMMITMENT else _STORE
        if field != served or data_set_type == _NO_DATA_SET:
            raise ValueError(f"command {field:#06x} is not served")
        self._storing = command
        self._receiver.begin(context, command.get(_INSTANCE, b""))
        return None

    def _take_data(self, fragment: memoryview, context: PresentationContext, is_last: bool) -> bytes | None:
        if not self._storing:
            raise ValueError(f"data of class {context.sop_class_uid} came with no command")
        self._receiver.write(fragment)
        if not is_last:
            return None
        command = self._storing
        self._storing = None
        return _response(command, self._receiver.finish())


def _response(command: dict[int, bytes], reply: StoreResponse) -> bytes:
    comment = reply.comment.encode("ascii", "replace")[:64]
    values = {
        _CLASS: command.get(_CLASS),
        _FIELD: _US.pack(_US.unpack(command[_FIELD])[0] | _RESPONSE),
        _ANSWERED_ID: command[_ID],
        _DATA_SET_TYPE: _US.pack(_NO_DATA_SET),
        _STATUS: _US.pack(reply.status),
        _COMMENT: comment + b" " * (len(comment) % 2),
        _INSTANCE: command.get(_INSTANCE),
    }
    elements = b"".join(struct.pack("<HHI", 0, tag, len(value)) + value for tag, value in values.items() if value)
    return struct.pack("<HHII", 0, 0, 4, len(elements)) + elements
