"""Reports as files in a folder."""

import errno
import shutil
import stat
from itertools import count
from pathlib import Path

from mmga.common import logs
from mmga.common.files import make_folder, sync, write_then_rename
from mmga.conf.destinations import FolderDestination
from mmga.scp.net.errors import FailureCause, PeerError
from mmga.scp.send.delivery import DeliveryAttempt
from mmga.scp.storage.data_dir import nearest_writable

_EXECUTE = stat.S_IXUSR | stat.S_IXGRP


class FolderWriter:
    """The :class:`~mmga.scp.send.delivery.Transport` for a folder destination."""

    def __init__(self, destination: FolderDestination) -> None:
        self._root = destination.path

    def deliver(self, attempt: DeliveryAttempt) -> None:
        """Copy the files that are lacking. A file gets its ``.dcm`` name only when it is whole.

        Other users get no access. The group gets what the destination's own folder gives it.
        """
        paths = attempt.lacking
        try:
            make_folder(self._root.parent)
            _make(self._root, stat.S_IRWXU)
            mode = stat.S_IRWXU | (self._root.stat().st_mode & stat.S_IRWXG)
            folder = self._root
            for name in self._label_for(attempt).parts:
                folder /= name
                _make(folder, mode)
            for path in paths:
                with write_then_rename(folder / path.name, durable=True) as temporary:
                    temporary.unlink(missing_ok=True)  # What a crash left would keep its mode.
                    temporary.touch(mode & ~_EXECUTE)
                    shutil.copyfile(path, temporary)
                    attempt.mark_sending()
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            cause = FailureCause.FULL if is_full else FailureCause.NOT_WRITABLE
            raise PeerError(logs.describe(error), cause) from None
        attempt.stored += [path.name for path in paths]

    def _label_for(self, attempt: DeliveryAttempt) -> Path:
        """``study-N``, or ``study-N-2`` and so on if that holds another ledger's reports, as after a ledger is lost."""
        study = attempt.label.parent.name
        own = attempt.study_files | {path.name for path in attempt.paths}
        folders = (self._root / (f"{study}-{number}" if number > 1 else study) for number in count(1))
        folder = next(each for each in folders if all(path.name in own for path in each.glob("report-*/*.dcm")))
        return Path(folder.name, attempt.label.name)

    def probe(self) -> str:
        nearest_writable(self._root)
        return f"{self._root} can be written"

    def close(self) -> None:
        pass


def _make(folder: Path, mode: int) -> None:
    if not folder.is_dir():
        folder.mkdir(mode, exist_ok=True)
        sync(folder.parent)
