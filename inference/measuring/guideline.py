"""The category of the ACR white paper on incidental adrenal masses (Mayo-Smith et al., JACR 2017;14:1038-1044)."""

from collections.abc import Callable
from dataclasses import dataclass

from mmga.inference.data.measurements import Contrast, Measurement, Suggestion
from mmga.inference.measuring.density import Core

NAME = "ACR 2017"
ADULT_YEARS = 18
LARGE_MM = 40
ADENOMA_HU = 10.0
LEAST_FAT_SHARE = 0.5
"""Stricter than the paper, for which any macroscopic fat counts: a carcinoma can hold a little, or engulf some."""

_SCOPE = "For an incidental mass in an adult with no adrenal symptoms."
_AGE_UNKNOWN = "The patient's age is unknown: this does not apply to a child."
_UNLESS = "Unless review finds a diagnostic feature such as fat"
_WITH_PRIOR_IMAGES = (
    "If earlier images show it stable for a year, no follow-up. If new or growing, consider adrenal CT or resection,"
    " or with a history of cancer PET-CT or biopsy."
)
_WITH_CANCER = "with a history of cancer and no other metastasis, adrenal CT."
_IF_CONFIRMED = "If review confirms it, benign: no imaging follow-up. Consider biochemical tests."
_SIZE_UNKNOWN = "Its full size is not known, so a category needs images that show all of it."
_BEFORE_SURGERY = "Consider biochemical tests, and exclude phaeochromocytoma before biopsy or resection."


@dataclass(frozen=True)
class _Criteria:
    long_mm: int
    short_mm: int
    """In the whole millimetres that the report shows."""
    fatty: bool
    lipid_rich: bool


@dataclass(frozen=True)
class Category:
    key: str
    applies: Callable[[_Criteria], bool]
    text: str
    benign: bool = False


CATEGORIES = (
    Category(
        "benign-fat",
        lambda mass: mass.fatty,
        f"Mostly macroscopic fat, as in a myelolipoma. {_IF_CONFIRMED}",
        benign=True,
    ),
    Category(
        "benign-low-hu",
        lambda mass: mass.lipid_rich,
        f"Uniform and at most 10 HU without contrast, as in a lipid-rich adenoma or a cyst. {_IF_CONFIRMED}",
        benign=True,
    ),
    Category(
        "4-cm-or-more",
        lambda mass: mass.long_mm >= LARGE_MM,
        f"Indeterminate, 4 cm or more. {_UNLESS}: with no history of cancer, consider resection;"
        f" with one, consider PET-CT or biopsy. {_BEFORE_SURGERY}",
    ),
    Category(
        "under-1-cm",
        lambda mass: mass.short_mm < 10,
        "Under 1 cm in the short axis. If review confirms that size, the paper does not pursue it."
        " Size alone does not tell what it is.",
    ),
    Category(
        "2-to-4-cm",
        lambda mass: mass.long_mm > 20,
        f"Indeterminate, over 2 and under 4 cm. {_UNLESS}: with no earlier images and no history of cancer,"
        f" adrenal CT; {_WITH_CANCER} {_WITH_PRIOR_IMAGES} {_BEFORE_SURGERY}",
    ),
    Category(
        "1-to-2-cm",
        lambda _: True,
        f"Indeterminate, 1 to 2 cm. {_UNLESS}: with no earlier images and no history of cancer,"
        f" consider adrenal CT in 12 months; {_WITH_CANCER} {_WITH_PRIOR_IMAGES} {_BEFORE_SURGERY}",
    ),
)
"""The first that applies."""
BENIGN = frozenset(category.key for category in CATEGORIES if category.benign)


def suggest(
    size: Measurement, core: Core | None, contrast: Contrast | None, age_years: float | None
) -> Suggestion | None:
    """Give the guideline's suggestion for a measured lesion, or None for a child."""
    fatty = lipid_rich = False
    surely_low = core and not core.streaked and core.density.mean_hu + core.error_hu <= ADENOMA_HU
    if core and surely_low and contrast is Contrast.UNENHANCED:
        fatty = core.density.fat_share >= LEAST_FAT_SHARE
        lipid_rich = core.uniform
    criteria = _Criteria(round(size.long_axis_mm), round(size.short_axis_mm), fatty, lipid_rich)
    category = next(each for each in CATEGORIES if each.applies(criteria))
    return _suggestion(category.key, category.text, age_years)


def suggest_from_least_size(at_least_mm: float, age_years: float | None) -> Suggestion | None:
    """Give the suggestion for a lesion whose end was not seen, or None for a child.

    Only the largest category holds whatever the rest is like. A part never shows that the whole is benign.
    """
    if at_least_mm < LARGE_MM:
        return _suggestion("size-unknown", _SIZE_UNKNOWN, age_years)
    large = next(each for each in CATEGORIES if each.key == "4-cm-or-more")
    return _suggestion(large.key, large.text, age_years)


def _suggestion(key: str, text: str, age_years: float | None) -> Suggestion | None:
    if age_years is None:
        return Suggestion(NAME, key, f"{_SCOPE} {text} {_AGE_UNKNOWN}")
    return Suggestion(NAME, key, f"{_SCOPE} {text}") if age_years >= ADULT_YEARS else None
