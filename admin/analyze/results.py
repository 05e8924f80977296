"""The typed results of ``mmga.analyze``. Each attribute is the JSON key of that name: see docs/commands.md."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from mmga.conf.values import OperatingPoint


@dataclass(frozen=True, kw_only=True)
class LesionResult:
    """Where a lesion is, and what was measured. Without a lesion, every attribute is None."""

    sop_instance_uid: str | None
    frame: int | None
    box: tuple[float, float, float, float] | None
    long_axis_mm: float | None
    short_axis_mm: float | None
    craniocaudal_mm: float | None
    at_least_mm: float | None
    volume_ml: float | None
    mean_hu: float | None
    deviation_hu: float | None
    fat_share: float | None
    thickening: bool | None
    unmeasured: str | None
    contrast: str | None
    suggestion: Mapping[str, str] | None

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """Take it from its part of a JSON line."""
        values: dict[str, Any] = {each.name: record.get(each.name) for each in fields(cls)}
        values["box"] = values["box"] and tuple(values["box"])
        if values.get("second_lesion"):
            values["second_lesion"] = LesionResult.of(values["second_lesion"])
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class SideResult(LesionResult):
    """The verdict on one gland, with its main lesion's attributes."""

    verdict: Literal["flagged", "not_flagged", "not_assessed"]
    score: float | None
    reason: str | None
    series_uid: str | None
    gland_ml: float | None
    seen_share: float | None
    orientation_conflict: str | None
    second_opinions: Mapping[str, float]
    second_lesion: LesionResult | None


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """The verdicts on one study. Sides are the patient's."""

    study_uid: str
    verdict: Literal["flagged", "not_flagged", "not_assessed", "skipped"]
    reason: str | None
    score: float | None
    operating_point: OperatingPoint
    threshold: float
    left: SideResult
    right: SideResult
    folder: Path
    source: Path | None
    _line: str = field(repr=False, compare=False)

    @classmethod
    def of(cls, line: str) -> Self:
        """Take it from a line that ``mmga analyze --json`` printed."""
        record = json.loads(line)
        plain = ("study_uid", "verdict", "reason", "score", "operating_point", "threshold")
        return cls(
            **{key: record[key] for key in plain},
            left=SideResult.of(record["sides"]["left"]),
            right=SideResult.of(record["sides"]["right"]),
            folder=Path(record["folder"]),
            source=record["source"] and Path(record["source"]),
            _line=line,
        )

    @property
    def sides(self) -> dict[str, SideResult]:
        return {"left": self.left, "right": self.right}

    def to_dict(self) -> dict[str, Any]:
        """Return a new copy of what ``mmga analyze --json`` prints for the study."""
        record: dict[str, Any] = json.loads(self._line)
        return record
