"""Which images the site's rules leave out. A value that is missing or makes no sense never leads to a skip."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from mmga.conf.rules import Rule
from mmga.scp.storage.identifiers import read_values

UNKNOWN_SENDER = "MMGA-RECONCILE"
"""The title of images that reconcile fetched by DICOMweb. The rules take their sender for unknown."""
_FIRST_CT = date(1971, 10, 1)
"""An earlier date is a placeholder."""


@dataclass(frozen=True)
class Routing:
    """The rules, and what only the ledger knows of a study."""

    rules: tuple[Rule, ...]
    arrived_on: date | None
    """None where its age is not to count."""
    senders: Mapping[str, Sequence[str]]
    """All who sent each series, by its UID."""


def route(files: Sequence[Path], routing: Routing) -> tuple[list[Path], dict[tuple[str, str], int]]:
    """The files to analyse, and how many were left out of each series by each rule."""
    keywords = {"SeriesInstanceUID", "StudyDate", *(keyword for rule in routing.rules for keyword in rule.header)}
    kept = []
    left_out: dict[tuple[str, str], int] = defaultdict(int)
    for path in files:
        values = read_values(path, keywords)
        series_uid = "\\".join(values.get("SeriesInstanceUID", ()))
        age_days = age_in_days("".join(values.get("StudyDate", ())), on=routing.arrived_on)
        senders = routing.senders.get(series_uid) or [""]
        rules = [skipping_rule(routing.rules, sender=each, age_days=age_days, values=values) for each in senders]
        first_rule = rules[0]
        if values and first_rule and all(rules):
            left_out[series_uid, first_rule.name] += 1
        else:
            kept.append(path)
    return kept, dict(left_out)


def skipping_rule(
    rules: Sequence[Rule], *, sender: str, age_days: int | None, values: Mapping[str, Sequence[str]]
) -> Rule | None:
    """The rule that skips an image with these header ``values``, or None if the image is to be analysed.

    The first rule that applies decides. What is unknown counts for a rule that analyses, and against a skip.
    """
    for rule in rules:
        answers = set(_conditions(rule, sender, age_days, values))
        if rule.action == "analyse" and False not in answers:
            return None
        if rule.action == "skip" and answers <= {True}:
            return rule
    return None


def _conditions(
    rule: Rule, sender: str, age_days: int | None, values: Mapping[str, Sequence[str]]
) -> Iterator[bool | None]:
    if rule.sender:
        yield _matches([] if sender in ("", UNKNOWN_SENDER) else [sender], rule.sender)
    if rule.older_than_days:
        yield None if age_days is None else age_days > rule.older_than_days
    for keyword, patterns in rule.header.items():
        yield _matches(values[keyword], patterns) if keyword in values else None


def _matches(texts: Sequence[str], patterns: Sequence[str]) -> bool | None:
    if not texts:
        return True if "" in patterns else None
    candidates = {*filter(None, texts), "\\".join(texts)}
    return any(is_like(text, pattern) for text in candidates for pattern in patterns)


def is_like(text: str, pattern: str) -> bool:
    """Whether ``text`` matches ``pattern``. Only ``*`` and ``?`` are special, and a number matches however it is
    written.
    """
    try:
        return float(text) == float(pattern)
    except ValueError:
        return fnmatchcase(_normalised(text), _normalised(pattern).replace("[", "[[]"))


def _normalised(text: str) -> str:
    """Without case, and with any run of spaces as one."""
    return " ".join(text.casefold().split())


def parse_date(text: str) -> date | None:
    """A study's date, if it is a real one."""
    try:
        day = date.fromisoformat(text) if re.fullmatch(r"[0-9]{8}", text) else None
    except ValueError:
        return None
    return day if day and day >= _FIRST_CT else None


def age_in_days(study_date: str, *, on: date | None) -> int | None:
    """A study's age on that day. None if either date is unknown, or the study is over a day in the future."""
    day = parse_date(study_date)
    if day is None or on is None:
        return None
    age_days = (on - day).days
    return age_days if age_days >= -1 else None
