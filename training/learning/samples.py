"""An endless supply of training images: simulated bodies, cut at random angles and imaged with random protocols."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import AIR_HU, Image
from mmga.inference.data.grid import Grid, window
from mmga.training.data.body import GLAND, LESION, Body, Labels, Organ
from mmga.training.data.subject import Subject
from mmga.training.simulation import imaging
from mmga.training.simulation.patients import LesionPlan, simulate

_POOL = 64
_RESIDENT = 32
_TURNOVER = 0.25
"""The share of new specimens before which one patient makes way for another."""
_PHANTOM_SHARE = 0.04
MIRRORED = np.arange(256, dtype=np.uint8)
for _left, _right in ((Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY), GLAND.values(), LESION.values()):
    MIRRORED[[_left, _right]] = _right, _left


@dataclass(frozen=True)
class Specimen:
    """One simulated body."""

    subject: Subject
    body: Body
    lesion_mm: dict[Side, NDArray[np.float64]]
    """The (n, 3) voxels of each lesion."""


@dataclass(frozen=True)
class TrainingImage:
    """One image as a network sees it, with the truth at each pixel."""

    image: Image
    labels: Labels
    """Of the middle channel, outside the field of view too."""
    in_field: NDArray[np.bool_]
    midpoint_px: tuple[float, float]


class SpecimenPool:
    """The latest specimens. Simulating one costs as much as dozens of images, so each serves for a while."""

    def __init__(self, patients: Sequence[Callable[[], Subject]], phantoms: Sequence[Subject], rng: Generator) -> None:
        """``patients`` load one each. Of a great many, only some are in memory at a time."""
        self._phantoms, self._rng = phantoms, rng
        self._waiting = deque(patients[index] for index in rng.permutation(len(patients)))
        self._resident = deque[tuple[Callable[[], Subject], Subject]](
            (load, load()) for load in [self._waiting.pop() for _ in patients[:_RESIDENT]]
        )
        self._specimens: deque[Specimen] = deque(maxlen=_POOL)

    @property
    def is_empty(self) -> bool:
        return not self._specimens

    def draw_subject(self) -> Subject:
        if self._rng.random() < _PHANTOM_SHARE:
            return self._phantoms[int(self._rng.integers(len(self._phantoms)))]
        return self._resident[int(self._rng.integers(len(self._resident)))][1]

    def refresh(self, lesion_rate: float, reach_mm: tuple[float, float, float]) -> None:
        rng = self._rng
        if self._waiting and rng.random() < _TURNOVER:
            self._waiting.append(self._resident.popleft()[0])
            load = self._waiting.popleft()
            self._resident.append((load, load()))
        for _ in range(max(1, _POOL // 4 - len(self._specimens))):
            subject = self.draw_subject()
            lesions = {side: LesionPlan.draw(rng, smallest_mm=9) for side in Side if rng.random() < lesion_rate}
            donors = [self.draw_subject() for _ in range(4)] if rng.random() < 0.9 else []
            room_mm = 0.7 * max([0, *(plan.diameter_mm - 30 for plan in lesions.values())])
            near = subject.crop(subject.midpoint_mm, tuple(np.add(reach_mm, room_mm)))
            body = simulate(near, lesions, plain=rng.random() < 0.55, rng=rng, donors=donors)
            lesion_mm = {side: points for side in Side if len(points := body.points_mm(LESION[side]))}
            self._specimens.append(Specimen(subject, body, lesion_mm))

    def draw(self) -> Specimen:
        return self._specimens[self._rng.integers(len(self._specimens))]


def take_view(
    body: Body, midpoint_mm: NDArray[np.float64], grid: Grid, *, jitter_mm: float, rng: Generator
) -> TrainingImage:
    """Image the body at the height of ``midpoint_mm``, with that point near the middle of the grid."""
    mirror = rng.random() < 0.15
    shift_mm = rng.normal(0, jitter_mm, 2).clip(-2.5 * jitter_mm, 2.5 * jitter_mm)
    x_mm, y_mm = _plane_mm(grid, shift_mm)
    dx, dy, dz = _distort(-x_mm if mirror else x_mm, y_mm, grid, rng)
    cut = imaging.Cut(body, dx + float(midpoint_mm[0]), dy + float(midpoint_mm[1]), dz + float(midpoint_mm[2]))

    reach = max(grid.channels)
    low, high = -reach, reach
    if (draw := rng.random()) < 0.08:  # a slice on its own
        low = high = 0
    elif draw < 0.22:  # near an end of the scan
        left = int(rng.integers(reach))
        low, high = (-left, reach) if rng.random() < 0.5 else (-reach, left)
    offsets, channel_of = np.unique(np.clip(grid.channels, low, high), return_inverse=True)
    hu = degrade(cut.hu(offsets.tolist(), thick=rng.random() < 0.3), x_mm, y_mm, grid, rng)

    in_field = np.ones(x_mm.shape, np.bool_)
    if rng.random() < 0.45:
        in_field = ~imaging.outside_field(x_mm, y_mm, *imaging.draw_spine_field(rng))
        np.copyto(hu, AIR_HU, where=~in_field)
    labels = MIRRORED[cut.labels()] if mirror else cut.labels()
    x, y = np.array([grid.columns, grid.rows]) / 2 + shift_mm / grid.pixel_mm
    return TrainingImage(window(hu)[channel_of], labels, in_field, (x, y))


def _plane_mm(grid: Grid, shift_mm: NDArray[np.float64]) -> tuple[Image, Image]:
    """Each pixel's x and y from a point that is shifted from the middle of the grid."""
    x, y = (
        ((np.arange(size) + 0.5 - size / 2) * grid.pixel_mm - shift).astype(np.float32)
        for size, shift in zip((grid.columns, grid.rows), shift_mm, strict=True)
    )
    x_mm, y_mm = np.meshgrid(x, y)
    return x_mm, y_mm


def _distort(x_mm: Image, y_mm: Image, grid: Grid, rng: Generator) -> tuple[Image, Image, Image]:
    """Another patient, lying otherwise: turned, scaled, bent, tilted by the gantry and by scoliosis."""
    turn = rng.normal(0, 0.14)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    in_plane = rotation @ (np.eye(2) + rng.normal(0, 0.045, (2, 2))) * np.exp(rng.normal(0, 0.07))
    matrix = np.vstack([in_plane, rng.normal(0, (0.08, 0.16))]).tolist()
    size, bend_mm = (grid.columns, grid.rows), rng.uniform(1, 8)
    knots = (max(3, round(grid.rows * grid.pixel_mm / 28)), max(3, round(grid.columns * grid.pixel_mm / 28)))
    x, y, z = (
        a * x_mm + b * y_mm + cv2.resize(cv2.pyrUp(bend), size)
        for (a, b), bend in zip(matrix, rng.normal(0, bend_mm, (3, *knots)).astype(np.float32), strict=True)
    )
    return x, y, z


def degrade(hu: Image, x_mm: Image, y_mm: Image, grid: Grid, rng: Generator) -> Image:
    """Another scanner: its sharpness, calibration, noise and streaks."""
    hu = hu.clip(-350)
    if (draw := rng.random()) < 0.6:
        smooth = np.stack([cv2.GaussianBlur(each, (5, 5), 1.0) for each in hu])
        hu += (smooth - hu) * float(rng.uniform(0, 0.9) if draw < 0.2 else rng.uniform(-1.2, 0))
    hu = hu * float(rng.normal(1, 0.08)) + float(rng.normal(0, 7))
    hu += (hu - 140).clip(0) * float(rng.uniform(0, 1))
    hu += imaging.noise(hu.shape, rng) * float(np.exp(rng.uniform(np.log(4), np.log(45))) * 1.25 / grid.pixel_mm)
    if rng.random() < 0.05:
        hu += imaging.streaks(x_mm, y_mm, rng)
    return hu
