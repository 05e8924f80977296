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
    try:
        stated = tags.text("PatientAge")
    except Exception:  # pydicom has no one class for damage, and damage here must not cost the image
        stated = ""
    return age_years(stated, born=tags.text("PatientBirthDate"), scanned=tags.text("StudyDate"))


def read_sex(tags: Tags) -> Literal["F", "M"] | None:
    return _SEXES.get(tags.text("PatientSex").upper())


@lru_cache(maxsize=256)
def age_years(age: str, *, born: str = "", scanned: str = "") -> float | None:
    """Patient's Age comes first, since anonymisers keep it and change the dates. They also write an age of 0.

    >>> age_years("018M"), age_years("000Y", born="19000101", scanned="20240301")
    (1.5, None)
    """
    stated = re.fullmatch(r"([0-9]{1,3}) ?([DWMY]?)", age.upper())
    if stated and 0 < (years := int(stated[1]) * _DAYS[stated[2]] / _DAYS["Y"]) <= _OLDEST_YEARS:
        return years
    if not ((birth := true_date(born)) and (day := true_date(scanned))):
        return None
    # By the calendar, so that the 18th birthday counts as 18.
    years = day.year - birth.year + (day.month - birth.month + (day.day - birth.day) / 31) / 12
    return years if 0 < years <= _OLDEST_YEARS else None


def true_date(text: str) -> date | None:
    """None for an anonymiser's dummy too."""
    try:
        day = date.fromisoformat(text.replace(".", ""))
    except ValueError:
        return None
    return None if day in _DUMMY_DATES else day
