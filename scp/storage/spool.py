"""Instances on their way in.

One is written as ``<time>-<random>.part``, renamed ``<time>-<random>-<checksum>.dcm`` and synced before it is
acknowledged. A restart finds it by listing the folder, so nothing waits for the ledger, and the checksum tells it from
a file that a power cut tore, so one sync is enough.
"""

import ctypes
import hashlib
import os
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from mmga.common.files import sync
from mmga.common.implementation import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from mmga.scp.net.dimse import PresentationContext
from mmga.scp.storage.data_dir import MB, SPOOLED
from mmga.scp.storage.identifiers import META_BYTES, SeriesIdentifiers, read_header, read_meta

_BLANK = memoryview(bytes(MB))
_LIBC = ctypes.CDLL(None)
_WHOLE_FILE = ctypes.c_int64(0)
_SYNC_FILE_RANGE_WRITE = 2


@dataclass(frozen=True)
class Instance:
    """A Part 10 file that holds the data set exactly as it was sent."""

    path: Path
    sop_class_uid: str
    sop_uid: str
    header: SeriesIdentifiers
    sender: str
    """The calling AE title."""


class Part:
    """A new file in the spool.

    It starts with ``blank_bytes`` of zeros to write over, since the system takes several times as long to find memory
    for a file's content as to copy it there.
    """

    def __init__(self, folder: Path, *, blank_bytes: int = 0) -> None:
        self._folder = folder
        self._path = folder / f"{new_stem()}.part"
        self.file = self._path.open("x+b")
        self._blank = _BLANK[:blank_bytes]
        with suppress(OSError):  # The instance itself will find a full disk.
            os.pwrite(self.file.fileno(), self._blank, 0)

    def end(self) -> None:
        """Cut off what is still blank, and start the disk writing. That waits for nothing, and hides no error."""
        self.file.flush()
        if self.file.tell() < len(self._blank):
            self.file.truncate()
        _LIBC.sync_file_range(self.file.fileno(), _WHOLE_FILE, _WHOLE_FILE, _SYNC_FILE_RANGE_WRITE)

    def keep(self, name: str) -> Path:
        """Rename the file to ``name``, sync it and close it. Returns its path, or raises :class:`OSError`."""
        self._path = self._path.rename(self._folder / name)
        os.fsync(self.file.fileno())
        sync(self._folder)
        self.file.close()
        return self._path

    def discard(self) -> None:
        """Close and delete the file. Never raises."""
        with suppress(OSError), self.file:  # Closing flushes, which fails again on a full disk.
            self._path.unlink()


class Upload:
    """An instance that is being received. Either :meth:`end` and :meth:`keep` it, or discard its part."""

    def __init__(self, part: Part, context: PresentationContext, *, sop_uid: bytes, sender: str) -> None:
        self.part = part
        self._context = context
        self._sender = sender
        self._stem = new_stem()
        self._checksum = xxhash.xxh3_64()
        self.size_bytes = 0
        self.write(_file_meta(context, sop_uid=sop_uid, sender=sender))
        self._offset = self.size_bytes

    def write(self, fragment: bytes | memoryview) -> None:
        self.size_bytes += self.part.file.write(fragment)
        self._checksum.update(fragment)

    def end(self) -> tuple[str, SeriesIdentifiers]:
        """All of it is written. Gives its SOP Instance UID and identifiers, or raises :class:`HeaderError`.

        They are read while the disk writes.
        """
        self.part.end()
        syntax = self._context.transfer_syntax_uid
        return read_header(self.part.file.fileno(), offset=self._offset, transfer_syntax_uid=syntax)

    def keep(self, sop_uid: str, header: SeriesIdentifiers) -> Instance:
        """Put the file on the disk under its final name, with what :meth:`end` gave. Raises :class:`OSError`."""
        path = self.part.keep(f"{self._stem}-{self._checksum.hexdigest()}.dcm")
        return Instance(path, self._context.sop_class_uid, sop_uid, header, self._sender)


def new_stem() -> str:
    """A name that matches ``SPOOLED``, and sorts by time."""
    return f"{time.time_ns():020}-{secrets.token_hex(4)}"


def read_instance(path: Path) -> Instance:
    """A spooled file's identifiers. Raises :class:`HeaderError` or :class:`OSError` if they cannot be read."""
    with path.open("rb") as file:
        meta = read_meta(file.read(META_BYTES))
        sop_uid, header = read_header(file.fileno(), offset=meta.end, transfer_syntax_uid=meta.transfer_syntax_uid)
    return Instance(path, meta.sop_class_uid, sop_uid, header, meta.sender)


def recover(folder: Path) -> Iterator[Instance]:
    """The whole instances that an earlier run left, oldest first."""
    return filter(None, map(read_if_whole, sorted(folder.glob(SPOOLED))))


def read_if_whole(path: Path) -> Instance | None:
    """The instance, or None if its checksum is wrong. Such a file was never acknowledged, and is deleted."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
    if path.name.endswith(f"-{checksum}.dcm"):
        return read_instance(path)
    path.unlink()
    return None


def _file_meta(context: PresentationContext, *, sop_uid: bytes, sender: str) -> bytes:
    """PS3.10 section 7.1. pydicom takes longer to encode it than the disk takes to store a slice."""
    elements = struct.pack("<HH2sxxI2s", 2, 0x01, b"OB", 2, b"\0\1")
    for number, vr, value in (
        (0x02, b"UI", context.sop_class_uid.encode()),
        (0x03, b"UI", sop_uid),
        (0x10, b"UI", context.transfer_syntax_uid.encode()),
        (0x12, b"UI", IMPLEMENTATION_CLASS_UID.encode()),
        (0x13, b"SH", IMPLEMENTATION_VERSION_NAME.encode()),
        (0x17, b"AE", sender.encode()),
    ):
        if len(value) % 2:
            value += b"\0" if vr == b"UI" else b" "
        elements += struct.pack("<HH2sH", 2, number, vr, len(value)) + value
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(elements)) + elements
