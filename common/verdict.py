"""A study's verdict, from those of its sides."""

from collections.abc import Iterable


def joint_verdict(sides: Iterable[str]) -> str:
    verdicts = set(map(str, sides))
    return "flagged" if "flagged" in verdicts else "not_flagged" if verdicts == {"not_flagged"} else "not_assessed"
