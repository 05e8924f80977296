"""A CSV file of results that names patients."""

import codecs
import csv
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mmga.common.csv_safety import as_text
from mmga.common.errors import MmgaError


@dataclass(frozen=True)
class PrivateCsv:
    """A kind of file that only its owner can read, and that overwrites only its like."""

    columns: Sequence[str]
    kind: str
    """Completes "exists and is no"."""
    numbers: tuple[str, ...] = ()
    """The endings of the columns whose cells are numbers already written as text."""
    earlier_columns: Sequence[str] = ()
    """Those that an earlier release wrote."""

    def refuse_to_overwrite(self, path: Path) -> None:
        """Raise :class:`MmgaError` unless ``path`` is new, empty, or has exactly these columns."""
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                heading = file.readline(4096).removeprefix(codecs.BOM_UTF8).strip()
            if heading not in (",".join(names).encode() for names in (self.columns, self.earlier_columns) if names):
                raise MmgaError(f"{path} exists and is no {self.kind}, so it is left as it is: name another")
        elif not path.absolute().parent.is_dir():
            raise MmgaError(f"cannot write {path}: its folder does not exist")

    @contextmanager
    def open(self, path: Path) -> Iterator[Callable[[Mapping[str, object]], None]]:
        """Yield a function that puts a row in the file at once. Raises as :meth:`refuse_to_overwrite` does."""
        self.refuse_to_overwrite(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "w", buffering=1, encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM.
            writer = csv.DictWriter(file, self.columns)
            writer.writeheader()
            yield lambda row: writer.writerow({key: self._inert(key, cell) for key, cell in row.items()})

    def _inert(self, column: str, cell: object) -> object:
        return as_text(cell) if isinstance(cell, str) and not column.endswith(self.numbers) else cell
