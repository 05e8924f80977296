"""The few header values that the node files an instance by. No pixel is read."""

import mmap
import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian

from mmga.common.patient import Patient
from mmga.inference.dicom.header import iter_elements, read_attributes
from mmga.inference.dicom.identity import Identity
from mmga.inference.dicom.tags import Tags, tag_of

HEAD_BYTES = 8 << 20
"""The Series Instance UID must lie this near the start of the data set, inflated if need be."""
META_BYTES = 1 << 16
"""The file meta must end this near the start of a file."""
_MAX_VALUE_BYTES = 512
_INSTANCE = tag_of("SOPInstanceUID")
_SERIES = tag_of("SeriesInstanceUID")
_SHARED = ("StudyInstanceUID", "SeriesInstanceUID", "AccessionNumber", "StudyDate", "PatientName")
_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_TAGS: list[BaseTag | int] = [_INSTANCE, *map(tag_of, (*_SHARED, *_PATIENT))]


class HeaderError(Exception):
    """An instance cannot be filed. The message suits a C-STORE response."""


@dataclass(frozen=True)
class SeriesIdentifiers:
    """What the instances of a series share."""

    patient: Patient
    study_uid: str
    series_uid: str
    accession: str
    study_date: str
    patient_name: str


class Meta(NamedTuple):
    """The file meta information of a Part 10 file."""

    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str
    sender: str
    end: int
    """Where the data set starts."""


def read_meta(head: bytes) -> Meta:
    """The file meta in the first :data:`META_BYTES` of a file. Raises :class:`HeaderError` if there is none."""
    stream = BytesIO(head)
    try:
        read_preamble(stream, force=False)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
        return Meta(
            sop_class_uid=str(meta.MediaStorageSOPClassUID),
            sop_instance_uid=str(meta.MediaStorageSOPInstanceUID),
            transfer_syntax_uid=str(meta.TransferSyntaxUID),
            sender=str(meta.get("SendingApplicationEntityTitle", "")),
            end=stream.tell(),
        )
    except Exception as error:  # pydicom has no one class for damage.
        raise HeaderError("it is no DICOM file with file meta") from error


def read_header(descriptor: int, *, offset: int, transfer_syntax_uid: str) -> tuple[str, SeriesIdentifiers]:
    """The SOP Instance UID and the identifiers of the data set that starts at ``offset`` in an open file.

    Raises :class:`HeaderError` if the header is damaged, or lacks a Study, Series or SOP Instance UID.
    """
    with mmap.mmap(descriptor, min(os.fstat(descriptor).st_size, HEAD_BYTES), access=mmap.ACCESS_READ) as head:
        try:
            head.seek(offset)
            values = _raw_values(cast(BinaryIO, head), transfer_syntax_uid)
            sop_uid = _clean(values.pop(_INSTANCE, b"").decode("latin-1"))
            header = _decode(tuple(values.items()))
        except Exception as error:  # pydicom has no one class for damage.
            raise HeaderError("the header cannot be read") from error
    if not (sop_uid and header.study_uid and header.series_uid):
        raise HeaderError("a Study, Series or SOP Instance UID is missing")
    return sop_uid, header


def read_values(path: Path, keywords: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Other values of a file. An absent one is empty, one that cannot be read is left out, and nothing raises."""
    values = {}
    with suppress(Exception):  # pydicom has no one class for damage.
        tags = Tags.of(read_attributes(path, keywords).values())
        for keyword in keywords:
            with suppress(Exception):
                values[keyword] = tuple(_clean(text)[:_MAX_VALUE_BYTES] for text in tags.texts(keyword))
    return values


def _raw_values(head: BinaryIO, syntax: str) -> dict[int, bytes]:
    if syntax == DeflatedExplicitVRLittleEndian:
        head = BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(head.read(), HEAD_BYTES))
    elements = iter_elements(head, _TAGS, little=syntax != ExplicitVRBigEndian, stop=_is_past_series)
    values = {int(element.tag): element.value or b"" for element in elements}
    if any(len(value) > _MAX_VALUE_BYTES for value in values.values()):
        raise ValueError("a value is too long")
    return values


def _is_past_series(tag: BaseTag, vr: str | None, length: int) -> bool:
    return int(tag) > _SERIES


@lru_cache(maxsize=128)
def _decode(values: tuple[tuple[int, bytes], ...]) -> SeriesIdentifiers:
    tags = Tags.of(RawDataElement(BaseTag(tag), None, len(value), value, 0, True, True) for tag, value in values)
    key = Identity.of(tags, Path()).study
    patient = Patient(*map(_clean, (key.patient_id, key.issuer, key.person)))
    return SeriesIdentifiers(patient, *(_clean(tags.text(keyword)) for keyword in _SHARED))


def _clean(text: str) -> str:
    """PostgreSQL stores no NUL."""
    return text.replace("\0", "").strip()
