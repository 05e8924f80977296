"""Reports as files in a folder."""

import shutil

from mmga.common.files import make_folder, write_then_rename
from mmga.conf.destinations import FolderDestination
from mmga.scp.send.delivery import DeliveryAttempt
from mmga.scp.storage.data_dir import nearest_writable


class FolderWriter:
    """The :class:`~mmga.scp.send.delivery.Transport` for a folder destination."""

    def __init__(self, destination: FolderDestination) -> None:
        self._root = destination.path

    def deliver(self, attempt: DeliveryAttempt) -> None:
        """Copy the files that are lacking. A file gets its ``.dcm`` name only when it is whole."""
        folder = self._root / attempt.label
        paths = attempt.lacking
        make_folder(folder)
        for path in paths:
            with write_then_rename(folder / path.name, durable=True) as temporary:
                shutil.copyfile(path, temporary)
                attempt.mark_sending()
        attempt.stored += [path.name for path in paths]

    def probe(self) -> str:
        nearest_writable(self._root)
        return f"{self._root} can be written"

    def close(self) -> None:
        pass
