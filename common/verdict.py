"""A study's verdict, from those of its sides."""

from collections.abc import Iterable


def joint_verdict(sides: Iterable[str]) -> str:
    """``flagged`` if either side is, ``not_flagged`` if both are, and otherwise ``not_assessed``.

    >>> joint_verdict(["not_flagged", "not_assessed"])
    'not_assessed'
    """
    verdicts = set(map(str, sides))
    if "flagged" in verdicts:
        return "flagged"
    if verdicts == {"not_flagged"}:
        return "not_flagged"
    return "not_assessed"
