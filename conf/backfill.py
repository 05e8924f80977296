"""The table ``[backfill]``: how old studies are fetched. Which ones, and where reports go, is the command's to say."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from mmga.conf.values import Amount, AnyCase, Count, Span, Table, Text

_TIME = r"([01]?[0-9]|2[0-3]|24(?![:.]?[0-9]*[1-9]))(?:[:.]?([0-5][0-9]))?"


def parse_hours(text: str) -> tuple[int, int]:
    """Return the first minute of the day within a range of hours, and the first past it. Raises :class:`ValueError`.

    >>> parse_hours("19:00-7:30")
    (1140, 450)
    """
    found = re.fullmatch(rf"{_TIME}\s*(?:-|\u2013|\u2014|to)\s*{_TIME}", text.strip())
    if not found:
        raise ValueError('should be two times of a 24-hour clock, such as "19:00-07:00"')
    start_hour, start_minute, end_hour, end_minute = map(int, found.groups(default="0"))
    start = start_hour * 60 + start_minute
    end = end_hour * 60 + end_minute
    if start == end:
        raise ValueError('should end at another time than it starts: all day is "00:00-24:00"')
    return start, end


def _hours(text: str) -> str:
    return "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in parse_hours(text))


class Backfill(Table):
    source: Text | None = None
    retrieve: Annotated[Literal["auto", "get", "move"], AnyCase] = "auto"
    hours: Annotated[Text, AfterValidator(_hours)] = "00:00-24:00"
    studies_per_hour: Span | None = None
    in_flight: Count = 8
    reserve_mb: Amount = 4096
    keep_flagged_hours: Amount = 24
    recent_days: Amount = 3
