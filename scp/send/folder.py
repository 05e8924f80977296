"""Reports as files in a folder."""

import shutil

from mmga.conf.destinations import FolderDestination
from mmga.scp.send.delivery import DeliveryAttempt
from mmga.scp.storage.data_dir import make_folder, nearest_writable, sync


class FolderWriter:
    def __init__(self, destination: FolderDestination) -> None:
        self._root = destination.path

    def deliver(self, attempt: DeliveryAttempt) -> None:
        """A file gets its ``.dcm`` name only when it is whole."""
        folder, paths = self._root / attempt.label, attempt.lacking
        make_folder(folder)
        for path in paths:
            part = shutil.copyfile(path, folder / f".{path.stem}.part")
            sync(part)
            attempt.mark_sending()
            part.rename(folder / path.name)
        sync(folder)
        attempt.stored += [path.name for path in paths]

    def probe(self) -> str:
        nearest_writable(self._root)
        return f"{self._root} can be written"

    def close(self) -> None:
        pass
