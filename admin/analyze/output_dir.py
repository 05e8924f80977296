"""A folder of reports for a person to open."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

from pydicom import Dataset

from mmga.sr_writer.sop_classes import KIND


def as_files(objects: Sequence[Dataset]) -> dict[str, bytes]:
    """The content of each file by its name, for a report given as its SR, its images and any extras."""
    files = {}
    counts = Counter[str]()
    for result in objects:
        kind = KIND[result.SOPClassUID]
        counts[kind] += 1
        if kind == "sr":
            name = "report"
        elif kind == "sc":
            name = f"image-{counts[kind]}"
        else:
            name = f"{kind}-{counts[kind]}"
        content = BytesIO()
        result.save_as(content, enforce_file_format=True)
        files[f"{name}.dcm"] = content.getvalue()
    return files


class ResultFolder:
    """Each report gets the next free ``study-N``: no name comes from a header, and nothing is overwritten."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._root = root
        self._numbers = itertools.count(1)

    def save(self, objects: Sequence[Dataset]) -> list[Path]:
        """Write a report's DICOM objects into a new folder, and return their paths."""
        return self.write(as_files(objects))

    def write(self, files: Mapping[str, bytes]) -> list[Path]:
        """Write each content under its name into a new folder, and return the paths. Raises :class:`OSError`."""
        folder = self._new_folder()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return [folder / name for name in files]

    def _new_folder(self) -> Path:
        while True:
            folder = self._root / f"study-{next(self._numbers)}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir(mode=0o700)
                return folder
