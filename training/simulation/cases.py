"""Whole simulated scans with known truth, for fitting the graph network, deriving thresholds and evaluating."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.random import Generator

from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.subject import Subject
from mmga.training.simulation.lesions import Kind
from mmga.training.simulation.patients import LesionPlan, contrast_in, simulate
from mmga.training.simulation.scanner import Protocol, Scan

SMALLEST_LESION_MM = 10
_UNSURE_CONTRAST = (0.05, 0.15)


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

    @property
    def shown(self) -> Shown:
        return Shown.WHOLE if self.share == 1 else Shown.PART if self.share else Shown.NONE


@dataclass(frozen=True)
class Case:
    spine: bool
    scan: Scan
    truth: dict[Side, SideTruth]
    as_scanned: bool = False
    """A real scan with its real truth. Nothing in it is simulated."""
    enhanced: bool | None = None
    """There is contrast in the blood. None where that is not known."""


def cases_of(subject: Subject, name: str, count: int, *, seed: int) -> Iterator[Case]:
    """The scan itself, if a person read it. Then that many simulated cases, unless it has a real lesion."""
    if subject.reading:
        body = subject.body
        z_mm = body.origin_mm[2] + np.arange(len(body.hu)) * body.spacing_mm[2]
        scan = Scan(body, Protocol(field_mm=280), subject.midpoint_mm, z_mm, reading=subject.reading)
        yield Case(False, scan, truth_of(scan, subject, {}), as_scanned=True)
    for number in range(0 if subject.real_lesions else count):
        yield make_case(subject, name, number, seed=seed)


def make_case(subject: Subject, name: str, number: int, *, seed: int) -> Case:
    """A volume's case with this number. Half are spine protocols, half have a lesion, and a fifth are cut short."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode()), number])
    spine, abnormal, cut_short = number % 2 == 1, number % 4 >= 2, number % 5 == 4
    draw = rng.random()
    sides = list(Side) if draw < 0.1 else [Side.LEFT] if draw < 0.58 else [Side.RIGHT]
    lesions = {side: LesionPlan.draw(rng, smallest_mm=SMALLEST_LESION_MM) for side in sides if abnormal}
    near = subject.crop(subject.midpoint_mm, (190, 190, 220))
    plain = spine or rng.random() < 0.3
    body = simulate(near, lesions, plain=plain, rng=rng)

    protocol = Protocol.draw(rng, spine=spine)
    bottom_mm, top_mm = body.origin_mm[2], body.origin_mm[2] + (len(body.hu) - 1) * body.spacing_mm[2]
    low_mm, high_mm = _extent(subject.midpoint_mm[2], cut_short, rng)
    low_mm = min(max(low_mm, bottom_mm), top_mm - 20)
    z_mm = np.arange(low_mm, max(min(high_mm, top_mm), low_mm + 20), protocol.slice_mm)
    scan = Scan(body, protocol, subject.midpoint_mm, z_mm, seed=int(rng.integers(2**31)))
    contrast = 0 if plain else contrast_in(near)
    enhanced = None if _UNSURE_CONTRAST[0] < contrast < _UNSURE_CONTRAST[1] else contrast >= _UNSURE_CONTRAST[1]
    return Case(spine, scan, truth_of(scan, subject, lesions), enhanced=enhanced)


def truth_of(scan: Scan, subject: Subject, lesions: dict[Side, LesionPlan]) -> dict[Side, SideTruth]:
    adrenal = scan.body.crop(scan.body.window(subject.midpoint_mm, (170, 130, 130)))
    truth = {}
    for side in Side:
        lesion_mm, all_mm = adrenal.points_mm(LESION[side]), adrenal.points_mm(GLAND[side], LESION[side])
        if not len(all_mm):  # a mass from the other side has taken its place
            all_mm = subject.gland_mm[side]
        plan = lesions.get(side) if len(lesion_mm) else None
        if len(lesion_mm) and side in subject.real_lesions:
            plan = LesionPlan(Kind.REAL, float(np.ptp(lesion_mm[:, :2], axis=0).max()))
        heights = scan.heights(all_mm)
        truth[side] = SideTruth(
            plan,
            float(scan.shows(lesion_mm).mean()) if len(lesion_mm) else 0,
            float(scan.shows(all_mm).mean()),
            (float(heights.min()), float(heights.max())),
        )
    return truth


def _extent(glands_mm: float, cut_short: bool, rng: Generator) -> tuple[float, float]:
    """The heights of the first and last slices. A scan that is cut short mostly starts too low, as lumbar scans do."""
    if not cut_short:
        return glands_mm - rng.uniform(90, 200), glands_mm + rng.uniform(60, 120)
    if rng.random() < 0.75:
        return glands_mm - 200, glands_mm + rng.uniform(-70, 30)
    return glands_mm + rng.uniform(-30, 60), glands_mm + 200
