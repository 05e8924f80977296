"""Which study each row of a truth table means. A near match is never taken: it only explains a miss."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from mmga.admin.truth.table import TruthRow, TruthTable
from mmga.scp.ledger.scores import Entry
from mmga.scp.ledger.tables import StudyState

_KEPT_DIGITS = 15
"""A spreadsheet turns any further digits of a number to zeros."""
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_FORMATTED = re.compile(r"\d+[.,]0+|\d{1,3}([.,'\s]\d{3})+([.,]00)?")
_REMEDY = "Import that column as text, or give the study UID"


class _NoMatchError(Exception):
    """The message says why, as a phrase."""


def match_rows(
    table: TruthTable, studies: Sequence[Entry], *, where: str = "the ledger"
) -> tuple[dict[Entry, TruthRow], dict[int, str]]:
    """Return the row of each study that was found, and by row number why each other row is left out.

    A study with a row for each side gets one row that joins the two. The reasons call the studies ``where``.
    """
    index = _Index(studies, where)
    left_out = dict(table.left_out)
    found: dict[Entry, list[TruthRow]] = defaultdict(list)
    for row in table.rows:
        try:
            study = index.by_uid(row) if row.study_uid else index.by_accession(row.accession)
            found[study].append(row)
        except _NoMatchError as error:
            left_out[row.number] = str(error)
    matched = {}
    for study, (first, *repeats) in found.items():
        if len(repeats) == 1 and len(first.sides) == len(repeats[0].sides) == 1 and first.sides != repeats[0].sides:
            matched[study] = _joined(first, *repeats)
        elif any(row.abnormal != first.abnormal for row in repeats):
            reason = f"they disagree on the truth of one study, that of row {first.number}"
            left_out |= {row.number: reason for row in (first, *repeats)}
        else:
            matched[study] = _joined(first, *repeats)
            left_out |= {row.number: "it repeats the study of an earlier row, which counts once" for row in repeats}
    return matched, left_out


def _joined(*rows: TruthRow) -> TruthRow:
    """The first abnormal row, with every side that has a lesion and the largest size."""
    lesions = [row for row in rows if row.abnormal]
    if not lesions:
        return rows[0]
    sides = frozenset(side for row in lesions for side in row.sides)
    return replace(lesions[0], sides=sides, size_mm=max((row.size_mm for row in lesions if row.size_mm), default=None))


class _Index:
    def __init__(self, studies: Sequence[Entry], where: str) -> None:
        self.where = where
        self.uids = _grouped(studies, lambda study: study.uid)
        self.accessions = _grouped(studies, lambda study: study.accession)
        self.numbers = _grouped(studies, lambda study: _as_number(study.accession))
        self.lower_case = {accession.lower() for accession in self.accessions}

    def by_uid(self, row: TruthRow) -> Entry:
        if row.study_uid not in self.uids:
            raise _NoMatchError(f"{self.where} has no study with this UID")
        study = _only(self.uids[row.study_uid], otherwise="several patients have this study UID")
        given = row.accession
        known = study.accession
        mangled = given == _as_number(known) or _SCIENTIFIC.fullmatch(given) or _FORMATTED.fullmatch(given)
        if given and known and given.lower() != known.lower() and not mangled:
            raise _NoMatchError("the study with this UID has another accession number")
        return study

    def by_accession(self, accession: str) -> Entry:
        similar = next((each for each in self.numbers.get(accession, []) if each.accession != accession), None)
        if similar:
            lost = "leading zeros" if similar.accession.startswith("0") else "last digits"
            raise _NoMatchError(f"a spreadsheet may have dropped the accession number's {lost}. {_REMEDY}")
        studies = self.accessions.get(accession)
        if not studies:
            raise _NoMatchError(self._why_unknown(accession))
        shared = "several studies or patients have this accession number. Give the study UID"
        if len({study.uid for study in studies}) > 1:
            raise _NoMatchError(shared)
        return _only(studies, otherwise=shared)

    def _why_unknown(self, accession: str) -> str:
        if _SCIENTIFIC.fullmatch(accession):
            return f"a spreadsheet rounded the accession number to a form like 1.23E+11. {_REMEDY}"
        if _FORMATTED.fullmatch(accession):
            return f"a spreadsheet gave the accession number decimals or thousands separators. {_REMEDY}"
        if "\ufffd" in accession:
            return "the accession number has a character that is not UTF-8. Save the file as CSV UTF-8"
        if accession.lower() in self.lower_case:
            return f"the accession number differs from {self.where}'s in upper and lower case"
        return f"{self.where} has no study with this accession number"


def _grouped(studies: Iterable[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    """Without the blanks, which match nothing."""
    groups: dict[str, list[Entry]] = {}
    for study in studies:
        name = key(study)
        if name:
            groups.setdefault(name, []).append(study)
    return groups


def _only(studies: Sequence[Entry], *, otherwise: str) -> Entry:
    """Among studies of one UID, a correction takes the place of what it corrects."""
    current = [study for study in studies if study.state is not StudyState.CORRECTED]
    if len(current) > 1:
        raise _NoMatchError(otherwise)
    return (current or studies)[0]


def _as_number(accession: str) -> str:
    """What a spreadsheet leaves of an accession number that is all digits. Blank for any other."""
    digits = (accession.lstrip("0") or "0") if accession.isdecimal() else ""
    return digits[:_KEPT_DIGITS].ljust(len(digits), "0")
