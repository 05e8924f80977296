"""A study's result as ``mmga analyze`` prints it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from mmga.inference.data.findings import Algorithm, Lesion, Side, SideFinding, StudyFindings
from mmga.inference.files.search import FoundStudy
from mmga.sr_writer.wording import impression, measurement_lines, suggestion


@dataclass(frozen=True)
class Summary:
    """All that is printed, in plain values that can pass between processes. It says where once it is placed."""

    record: dict[str, object]
    lines: list[str]

    @classmethod
    def of(cls, findings: StudyFindings) -> Self:
        """Summarise a study's findings."""
        return cls(as_record(findings), as_lines(findings))

    def placed(self, found: FoundStudy, files: Sequence[Path]) -> "Summary":
        """Add where the study was found, and the files of its report."""
        places = {
            "files": list(map(str, files)),
            "folder": str(found.folder),
            "source": found.source and str(found.source),
        }
        verdict, *details = self.lines
        lines = [f"{found.source if found.volume else found.folder}: {verdict}", *details]
        return Summary(self.record | places, [*lines, f"  Results in {files[0].parent}"] if files else lines)

    def printed(self, *, as_json: bool) -> list[str]:
        """Return the lines to print."""
        return [json.dumps(self.record)] if as_json else self.lines


def as_record(findings: StudyFindings) -> dict[str, object]:
    """Return the object that ``--json`` prints for a study. Users' scripts rely on every key."""
    return {
        "study_uid": findings.study_uid,
        "verdict": findings.verdict,
        "reason": findings.reason,
        "score": findings.score,
        "operating_point": findings.algorithm.operating_point,
        "threshold": findings.algorithm.threshold,
        "files": [],
        "sides": {side: _side_record(finding) for side, finding in findings.sides.items()},
    }


def as_lines(findings: StudyFindings) -> list[str]:
    """Return the lines that a person reads for a study."""
    algorithm = findings.algorithm
    score = "" if findings.score is None else f", score {findings.score:.3f}"
    return [
        f"{findings.verdict.replace('_', ' ')}{score}",
        f"  {impression(findings)}",
        *(f"  {line}" for side, finding in findings.sides.items() for line in _side_lines(side, finding, algorithm)),
        f"  Study {findings.study_uid}",
    ]


def _side_lines(side: Side, finding: SideFinding, algorithm: Algorithm) -> Iterator[str]:
    name = f"Side uncertain ({side} by the header)" if finding.side_uncertain else side.capitalize()
    lesion = finding.lesion
    facts = list(measurement_lines(lesion)) if lesion and lesion.measurement else []
    if finding.gland_ml is not None:
        facts.append(f"Gland{' with lesion' if lesion else ''} {finding.gland_ml:.1f} ml")
    if finding.opinions:
        facts.append(f"Second opinions: {algorithm.opinions_in_words(finding.opinions)}")
    if facts:
        yield f"{name}: {'. '.join(facts)}."
    if lesion and lesion.suggestion:
        yield f"{name}: {suggestion(lesion.suggestion)}"
    if lesion and lesion.second:
        advice = [suggestion(lesion.second.suggestion)] if lesion.second.suggestion else []
        yield f"{name}, second lesion: {'. '.join([*measurement_lines(lesion.second), *advice]).rstrip('.')}."


def _side_record(finding: SideFinding) -> dict[str, object]:
    second = finding.lesion and finding.lesion.second
    return {
        "verdict": finding.verdict,
        "score": finding.score,
        "reason": finding.reason,
        "series_uid": finding.series_uid,
        **_lesion_record(finding.lesion),
        "gland_ml": finding.gland_ml and round(finding.gland_ml, 1),
        "second_opinions": dict(finding.opinions),
        "seen_share": finding.seen_share and round(finding.seen_share, 2),
        "orientation_conflict": finding.orientation_conflict,
        "second_lesion": second and _lesion_record(second),
    }


def _lesion_record(lesion: Lesion | None) -> dict[str, object]:
    frame = lesion and lesion.key_slice.image.frame
    measured = lesion and lesion.measurement
    density = measured and measured.density
    return {
        "sop_instance_uid": lesion and lesion.key_slice.image.sop_instance_uid,
        "box": lesion and [round(edge, 2) for edge in lesion.box_px],
        "long_axis_mm": lesion and lesion.long_axis_mm and round(lesion.long_axis_mm, 1),
        "mean_hu": density and round(density.mean_hu, 1),
        "deviation_hu": density and round(density.deviation_hu, 1),
        "fat_share": density and round(density.fat_share, 2),
        "short_axis_mm": measured and round(measured.short_axis_mm, 1),
        "craniocaudal_mm": measured and measured.craniocaudal_mm and round(measured.craniocaudal_mm, 1),
        "at_least_mm": lesion and lesion.at_least_mm,
        "volume_ml": measured and round(measured.volume_ml, 2),
        "thickening": lesion and lesion.thickening,
        "unmeasured": lesion and lesion.unmeasured,
        "contrast": lesion and lesion.contrast,
        "suggestion": lesion and lesion.suggestion and asdict(lesion.suggestion),
        **({"frame": frame} if frame else {}),
    }
