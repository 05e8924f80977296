"""A folder of reports for a person to open."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset


class ResultFolder:
    """Each report gets the next free ``study-N``: no name comes from a header, and nothing is overwritten."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._root = root
        self._numbers = itertools.count(1)

    def save(self, objects: Sequence[Dataset]) -> list[Path]:
        """Write a report, given as its SR and then its images."""
        folder = self._new_folder()
        paths = [folder / (f"image-{index}.dcm" if index else "report.dcm") for index in range(len(objects))]
        for result, path in zip(objects, paths, strict=True):
            result.save_as(path, enforce_file_format=True)
        return paths

    def _new_folder(self) -> Path:
        while True:
            folder = self._root / f"study-{next(self._numbers)}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir(mode=0o700)
                return folder
