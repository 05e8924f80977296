"""A folder of reports for a person to open."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset

from mmga.scp.objects import KIND


class ResultFolder:
    """Each report gets the next free ``study-N``: no name comes from a header, and nothing is overwritten."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._root = root
        self._numbers = itertools.count(1)

    def save(self, objects: Sequence[Dataset]) -> list[Path]:
        """Write a report, given as its SR, its images and any extras."""
        folder = self._new_folder()
        paths, counts = [], Counter[str]()
        for result in objects:
            counts[kind := KIND[result.SOPClassUID]] += 1
            name = "report" if kind == "sr" else f"{'image' if kind == 'sc' else kind}-{counts[kind]}"
            paths.append(folder / f"{name}.dcm")
            result.save_as(paths[-1], enforce_file_format=True)
        return paths

    def _new_folder(self) -> Path:
        while True:
            folder = self._root / f"study-{next(self._numbers)}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir(mode=0o700)
                return folder
