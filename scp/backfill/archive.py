"""What a backfill asks of the PACS, by DIMSE or by DICOMweb. No database."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from mmga.common.errors import MmgaError
from mmga.conf.destinations import DicomwebDestination, DimseDestination
from mmga.conf.settings import Settings

Level = Literal["STUDY", "SERIES", "IMAGE"]
Match = Mapping[str, str]
"""Each value that was asked for, by keyword, as DICOM writes it. One that the archive left out is blank."""
ArchiveDestination = DimseDestination | DicomwebDestination


class FindResponse(NamedTuple):
    matches: list[Match]
    is_cut: bool = False
    """The archive let on that there are more. Many do not."""


class Retrieval(NamedTuple):
    sent: int
    """How many instances, by the archive's own account."""
    error: str | None = None
    has_ended: bool = True
    """False when more of a C-MOVE may still come."""
    is_hopeless: bool = False
    """No other study would fare better."""


class Archive(Protocol):
    """Its methods raise :class:`~mmga.scp.net.errors.PeerError`, or its kind for a peer that is down."""

    @property
    def method(self) -> Literal["C-GET", "C-MOVE", "WADO-RS"]: ...

    def find(
        self, level: Level, keys: Mapping[str, str], fields: Sequence[str], *, limit: int | None = None
    ) -> FindResponse:
        """Every page of the matches, or the first ``limit`` of them."""

    def retrieve(self, study_uid: str, series_uid: str) -> Retrieval:
        """Bring a series to the node's data folder."""

    def rest(self) -> None:
        """Hang up until the next request."""


def is_uid(text: str) -> bool:
    """Looser than the standard, as archives are. A blank, a wildcard or a list would retrieve other studies."""
    return len(text) <= 128 and bool(re.fullmatch(r"[0-9A-Za-z]+([.-][0-9A-Za-z]+)*\.?", text))


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def choose_source(settings: Settings) -> ArchiveDestination:
    name = settings.backfill.source
    sources = {each.name: each for each in settings.destinations if isinstance(each, ArchiveDestination)}
    if not sources:
        raise MmgaError('there is no archive to ask: add the PACS to [[destinations]], of kind "dimse" or "dicomweb"')
    if name is None and len(sources) > 1:
        raise MmgaError(f"say with --source which destination is the archive: {', '.join(sources)}")
    if name is not None and name not in sources:
        raise MmgaError(f"source {name!r} is no DIMSE or DICOMweb destination: there are {', '.join(sources)}")
    return sources[name or next(iter(sources))]
