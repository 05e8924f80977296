"""One pass over a file's header (PS3.10 7.1): the elements that the reader uses, and where the pixels lie."""

import io
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from pydicom import Dataset, uid
from pydicom.filereader import data_element_generator, read_sequence
from pydicom.tag import BaseTag

from mmga.inference.dicom.byte_ranges import ByteSource, DeflatedSource, PlainSource
from mmga.inference.dicom.limits import MAX_HEADER_BYTES
from mmga.inference.dicom.tags import Element, InputError, Tags, tag_of

_KEYWORDS = """
    MediaStorageSOPClassUID MediaStorageSOPInstanceUID TransferSyntaxUID SOPClassUID SOPInstanceUID
    PatientID IssuerOfPatientID PatientName PatientBirthDate PatientSex PatientAge
    StudyInstanceUID StudyDate StudyTime SeriesInstanceUID SeriesNumber
    FrameOfReferenceUID AcquisitionNumber TemporalPositionIndex InstanceNumber ImageType
    Manufacturer ConvolutionKernel BodyPartExamined AnatomicRegionSequence StudyDescription SeriesDescription
    ProtocolName ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness
    ContrastBolusAgent ContrastBolusAgentSequence ContrastBolusAdministrationRouteSequence ContrastBolusRoute
    ContrastBolusVolume ContrastBolusStartTime ContrastBolusTotalDose MultienergyCTAcquisition ImageComments
    SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns BitsAllocated BitsStored HighBit
    PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit RescaleIntercept RescaleSlope RescaleType
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_WANTED: list[BaseTag | int] = [tag_of(keyword) for keyword in _KEYWORDS.split()]
_PIXEL_DATA = tag_of("PixelData")
UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM_TAG = b"\xfe\xff\x00\xe0"
SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0"
"""Both in little endian."""
_BARE_BEGINNINGS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00")
"""How a file without a preamble begins: with file meta, or with the data set itself."""


class NotDicomError(InputError):
    """The file is something else."""


@dataclass(frozen=True, slots=True)
class PixelElement:
    """Where the value of Pixel Data lies in its source, by the element's own account."""

    offset: int
    length: int
    vr: str | None


@dataclass(frozen=True, slots=True)
class Header:
    """The elements of a file that the reader uses, and the way to its pixels."""

    tags: Tags
    syntax: str
    source: ByteSource
    pixels: PixelElement | None
    """None when the data set has none, or is damaged before them."""


def read_header(path: Path) -> Header:
    """Give as much of the header as is sound, so that a damaged image can still be traced to its study.

    Raises :class:`NotDicomError` for another kind of file, :class:`InputError` past a limit, and ``OSError``.
    """
    return _read(path, _WANTED, last=_PIXEL_DATA)


def read_attributes(path: Path, keywords: Iterable[str]) -> Dataset:
    """Give these attributes of a file, as far as they are sound. Raises as :func:`read_header` does."""
    wanted: list[BaseTag | int] = [tag_of(keyword) for keyword in ("SpecificCharacterSet", *keywords)]
    elements = _read(path, wanted, last=max(wanted)).tags.elements
    return Dataset({BaseTag(tag): elements[tag] for tag in wanted if tag in elements})


def _read(path: Path, wanted: list[BaseTag | int], *, last: int) -> Header:
    if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise NotDicomError("is not a regular file")  # opening a pipe would wait for ever
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not status.st_size:
            raise NotDicomError("is empty")
        source = PlainSource(path, status.st_size, status.st_mtime_ns)
        # Unlike a file, a map costs no system call for each element, and a false length cannot allocate memory.
        with mmap.mmap(file.fileno(), min(source.size, MAX_HEADER_BYTES), access=mmap.ACCESS_READ) as mapped:
            if mapped[128:132] == b"DICM":
                mapped.seek(132)
            elif not mapped[:4].startswith(_BARE_BEGINNINGS):
                raise NotDicomError("is not a DICOM file")
            return _parse(cast(BinaryIO, mapped), source, wanted, last=last)


def _parse(stream: BinaryIO, file: PlainSource, wanted: list[BaseTag | int], *, last: int) -> Header:
    meta = _read_elements(stream, _WANTED, little=True, stop=lambda tag, vr, length: tag >> 16 != 2)
    syntax = Tags.of(meta).text("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    source: ByteSource = file
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        source, beginning = DeflatedSource.scan(file, stream.tell())
        stream = io.BytesIO(beginning)
    pixels = None

    def at_end(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal pixels
        number = int(tag)
        if number == _PIXEL_DATA:
            pixels = PixelElement(stream.tell(), length, vr)
        return pixels is not None or number > last or number == length == 0  # an unfilled file ends in zeros

    elements = _read_elements(stream, wanted, little=syntax != uid.ExplicitVRBigEndian, stop=at_end)
    return Header(Tags.of(meta + elements), syntax, source, pixels)


def _read_elements(
    stream: BinaryIO, wanted: list[BaseTag | int], *, little: bool, stop: Callable[[BaseTag, str | None, int], bool]
) -> list[Element]:
    """The wanted elements that are whole, up to the stop or the first damage."""
    elements: list[Element] = []
    with suppress(Exception):  # pydicom has no one class for damage
        for element in iter_elements(stream, wanted, little=little, stop=stop):
            elements.append(element)
    return elements


def iter_elements(
    stream: BinaryIO, wanted: list[BaseTag | int], *, little: bool, stop: Callable[[BaseTag, str | None, int], bool]
) -> Iterator[Element]:
    """The ``wanted`` elements of the data set at the stream's position, until ``stop(tag, vr, length)`` is true.

    Raises :class:`EOFError` at a value that is cut short, and whatever pydicom raises at other damage.
    """
    start = stream.tell()
    vr = stream.read(6)[4:]
    stream.seek(start)
    implicit = not (vr.isalpha() and vr.isupper())  # the bytes are believed, since some writers mislabel them
    if little:
        elements = data_element_generator(stream, implicit, little, stop, specific_tags=wanted)
    else:
        elements = _big_endian_elements(stream, wanted, implicit=implicit, stop=stop)
    for element in elements:
        if element.is_raw and len(element.value or b"") != getattr(element, "length", 0):
            raise EOFError("a value is cut short")
        yield element


def _big_endian_elements(
    stream: BinaryIO, wanted: list[BaseTag | int], *, implicit: bool, stop: Callable[[BaseTag, str | None, int], bool]
) -> Iterator[Element]:
    """A UN sequence is little endian whatever the syntax (PS3.5 6.2.2). pydicom does not know, so it is passed over."""
    sequence_at: list[int] = []

    def pause(tag: BaseTag, vr: str | None, length: int) -> bool:
        if stop(tag, vr, length):
            return True
        if vr == "UN" and length == UNDEFINED_LENGTH:
            offset = stream.tell()
            if stream.read(4) in (ITEM_TAG, SEQUENCE_DELIMITER):
                sequence_at.append(offset)
            stream.seek(offset)
        return bool(sequence_at)

    while True:
        yield from data_element_generator(stream, implicit, False, pause, specific_tags=wanted)
        if not sequence_at:
            return
        stream.seek(sequence_at.pop())
        read_sequence(stream, True, True, UNDEFINED_LENGTH, "ascii")
