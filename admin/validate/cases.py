"""A study with its truth and its scores, whether it came from the ledger or from files."""

import bisect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmga.admin.truth.table import TruthRow
from mmga.common.plural import counted
from mmga.inference.data.findings import Side
from mmga.scp.ledger.study_scores import SideScore

UNKNOWN = "unknown"
_SIZES = ((10, 20, 40), ("under 10 mm", "10 to 19 mm", "20 to 39 mm", "40 mm or more"))
_AGES = ((18, 50, 70), ("under 18", "18 to 49", "50 to 69", "70 or more"))
GROUP_ORDER = (*_SIZES[1], *_AGES[1])
CONTRAST_MEANINGS = {
    "stated": "the headers record a dose, or the series' description says that it has contrast",
    "agent named": "the headers name an agent but no dose, which some scanners also do on a plain series",
    "none stated": "the headers say that the series is plain, or say nothing of contrast in the blood",
    "unclear": "the headers contradict each other, or only hint at contrast, as in the study's description",
    "spectral": "the series is computed from several energies",
    "differs by side": "the two glands were judged on series of different groups",
    UNKNOWN: "no series was used, or an earlier release analysed the study",
}


@dataclass(frozen=True, kw_only=True)
class ValidationCase:
    study_id: int
    """Its number in the ledger, or its place among the files."""
    truth: TruthRow
    """That of a study which was read in the console has the row number 0."""
    weight: float = 1
    patient: Hashable
    sides: Mapping[Side, SideScore]
    traits: Mapping[str, str]
    """Its group in each breakdown."""
    identifiers: Mapping[str, str]
    """Shown only to one who asks."""
    has_images: bool = True


DrawSide = Callable[[ValidationCase, Side], bytes | None]
"""Gives a side's picture as JPEG, or None if its images are gone."""


@dataclass(frozen=True)
class CaseSample:
    cases: list[ValidationCase]
    draw: DrawSide
    left_out: dict[int, str] = field(default_factory=dict)
    """Why, by the row's number."""
    notes: list[str] = field(default_factory=list)
    reads_left_out: dict[str, int] = field(default_factory=dict)
    """How many studies with a read, for each reason."""


def count_studies(counts: Mapping[str, int]) -> list[str]:
    """Return a phrase for each reason.

    >>> count_studies({"it is late": 1, "it is lost": 2})
    ['1 study: it is late', '2 studies: it is lost']
    """
    return [f"{counted(count, 'study', 'studies')}: {reason}" for reason, count in counts.items()]


def traits_of(
    sides: Mapping[Side, SideScore], series: Sequence[Mapping[str, Any]], *, scanner: str, age_years: float | None
) -> dict[str, str]:
    """Return a study's group in each breakdown but size.

    ``series`` are its :class:`~mmga.inference.data.findings.SeriesNote` as dictionaries. The kernel and the contrast
    are those of the series that the sides came from: the choice must not depend on the verdict or the truth.
    """
    used = [note for note in series if any(note["series_uid"] == side.series_uid for side in sides.values())]
    age_years = next((note["age_years"] for note in series if note.get("age_years")), age_years)
    sex = next((note["sex"] for note in series if note.get("sex")), "")
    return {
        "scanner": scanner.strip() or UNKNOWN,
        "kernel": _shared({side.kernel for side in sides.values() if side.series_uid}),
        "contrast": _shared({note.get("contrast") or UNKNOWN for note in used}),
        "age": _band(age_years, *_AGES),
        "sex": {"F": "female", "M": "male"}.get(sex, UNKNOWN),
    }


def size_group(size_mm: float | None) -> str:
    """Return the name of a lesion's group."""
    return _band(size_mm, *_SIZES)


def _band(value: float | None, edges: Sequence[float], names: Sequence[str]) -> str:
    return UNKNOWN if value is None else names[bisect.bisect_right(edges, value)]


def _shared(values: set[str]) -> str:
    return "differs by side" if len(values) > 1 else next(iter(values), UNKNOWN)
