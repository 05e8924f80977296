"""What a new report needs to know of the one that it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from pydicom import Dataset

from mmga.inference.data.findings import Side, StudyFindings, Verdict
from mmga.sr_writer.source_slice import SourceSlice, describe_slice


@dataclass(frozen=True, kw_only=True)
class PredecessorDocument:
    """An earlier SR and its verdicts. Its fields are plain values, which the ledger stores as JSON."""

    study_uid: str
    series_uid: str
    series_number: int
    sop_instance_uid: str
    left: Verdict
    right: Verdict
    identity_corrected: bool = False
    """It was filed under a patient ID, issuer or accession number that has since been corrected."""
    key_slices: dict[str, SourceSlice] = field(default_factory=dict)
    """By side, where its flags were drawn: that is where their withdrawal is shown."""

    @classmethod
    def of(
        cls, findings: StudyFindings, objects: Sequence[Dataset], *, replaces: "PredecessorDocument | None" = None
    ) -> Self:
        """Describe the ``objects`` that ``build_report`` made from ``findings`` and ``replaces``."""
        report = objects[0]
        standing = {
            side: source_slice
            for side, source_slice in key_slices(findings, predecessor=replaces).items()
            if findings.sides[Side(side)].verdict is Verdict.FLAGGED
        }
        return cls(
            study_uid=findings.study_uid,
            series_uid=str(report.SeriesInstanceUID),
            series_number=int(report.SeriesNumber),
            sop_instance_uid=str(report.SOPInstanceUID),
            left=findings.left.verdict,
            right=findings.right.verdict,
            key_slices=standing,
        )

    @property
    def verdicts(self) -> dict[Side, Verdict]:
        return {Side.LEFT: Verdict(self.left), Side.RIGHT: Verdict(self.right)}


def key_slices(findings: StudyFindings, *, predecessor: PredecessorDocument | None) -> dict[str, SourceSlice]:
    """By side, the slice that is flagged now or, failing that, the one that was."""
    now = {
        side.value: describe_slice(finding.lesion.key_slice)
        for side, finding in findings.sides.items()
        if finding.lesion
    }
    return (predecessor.key_slices if predecessor else {}) | now
