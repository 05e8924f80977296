"""What a new report needs to know of the one that it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset

from mmga.inference.findings import Side, StudyFindings, Verdict


@dataclass(frozen=True, kw_only=True)
class EarlierReport:
    """An earlier SR and its verdicts. ``EarlierReport(**json.loads(json.dumps(asdict(it))))`` equals it."""

    study_uid: str
    series_uid: str
    series_number: int
    sop_instance_uid: str
    left: Verdict
    right: Verdict
    identity_corrected: bool = False
    """It was filed under a patient ID, issuer or accession number that has since been corrected."""

    @classmethod
    def of(cls, findings: StudyFindings, objects: Sequence[Dataset]) -> Self:
        """Describe the ``objects`` that ``build_report`` made from ``findings``."""
        report = objects[0]
        return cls(
            study_uid=findings.study_uid,
            series_uid=str(report.SeriesInstanceUID),
            series_number=int(report.SeriesNumber),
            sop_instance_uid=str(report.SOPInstanceUID),
            left=findings.left.verdict,
            right=findings.right.verdict,
        )

    @property
    def verdicts(self) -> dict[Side, Verdict]:
        return {Side.LEFT: Verdict(self.left), Side.RIGHT: Verdict(self.right)}
