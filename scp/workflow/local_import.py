"""Instances from another process on the same data folder, under the limits and refusals of C-STORE.

Each import is a folder in ``handed/`` that stands for an association. Its writer spools instances there as the listener
does, holds a lock on its ``link`` file while it lives, and leaves a ``complete`` file in place of a release. The node
looks about once a second, and whenever it starts.
"""

import fcntl
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import select

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.files import make_folder, sync
from mmga.conf.settings import Settings
from mmga.conf.values import AETitle
from mmga.inference.dicom.syntaxes import SOP_CLASSES, TRANSFER_SYNTAXES
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.tables import SeriesRow
from mmga.scp.net.ae import is_storage_class
from mmga.scp.net.dimse import DimseStatus, PresentationContext, StoreResponse
from mmga.scp.receive.store_handler import (
    AssociationClosed,
    AssociationInfo,
    InstanceStored,
    ReceiveEvent,
    StoreHandler,
)
from mmga.scp.storage import spool
from mmga.scp.storage.data_dir import MB, SPOOLED, DataFolder, is_held
from mmga.scp.storage.identifiers import META_BYTES, HeaderError, read_meta

_FILES_A_STEP = 500


class StoreResult(NamedTuple):
    """What C-STORE would have said. The UIDs are blank if the file meta cannot be read."""

    status: DimseStatus
    comment: str = ""
    sop_class_uid: str = ""
    sop_instance_uid: str = ""


@contextmanager
def local_import(settings: Settings, *, sender: str, origin: str, watched: bool = True) -> Iterator["ImportSession"]:
    """Open a session that gives the node instances, as an association would.

    Leaving the block is a release, and an exception or a crash is an abort. What was stored stays either way.
    ``sender`` is an AE title, for the routing rules and the ledger. The caller decides who may send: ``[[senders]]``
    does not apply. ``origin`` goes in the audit trail. Unless ``watched``, the sender's silence is no problem.
    Raises :class:`MmgaError` if ``sender`` is no AE title, or the data folder cannot be used.

    >>> from io import BytesIO
    >>> settings = Settings(node={"data_dir": "data"})
    >>> with local_import(settings, sender="WEB", origin="10.1.2.3") as session:
    ...     session.store(BytesIO(b"not DICOM")).status.name
    'CANNOT_UNDERSTAND'
    """
    try:
        association = AssociationInfo(TypeAdapter(AETitle).validate_python(sender), origin, watched)
    except ValidationError:
        raise MmgaError(f"sender {sender!r} should be 1 to 16 ASCII characters, with no backslash") from None
    data = DataFolder(settings.node.data_dir)
    name = spool.new_stem()
    data.prepare()
    hidden = data.handed / f".{name}"
    make_folder(hidden)
    with (hidden / "link").open("x") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(json.dumps(asdict(association)))
        file.flush()
        sync(hidden / "link")
        folder = hidden.rename(data.handed / name)
        sync(data.handed)
        session = ImportSession(settings, association, folder)
        released = False
        try:
            yield session
            released = True
        finally:
            session.close(released=released)


class ImportSession:
    """Stores files in one import's folder. For one thread at a time."""

    def __init__(self, settings: Settings, association: AssociationInfo, folder: Path) -> None:
        self._folder = folder
        self._full = _FullSeries(settings)
        self._damaged = False
        data = DataFolder(settings.node.data_dir)
        self._handler = StoreHandler(
            association, data, limits=settings.limits, full_series=self._full, post=self._note, into=folder
        )

    def store(self, file: BinaryIO) -> StoreResult:
        """Take a Part 10 file, a piece at a time. On success it is synced to disk, or of a class that is not kept."""
        head = file.read(META_BYTES)
        try:
            meta = read_meta(head)
        except HeaderError as error:
            self._damaged = True
            return StoreResult(DimseStatus.CANNOT_UNDERSTAND, str(error))
        context = PresentationContext(meta.sop_class_uid, meta.transfer_syntax_uid)
        sop_uid = meta.sop_instance_uid
        if not is_storage_class(context.sop_class_uid):
            response = StoreResponse(DimseStatus.CLASS_NOT_SUPPORTED, "the SOP class is not accepted")
        elif context.sop_class_uid in SOP_CLASSES and context.transfer_syntax_uid not in TRANSFER_SYNTAXES:
            self._damaged = True
            response = StoreResponse(DimseStatus.SYNTAX_NOT_SUPPORTED, "the transfer syntax is not accepted")
        else:
            was_damaged = self._damaged
            self._damaged = True  # Reading ``file`` may fail halfway.
            self._handler.begin(context, sop_uid.encode("ascii", "replace")[:64])
            piece = head[meta.end :] or file.read(MB)
            while piece and self._handler.is_spooling:
                self._handler.write(memoryview(piece))
                piece = file.read(MB)
            response = self._handler.finish()
            self._damaged = was_damaged
        return StoreResult(*response, context.sop_class_uid, sop_uid)

    def close(self, *, released: bool) -> None:
        """End the session. It counts as complete only if it is ``released``, and no file was damaged or refused."""
        self._handler.close(released=released and not self._damaged)

    def _note(self, event: ReceiveEvent) -> None:
        if isinstance(event, InstanceStored):
            self._full.counted[event.instance.header.series_uid].add(event.instance.sop_uid)
        elif isinstance(event, AssociationClosed) and event.complete:
            (self._folder / "complete").touch()
            sync(self._folder)


class _FullSeries:
    """The series that are past the limit, in the ledger or within this session."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.counted: dict[object, set[str]] = defaultdict(set)

    def __contains__(self, series_uid: object) -> bool:
        limit = self._settings.limits.series_instances
        if series_uid in self.counted or not DataFolder(self._settings.node.data_dir).has_ledger():
            return len(self.counted[series_uid]) > limit
        with open_transaction(self._settings) as tx:
            full = select(SeriesRow.id).filter_by(uid=series_uid).where(SeriesRow.instance_count > limit)
            return tx.scalar(full.limit(1)) is not None


@dataclass
class _Watch:
    association: AssociationInfo
    seen: set[str] = field(default_factory=set)
    ended: bool = False


class ImportWatcher:
    """The node's side. Files stay where they are until the ledger has them, so a crash loses none."""

    def __init__(self, data: DataFolder) -> None:
        self._root = data.handed
        self._watches: dict[Path, _Watch] = {}
        self.has_more = False

    def collect(self) -> list[InstanceStored | AssociationClosed]:
        """The events since the last call. Sets :attr:`has_more` if some must wait for the next. Errors are logged."""
        events: list[InstanceStored | AssociationClosed] = []
        self.has_more = False
        for folder in sorted(self._root.glob(SPOOLED)):
            try:
                self._look(folder, events)
            except Exception:
                logs.failure("hand-in failed", batch=folder.name)
        return events

    def _look(self, folder: Path, events: list[InstanceStored | AssociationClosed]) -> None:
        if not (folder / "link").exists():  # Its removal was cut short.
            self._remove(folder)
            return
        if folder not in self._watches:
            self._watches[folder] = _Watch(AssociationInfo(**json.loads((folder / "link").read_text())))
        watch = self._watches[folder]
        if watch.ended:
            self._remove(folder)
            return
        closed = not is_held(folder / "link")  # First: once it is closed, the listing is final.
        for path in sorted(path for path in folder.glob(f"{SPOOLED}.dcm") if path.name not in watch.seen):
            if len(events) >= _FILES_A_STEP:
                self.has_more = True
                return
            instance = spool.read_if_whole(path)
            if instance:
                events.append(InstanceStored(instance, watch.association))
            watch.seen.add(path.name)
        if closed:
            watch.ended = True
            events.append(AssociationClosed(watch.association, (folder / "complete").exists()))

    def _remove(self, folder: Path) -> None:
        if not any(folder.glob("*.dcm")):
            shutil.rmtree(folder)
            self._watches.pop(folder, None)
