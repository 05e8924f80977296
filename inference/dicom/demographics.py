"""The patient's age and sex, as far as the headers can be believed."""

import re
from datetime import date
from functools import lru_cache
from typing import Literal

from mmga.inference.dicom.tags import Tags

_DAYS = {"D": 1, "W": 7, "M": 365.25 / 12, "Y": 365.25, "": 365.25}
_OLDEST_YEARS = 115
_DUMMY_DATES = (date(1900, 1, 1), date(1901, 1, 1), date(1970, 1, 1), date(2000, 1, 1))
_SEXES: dict[str, Literal["F", "M"]] = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M"}


def read_age(tags: Tags) -> float | None:
    """Give the patient's age at the study in years, or None if it is unknown."""
    try:
        stated = tags.text("PatientAge")
    except Exception:  # pydicom has no one class for damage, and damage here must not cost the image
        stated = ""
    return age_years(stated, born=tags.text("PatientBirthDate"), scanned=tags.text("StudyDate"))


def read_sex(tags: Tags) -> Literal["F", "M"] | None:
    """Give the patient's sex, or None if it is unknown or another."""
    return _SEXES.get(tags.text("PatientSex").upper())


@lru_cache(maxsize=256)
def age_years(age: str, *, born: str = "", scanned: str = "") -> float | None:
    """Patient's Age comes first, since anonymisers keep it and change the dates. They also write an age of 0.

    >>> age_years("018M"), age_years("000Y", born="19000101", scanned="20240301")
    (1.5, None)
    """
    stated = re.fullmatch(r"([0-9]{1,3}) ?([DWMY]?)", age.upper())
    if stated:
        count, unit = stated.groups()
        years = int(count) * _DAYS[unit] / _DAYS["Y"]
        if 0 < years <= _OLDEST_YEARS:
            return years
    birth = true_date(born)
    day = true_date(scanned)
    if not (birth and day):
        return None
    # By the calendar, so that the 18th birthday counts as 18.
    years = day.year - birth.year + (day.month - birth.month + (day.day - birth.day) / 31) / 12
    return years if 0 < years <= _OLDEST_YEARS else None


def true_date(text: str) -> date | None:
    """Give the date in a DA value, or None if it is invalid or an anonymiser's dummy."""
    try:
        day = date.fromisoformat(text.replace(".", ""))
    except ValueError:
        return None
    return None if day in _DUMMY_DATES else day
