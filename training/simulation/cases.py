"""Whole simulated scans with known truth, for fitting the graph network, deriving thresholds and evaluating."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.subject import GroundTruth, Subject
from mmga.training.simulation.lesions import Kind
from mmga.training.simulation.patients import LesionPlan, contrast_in, simulate
from mmga.training.simulation.scanner import Protocol, Scan

SMALLEST_LESION_MM = 10
_UNSURE_CONTRAST = (0.05, 0.15)
_CUT_OFF_SHARE = 0.95
"""At most this much is seen of a gland that the source volume cuts."""


class Extent(StrEnum):
    """Where a simulated scan ends."""

    WHOLE = "whole"
    THROUGH = "cut through the glands"
    BELOW = "starting below the glands"


class _Plan(NamedTuple):
    spine: bool
    extent: Extent
    abnormal: bool


_CYCLE = (
    _Plan(spine=True, extent=Extent.WHOLE, abnormal=True),
    _Plan(spine=True, extent=Extent.WHOLE, abnormal=False),
    _Plan(spine=False, extent=Extent.WHOLE, abnormal=True),
    _Plan(spine=False, extent=Extent.WHOLE, abnormal=False),
    _Plan(spine=True, extent=Extent.THROUGH, abnormal=False),
    _Plan(spine=True, extent=Extent.THROUGH, abnormal=True),
    _Plan(spine=True, extent=Extent.WHOLE, abnormal=True),
    _Plan(spine=True, extent=Extent.BELOW, abnormal=False),
    _Plan(spine=True, extent=Extent.WHOLE, abnormal=False),
    _Plan(spine=True, extent=Extent.WHOLE, abnormal=True),
)
"""A volume's cases take these in turn."""


class Shown(StrEnum):
    """How much of a gland, with its lesion, truly lies in a scan."""

    WHOLE = "whole"
    PART = "part"
    NONE = "none"


@dataclass(frozen=True)
class SideTruth:
    lesion: LesionPlan | None
    lesion_share: float
    """Of the lesion's volume, in the scan."""
    share: float
    """Of the gland and its lesion together."""
    range_mm: tuple[float, float]
    """The heights between which they lie."""
    room_mm: float = np.inf
    """From them to the nearer end of the scan."""

    @property
    def shown(self) -> Shown:
        return Shown.WHOLE if self.share == 1 else Shown.PART if self.share else Shown.NONE


@dataclass(frozen=True)
class Case:
    spine: bool
    scan: Scan
    truth: dict[Side, SideTruth]
    as_scanned: bool = False
    """A real scan that a person read, with its real truth."""
    untouched: bool = False
    """Nothing in it is simulated. Unless it is also ``as_scanned``, its glands are only taken to be normal."""
    extent: Extent = Extent.WHOLE
    enhanced: bool | None = None
    """There is contrast in the blood. None where that is not known."""


def cases_of(subject: Subject, name: str, count: int, *, seed: int) -> Iterator[Case]:
    """The scan itself. Then that many simulated cases, unless it has a real lesion."""
    yield untouched_case(subject)
    for number in range(0 if subject.real_lesions else count):
        yield make_case(subject, name, number, seed=seed)


def untouched_case(subject: Subject) -> Case:
    """The volume as it is, in a field of 280 mm around the glands."""
    reading = subject.reading or GroundTruth()
    scan = Scan(subject.body, Protocol(field_mm=280), subject.midpoint_mm, subject.body.z_mm, reading=reading)
    truth = truth_of(scan, subject, {})
    return Case(False, scan, truth, as_scanned=bool(subject.reading), untouched=True, enhanced=_is_enhanced(subject))


def make_case(subject: Subject, name: str, number: int, *, seed: int) -> Case:
    """A volume's case with this number. Of ten, five have a lesion, eight are spine protocols, and three are cut."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode()), number])
    plan = _CYCLE[number % len(_CYCLE)]
    draw = rng.random()
    sides = list(Side) if draw < 0.1 else [Side.LEFT] if draw < 0.58 else [Side.RIGHT]
    lesions = {side: LesionPlan.draw(rng, smallest_mm=SMALLEST_LESION_MM) for side in sides if plan.abnormal}
    protocol = Protocol.draw(rng, spine=plan.spine)
    near = subject.crop(np.add(subject.midpoint_mm, (0, 0, -25)), (140, 150, 125) if plan.spine else (175, 175, 125))
    plain = plan.spine or rng.random() < 0.3
    body = simulate(near, lesions, plain=plain, rng=rng)

    scan = Scan(body, protocol, subject.midpoint_mm, np.zeros(1), seed=int(rng.integers(2**31)))
    low_mm, high_mm = _draw_ends(scan.heights(np.concatenate(list(subject.gland_mm.values()))), plan.extent, rng)
    bottom_mm, top_mm = body.z_mm[[0, -1]]
    high_mm = np.clip(high_mm, bottom_mm + 10, top_mm)
    low_mm = np.clip(low_mm, bottom_mm, high_mm - 10)
    scan = replace(scan, z_mm=np.arange(high_mm, low_mm, -protocol.slice_mm)[::-1])
    enhanced = False if plain else _is_enhanced(near)
    return Case(plan.spine, scan, truth_of(scan, subject, lesions), extent=plan.extent, enhanced=enhanced)


def _is_enhanced(subject: Subject) -> bool | None:
    contrast = contrast_in(subject)
    return None if _UNSURE_CONTRAST[0] < contrast < _UNSURE_CONTRAST[1] else contrast >= _UNSURE_CONTRAST[1]


def truth_of(scan: Scan, subject: Subject, lesions: dict[Side, LesionPlan]) -> dict[Side, SideTruth]:
    """What the scan shows of each gland. ``lesions`` are those that were simulated in it."""
    adrenal = scan.body.crop(scan.body.window(subject.midpoint_mm, (170, 130, 130)))
    truth = {}
    for side in Side:
        lesion_mm = adrenal.points_mm(LESION[side])
        all_mm = adrenal.points_mm(GLAND[side], LESION[side])
        if not len(all_mm):  # a mass from the other side has taken its place
            all_mm = subject.gland_mm[side]
        plan = lesions.get(side) if len(lesion_mm) else None
        if len(lesion_mm) and side in subject.real_lesions:
            plan = LesionPlan(Kind.REAL, float(np.ptp(lesion_mm[:, :2], axis=0).max()))
        heights = scan.heights(all_mm)
        truth[side] = SideTruth(
            plan,
            float(scan.shows(lesion_mm).mean()) if len(lesion_mm) else 0,
            min(float(scan.shows(all_mm).mean()), _CUT_OFF_SHARE if side in subject.cut_off else 1),
            (float(heights.min()), float(heights.max())),
            float(min(heights.min() - scan.z_mm[0], scan.z_mm[-1] - heights.max())),
        )
    return truth


def _draw_ends(glands_mm: NDArray[np.float64], extent: Extent, rng: Generator) -> tuple[float, float]:
    """The heights of the first and last slices, from those of the glands' voxels.

    A scan that is cut through the glands mostly starts too low, as lumbar scans do.
    """
    lowest_mm = glands_mm.min()
    highest_mm = glands_mm.max()
    if extent is Extent.WHOLE:
        return lowest_mm - rng.uniform(60, 130), highest_mm + rng.uniform(30, 80)
    if extent is Extent.BELOW:
        return -np.inf, lowest_mm - rng.uniform(2, 25)
    cut_mm = rng.uniform(lowest_mm, highest_mm + 3)
    return (-np.inf, cut_mm) if rng.random() < 0.8 else (cut_mm, np.inf)
