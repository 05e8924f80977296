"""Instances on their way in.

One is written as ``<time>-<random>.part``, renamed ``<time>-<random>-<checksum>.dcm`` and synced before it is
acknowledged. A restart finds it by listing the folder, so nothing waits for the ledger, and the checksum tells it from
a file that a power cut tore, so one sync is enough.
"""

import hashlib
import os
import secrets
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.dsutils import split_dataset

from mmga.scp.folders import SPOOLED, sync
from mmga.scp.header import Header, read_header
from mmga.scp.messages import Context


@dataclass(frozen=True)
class Instance:
    """A Part 10 file that holds the data set exactly as it was sent."""

    path: Path
    sop_class_uid: str
    sop_uid: str
    header: Header
    sender: str
    """The calling AE title."""


class Upload:
    """An instance that is being received. End it with :meth:`keep` or :meth:`discard`."""

    def __init__(self, folder: Path, context: Context, *, sop_uid: bytes, sender: str) -> None:
        self._context, self._sender = context, sender
        self._path = folder / f"{time.time_ns():020}-{secrets.token_hex(4)}.part"
        self._file = self._path.open("x+b")
        self._checksum = xxhash.xxh3_64()
        self.size_bytes = 0
        self.write(_file_meta(context, sop_uid=sop_uid, sender=sender))
        self._offset = self.size_bytes

    def write(self, fragment: bytes | memoryview) -> None:
        self.size_bytes += self._file.write(fragment)
        self._checksum.update(fragment)

    def read_header(self) -> tuple[str, Header]:
        self._file.flush()
        syntax = self._context.transfer_syntax_uid
        return read_header(self._file.fileno(), offset=self._offset, transfer_syntax_uid=syntax)

    def keep(self, sop_uid: str, header: Header) -> Instance:
        self._file.flush()
        self._path = self._path.rename(self._path.with_name(f"{self._path.stem}-{self._checksum.hexdigest()}.dcm"))
        os.fsync(self._file.fileno())
        sync(self._path.parent)
        self._file.close()
        return Instance(self._path, self._context.sop_class_uid, sop_uid, header, self._sender)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


def read_instance(path: Path) -> Instance:
    meta, offset = split_dataset(path)
    with path.open("rb") as file:
        sop_uid, header = read_header(file.fileno(), offset=offset, transfer_syntax_uid=meta.TransferSyntaxUID)
    return Instance(path, meta.MediaStorageSOPClassUID, sop_uid, header, str(meta.SendingApplicationEntityTitle))


def recover(folder: Path) -> Iterator[Instance]:
    """The whole instances that an earlier run left, oldest first."""
    return filter(None, map(read_if_whole, sorted(folder.glob(SPOOLED))))


def read_if_whole(path: Path) -> Instance | None:
    """One that is not whole was never acknowledged, and goes."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
    if path.name.endswith(f"-{checksum}.dcm"):
        return read_instance(path)
    path.unlink()
    return None


def _file_meta(context: Context, *, sop_uid: bytes, sender: str) -> bytes:
    """PS3.10 section 7.1. pydicom takes longer to encode it than the disk takes to store a slice."""
    elements = struct.pack("<HH2sxxI2s", 2, 0x01, b"OB", 2, b"\0\1")
    for number, vr, value in (
        (0x02, b"UI", context.sop_class_uid.encode()),
        (0x03, b"UI", sop_uid),
        (0x10, b"UI", context.transfer_syntax_uid.encode()),
        (0x12, b"UI", PYNETDICOM_IMPLEMENTATION_UID.encode()),
        (0x17, b"AE", sender.encode()),
    ):
        value += (b"\0" if vr == b"UI" else b" ") * (len(value) % 2)
        elements += struct.pack("<HH2sH", 2, number, vr, len(value)) + value
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(elements)) + elements
