"""Whether a new analysis replaces a study's report, and with what. Pure functions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Self

from mmga.inference.data.findings import (
    Algorithm,
    BoxedSlice,
    Lesion,
    Measured,
    Side,
    SideFinding,
    StudyFindings,
    Verdict,
)
from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.study import Kernel
from mmga.scp.policy.identity import Accessions

MOVED_MM = 10
RESIZED_MM = 3
RESIZED_SHARE = 0.2
FLAG_STANDS = "the images that were flagged could not be analysed again"


@dataclass(frozen=True)
class SliceReference:
    """Enough to draw a slice again while its image is held."""

    sop_instance_uid: str
    frame: int | None
    box_px: tuple[float, ...] | None

    @classmethod
    def of(cls, boxed: BoxedSlice) -> Self:
        image = boxed.slice.image
        box_px = boxed.box_px
        return cls(image.sop_instance_uid, image.frame, None if box_px is None else tuple(map(float, box_px)))


@dataclass(frozen=True)
class StoredOutline:
    """A lesion's pixels on one slice."""

    sop_instance_uid: str
    frame: int | None
    runs: tuple[tuple[int, int, int], ...]
    """Each a row, its first column, and the column after its last."""

    @classmethod
    def of(cls, outlined: OutlinedSlice) -> Self:
        image = outlined.slice.image
        return cls(image.sop_instance_uid, image.frame, outlined.runs)


@dataclass(frozen=True)
class StoredLesion(Measured):
    """A lesion without its pixels."""

    sop_instance_uid: str
    frame: int | None
    box_px: tuple[float, ...]
    centre_mm: tuple[float, ...]
    long_axis_mm: float | None
    slices: tuple[SliceReference, ...] = ()
    """The key slice among its neighbours, from the head down."""
    second: "StoredLesion | None" = None
    outline: tuple[StoredOutline, ...] = ()

    @classmethod
    def of(cls, lesion: Lesion) -> Self:
        image = lesion.key_slice.image
        run = (*lesion.above, BoxedSlice(lesion.key_slice, lesion.box_px), *lesion.below)
        return cls(
            sop_instance_uid=image.sop_instance_uid,
            frame=image.frame,
            box_px=tuple(map(float, lesion.box_px)),
            centre_mm=tuple(map(float, lesion.centre_mm)),
            long_axis_mm=lesion.long_axis_mm,
            slices=tuple(map(SliceReference.of, run)),
            outline=tuple(map(StoredOutline.of, lesion.outline)),
            second=cls.of(lesion.second) if lesion.second else None,
            **{each.name: getattr(lesion, each.name) for each in fields(Measured)},
        )

    @property
    def size_mm(self) -> float | None:
        """Its long axis or, if it is cut off, the least that this can be."""
        return self.long_axis_mm or self.at_least_mm


@dataclass(frozen=True)
class StoredSideFinding:
    """What holds for one gland, in a form that outlives the images."""

    finding: SideFinding
    """Without its lesion."""
    place: StoredLesion | None = None
    scored_by: str | None = None
    """The hash of the bundle that scored it. None until it has been stored."""

    @classmethod
    def of(cls, finding: SideFinding) -> Self:
        if not finding.lesion:
            return cls(finding)
        return cls(replace(finding, lesion=None), StoredLesion.of(finding.lesion))

    @property
    def lesions(self) -> list[StoredLesion]:
        """The main one, and then any second."""
        return [each for each in (self.place, self.place and self.place.second) if each]

    @property
    def is_flagged(self) -> bool:
        return self.finding.verdict is Verdict.FLAGGED

    @property
    def is_undrawn(self) -> bool:
        """It is a flag that stands in a report that could not show its images."""
        return self.is_flagged and self.finding.reason == FLAG_STANDS

    @property
    def has_plain_density(self) -> bool:
        return bool(self.place and self.place.has_plain_density)

    def without_images(self) -> Self:
        """The same, as a report gives it that was not made from its images."""
        return replace(self, finding=replace(self.finding, reason=FLAG_STANDS)) if self.is_flagged else self

    @property
    def is_seen_well(self) -> bool:
        """No later series is likely to show it better."""
        return self.finding.seen_whole and self.finding.kernel is not Kernel.BONE and not self.finding.spectral_rank


@dataclass(frozen=True)
class Reported:
    """What a study's latest report says."""

    sides: Mapping[Side, StoredSideFinding]
    purged: bool = False
    """Images of the study were deleted, so those that are here now may be a remnant."""
    owed: bool = False
    """A new report is owed whatever the verdicts, as when this one was misfiled or never left."""
    lost: bool = False
    """It never left and its files are gone, so what later images show by themselves is reported."""
    resent_series: tuple[str, ...] = ()
    """Those that came whole since silent mode withheld it. A report that is made from one of them is sent."""
    accession: str = ""
    judged_by: tuple[str, float] | None = None
    """The hash of its weights, and its threshold."""
    whole_series: tuple[str, ...] = ()
    """The series that are analysed now with all the images that they ever had."""
    model_sides: Mapping[Side, StoredSideFinding] = field(default_factory=dict)
    """Of a signed study: what the model last found, which the signature may keep out of the report."""


@dataclass(frozen=True)
class Revision:
    sides: Mapping[Side, StoredSideFinding]
    report: StudyFindings | None
    """What to report, if anything."""
    accession: str
    model_sides: Mapping[Side, StoredSideFinding] | None = None
    """What the model found, if the report gives what was signed instead."""


def revise(findings: StudyFindings, reported: Reported | None, accessions: Accessions | None = None) -> Revision:
    """Combine new ``findings`` with what was ``reported`` before, if anything, and decide whether to report again."""
    fresh = {side: StoredSideFinding.of(finding) for side, finding in findings.sides.items()}
    accessions = accessions or Accessions()
    if reported is None:
        return Revision(fresh, None if findings.skipped else findings, accessions.for_report(source_series(fresh)))
    sides = dict(fresh)
    shown = findings.sides
    changed = False
    for side, old in reported.sides.items():
        new = fresh[side]
        if _is_judged_anew(new, old, reported, findings.algorithm) or overrides(new, old, purged=reported.purged):
            changed |= old.is_undrawn or differs(new, old)
        else:
            sides[side] = old.without_images()
            shown[side] = sides[side].finding
    accession = accessions.for_report(source_series(sides))
    stands_alone = any(new.is_flagged for new in fresh.values()) or all(new.is_seen_well for new in fresh.values())
    is_resent = any(uid in reported.resent_series for uid in source_series(fresh))
    is_needed = (
        changed or reported.owed or is_resent or (reported.lost and stands_alone) or accession != reported.accession
    )
    report = replace(findings, left=shown[Side.LEFT], right=shown[Side.RIGHT], skipped=False)
    return Revision(sides, report if is_needed else None, accession)


def source_series(sides: Mapping[Side, StoredSideFinding]) -> list[str]:
    """The series that the sides come from. That of a flag is first, and then that of a gland that was seen whole."""
    ranked = sorted(sides, key=lambda side: (not sides[side].is_flagged, not sides[side].finding.seen_whole, side))
    return list(dict.fromkeys(filter(None, (sides[side].finding.series_uid for side in ranked))))


def _is_judged_anew(new: StoredSideFinding, old: StoredSideFinding, reported: Reported, algorithm: Algorithm) -> bool:
    """The images that gave ``old`` were analysed again, with other weights or at another threshold."""
    if not (new.finding.series_uid and old.finding.series_uid in reported.whole_series):
        return False
    is_below = old.is_flagged and (old.finding.score or 0) < algorithm.threshold
    is_foreign = old.scored_by not in (None, algorithm.bundle_hash)
    return is_below or is_foreign or reported.judged_by != (algorithm.bundle_hash, algorithm.threshold)


def overrides(new: StoredSideFinding, old: StoredSideFinding, *, purged: bool) -> bool:
    """Whether ``new`` takes the place of ``old``. Images that show a gland less well change nothing, and what arrives
    after the study was ``purged`` neither withdraws a flag nor shrinks it, unless it shows the gland whole and
    flagged.

    Until a purge, the images that were clear are analysed again with the new ones. If together they no longer show
    the gland whole, the earlier view was mistaken and not better.
    """
    if old.is_flagged and new.is_flagged and not differs(new, old):  # It is the same lesion, and can be drawn.
        return new.has_plain_density or not old.has_plain_density
    if purged and old.is_flagged and not (new.is_flagged and new.finding.seen_whole):
        return False
    if not purged and old.finding.verdict is Verdict.NOT_FLAGGED and new.finding.series_uid:
        return True
    return new.finding.view_quality >= old.finding.view_quality


def differs(new: StoredSideFinding, old: StoredSideFinding) -> bool:
    """Whether the two differ in the verdict, or materially in the lesion's place, side or size.

    Also material are a second lesion that is new, a first density without contrast, and a series that ranks before a
    spectral result.
    """
    if not (new.place and old.place):
        return new.finding.verdict is not old.finding.verdict
    if len(new.lesions) > len(old.lesions) or (new.has_plain_density and not old.has_plain_density):
        return True
    if new.finding.spectral_rank < old.finding.spectral_rank:
        return True
    if math.dist(new.place.centre_mm, old.place.centre_mm) > MOVED_MM:
        return True
    if bool(new.finding.orientation_conflict) != bool(old.finding.orientation_conflict):
        return True
    if (new.place.long_axis_mm is None) != (old.place.long_axis_mm is None):
        return True
    new_mm = new.place.size_mm
    old_mm = old.place.size_mm
    if new_mm is None or old_mm is None:
        return new_mm != old_mm
    return abs(new_mm - old_mm) >= max(RESIZED_MM, RESIZED_SHARE * old_mm)
