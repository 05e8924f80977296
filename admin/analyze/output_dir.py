"""A folder of reports for a person to open, from which a rerun resumes."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, StringConstraints, ValidationError
from pydicom import Dataset

from mmga.admin.analyze.summary import Summary
from mmga.common.files import write_then_rename
from mmga.sr_writer.sop_classes import KIND

_RECEIPT = ".result.json"
_FILELESS = ".results"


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


class _Receipt(BaseModel):
    """What a rerun needs to know of a study."""

    key: str
    """Stands for the study's files and the settings."""
    summary: Summary
    names: list[Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]]
    is_final: bool
    """All its files were written, and nothing failed."""


class ResultFolder:
    """Each report gets the next free ``study-N``: no name comes from a header, and no finished result is overwritten.

    A study's receipt is a hidden file in its own folder, so it goes when that is deleted. The receipts of studies with
    no files share a hidden folder.
    """

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._root = root
        self._numbers = itertools.count(1)
        self._unfinished: dict[str, tuple[Path, list[str]]] = {}

    @staticmethod
    def holds(root: Path | None, file: Path) -> bool:
        """Tell whether a file is a result in ``root``, which may lie among the studies."""
        if not (root and file.parent.name.startswith("study-") and (file.parent / _RECEIPT).exists()):
            return False
        return file.parent.parent.resolve() == root.resolve()

    def save(self, objects: Sequence[Dataset]) -> list[Path]:
        """Write a report's DICOM objects into a new folder, and return their paths."""
        return _write(self._new_folder(), as_files(objects))

    def finished(self, keys: Collection[str]) -> dict[str, tuple[Summary, list[Path]]]:
        """Return the summary and the files for each of these keys that was kept as final, and still has its files."""
        wanted = set(keys)
        finished = {}
        for path in sorted([*self._root.glob(f"study-*/{_RECEIPT}"), *self._root.glob(f"{_FILELESS}/*.json")]):
            with contextlib.suppress(OSError, ValidationError):
                receipt = _Receipt.model_validate_json(path.read_bytes())
                files = [path.with_name(name) for name in receipt.names]
                if receipt.key in wanted and receipt.is_final and all(file.is_file() for file in files):
                    finished[receipt.key] = receipt.summary, files
                elif files:
                    self._unfinished[receipt.key] = path.parent, receipt.names
        return finished

    def keep(self, key: str, summary: Summary, files: Mapping[str, bytes], *, is_final: bool) -> list[Path]:
        """Write each content under its name, and return the paths. Raises :class:`OSError`.

        They take the place of an unfinished result with this key, if :meth:`finished` met one.
        """
        folder, leftovers = self._unfinished.pop(key, (None, []))
        if folder:
            for name in leftovers:
                (folder / name).unlink(missing_ok=True)
        elif files:
            folder = self._new_folder()
        path = folder / _RECEIPT if folder else self._root / _FILELESS / f"{key}.json"
        path.parent.mkdir(mode=0o700, exist_ok=True)

        def write_receipt(*, is_final: bool) -> None:
            with write_then_rename(path) as temporary:
                receipt = _Receipt(key=key, summary=summary, names=list(files), is_final=is_final)
                temporary.write_text(receipt.model_dump_json(), encoding="utf-8")

        write_receipt(is_final=False)  # First, so that a rerun after a crash finds this folder.
        paths = _write(path.parent, files)
        write_receipt(is_final=is_final)
        return paths

    def _new_folder(self) -> Path:
        while True:
            folder = self._root / f"study-{next(self._numbers)}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir(mode=0o700)
                return folder


def _write(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]
