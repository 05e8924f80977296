"""Choose the transport for a destination's kind."""

from mmga.conf.destinations import Destination, DicomwebDestination, FolderDestination, Hl7Destination
from mmga.conf.settings import Settings
from mmga.scp.send.delivery import Transport
from mmga.scp.send.folder import FolderWriter
from mmga.scp.send.hl7_mllp import MllpClient
from mmga.scp.send.store_scu import StoreScu


def transport_for(destination: Destination, settings: Settings) -> Transport:
    """A transport that has not connected yet. Raises :class:`MmgaError` if it needs TLS files that cannot be used."""
    if isinstance(destination, FolderDestination):
        return FolderWriter(destination)
    if isinstance(destination, Hl7Destination):
        return MllpClient(destination, settings)
    if isinstance(destination, DicomwebDestination):
        from mmga.scp.send.stow_rs import StowRsClient

        return StowRsClient(destination, settings)
    return StoreScu(destination, settings)
