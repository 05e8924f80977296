"""The data folder: its layout and its lock."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mmga.common.errors import MmgaError
from mmga.common.files import make_folder

MB = 1 << 20
TEACHING = "teaching"
SPOOLED = "[0-9]" * 20 + "-*"
"""The names that the node gives to instances. Whatever else someone puts in the incoming folder is left alone."""
_OUR_FOLDERS = ("incoming", "handed", "jobs", "studies", "results", "bundles")
_OUR_NAMES = ("ledger.sqlite", "ledger.key", "lock", "lost+found", *_OUR_FOLDERS)


@dataclass(frozen=True)
class DataFolder:
    """Every name in it is a ledger number or is made by the node: none comes from a header."""

    root: Path

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.sqlite"

    @property
    def key(self) -> Path:
        """In place of that, when the ledger is on PostgreSQL: see :mod:`mmga.scp.ledger.data_dir_key`."""
        return self.root / "ledger.key"

    @property
    def pending_key(self) -> Path:
        return self.root / "ledger.key.pending"

    @property
    def jobs(self) -> Path:
        """A folder for each analysis that is under way on another machine."""
        return self.root / "jobs"

    @property
    def incoming(self) -> Path:
        """Instances that are safe on disk, and not yet in the ledger."""
        return self.root / "incoming"

    @property
    def handed(self) -> Path:
        """The same, from other processes: see :mod:`mmga.scp.workflow.local_import`."""
        return self.root / "handed"

    @property
    def bundles(self) -> Path:
        """A copy of each bundle that was promoted or put in the shadow, by its digest."""
        return self.root / "bundles"

    def study(self, number: int) -> Path:
        """A study's instances, and a folder for each of its reports."""
        return self.root / "studies" / str(number)

    def teaching(self, number: int) -> Path:
        """A study's teaching cases, which outlive its instances."""
        return self.study(number) / TEACHING

    def studies_that_teach(self) -> list[int]:
        """The numbers of the studies that have such a folder."""
        names = (path.parent.name for path in self.study(0).parent.glob(f"*/{TEACHING}"))
        return [int(name) for name in names if name.isdecimal()]

    def has_ledger(self) -> bool:
        """Whether a node has run here. Raises :class:`MmgaError` if the folder cannot be read."""
        with self._explained():
            return self.ledger.exists() or self.key.exists()

    def read_key(self, *, pending: bool = False) -> str | None:
        """The content of :attr:`key`, or of :attr:`pending_key`. None if there is no such file."""
        with self._explained(), suppress(FileNotFoundError):
            return (self.pending_key if pending else self.key).read_text().strip()
        return None

    def forget_pending_key(self) -> None:
        self.pending_key.unlink(missing_ok=True)

    def last_study(self) -> int:
        """The highest number that has a folder, or 0."""
        names = (path.name for path in self.study(0).parent.glob("*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def unindexed_for_s(self) -> float:
        """The age of the oldest instance that is not in the ledger, whose name starts with its time."""
        paths = chain(self.incoming.glob(f"{SPOOLED}.dcm"), self.handed.glob(f"*/{SPOOLED}.dcm"))
        oldest = min((path.name for path in paths), default=None)
        if oldest is None:
            return 0
        received_ns = int(oldest.partition("-")[0])
        return time.time() - received_ns / 1e9

    def is_full(self, min_free_mb: int) -> bool:
        """Whether the folder's disk has less than ``min_free_mb`` free."""
        return shutil.disk_usage(self.root).free < min_free_mb * MB

    def refuse_if_shared(self) -> None:
        """Raise :class:`MmgaError` if the folder is open and in other use, which :meth:`prepare` would break."""
        with self._explained():
            is_open = self.root.is_dir() and self.root.stat().st_mode & 0o077
            if is_open and any(not path.name.startswith(_OUR_NAMES) for path in self.root.iterdir()):
                raise MmgaError(f"data_dir {self.root} holds other files and is open to others: name a new folder")

    def prepare(self) -> None:
        """Make the folder, for its owner alone. Raises :class:`MmgaError` if that cannot or must not be done."""
        self.refuse_if_shared()
        with self._explained():
            make_folder(self.root)
            self.root.chmod(0o700)
            make_folder(self.incoming)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MmgaError(f"cannot use data_dir {self.root}: {error.strerror}") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other nodes out, or raise :class:`MmgaError` if one is in. The lock ends with the process, at the
        latest.
        """
        with self._explained():
            file = (self.root / "lock").open("a+")
        with file:
            for _ in range(10):  # `is_locked` holds it for an instant.
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    break
                time.sleep(0.05)
            else:
                raise MmgaError(f"another node is using data_dir {self.root}")
            yield

    def is_locked(self) -> bool:
        """Whether a node is running on this folder."""
        with self._explained():
            return is_held(self.root / "lock")


def is_held(lock: Path) -> bool:
    """Whether a process holds an exclusive lock on the file ``lock``, which is made if it is missing."""
    with lock.open("a+") as file:
        return not _try_lock(file.fileno(), fcntl.LOCK_SH)


def nearest_writable(folder: Path) -> Path:
    """The folder, or the nearest one above it that exists. Raises :class:`MmgaError` if that cannot be written.

    The folder is not made, since it would then belong to the wrong user.
    """
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise MmgaError(f"cannot write in {nearest}")
    return nearest


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
