"""The plan for a signed lesion, and the one that the guideline suggests. Pure functions."""

from dataclasses import dataclass
from datetime import date, timedelta

from mmga.scp.policy.revision import StoredLesion

DUE_DAYS = 30
"""A follow-up is called due this long before its date, which leaves time to book it."""
_BY_CATEGORY: dict[str, tuple[str, int | None]] = {
    "4-cm-or-more": ("Consider resection, or PET-CT or biopsy with a history of cancer", None),
    "size-unknown": ("CT that shows the whole lesion", None),
    "2-to-4-cm": ("Adrenal CT", None),
    "1-to-2-cm": ("Adrenal CT", 365),
    "under-1-cm": ("", None),
    "benign-low-hu": ("", None),
    "benign-fat": ("", None),
}
"""What to do, and within how many days where the guideline says so. The most urgent is first."""


@dataclass(frozen=True)
class Plan:
    """What is to be done, by when and by whom. With a blank ``what``, no follow-up is needed."""

    what: str = ""
    due_on: date | None = None
    owner: str = ""
    note: str = ""


def suggested_plan(lesion: StoredLesion, scanned_on: date) -> Plan | None:
    """Give the guideline's plan for the more urgent of a side's lesions, or None if it made no suggestion."""
    categories = {each.suggestion.category for each in (lesion, lesion.second) if each and each.suggestion}
    for category, (what, days) in _BY_CATEGORY.items():
        if category in categories:
            return Plan(what, scanned_on + timedelta(days) if days else None)
    return None
