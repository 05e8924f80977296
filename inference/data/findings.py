"""What the pipeline gives back. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib.metadata import version
from typing import Self

from pydantic import InstanceOf

from mmga.common.verdict import joint_verdict
from mmga.conf.values import OperatingPoint
from mmga.inference.data.geometry import Box, Point
from mmga.inference.data.measurements import Change, Contrast, CoronalSection, Measurement, OutlinedSlice, Suggestion
from mmga.inference.data.study import ImageRef, Kernel, Slice, Study
from mmga.weights.manifest import Bundle, Scorer, ScorerCalibration


class Side(StrEnum):
    """The patient's side."""

    LEFT = "left"
    RIGHT = "right"


class Verdict(StrEnum):
    """What is reported of a side or of a study."""

    FLAGGED = "flagged"
    NOT_FLAGGED = "not_flagged"
    NOT_ASSESSED = "not_assessed"
    SKIPPED = "skipped"
    """Of a study only."""


class Decision(StrEnum):
    """What a radiologist signed of one side."""

    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"
    ADDED = "added"
    """A lesion that was not flagged."""


@dataclass(frozen=True)
class Signer:
    """The radiologist who signed a study."""

    name: str
    """As a DICOM person name."""
    organization: str
    signed_at: float
    """In seconds since 1970."""


def decide(side_score: float | None, *, clearable: bool, threshold: float) -> Verdict:
    """Give a side's verdict. ``clearable`` says that the gland was seen whole, and that nothing puts it in doubt.

    A part of a gland is enough for a flag. Only a clearable one, with a score that is a number, is called clear.
    """
    if side_score is not None and side_score >= threshold:
        return Verdict.FLAGGED
    if side_score is not None and side_score < threshold and clearable:
        return Verdict.NOT_FLAGGED
    return Verdict.NOT_ASSESSED


@dataclass(frozen=True)
class Algorithm:
    """The software, the weights and the threshold behind a result."""

    version: str
    bundle_hash: str
    simulated_lesions: bool
    operating_point: OperatingPoint
    threshold: float
    scorer_aucs: Mapping[Scorer, str] = field(default_factory=dict, compare=False)
    """Each scorer's AUC and what it was measured on, as a phrase. A second opinion is shown with it."""

    @classmethod
    def of(cls, bundle: Bundle, operating_point: OperatingPoint) -> Self:
        """Describe this release with ``bundle``, at a named point or at a threshold given as a number."""
        manifest = bundle.manifest
        if isinstance(operating_point, str):
            threshold = getattr(manifest.thresholds, operating_point)
        else:
            threshold = float(operating_point)
        aucs = {scorer: _auc_phrase(calibration) for scorer, calibration in manifest.scorers.items()}
        return cls(version("mmga"), bundle.hash, manifest.simulated_lesions, operating_point, threshold, aucs)

    def opinions_in_words(self, opinions: Mapping[Scorer, float]) -> str:
        """List second opinions, each with its AUC if that is known."""
        notes = {scorer: f" ({phrase})" for scorer, phrase in self.scorer_aucs.items()}
        return ", ".join(f"{scorer} {score:.3f}{notes.get(scorer, '')}" for scorer, score in opinions.items())

    @property
    def notice(self) -> str:
        """The words that every result carries."""
        simulated = " These weights learnt from simulated lesions." if self.simulated_lesions else ""
        return f"Research software, not a medical device.{simulated}"


def _auc_phrase(calibration: ScorerCalibration) -> str:
    held_out = calibration.held_out
    if held_out:
        return f"test AUC {held_out.auc.value:.2f} on {held_out.source}"
    return f"tuning AUC {calibration.scan_auc:.2f} on {calibration.curve.source}"


@dataclass(frozen=True)
class BoxedSlice:
    """A source slice near a lesion."""

    slice: Slice
    box_px: Box | None
    """None on a neighbour that the lesion does not reach."""


@dataclass(frozen=True, kw_only=True)
class Measured:
    """What measuring adds to a lesion. It needs no pixels, so it outlives the images."""

    measurement: Measurement | None = None
    unmeasured: str | None = None
    """Why an outline was sought and gave no measurement, as a phrase: "the lesion is cut off"."""
    contrast: Contrast | None = None
    """Of its stack. None if that was not judged."""
    suggestion: Suggestion | None = None
    change: Change | None = None
    at_least_mm: float | None = None
    """The long axis of the part that was seen, for a lesion whose end was not. Never beside a measurement."""
    thickening: bool = False
    """It has the shape of a gland with thick limbs, as in hyperplasia, so it has no axes."""

    @property
    def has_plain_density(self) -> bool:
        """Its density was measured without contrast, and so can decide on an adenoma."""
        return bool(self.contrast is Contrast.UNENHANCED and self.measurement and self.measurement.density)


@dataclass(frozen=True)
class Lesion(Measured):
    """Where a flagged anomaly is."""

    key_slice: Slice
    box_px: Box
    """In the pixels of the key slice."""
    above: tuple[BoxedSlice, ...]
    """The key slice's neighbours towards the head, from the head down."""
    below: tuple[BoxedSlice, ...]
    """Its neighbours towards the feet, from the head down."""
    centre_mm: Point
    long_axis_mm: float | None
    """The measurement's. Until the lesion is measured, an estimate: the longer side of the box.

    None when the lesion is cut off, or its outline is too uncertain.
    """
    outline: tuple[OutlinedSlice, ...] = ()
    """From the feet up."""
    coronal: CoronalSection | None = None
    second: "Lesion | None" = None
    """Another, separate lesion of the same gland. It has no second of its own."""


@dataclass(frozen=True)
class Evidence:
    """What a verdict rests on, whatever the threshold. Plain values, fit for JSON."""

    score: float
    clearable: bool
    """Below the threshold it would be called clear: see :func:`decide`."""
    z_mm: tuple[float, ...]
    confidence: tuple[tuple[float, ...], ...]
    """For each detector, its confidence in a lesion at each of those heights."""
    gland_centre_mm: Point | None = None
    """Where the detectors place the gland. None in an analysis by 0.3.0."""
    spectral_rank: int = 0
    """0 on a conventional series. The more a spectral result's values were changed by computation, the higher."""


@dataclass(frozen=True)
class SideFinding:
    """The verdict on one gland."""

    verdict: Verdict
    reason: str | None = None
    """Why it was not assessed, as a phrase: "the gland is cut off by the top of the scan"."""
    score: float | None = None
    """None when it was not assessed."""
    series_uid: str | None = None
    kernel: Kernel = Kernel.UNKNOWN
    seen_whole: bool = False
    """All of it lies in the scan, with no gap. Always so when not flagged; a flag needs only a part."""
    lesion: InstanceOf[Lesion] | None = None
    """Present exactly when flagged. It holds pixels, so only a finding without it can be written as JSON."""
    gland_ml: float | None = None
    """With any lesion. Only of an assessed gland that was seen whole and could be outlined."""
    opinions: Mapping[Scorer, float] = field(default_factory=dict)
    """The scores of the second opinions that were asked for. Each has a scale of its own."""
    evidence: Evidence | None = None
    """None if no gland was found."""
    seen_share: float | None = None
    """About how much of the gland, with any lesion, lies in the scan: from 0 to 1. None where that is not known."""
    orientation_conflict: str | None = None
    """How the anatomy contradicts the header, as a phrase. The side is then never clear, and a flag's is uncertain."""
    report_sentence: str | None = None
    """Of a flag, for a radiologist to paste into a report. The node fills it in for the ledger."""
    decision: Decision | None = None
    """Only the node sets it, from a signature."""

    @property
    def side_uncertain(self) -> bool:
        """It is a flag that may belong to the other gland."""
        return self.verdict is Verdict.FLAGGED and bool(self.orientation_conflict)

    @property
    def lesions(self) -> tuple[Lesion, ...]:
        """The main lesion, then any second one."""
        if self.lesion is None:
            return ()
        return (self.lesion, self.lesion.second) if self.lesion.second else (self.lesion,)

    @property
    def spectral_rank(self) -> int:
        """That of its evidence, or 0 if no gland was found."""
        return self.evidence.spectral_rank if self.evidence else 0

    @property
    def view_quality(self) -> tuple[bool, bool, int, int]:
        """Higher for the images that show the gland better: coverage, then conventional, then the softer kernel."""
        is_assessed = self.seen_whole or self.verdict is not Verdict.NOT_ASSESSED
        return self.seen_whole, is_assessed, -self.spectral_rank, -self.kernel


@dataclass(frozen=True)
class SeriesNote:
    """What became of one stack."""

    series_uid: str
    slices: int
    kernel: str
    note: str
    """A phrase: "used for both sides: it shows them whole, on the softest kernel"."""
    contrast: str | None = None
    """What its headers say: "stated", "agent named", "none stated", "unclear" or "spectral". None from 0.3.0."""
    age_years: float | None = None
    sex: str | None = None


@dataclass(frozen=True)
class StudyFindings:
    """The verdicts on one study."""

    study_uid: str
    reference: ImageRef
    """An instance whose patient and study attributes the results copy."""
    algorithm: Algorithm
    left: SideFinding
    right: SideFinding
    skipped: bool = False
    assumptions: tuple[str, ...] = ()
    series: tuple[SeriesNote, ...] = ()
    gland_outlines: Mapping[Side, tuple[OutlinedSlice, ...]] = field(default_factory=dict)
    """Only if they were asked for. Each includes any lesion, and runs from the feet up."""
    signer: Signer | None = None

    @property
    def is_verified(self) -> bool:
        """It is signed, and has no flag that came after the signature."""
        flags = (finding for finding in self.sides.values() if finding.verdict is Verdict.FLAGGED)
        return self.signer is not None and all(finding.decision for finding in flags)

    @classmethod
    def unassessed(cls, study: Study, algorithm: Algorithm, *, reason: str, skipped: bool = False) -> Self:
        """The findings of a study that failed or was skipped."""
        side = SideFinding(Verdict.NOT_ASSESSED, reason)
        return cls(study.uid, study.reference, algorithm, side, side, skipped)

    @property
    def sides(self) -> dict[Side, SideFinding]:
        return {Side.LEFT: self.left, Side.RIGHT: self.right}

    @property
    def verdict(self) -> Verdict:
        if self.skipped:
            return Verdict.SKIPPED
        return Verdict(joint_verdict([self.left.verdict, self.right.verdict]))

    @property
    def score(self) -> float | None:
        """The higher score of the sides that were assessed."""
        return max((side.score for side in self.sides.values() if side.score is not None), default=None)

    @property
    def reason(self) -> str | None:
        """Why the study was skipped or not assessed."""
        if self.verdict in (Verdict.FLAGGED, Verdict.NOT_FLAGGED):
            return None
        if self.left.reason == self.right.reason:
            return self.left.reason
        return "; ".join(f"{side}: {finding.reason}" for side, finding in self.sides.items() if finding.reason)
