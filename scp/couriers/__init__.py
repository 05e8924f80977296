"""One try at taking a report to a destination: a module for each kind. No database."""

from mmga.conf.destinations import Destination, DicomwebDestination, FolderDestination, Hl7Destination
from mmga.conf.settings import Settings
from mmga.scp.couriers.dimse import DimseCourier
from mmga.scp.couriers.folder import FolderCourier
from mmga.scp.couriers.mllp import MllpCourier
from mmga.scp.couriers.parcel import Courier


def courier_for(destination: Destination, settings: Settings) -> Courier:
    if isinstance(destination, FolderDestination):
        return FolderCourier(destination)
    if isinstance(destination, Hl7Destination):
        return MllpCourier(destination, settings)
    if isinstance(destination, DicomwebDestination):
        from mmga.scp.couriers.dicomweb import DicomwebCourier  # Its libraries are slow to load.

        return DicomwebCourier(destination, settings)
    return DimseCourier(destination, settings)
