"""Routing rules, as they are written. :mod:`mmga.scp.policy.routing_rules` applies them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from mmga.conf.values import AnyCase, Count, OneOrMore, Table, Text

Patterns = Annotated[tuple[Annotated[str, StringConstraints(strip_whitespace=True)], ...], OneOrMore]
_NOT_TEXT = ("SQ", "OB", "OW", "OF", "OD", "OL", "OV", "UN", "AT", "NONE")


def _either_spelling(value: Any) -> Any:
    return "analyse" if value == "analyze" else value


def _known_keywords(header: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """A misspelt keyword would read as a missing value in every image."""
    from pydicom.datadict import dictionary_VR, keyword_dict

    keywords = {keyword.lower(): keyword for keyword, tag in keyword_dict.items() if keyword and tag >> 16 >= 8}
    known: dict[str, tuple[str, ...]] = {}
    for typed, patterns in header.items():
        keyword = keywords.get(typed.replace(" ", "").replace("_", "").lower())
        if not keyword:
            raise ValueError(f"{typed!r} is no DICOM keyword, such as StudyDescription")
        if any(vr in _NOT_TEXT for vr in dictionary_VR(keyword).split()):
            raise ValueError(f"{keyword} holds neither text nor numbers")
        if keyword in known:
            raise ValueError(f"{keyword} stands twice: give it one list of patterns")
        known[keyword] = patterns
    return known


class Rule(Table):
    """It applies to an image when all of its conditions hold."""

    name: Text
    action: Annotated[Literal["analyse", "skip"], BeforeValidator(_either_spelling), AnyCase]
    sender: Patterns = ()
    older_than_days: Count | None = None
    header: Annotated[dict[str, Patterns], AfterValidator(_known_keywords)] = Field(default_factory=dict)
