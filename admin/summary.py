"""A study's result as ``mmga analyze`` prints it."""

from collections.abc import Sequence
from pathlib import Path

from mmga.inference.findings import SideFinding, StudyFindings
from mmga.sr_writer.wording import impression


def as_record(findings: StudyFindings, files: Sequence[Path]) -> dict[str, object]:
    """For ``--json``. Users' scripts rely on every key."""
    return {
        "study_uid": findings.study_uid,
        "verdict": findings.verdict,
        "reason": findings.reason,
        "score": findings.score,
        "operating_point": findings.algorithm.operating_point,
        "threshold": findings.algorithm.threshold,
        "files": [str(path) for path in files],
        "sides": {side: _side_record(finding) for side, finding in findings.sides.items()},
    }


def as_lines(findings: StudyFindings, files: Sequence[Path]) -> list[str]:
    score = "" if findings.score is None else f", score {findings.score:.3f}"
    lines = [
        f"{findings.reference.path.parent}: {findings.verdict.replace('_', ' ')}{score}",
        f"  {impression(findings)}",
        f"  Study {findings.study_uid}",
    ]
    return [*lines, f"  Results in {files[0].parent}"] if files else lines


def _side_record(finding: SideFinding) -> dict[str, object]:
    lesion = finding.lesion
    frame = lesion and lesion.key_slice.image.frame
    return {
        "verdict": finding.verdict,
        "score": finding.score,
        "reason": finding.reason,
        "series_uid": finding.series_uid,
        "sop_instance_uid": lesion and lesion.key_slice.image.sop_instance_uid,
        "box": lesion and [round(edge, 2) for edge in lesion.box_px],
        "long_axis_mm": lesion and lesion.long_axis_mm and round(lesion.long_axis_mm, 1),
        "mean_hu": None,  # A box's mean would take in fat, and pass for benign.
        **({"frame": frame} if frame else {}),
    }
