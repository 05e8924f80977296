"""Read a table of studies and their truth, as a spreadsheet saves it. No message quotes a cell: it may be a name."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mmga.admin.truth.lesion_cells import parse_sides, parse_size_mm
from mmga.admin.truth.row_numbers import name_rows
from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side

_SEPARATORS = ",;\t|"
_HEADINGS = {
    "study UID": ("studyuid studyinstanceuid studyiuid", "uid"),
    "accession number": ("accession accessionnumber accessionno accessionnr accessionnum", "acc accno accnum"),
    "truth": ("truth groundtruth", "abnormal lesion adrenallesion label"),
    "side": ("side lesionside laterality", ""),
    "size": ("size sizemm sizecm lesionsize lesionsizemm lesionsizecm", "diameter diametermm diametercm longaxismm"),
}
"""For each column its names, and then those that count only where none of the first is present."""
_STUDY_HEADINGS = "study_uid, StudyInstanceUID, uid, accession, accession number, accession no or acc"
_TRUTH_HEADINGS = "truth, ground truth, abnormal, lesion, adrenal lesion or label"
_NEEDED = ("study UID", "accession number", "truth")
_TRUTHS = {
    **dict.fromkeys(("1", "yes", "y", "true", "t", "abnormal", "positive", "pos", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("0", "no", "n", "false", "f", "normal", "negative", "neg", "falsch", "faux", "falso"), False),
}
_UNREAD_SIDE = "The side in {} is none of left, right and both, so it counts as unknown."
_UNREAD_SIZE = "The size in {} is no length from 3 to 400 mm, so it counts as unknown."
_DESCRIBED_NORMAL = "The truth in {} is no lesion, yet a side or a size is given. It counts as no lesion: check it."


@dataclass(frozen=True)
class TruthRow:
    number: int
    """As a spreadsheet numbers it."""
    study_uid: str
    accession: str
    abnormal: bool
    sides: frozenset[Side] = frozenset()
    """Those that the row is about. Empty if it does not say."""
    size_mm: float | None = None


@dataclass(frozen=True)
class TruthTable:
    rows: list[TruthRow]
    left_out: dict[int, str]
    """Why, for the number of each row that cannot be read."""
    notes: list[str] = field(default_factory=list)
    """Sentences on the sides and sizes that cannot be read, or do not fit the truth. Their rows still count."""


def read_truth(path: Path) -> TruthTable:
    """Return the rows of a CSV file. Raises ``OSError``, and as :func:`parse_truth` does."""
    return parse_truth(path.read_bytes(), name=str(path))


def parse_truth(content: bytes, *, name: str) -> TruthTable:
    """Return the rows of a CSV file. Raises :class:`MmgaError` if it has no usable header, no rows or broken quotes.

    All that matters is ASCII, so a name in another code page does no harm in its own column.
    """
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()
    separator, start, header = _find_header(text, name)
    table = TruthTable([], {})
    columns = [_column(header, kind, name) for kind in _NEEDED]
    columns += [_optional_column(header, kind, table.notes) for kind in ("side", "size")]
    size_heading = "" if columns[-1] is None else header[columns[-1]]
    unread: dict[str, list[int]] = {_UNREAD_SIDE: [], _UNREAD_SIZE: []}
    number = 0
    try:
        for number, cells in _records(text, separator, strict=True):
            if number <= start or not any(cells) or cells == header:
                continue
            uid, accession, truth, side, size = (
                cells[at] if at is not None and at < len(cells) else "" for at in columns
            )
            abnormal = _is_abnormal(truth)
            if any(cells[len(header) :]):
                table.left_out[number] = "it has more cells than the header, so they may have shifted"
            elif not (uid or accession):
                table.left_out[number] = "it has no study UID or accession number"
            elif not truth:
                table.left_out[number] = "its truth is blank"
            elif abnormal is None:
                table.left_out[number] = "its truth is none of 1/0, yes/no, true/false and abnormal/normal"
            else:
                row = TruthRow(
                    number, uid, accession, abnormal, parse_sides(side), parse_size_mm(size, heading=size_heading)
                )
                table.rows.append(row)
                if abnormal and side and not row.sides:
                    unread[_UNREAD_SIDE].append(number)
                if abnormal and size and not row.size_mm:
                    unread[_UNREAD_SIZE].append(number)
    except csv.Error:
        raise MmgaError(f"{name}: row {number + 1} has a quotation mark that does not enclose a whole cell") from None
    if not (table.rows or table.left_out):
        raise MmgaError(f"{name} has no rows below its header")
    doubtful = unread | {_DESCRIBED_NORMAL: _described_normals(table.rows)}
    table.notes.extend(sentence.format(name_rows(rows)) for sentence, rows in doubtful.items() if rows)
    return table


def _described_normals(rows: Sequence[TruthRow]) -> list[int]:
    """The rows with no lesion that seem to describe one. A study with a row for each side rightly names them."""
    sides: dict[str, set[Side]] = defaultdict(set)
    for row in rows:
        sides[row.study_uid or row.accession] |= row.sides
    return [
        row.number
        for row in rows
        if not row.abnormal and (row.size_mm or (row.sides and len(sides[row.study_uid or row.accession]) == 1))
    ]


def _is_abnormal(cell: str) -> bool | None:
    """Return whether the cell says abnormal, or None if it is no known word. A spreadsheet may save 1 as 1.0."""
    word = unicodedata.normalize("NFKC", cell).lower()
    word = re.sub(r"^([01])[.,]0+$", r"\1", word)
    return _TRUTHS.get(word)


def _records(text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    return enumerate(([_plain(cell) for cell in cells] for cells in reader), 1)


def _plain(cell: str) -> str:
    """Without invisible characters, or the ``="007"`` and ``'007`` that make a spreadsheet keep a number as text."""
    cell = re.sub("[\u200b-\u200f\u2060\ufeff]", "", cell).strip()
    return re.sub(r'^="(.*)"$', r"\1", cell).removeprefix("'").strip()


def _find_header(text: str, name: str) -> tuple[str, int, list[str]]:
    """The separator, and the first row that it splits into the needed headings. A title may come before it."""
    lack = (
        f"has no header row with a column named {_STUDY_HEADINGS}, and one named {_TRUTH_HEADINGS}. "
        "If it is a workbook or UTF-16, save as CSV UTF-8"
    )
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            for number, cells in _records(text, separator, strict=False):
                uid, accession, truth = (_named(cells, kind) for kind in _NEEDED)
                if (uid or accession) and truth:
                    return separator, number, cells
                if uid or accession:
                    lack = f"has no column named truth in row {number}. Name one {_TRUTH_HEADINGS}"
    raise MmgaError(f"{name} {lack}")


def _named(header: Sequence[str], kind: str) -> list[int]:
    """Case, spaces, punctuation and a note in brackets make no difference to a heading."""
    names = [re.sub(r"\(.*\)|\[.*\]|[^a-z0-9\x00]", "", cell.lower()) for cell in header]
    for known in _HEADINGS[kind]:
        found = [index for index, name in enumerate(names) if name in known.split()]
        if found:
            return found
    return []


def _column(header: Sequence[str], kind: str, name: str) -> int | None:
    found = _named(header, kind)
    if len(found) > 1:
        raise MmgaError(f"{name}: columns {found[0] + 1} and {found[1] + 1} could both be the {kind}. Rename one")
    return found[0] if found else None


def _optional_column(header: Sequence[str], kind: str, notes: list[str]) -> int | None:
    found = _named(header, kind)
    if len(found) > 1:
        notes.append(f"Columns {found[0] + 1} and {found[1] + 1} could both be the {kind}, so neither is used.")
    return found[0] if len(found) == 1 else None
