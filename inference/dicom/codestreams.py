"""Checks on a compressed frame. Codecs fill in what is missing without a word, and allocate any size that it claims."""

import struct

import libjpeg.utils
import openjpeg.utils
from pydicom import uid

from mmga.inference.dicom.tags import InputError

TRUNCATED = "has truncated pixel data"

_END_OF_IMAGE = b"\xff\xd9"
_TABLES_AND_NOTES = {bytes([0xFF, code]) for code in (0xC4, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE)}
_START_OF_FRAME = {bytes([0xFF, code]) for code in (0xC0, 0xC1, 0xC3, 0xF7)}
"""Baseline, extended and lossless JPEG (ITU-T T.81 B.2.2), and JPEG-LS (T.87 C.2.2)."""


def check_codestream(codestream: bytes, syntax: uid.UID, *, rows: int, columns: int) -> None:
    """Raise :class:`InputError` unless a JPEG of any kind is whole, and holds one grey image of this size."""
    if _END_OF_IMAGE not in codestream.rstrip(b"\0")[-16:]:
        raise InputError(TRUNCATED)
    size = _jpeg_2000_size(codestream) if syntax in uid.JPEG2000TransferSyntaxes else _jpeg_size(codestream)
    if size != (rows, columns, 1):
        raise InputError(f"has compressed pixels of another size than its header's {rows} x {columns}")


def _jpeg_2000_size(codestream: bytes) -> tuple[object, ...]:
    found = openjpeg.utils.get_parameters(codestream)
    return found["rows"], found["columns"], found["samples_per_pixel"]


def _jpeg_size(codestream: bytes) -> tuple[int, ...]:
    """libjpeg reads the whole scan to tell, which can take longer than decoding it. So it gets only unusual streams."""
    at = 2
    while codestream[at : at + 2] in _TABLES_AND_NOTES:
        at += 2 + int.from_bytes(codestream[at + 2 : at + 4])
    if codestream[at : at + 2] in _START_OF_FRAME and all(size := struct.unpack_from(">HHB", codestream, at + 5)):
        return size
    found = libjpeg.utils.get_parameters(codestream)
    return found["rows"], found["columns"], found["nr_components"]
