"""One frame of the JPEG families. Codecs fill in what is missing without a word, and allocate any size that it claims.

imagecodecs releases the interpreter lock. Lossy JPEG stays with libjpeg, whose values are those that pydicom gives.
Both are imported when a frame first needs them.
"""

import math
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmga.inference.dicom.tags import InputError

TRUNCATED = "has truncated pixel data"
_DAMAGED = "has truncated or damaged pixel data"

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_TILE_PART = re.compile(rb"\xff\x90\x00\x0a(..)", re.DOTALL)

# The markers of JPEG (ITU-T T.81 B.1.1.3) and JPEG-LS (T.87 C.1.1).
_BASELINE = 0xC0
_EXTENDED = 0xC1
_LOSSLESS = 0xC3
_JPEG_LS = 0xF7
_FRAME_HEADERS = (_BASELINE, _EXTENDED, _LOSSLESS, _JPEG_LS)
_HUFFMAN = 0xC4
_START_OF_SCAN = 0xDA
_QUANTIZATION = 0xDB
_RESTART_INTERVAL = 0xDD
_IGNORED_MARKERS = {*range(0xE0, 0xF0), 0xFE, 0xF8}  # Application data, comments, and JPEG-LS's parameters
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_RESTART = re.compile(rb"\xff(?<!\xff\xff)\xff*+([\xd0-\xd7])")  # With any fill bytes before it
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_SURPLUS = bytes(range(0x55, 0x95))
_ZEROS = bytes(256)


def decode_jpeg_2000(codestream: bytes, shape: tuple[int, int]) -> tuple[NDArray[Any], int]:
    """Give the samples and their precision in bits, from JPEG 2000 (ITU-T T.800 A.5.1) or its High-Throughput form.

    Raises :class:`InputError` if the frame is cut short or not of ``shape``. Other damage raises the codec's errors.
    """
    from imagecodecs import jpeg2k_decode

    _check_end(codestream)
    codestream = codestream[codestream.index(_JPEG_2000_START) :]  # Some writers wrap it in a JP2 file.
    right, bottom, left, top, tile_width, tile_height, tile_left, tile_top, components, depth = struct.unpack_from(
        ">8IHB", codestream, 8
    )
    _check_size((bottom - top, right - left, components), shape)
    tiles = math.ceil((right - tile_left) / tile_width) * math.ceil((bottom - tile_top) / tile_height)
    if len(set(_TILE_PART.findall(codestream))) < tiles:
        raise InputError(TRUNCATED)
    return jpeg2k_decode(codestream), (depth & 0x7F) + 1


def decode_jpeg(codestream: bytes, shape: tuple[int, int]) -> tuple[NDArray[Any], int]:
    """Give the samples and their precision in bits, from JPEG or JPEG-LS.

    Raises :class:`InputError` if the frame is cut short, damaged or not of ``shape``, or else the codec's errors.
    """
    from imagecodecs import jpegls_decode

    _check_end(codestream)
    header, start = _read_header(codestream)
    (process,) = header.keys() & _FRAME_HEADERS
    precision, rows, columns, components = struct.unpack_from(">BHHB", header[process])
    if process == _JPEG_LS:
        _check_size((rows, columns, components), shape)
        return jpegls_decode(codestream), precision

    end = _find(_END_OF_SCAN, codestream, start)
    rows = rows or int.from_bytes(codestream[end + 4 : end + 6])  # They may be counted after the scan (B.2.5).
    _check_size((rows, columns, components), shape)
    header[process] = struct.pack(">BH", precision, rows) + header[process][3:]
    scan = codestream[start:end]
    interval = int.from_bytes(header.get(_RESTART_INTERVAL, b""))
    if interval:
        side = 1 if process == _LOSSLESS else 8
        _check_restarts(scan, count=(math.ceil(rows / side) * math.ceil(columns / side) - 1) // interval)
    decode = _decode_lossless if process == _LOSSLESS else _decode_lossy
    return decode(header, scan), precision


def _decode_lossless(header: dict[int, bytes], scan: bytes) -> NDArray[Any]:
    """The codec keeps its warnings to itself, so the frame is decoded again with changes that bring damage out."""
    from imagecodecs import jpeg8_decode

    samples = jpeg8_decode(_joined(header, scan))
    # More data and more codes change a frame only if it ran out of data, or has an invalid code.
    tables = list(_huffman_tables(header[_HUFFMAN]))
    more_codes = header | {_HUFFMAN: b"".join(_with_spare_codes(*table) for table in tables)}
    if not np.array_equal(samples, jpeg8_decode(_joined(more_codes, _lengthened(scan)))):
        raise InputError(_DAMAGED)
    # A run of zeros repeats the first code. In a sound frame that stands for no difference, and the end still counts.
    if _ZEROS in scan and (
        all(symbols[0] for _, _, symbols in tables)
        or np.array_equal(samples, jpeg8_decode(_joined(header, _lengthened(scan[: -len(_ZEROS)]))))
    ):
        raise InputError(_DAMAGED)
    return samples


def _decode_lossy(header: dict[int, bytes], scan: bytes) -> NDArray[Any]:
    from libjpeg.utils import decode

    samples = decode(_joined(header, scan))
    if not np.array_equal(samples, decode(_joined(header, _lengthened(scan)))):
        raise InputError(_DAMAGED)
    return samples


def _read_header(codestream: bytes) -> tuple[dict[int, bytes], int]:
    """The content of the segments that a scan needs, by marker, and where the scan begins."""
    header: dict[int, bytes] = {}
    at = 2
    while _START_OF_SCAN not in header:
        start = _find(_MARKER, codestream, at) + 2
        code = codestream[start - 1]
        at = start + int.from_bytes(codestream[start : start + 2])
        if code in (_HUFFMAN, _QUANTIZATION) and len(header.get(code, b"")) < 2**16:
            header[code] = header.get(code, b"") + codestream[start + 2 : at]
        elif code == _RESTART_INTERVAL or (code in (*_FRAME_HEADERS, _START_OF_SCAN) and code not in header):
            header[code] = codestream[start + 2 : at]
        elif code not in _IGNORED_MARKERS:
            raise InputError(_DAMAGED)
    return header, at


def _find(marker: re.Pattern[bytes], codestream: bytes, start: int) -> int:
    found = marker.search(codestream, start)
    if found:
        return found.start()
    raise InputError(TRUNCATED)


def _joined(header: dict[int, bytes], scan: bytes) -> bytes:
    segments = (struct.pack(">BBH", 0xFF, code, 2 + len(content)) + content for code, content in header.items())
    return b"".join([_START_OF_IMAGE, *segments, scan, _END_OF_IMAGE])


def _lengthened(scan: bytes) -> bytes:
    """With more data at the end of each restart interval."""
    return _RESTART.sub(lambda marker: _SURPLUS + marker[0], scan).rstrip(b"\xff") + _SURPLUS


def _huffman_tables(content: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each table's name, its number of codes of each length from 1 to 16, and their symbols (B.2.4.2)."""
    while content:
        end = 17 + sum(content[1:17])
        yield content[:1], content[1:17], content[17:end]
        content = content[end:]


def _with_spare_codes(name: bytes, counts: bytes, symbols: bytes) -> bytes:
    """If any code is free: one more of each greater length, which stands for the largest difference."""
    if sum(count / 2**length for length, count in enumerate(counts, start=1)) < 1:
        counts = counts.rstrip(b"\0")
    spare = 16 - len(counts)
    return name + counts + bytes([1] * spare) + symbols + bytes([16] * spare)


def _check_restarts(scan: bytes, *, count: int) -> None:
    if b"".join(_RESTART.findall(scan))[:count] != bytes(0xD0 + index % 8 for index in range(count)):
        raise InputError(_DAMAGED)


def _check_end(codestream: bytes) -> None:
    if _END_OF_IMAGE not in codestream.rstrip(b"\0")[-16:]:
        raise InputError(TRUNCATED)


def _check_size(size: tuple[int, int, int], shape: tuple[int, int]) -> None:
    if size != (*shape, 1):
        raise InputError(f"has compressed pixels of another size than its header's {shape[0]} x {shape[1]}")
