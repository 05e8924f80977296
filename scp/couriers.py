"""One try at taking a report to a destination. No database."""

import shutil
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from mmga.conf.schema import Destination, DimseDestination, FolderDestination
from mmga.conf.settings import Settings
from mmga.scp import logs, tls, wire
from mmga.scp.folders import make_folder, sync
from mmga.scp.listener import application_entity

_DUPLICATE = 0x0111
"""The peer has this instance already, as after a try whose answer was lost (PS3.7 Annex C)."""


class DeliveryError(Exception):
    """The message says why, and names no patient."""


@dataclass
class Parcel:
    """The files that a destination still lacks. A courier notes its progress here."""

    paths: list[Path]
    label: Path
    """Where they go within a folder destination."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    has_left: bool = False
    stored: list[str] = field(default_factory=list)

    def depart(self) -> None:
        """Call before each file."""
        if self.cancelled.is_set():
            raise DeliveryError("the report was replaced on the way")
        self.has_left = True


class Courier(Protocol):
    def deliver(self, parcel: Parcel) -> None:
        """Raise :class:`DeliveryError` or :class:`OSError` unless every file is stored."""

    def close(self) -> None:
        """Break off what is under way."""


def courier_for(destination: Destination, settings: Settings) -> Courier:
    if isinstance(destination, FolderDestination):
        return FolderCourier(destination)
    return DimseCourier(destination, settings)


class FolderCourier:
    def __init__(self, destination: FolderDestination) -> None:
        self._root = destination.path

    def deliver(self, parcel: Parcel) -> None:
        """A file gets its ``.dcm`` name only when it is whole."""
        folder = self._root / parcel.label
        make_folder(folder)
        for path in parcel.paths:
            part = shutil.copyfile(path, folder / f".{path.stem}.part")
            sync(part)
            parcel.depart()
            part.rename(folder / path.name)
        sync(folder)
        parcel.stored += [path.name for path in parcel.paths]

    def close(self) -> None:
        pass


class DimseCourier:
    def __init__(self, destination: DimseDestination, settings: Settings) -> None:
        self._destination, self._settings = destination, settings
        self._tls = tls.context(settings, server=False) if destination.tls else None
        self._connections: set[socket.socket] = set()

    def deliver(self, parcel: Parcel) -> None:
        """Send all that the peer takes, so that one class that it refuses keeps no other from it."""
        objects = {path.name: dcmread(path) for path in parcel.paths}
        with self.associate({result.SOPClassUID for result in objects.values()}) as assoc:
            accepted = {context.abstract_syntax for context in assoc.accepted_contexts}
            errors = [f"it refuses {refused_classes(assoc)}"] if assoc.rejected_contexts else []
            for name, result in objects.items():
                if result.SOPClassUID not in accepted:
                    continue
                parcel.depart()
                status = assoc.send_c_store(result).get("Status") if assoc.is_established else None
                if status is None:
                    raise DeliveryError("it broke off or did not answer in time")
                if status == _DUPLICATE or code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING):
                    parcel.stored.append(name)
                else:
                    errors.append(f"it answered with status 0x{status:04X}")
        if errors:
            raise DeliveryError(errors[0])

    @contextmanager
    def associate(self, sop_classes: Iterable[str]) -> Iterator[Association]:
        peer, ae = self._destination, application_entity(self._settings)
        for sop_class in sorted(sop_classes):
            ae.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        address = (peer.host, peer.port)
        with wire.associate(ae, address, called=peer.ae_title, tls=self._tls, connections=self._connections) as assoc:
            if assoc.is_rejected and assoc.acceptor.primitive:
                raise DeliveryError(f"it rejected the association: {assoc.acceptor.primitive.reason_str}")
            if assoc.rejected_contexts and not assoc.accepted_contexts:
                raise DeliveryError(f"it refuses {refused_classes(assoc)}")
            if not assoc.is_established:
                raise DeliveryError(f"no {'TLS ' * peer.tls}association with {peer.host} port {peer.port}")
            yield assoc

    def close(self) -> None:
        wire.cut(self._connections)


def refused_classes(assoc: Association) -> str:
    return " and ".join(context.abstract_syntax.name for context in assoc.rejected_contexts if context.abstract_syntax)


def explain(error: BaseException) -> str:
    return str(error) if isinstance(error, DeliveryError) else logs.describe(error)
