"""Which destination is the archive, and how it is opened."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.conf.destinations import DimseDestination
from mmga.conf.settings import Settings
from mmga.scp.backfill.archive import Archive, ArchiveDestination
from mmga.scp.net.errors import PeerError
from mmga.scp.workflow.backfill_claims import SENDER


def choose_source(settings: Settings) -> ArchiveDestination:
    """The destination that ``backfill.source`` names, or the only possible one. Raises :class:`MmgaError` otherwise."""
    name = settings.backfill.source
    sources = {each.name: each for each in settings.destinations if isinstance(each, ArchiveDestination)}
    if not sources:
        raise MmgaError('there is no archive to ask: add the PACS to [[destinations]], of kind "dimse" or "dicomweb"')
    if name is None and len(sources) > 1:
        raise MmgaError(f"say with --source which destination is the archive: {', '.join(sources)}")
    if name is not None and name not in sources:
        raise MmgaError(f"source {name!r} is no DIMSE or DICOMweb destination: there are {', '.join(sources)}")
    return sources[name or next(iter(sources))]


@contextmanager
def open_source(
    settings: Settings,
    *,
    waiting: Callable[[str | None], None] = lambda cause: None,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[tuple[ArchiveDestination, Archive]]:
    """Yield the source and a client for it. A :class:`PeerError` in the block becomes an :class:`MmgaError`.

    While a busy archive is waited for with ``sleep``, ``waiting`` is told why.
    """

    def pause(cause: str, seconds: float) -> None:
        waiting(cause)
        sleep(seconds)

    logs.silence_libraries()
    source = choose_source(settings)
    archive = archive_for(source, settings, pause=pause, sender=SENDER)
    try:
        yield source, archive
    except PeerError as error:
        raise MmgaError(f"{source.name}: {error}") from None
    finally:
        archive.release()


def archive_for(
    source: ArchiveDestination, settings: Settings, *, pause: Callable[[str, float], None], sender: str
) -> Archive:
    """A client whose images, unless they come by C-MOVE, enter the node under the AE title ``sender``.

    It calls ``pause`` with a cause and seconds while the archive is busy. Raises :class:`MmgaError` for settings that
    do not suit ``source``.
    """
    if isinstance(source, DimseDestination):
        from mmga.scp.backfill.query_retrieve_scu import DimseArchive

        return DimseArchive(source, settings, sender=sender)

    from mmga.scp.backfill.qido_wado import DicomwebArchive

    if settings.backfill.retrieve == "move":
        raise MmgaError(f'retrieve = "move" needs a DIMSE source, and {source.name} is DICOMweb')
    return DicomwebArchive(source, settings, pause, sender=sender)
