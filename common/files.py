"""Write files so that no reader sees half of one, and so that they survive a power cut where that matters."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

_SYNCS_AT_ONCE = 64


@contextmanager
def write_then_rename(path: Path, *, durable: bool = False, suffix: str = ".part") -> Iterator[Path]:
    """Yield a hidden path beside ``path`` to write to. When the block ends, that file replaces ``path``.

    If the block raises, the hidden file is removed and ``path`` stays as it was. With ``durable``, the content and the
    new name are on the disk before this returns. ``suffix`` is for libraries that choose a format by the file's ending.
    The hidden name is the same each time, so what a crash left is written over. One writer at a time may use a path.
    Raises :class:`OSError` if the file cannot be synced or renamed.
    """
    temporary = path.with_name(f".{path.name}{suffix}")
    try:
        yield temporary
        if durable:
            sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    """Put a file's content, or a folder's list of names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_many(paths: Sequence[Path]) -> None:
    """As :func:`sync` for each, in any order. Syncs that wait at the same time share a flush of the disk's cache.

    Raises :class:`OSError` if any cannot be synced.
    """

    def sync_share(start: int) -> None:
        for path in paths[start::_SYNCS_AT_ONCE]:
            sync(path)

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(sync_share, range(min(len(paths), _SYNCS_AT_ONCE))))


def make_folder(path: Path) -> None:
    """Make a folder and any missing parents, and put their names on the disk."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)
