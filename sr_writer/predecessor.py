"""What a new report needs to know of the one that it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from pydicom import Dataset

from mmga.inference.data.findings import Side, StudyFindings, Verdict
from mmga.sr_writer.slice_reference import SliceFacts, facts_of


@dataclass(frozen=True, kw_only=True)
class PredecessorDocument:
    """An earlier SR and its verdicts. ``EarlierReport(**json.loads(json.dumps(asdict(it))))`` equals it."""

    study_uid: str
    series_uid: str
    series_number: int
    sop_instance_uid: str
    left: Verdict
    right: Verdict
    identity_corrected: bool = False
    """It was filed under a patient ID, issuer or accession number that has since been corrected."""
    key_slices: dict[str, SliceFacts] = field(default_factory=dict)
    """By side, where its flags were drawn: that is where their withdrawal is shown."""

    @classmethod
    def of(
        cls, findings: StudyFindings, objects: Sequence[Dataset], *, replaces: "PredecessorDocument | None" = None
    ) -> Self:
        """Describe the ``objects`` that ``build_report`` made from ``findings`` and ``replaces``."""
        report = objects[0]
        standing = {
            side: facts
            for side, facts in key_slices(findings, earlier=replaces).items()
            if findings.sides[Side(side)].verdict is not Verdict.NOT_FLAGGED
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


def key_slices(findings: StudyFindings, *, earlier: PredecessorDocument | None) -> dict[str, SliceFacts]:
    """By side, the slice that is flagged now or, failing that, the one that was."""
    now = {side.value: facts_of(found.lesion.key_slice) for side, found in findings.sides.items() if found.lesion}
    return (earlier.key_slices if earlier else {}) | now
