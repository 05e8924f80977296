"""An instance's stored pixel values: where each frame lies, and decoding one frame without reading the others."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate, generate_fragmented_frames, generate_fragments, parse_basic_offsets
from pydicom.pixels.decoders.base import get_decoder

from mmga.inference.dicom.byte_ranges import ByteSource, PlainSource
from mmga.inference.dicom.codestreams import TRUNCATED, decode_jpeg, decode_jpeg_2000
from mmga.inference.dicom.header import ITEM_TAG, SEQUENCE_DELIMITER, UNDEFINED_LENGTH, Header, PixelElement
from mmga.inference.dicom.limits import MAX_MATRIX, MIB
from mmga.inference.dicom.syntaxes import PRIVATE_SYNTAXES, TRANSFER_SYNTAXES
from mmga.inference.dicom.tags import InputError, quoted

_ITEM_HEADER_BYTES = 8
_MAX_PADDING_BYTES = 256
"""So many bytes after the last pixel may hold anything."""


class ByteRange(NamedTuple):
    """Where one frame's bytes lie in its source."""

    offset: int
    length: int


@dataclass(frozen=True, slots=True)
class PixelFormat:
    """The Image Pixel module (PS3.3 C.7.6.3) of a grey image."""

    syntax: uid.UID
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    vr: str | None

    @classmethod
    def of(cls, header: Header, element: PixelElement) -> Self:
        """Read it from a header. Raises :class:`InputError` if it is invalid, past a limit or cannot be decoded."""
        tags = header.tags
        if header.syntax not in TRANSFER_SYNTAXES:
            raise InputError(f"is in a transfer syntax that cannot be decoded: {quoted(uid.UID(header.syntax).name)}")
        rows = int(tags.number("Rows"))
        columns = int(tags.number("Columns"))
        if min(rows, columns) < 1 or max(rows, columns) > MAX_MATRIX:
            raise InputError(f"has {rows} x {columns} pixels, and the limits are 1 and {MAX_MATRIX} a side")
        allocated = int(tags.number("BitsAllocated"))
        stored = int(tags.number("BitsStored"))
        representation = tags.number("PixelRepresentation")
        for keyword, valid in (
            ("BitsAllocated", allocated in (8, 16, 32)),
            ("BitsStored", 0 < stored <= allocated),
            ("HighBit", tags.optional_number("HighBit") in (None, stored - 1)),
            ("PixelRepresentation", representation in (0, 1)),
        ):
            if not valid:
                raise tags.invalid(keyword)
        syntax = _syntax(PRIVATE_SYNTAXES.get(header.syntax, header.syntax))
        has_room = rows * columns * allocated // 8 <= element.length < UNDEFINED_LENGTH
        if has_room and syntax.is_encapsulated and header.source.read(element.offset, 4) != ITEM_TAG:
            syntax = uid.ExplicitVRLittleEndian  # The pixels were decompressed, and the label was left.
        return cls(syntax, rows, columns, allocated, stored, bool(representation), element.vr)

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.bits_allocated // 8

    def decode(self, source: ByteSource, span: ByteRange | None) -> NDArray[Any]:
        """Give the (rows, columns) stored values of one frame. Raises :class:`InputError`, or a codec's own error."""
        if span is None:
            raise InputError(TRUNCATED)
        if span.length > 2 * self.frame_bytes + MIB:
            raise InputError(f"has {span.length} bytes for one frame of {self.rows} x {self.columns} pixels")
        data = source.read(*span)
        if self.syntax.is_encapsulated:
            codestream = b"".join(generate_fragments(data))
            if self.syntax != uid.RLELossless:
                return self._decode_codestream(codestream)
            data = encapsulate([codestream], has_bot=False)
        options: dict[str, Any] = {
            "rows": self.rows,
            "columns": self.columns,
            "bits_allocated": self.bits_allocated,
            "bits_stored": self.bits_stored,
            "pixel_representation": int(self.signed),
            "pixel_vr": self.vr,
            "pixel_keyword": "PixelData",
            "photometric_interpretation": "MONOCHROME2",  # MONOCHROME1 inverts the display, and not the values
            "samples_per_pixel": 1,
            "number_of_frames": 1,
            "view_only": True,
        }
        # pylibjpeg's RLE decoder, where it is installed, panics on damage, which is no Exception.
        return get_decoder(self.syntax).as_array(data, index=0, raw=True, decoding_plugin="pydicom", **options)[0]

    def _decode_codestream(self, codestream: bytes) -> NDArray[Any]:
        """As pydicom reads it: the header gives the sign, and the codestream the bits that count, except in JPEG."""
        decode = decode_jpeg_2000 if self.syntax in uid.JPEG2000TransferSyntaxes else decode_jpeg
        samples, bits = decode(codestream, (self.rows, self.columns))
        if self.syntax in uid.JPEGTransferSyntaxes:
            if samples.nbytes != self.frame_bytes:
                raise InputError(f"has compressed pixels of {bits} bits, and {self.bits_allocated} bits allocated")
            bits = self.bits_stored
        kind = "i" if self.signed else "u"
        stored = samples.astype(np.dtype(f"{kind}{self.bits_allocated // 8}"), copy=False)
        unused = self.bits_allocated - bits
        if unused <= 0:
            return stored
        return np.asarray((stored << unused) >> unused)  # This clears the unused bits, or fills them with the sign.


_syntax = lru_cache(maxsize=len(TRANSFER_SYNTAXES))(uid.UID)


def locate_frames(
    source: ByteSource, element: PixelElement, form: PixelFormat, *, count: int
) -> list[ByteRange | None]:
    """Give the bytes of each of ``count`` frames, or None where the file ends before the frame does.

    Raises :class:`InputError` if the pixel data contradicts the header.
    """
    if form.syntax.is_encapsulated != (element.length == UNDEFINED_LENGTH):
        raise InputError(f"has pixel data that is not in its transfer syntax, {form.syntax.name}")
    spans: list[ByteRange | None] = []
    if isinstance(source, PlainSource) and form.syntax.is_encapsulated:
        with source.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            mapped.seek(element.offset)
            with suppress(ValueError, struct.error):
                spans.extend(_encapsulated_frames(mapped, count))
    else:
        size = form.frame_bytes
        end = min(element.offset + element.length, source.size)
        excess = ByteRange(element.offset + count * size, element.length - count * size)
        if not _is_padding(source, excess, form):
            raise InputError(f"has {element.length} bytes of pixel data where its header describes {count * size}")
        spans.extend(ByteRange(offset, size) for offset in range(element.offset, end - size + 1, size))
    return (spans + [None] * count)[:count]


def _is_padding(source: ByteSource, excess: ByteRange, form: PixelFormat) -> bool:
    """Readers must accept padding (PS3.5 8.1.1). But more pixels would mean that Rows or Columns is wrong."""
    line_bytes = min(form.rows, form.columns) * form.bits_allocated // 8
    if excess.length <= _MAX_PADDING_BYTES or excess.length < line_bytes:
        return True
    return len(set(source.read(excess.offset, min(excess.length, form.frame_bytes)))) == 1


def _encapsulated_frames(mapped: mmap.mmap, count: int) -> Iterator[ByteRange]:
    stream = cast(BinaryIO, mapped)
    start = mapped.tell()
    parse_basic_offsets(stream)
    offset = mapped.tell()
    if count == 1:
        end = mapped.rfind(SEQUENCE_DELIMITER, offset)
        if end > 0:
            yield ByteRange(offset, end - offset)
        return
    mapped.seek(start)
    for fragments in generate_fragmented_frames(stream, number_of_frames=count):
        length = sum(_ITEM_HEADER_BYTES + len(fragment) for fragment in fragments)
        yield ByteRange(offset, length)
        offset += length
