"""Copy a data folder whose ledger is on SQLite, even while its node runs, and bring the copy back."""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import xxhash
from pydantic import BaseModel, ValidationError
from sqlalchemy import delete, func, select, update

from mmga.common.errors import MmgaError
from mmga.common.files import make_folder, sync, sync_many, write_then_rename
from mmga.common.logs import timestamp
from mmga.common.os_user import local_user
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.console_tables import CredentialRow
from mmga.scp.ledger.database import open_ledger
from mmga.scp.ledger.node_state import Clock
from mmga.scp.ledger.tables import PENDING_STATES, DeliveryRow, DeliveryState, StudyRow
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.storage.pause import paused
from mmga.scp.workflow.hl7_retraction import receiver_of

_MANIFEST = "backup.json"
FOLDERS = ("incoming", "handed", "studies", "results", "bundles")
_Versions = dict[Path, tuple[int, int, int]]
"""By its path within the folder, the inode, size and time of a file just before it was copied."""
_ON_POSTGRESQL = (
    "the ledger is on PostgreSQL, which `mmga backup` does not copy. Stop the node and any backfill, run "
    "`pg_dump --format=custom --file=ledger.dump DATABASE` and `cp -a {root} DIR`, and start the node. To restore, "
    "put both back together: the dump by `pg_restore --dbname=DATABASE ledger.dump`, into an empty database"
)


class BackupManifest(BaseModel):
    """It is written last, so a backup that has one is whole."""

    format: Literal[1]
    taken_at: float
    checksums: dict[Path, str]
    """Of every other file, by its path within the backup."""


@dataclass(frozen=True)
class Restored:
    """What a restored ledger holds."""

    taken_at: float
    studies: int
    unreported: int
    """Studies that were still to be analysed or reported."""
    unsent: int
    """Deliveries that were pending."""


def back_up(settings: Settings, target: Path, *, clock: Clock = time.time) -> BackupManifest:
    """Copy the ledger and the files, as they all are at one moment, into the new or empty folder ``target``.

    A running node pauses only while the ledger and the latest changes are copied. Raises :class:`MmgaError` if the
    ledger is on PostgreSQL or ``target`` is unfit, or :class:`OSError`. A backup that fails leaves ``target`` empty.
    """
    folder = DataFolder(settings.node.data_dir)
    if settings.cluster.database_url or folder.read_key():
        raise MmgaError(_ON_POSTGRESQL.format(root=folder.root))
    if not folder.has_ledger():
        raise MmgaError(f"no node has run in data_dir {folder.root}")
    if target.resolve().is_relative_to(folder.root.resolve()):
        raise MmgaError(f"{target} is inside data_dir: name a folder on another disk")
    make_folder(target)
    if any(path.name != "lost+found" for path in target.iterdir()):
        raise MmgaError(f"{target} is not empty: name a new folder")
    target.chmod(0o700)
    try:
        manifest = _copy_out(settings, DataFolder(target), clock)
    except BaseException:
        _clear(DataFolder(target))
        raise
    with open_transaction(settings, clock=clock, writing=True) as tx:
        tx.record("backed up", None, f"{len(manifest.checksums)} files", actor=local_user())
    return manifest


def _copy_out(settings: Settings, backup: DataFolder, clock: Clock) -> BackupManifest:
    folder = DataFolder(settings.node.data_dir)
    copied = _mirror(folder.root, backup.root, {})
    with paused(settings):
        taken_at = clock()
        _copy_ledger(folder.ledger, backup.ledger)
        copied = _mirror(folder.root, backup.root, copied)
    names = [*copied, Path(backup.ledger.name)]
    _sync_all(backup.root, names)
    checksums = {name: _checksum(backup.root / name) for name in names}
    manifest = BackupManifest(format=1, taken_at=taken_at, checksums=checksums)
    with write_then_rename(backup.root / _MANIFEST, durable=True) as temporary:
        temporary.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return manifest


def _copy_ledger(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(source)) as ledger, closing(sqlite3.connect(target)) as copy:
            ledger.backup(copy)
    except sqlite3.Error as error:
        raise MmgaError(f"cannot copy the ledger to {target}: {error}") from None


def _mirror(source: Path, target: Path, copied: _Versions) -> _Versions:
    """Bring ``target``, which has the ``copied`` versions of the files, up to date. Returns those that it has then."""
    versions: _Versions = {}
    for name in _files(source):
        with suppress(FileNotFoundError):
            status = (source / name).stat()
            version = (status.st_ino, status.st_size, status.st_mtime_ns)
            if copied.get(name) != version:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, target / name)
            versions[name] = version
    for name in copied.keys() - versions.keys():
        (target / name).unlink()
    return versions


def _files(root: Path) -> Iterator[Path]:
    """In the order in which an instance moves, so that one that moves meanwhile is not missed."""
    for top in FOLDERS:
        for parent, _, names in os.walk(root / top, onerror=_raise_unless_gone):
            yield from (Path(parent, name).relative_to(root) for name in names if not name.endswith(".part"))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def _sync_all(root: Path, names: list[Path]) -> None:
    folders = {parent for name in names for parent in name.parents}
    sync_many([root / name for name in (*names, *folders)])


def _clear(folder: DataFolder) -> None:
    for top in FOLDERS:
        shutil.rmtree(folder.root / top, ignore_errors=True)
    for path in folder.root.glob(f"{folder.ledger.name}*"):
        path.unlink()


def restore(settings: Settings, source: Path, *, clock: Clock = time.time) -> Restored:
    """Fill an unused data folder from the backup in ``source``. A node that starts there goes on from that moment.

    Raises :class:`MmgaError` if the backup is incomplete or damaged, or the folder is in use, or :class:`OSError`.
    A restore that fails leaves the folder unused.
    """
    manifest = _read_manifest(source)
    folder = DataFolder(settings.node.data_dir)
    in_use = MmgaError(f"data_dir {folder.root} already has data, which stays as it is: move it away, or name another")
    if folder.has_ledger():
        raise in_use
    folder.prepare()
    with folder.locked():
        if folder.has_ledger() or any(_files(folder.root)):
            raise in_use
        try:
            return _copy_in(source, manifest, settings, clock)
        except BaseException:
            _clear(folder)
            raise


def _read_manifest(source: Path) -> BackupManifest:
    try:
        manifest = BackupManifest.model_validate_json((source / _MANIFEST).read_bytes())
    except FileNotFoundError:
        raise MmgaError(f"{source} has no {_MANIFEST}, so it is no finished backup by `mmga backup`") from None
    except ValidationError:
        raise MmgaError(f"{source / _MANIFEST} is damaged, or is from a newer release of mmga") from None
    ledger = Path(DataFolder(source).ledger.name)
    others = manifest.checksums.keys() - {ledger}
    is_inside = all(name.parts[:1] and name.parts[0] in FOLDERS and ".." not in name.parts for name in others)
    if ledger not in manifest.checksums or not is_inside:
        raise MmgaError(f"{source / _MANIFEST} is damaged")
    return manifest


def _copy_in(source: Path, manifest: BackupManifest, settings: Settings, clock: Clock) -> Restored:
    """The ledger gets its name last. Until then, a node refuses the folder's studies."""
    folder = DataFolder(settings.node.data_dir)
    ledger_name = Path(folder.ledger.name)
    unfinished = Path(f"{ledger_name}.restoring")
    copies = {name: unfinished if name == ledger_name else name for name in manifest.checksums}
    for name, checksum in manifest.checksums.items():
        copy = folder.root / copies[name]
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy)
        if _checksum(copy) != checksum:
            raise MmgaError(f"{source / name} has changed since the backup, so nothing was restored")
    restored = _take_over(folder.root / unfinished, manifest.taken_at, settings, clock)
    _sync_all(folder.root, list(copies.values()))
    (folder.root / unfinished).rename(folder.ledger)
    sync(folder.root)
    return restored


def _take_over(path: Path, taken_at: float, settings: Settings, clock: Clock) -> Restored:
    """The old node may have sent what was pending. So a later report must cite it, and a correction must retract it."""
    is_pending = DeliveryRow.state == DeliveryState.PENDING
    with open_ledger(path, clock=clock) as ledger, ledger.begin() as tx:
        untried = update(DeliveryRow).where(is_pending, DeliveryRow.sends == 0)
        for each in settings.effective_destinations:
            tx.execute(untried.where(DeliveryRow.destination == each.name).values(receiver=receiver_of(each)))
        tx.execute(untried.values(sends=1))
        tx.execute(delete(CredentialRow))  # Sessions and links may have ended since.
        tx.record("restored", None, f"from a backup of {timestamp(taken_at)}", actor=local_user())
        count_studies = select(func.count(StudyRow.id))
        return Restored(
            taken_at,
            studies=tx.execute(count_studies).scalar_one(),
            unreported=tx.execute(count_studies.where(StudyRow.state.in_(PENDING_STATES))).scalar_one(),
            unsent=tx.execute(select(func.count(DeliveryRow.id)).where(is_pending)).scalar_one(),
        )
