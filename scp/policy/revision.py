"""Whether a new analysis replaces a study's report, and with what. Pure functions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

from mmga.inference.data.findings import BoxedSlice, Lesion, Measured, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.study import Kernel

MOVED_MM = 10
RESIZED_MM = 3
RESIZED_SHARE = 0.2
FLAG_STANDS = "the images that were flagged in the earlier report could not be analysed again"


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


@dataclass(frozen=True)
class StoredSideFinding:
    """What holds for one gland, in a form that outlives the images."""

    finding: SideFinding
    """Without its lesion."""
    place: StoredLesion | None = None

    @classmethod
    def of(cls, finding: SideFinding) -> Self:
        if not finding.lesion:
            return cls(finding)
        return cls(replace(finding, lesion=None), StoredLesion.of(finding.lesion))

    @property
    def is_flagged(self) -> bool:
        return self.finding.verdict is Verdict.FLAGGED

    @property
    def is_seen_well(self) -> bool:
        """No later series is likely to show it better."""
        return self.finding.seen_whole and self.finding.kernel is not Kernel.BONE


@dataclass(frozen=True)
class Reported:
    """What a study's latest report says."""

    sides: Mapping[Side, StoredSideFinding]
    purged: bool = False
    """Images of the study were deleted, so those that are here now may be a remnant."""
    misfiled: bool = False
    """A new report is owed whatever the verdicts, as when its accession number was corrected."""
    undrawn: bool = False
    """It could not show a flag that still holds, so a new one is owed as soon as the images do."""


@dataclass(frozen=True)
class Revision:
    sides: Mapping[Side, StoredSideFinding]
    report: StudyFindings | None
    """What to report, if anything."""


def revise(findings: StudyFindings, reported: Reported | None) -> Revision:
    """Combine new ``findings`` with what was ``reported`` before, if anything, and decide whether to report again."""
    fresh = {side: StoredSideFinding.of(finding) for side, finding in findings.sides.items()}
    if reported is None:
        return Revision(fresh, None if findings.skipped else findings)
    sides = dict(reported.sides)
    shown = {}
    for side, old in reported.sides.items():
        if overrides(fresh[side], old, purged=reported.purged):
            sides[side] = fresh[side]
        shown[side] = _show(findings.sides[side], sides[side])
    report = replace(findings, left=shown[Side.LEFT], right=shown[Side.RIGHT], skipped=False)
    changed = reported.undrawn or any(differs(sides[side], old) for side, old in reported.sides.items())
    hides_flag = any(side.is_flagged for side in sides.values()) and report.verdict is not Verdict.FLAGGED
    is_needed = reported.misfiled or (changed and not hides_flag)
    return Revision(sides, report if is_needed else None)


def overrides(new: StoredSideFinding, old: StoredSideFinding, *, purged: bool) -> bool:
    """Whether ``new`` takes the place of ``old``. Images that show a gland less well change nothing, and what arrives
    after the study was ``purged`` neither withdraws a flag nor shrinks it, unless it shows the gland whole and
    flagged.

    Until a purge, the images that were clear are analysed again with the new ones. If together they no longer show
    the gland whole, the earlier view was mistaken and not better.
    """
    if purged and old.is_flagged and not (new.is_flagged and new.finding.seen_whole):
        return False
    if not purged and old.finding.verdict is Verdict.NOT_FLAGGED and new.finding.series_uid:
        return True
    return new.finding.view_quality >= old.finding.view_quality


def differs(new: StoredSideFinding, old: StoredSideFinding) -> bool:
    """Whether the two differ in the verdict, or materially in the lesion's place, side or size."""
    if not (new.place and old.place):
        return new.finding.verdict is not old.finding.verdict
    if math.dist(new.place.centre_mm, old.place.centre_mm) > MOVED_MM:
        return True
    if bool(new.finding.orientation_conflict) != bool(old.finding.orientation_conflict):
        return True
    if (new.place.long_axis_mm is None) != (old.place.long_axis_mm is None):
        return True
    new_mm = new.place.long_axis_mm or new.place.at_least_mm
    old_mm = old.place.long_axis_mm or old.place.at_least_mm
    if new_mm is None or old_mm is None:
        return new_mm != old_mm
    return abs(new_mm - old_mm) >= max(RESIZED_MM, RESIZED_SHARE * old_mm)


def _show(new: SideFinding, stored: StoredSideFinding) -> SideFinding:
    """A flag can be drawn only on images that are at hand."""
    if not stored.is_flagged:
        return stored.finding
    return new if new.lesion else SideFinding(Verdict.NOT_ASSESSED, FLAG_STANDS)
