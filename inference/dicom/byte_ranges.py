"""Byte ranges of a file, plain or deflated. No file stays open between reads, so any thread may read."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from mmga.inference.dicom.limits import MAX_HEADER_BYTES, MAX_INFLATED_BYTES, MIB
from mmga.inference.dicom.tags import InputError


@dataclass(frozen=True, slots=True)
class PlainSource:
    """A file as it was when its header was read."""

    path: Path
    size: int
    modified_ns: int

    def open(self) -> BinaryIO:
        """Open it for reading. Raises :class:`InputError` if it has changed, and ``OSError`` if it is gone."""
        file = self.path.open("rb")
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
            file.close()
            raise InputError("changed after its header was read")
        return file

    def read(self, offset: int, length: int) -> bytes:
        """Give these bytes, or fewer where the file ends. Raises as :meth:`open` does."""
        with self.open() as file:
            file.seek(offset)
            return file.read(length)


class _ResumePoint(NamedTuple):
    """A place from which inflating can resume."""

    inflated_offset: int
    file_offset: int
    inflater: "zlib._Decompress | None"


@dataclass(frozen=True, slots=True)
class DeflatedSource:
    """A deflated data set (PS3.5 A.5), with a resume point at each MiB, so that any frame is quick to read."""

    file: PlainSource
    resume_points: tuple[_ResumePoint, ...]
    size: int

    @classmethod
    def scan(cls, file: PlainSource, start: int) -> tuple[Self, bytes]:
        """Inflate the file once from ``start``. Give the source, and as much of its beginning as a header may take.

        Raises :class:`InputError` if it inflates past the limit.
        """
        resume_points = [_ResumePoint(0, start, None)]
        beginning = []
        for chunk, point in _inflate(file, resume_points[0]):
            if point.inflated_offset > MAX_INFLATED_BYTES:
                raise InputError(f"inflates to more than the limit of {MAX_INFLATED_BYTES // MIB} MiB")
            if point.inflated_offset <= MAX_HEADER_BYTES:
                beginning.append(chunk)
            resume_points.append(point)
        size = resume_points[-1].inflated_offset
        return cls(file, tuple(resume_points[:-1]), size), b"".join(beginning)

    def read(self, offset: int, length: int) -> bytes:
        """Give these bytes of the inflated data set, or fewer where it ends."""
        start = self.resume_points[
            bisect_right(self.resume_points, offset, key=lambda point: point.inflated_offset) - 1
        ]
        chunks = []
        for chunk, point in _inflate(self.file, start):
            chunks.append(chunk)
            if point.inflated_offset >= offset + length:
                break
        skip = offset - start.inflated_offset
        return b"".join(chunks)[skip : skip + length]


def _inflate(source: PlainSource, point: _ResumePoint) -> Iterator[tuple[bytes, _ResumePoint]]:
    """Up to a MiB at a time, each with the resume point that follows it. A stream that is cut short just ends."""
    inflater = point.inflater.copy() if point.inflater else zlib.decompressobj(-zlib.MAX_WBITS)
    inflated_offset = point.inflated_offset
    with source.open() as file:
        file.seek(point.file_offset)
        while not inflater.eof:
            chunk = b""
            while len(chunk) < MIB and not inflater.eof:
                deflated = file.read(MIB // 16)
                chunk += inflater.decompress(deflated, MIB - len(chunk))
                file.seek(-len(inflater.unconsumed_tail), os.SEEK_CUR)
                if not deflated:
                    break
            if not chunk:
                return
            inflated_offset += len(chunk)
            yield chunk, _ResumePoint(inflated_offset, file.tell(), inflater.copy())


ByteSource = PlainSource | DeflatedSource
