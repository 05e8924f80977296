"""What an HL7 message takes from the SR's content, so that the two cannot differ. docs/reports.md has the codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset

UNCERTAIN = "uncertain"
_SIDE_OF_SITE = {"12003004": "left", "29392005": "right"}
_SIDE_OF_LATERALITY = {"7771000": "left", "24028007": "right"}
_FINDING_SITE = "363698007"
_MEASUREMENT_GROUP = "125007"
_TRACKING_UID = "112040"


@dataclass(frozen=True)
class CodedLesion:
    """One lesion of an SR."""

    side: str
    """Either side, or :data:`UNCERTAIN`."""
    numbers: dict[str, float]
    """By the code value of each number's name."""
    contrast: tuple[str, str] | None
    """Of its scan, as a code's value and meaning. HU cannot be judged without it."""
    category: tuple[str, str] | None
    """The guideline's, likewise."""


@dataclass(frozen=True)
class CodedContent:
    """What an SR says beyond its verdicts and its impression."""

    lesions: tuple[CodedLesion, ...] = ()
    """On each side, the main one first."""
    sentences: tuple[tuple[str, str], ...] = ()
    """Each flag's side, and its sentence for a report."""
    seen_percent: tuple[tuple[str, float], ...] = ()
    uncertain_sides: frozenset[str] = frozenset()
    """The sides, by the header, whose flags may belong to the other gland."""
    decisions: tuple[tuple[str, tuple[str, str]], ...] = ()
    """Each side that a radiologist decided, and the code of her decision."""
    signer: str | None = None
    """The DICOM name of the person who verified the SR."""

    @classmethod
    def of(cls, sr: Dataset) -> Self:
        """Read one of mmga's SRs. What that of an earlier release lacks is left out."""
        contrasts = {_tracking_uid(item): _concept(item) for item in _named(sr, "CONTRAST")}
        categories = {_tracking_uid(item): _concept(item) for item in _named(sr, "CATEGORY")}
        lesions = []
        for group in _named(sr, _MEASUREMENT_GROUP):
            numbers = {_name(item): _number(item) for item in group.ContentSequence if item.ValueType == "NUM"}
            uid = _tracking_uid(group)
            if numbers:  # The other group of a lesion holds only its box.
                lesions.append(CodedLesion(_side(group), numbers, contrasts.get(uid), categories.get(uid)))
        return cls(
            lesions=tuple(lesions),
            sentences=tuple((_side(item), item.TextValue) for item in _named(sr, "SENTENCE")),
            seen_percent=tuple((_side(item), _number(item)) for item in _named(sr, "SEEN-SHARE")),
            uncertain_sides=frozenset(_SIDE_OF_LATERALITY[_code(item)] for item in _named(sr, "HEADER-SIDE")),
            decisions=tuple((_side(item), _concept(item)) for item in _named(sr, "DECISION")),
            signer=next((str(each.VerifyingObserverName) for each in sr.get("VerifyingObserverSequence", ())), None),
        )


def _named(parent: Dataset, code_value: str) -> Iterator[Dataset]:
    """The items of that name, at any depth."""
    for item in parent.get("ContentSequence", ()):
        if _name(item) == code_value:
            yield item
        else:
            yield from _named(item, code_value)


def _name(item: Dataset) -> str:
    return str(item.ConceptNameCodeSequence[0].CodeValue)


def _code(item: Dataset) -> str:
    concept = item.ConceptCodeSequence[0]
    return str(concept.get("CodeValue") or concept.LongCodeValue)


def _concept(item: Dataset) -> tuple[str, str]:
    return _code(item), str(item.ConceptCodeSequence[0].CodeMeaning)


def _number(item: Dataset) -> float:
    return float(item.MeasuredValueSequence[0].NumericValue)


def _side(item: Dataset) -> str:
    return _SIDE_OF_SITE.get(_code(next(_named(item, _FINDING_SITE))), UNCERTAIN)


def _tracking_uid(item: Dataset) -> str | None:
    return next((str(each.UID) for each in _named(item, _TRACKING_UID)), None)
