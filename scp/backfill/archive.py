"""What a backfill asks of the PACS, by DIMSE or by DICOMweb. No database."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from mmga.conf.destinations import DicomwebDestination, DimseDestination
from mmga.scp.net.errors import PeerError

Level = Literal["STUDY", "SERIES", "IMAGE"]
Match = Mapping[str, str]
"""Each value that was asked for, by keyword, as DICOM writes it. One that the archive left out is blank."""
ArchiveDestination = DimseDestination | DicomwebDestination


class QueryRefusedError(PeerError):
    """The archive cannot search by the keys that it was given."""


class FindResponse(NamedTuple):
    """The answer to a query."""

    matches: list[Match]
    is_cut: bool = False
    """The archive said that there are more matches. Many archives do not say so."""


class Retrieval(NamedTuple):
    """How the retrieval of one series ended."""

    sent: int
    """How many instances, by the archive's own account."""
    error: str | None = None
    has_ended: bool = True
    """False when more of a C-MOVE may still come."""
    is_fatal: bool = False
    """The retrieval of any other study would fail too."""


class Archive(Protocol):
    """Its methods raise :class:`~mmga.scp.net.errors.PeerError`, or :class:`PeerUnreachableError` if it is down."""

    @property
    def method(self) -> Literal["C-GET", "C-MOVE", "WADO-RS"]:
        """How its images are retrieved."""

    def find(
        self, level: Level, keys: Mapping[str, str], fields: Sequence[str], *, limit: int | None = None
    ) -> FindResponse:
        """Every page of the matches, or the first ``limit`` of them."""

    def retrieve(self, study_uid: str, series_uid: str) -> Retrieval:
        """Bring a series to the node's data folder."""

    def release(self) -> None:
        """Close the association or connection. The next request opens a new one."""


def is_uid(text: str) -> bool:
    """Whether it names one object: a blank, a wildcard or a list does not. Looser than PS3.5, as archives are."""
    return len(text) <= 128 and bool(re.fullmatch(r"[0-9A-Za-z]+([.-][0-9A-Za-z]+)*\.?", text))


def whole_number(text: str) -> int | None:
    """A count from a match, or None if the text is no count."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
