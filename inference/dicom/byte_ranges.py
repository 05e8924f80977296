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
        file = self.path.open("rb")
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
            file.close()
            raise InputError("changed after its header was read")
        return file

    def read(self, offset: int, length: int) -> bytes:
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
    """A deflated data set (PS3.5 A.5), marked at each MiB so that a frame is read without those before it."""

    file: PlainSource
    marks: tuple[_ResumePoint, ...]
    size: int

    @classmethod
    def scan(cls, file: PlainSource, start: int) -> tuple[Self, bytes]:
        """The source, and as much of its beginning as a header may take."""
        marks, beginning = [_ResumePoint(0, start, None)], []
        for chunk, mark in _inflate(file, marks[0]):
            if mark.inflated_offset > MAX_INFLATED_BYTES:
                raise InputError(f"inflates to more than the limit of {MAX_INFLATED_BYTES // MIB} MiB")
            if mark.inflated_offset <= MAX_HEADER_BYTES:
                beginning.append(chunk)
            marks.append(mark)
        size = marks[-1].inflated_offset
        return cls(file, tuple(marks[:-1]), size), b"".join(beginning)

    def read(self, offset: int, length: int) -> bytes:
        start = self.marks[bisect_right(self.marks, offset, key=lambda mark: mark.inflated_offset) - 1]
        chunks = []
        for chunk, mark in _inflate(self.file, start):
            chunks.append(chunk)
            if mark.inflated_offset >= offset + length:
                break
        skip = offset - start.inflated_offset
        return b"".join(chunks)[skip : skip + length]


def _inflate(source: PlainSource, mark: _ResumePoint) -> Iterator[tuple[bytes, _ResumePoint]]:
    """Up to a MiB at a time, each with the mark that follows it. A stream that is cut short just ends."""
    inflater = mark.inflater.copy() if mark.inflater else zlib.decompressobj(-zlib.MAX_WBITS)
    inflated_offset = mark.inflated_offset
    with source.open() as file:
        file.seek(mark.file_offset)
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
