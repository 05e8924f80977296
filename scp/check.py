"""Try everything that the settings name, without starting a node."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom.uid import Comprehensive3DSRStorage, SecondaryCaptureImageStorage

from mmga.conf.errors import MmgaError
from mmga.conf.schema import Destination, FolderDestination
from mmga.conf.settings import Settings
from mmga.scp import logs
from mmga.scp.couriers import DeliveryError, DimseCourier, refused_classes
from mmga.scp.folders import DataFolder
from mmga.scp.listener import VERIFICATION, Listener
from mmga.scp.status import read_status
from mmga.weights.manifest import Bundle, BundleError

RESULT_CLASSES = (Comprehensive3DSRStorage, SecondaryCaptureImageStorage)


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def check(settings: Settings) -> Iterator[Check]:
    logs.silence_libraries()
    trials: dict[str, Callable[[Settings], str]] = {"data folder": _data_folder, "port": _port, "weights": _weights}
    trials |= {f"destination {outlet.name}": partial(_destination, outlet) for outlet in settings.outlets}
    for name, trial in trials.items():
        try:
            yield Check(name, True, trial(settings))
        except (MmgaError, BundleError, DeliveryError) as error:
            yield Check(name, False, str(error))
        except (OSError, UnicodeError) as error:
            yield Check(name, False, logs.describe(error))


def _data_folder(settings: Settings) -> str:
    folder = DataFolder(settings.node.data_dir)
    folder.refuse_if_shared()
    if DataFolder(_writable(folder.root)).is_full(settings.limits.min_free_mb):
        raise MmgaError(f"the disk of {folder.root} has under {settings.limits.min_free_mb} MB free")
    return f"{folder.root}, with {sum(read_status(settings).studies.values())} studies"


def _writable(folder: Path) -> Path:
    """The folder, or the nearest one above it that exists. Making it here would give it to the wrong user."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise MmgaError(f"cannot write in {nearest}")
    return nearest


def _port(settings: Settings) -> str:
    node, folder = settings.node, DataFolder(settings.node.data_dir)
    if folder.has_ledger() and folder.is_locked():
        return "a node is running on this data folder"
    with closing(Listener(settings, full_series=(), post=lambda news: None)):
        return f"{node.host} port {node.port} is free" + ", and the TLS files are sound" * node.tls


def _weights(settings: Settings) -> str:
    bundle = Bundle.open(settings.inference.bundle, settings.inference.scorer)
    bundle.verify()
    return f"bundle {bundle.hash[:12]} is intact"


def _destination(destination: Destination, settings: Settings) -> str:
    if isinstance(destination, FolderDestination):
        _writable(destination.path)
        return f"{destination.path} can be written"
    with DimseCourier(destination, settings).associate([VERIFICATION, *RESULT_CLASSES]) as assoc:
        if assoc.rejected_contexts:
            raise DeliveryError(f"it refuses {refused_classes(assoc)}")
        if assoc.send_c_echo().get("Status") != 0:
            raise DeliveryError("it does not answer C-ECHO")
    return f"{destination.ae_title} answers C-ECHO, and takes reports and their images"
