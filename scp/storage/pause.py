"""Hold the node still, so that another process can copy or change its files and its ledger together.

The node shares the lock ``lock.work`` while it takes a step, and while an analysis or a delivery is under way. A
process that wants a pause takes ``lock.pause``, which keeps the node from starting anything, and then waits for
``lock.work``. The listener goes on storing images. A pause ends with its process, at the latest.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mmga.common.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.scp.storage.data_dir import DataFolder, is_held

POLL_S = 0.1
_WORK = "lock.work"
_PAUSE = "lock.pause"


class WorkLock:
    """The node's side. It is taken when it is made, which waits for the end of any pause."""

    def __init__(self, folder: DataFolder) -> None:
        self._pause = folder.root / _PAUSE
        self._pause.touch()  # So that it belongs to the node's user.
        self._file = (folder.root / _WORK).open("a+")
        fcntl.flock(self._file, fcntl.LOCK_SH)
        self.is_taken = True

    def take(self) -> bool:
        """Return whether the node may start new work. If so, it holds the lock until :meth:`release`."""
        if is_held(self._pause):
            return False
        with suppress(BlockingIOError):
            fcntl.flock(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self.is_taken = True
        return self.is_taken

    def release(self) -> None:
        """Nothing is under way, so a pause may begin."""
        fcntl.flock(self._file, fcntl.LOCK_UN)
        self.is_taken = False

    def close(self) -> None:
        self._file.close()


@contextmanager
def paused(settings: Settings) -> Iterator[None]:
    """Wait for the node's analyses and deliveries to end, and let it start none until the block ends.

    It works with no node too. Raises :class:`MmgaError` if the node stays busy for longer than its timeouts allow.
    """
    root = settings.node.data_dir
    wait_s = settings.timing.analysis_timeout_s + settings.timing.idle_timeout_s
    with (root / _PAUSE).open("a+") as pause, (root / _WORK).open("a+") as work:
        fcntl.flock(pause, fcntl.LOCK_EX)
        deadline = time.monotonic() + wait_s
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(work, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise MmgaError(f"the node was still busy after {wait_s:g} seconds: try again, or stop it first")
            time.sleep(POLL_S)
        yield
