"""The form of a report that one destination gets."""

from typing import Any, NamedTuple

from mmga.common.verdict import joint_verdict


class ReportVariant(NamedTuple):
    """A report as one destination gets it. Variants differ only in the earlier report that they replace."""

    files: list[str]
    citation: dict[str, Any]
    sentences: list[str]
    replaces_id: int | None

    @property
    def verdict(self) -> str:
        return joint_verdict(self.citation[side] for side in ("left", "right"))
