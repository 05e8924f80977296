"""Training images: bodies, cut at random angles and imaged with random protocols."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.geometry import AIR_HU, Image
from mmga.inference.data.grid import Grid, window
from mmga.training.data.body import GLAND, LESION, Body, Labels, Organ
from mmga.training.simulation import imaging

MIRRORED = np.arange(256, dtype=np.uint8)
for _left, _right in ((Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY), GLAND.values(), LESION.values()):
    MIRRORED[[_left, _right]] = _right, _left


@dataclass(frozen=True)
class TrainingImage:
    """One image as a network sees it, with the truth at each pixel."""

    image: Image
    labels: Labels
    """Of the middle channel, outside the field of view too."""
    in_field: NDArray[np.bool_]
    midpoint_px: tuple[float, float]


def draw_ends(grid: Grid, rng: Generator) -> tuple[int, int]:
    """The lowest and the highest level, counted from an image's own, that its scan has. Many scans end close by."""
    reach = max(grid.channels)
    draw = rng.random()
    if draw < 0.04:  # a slice on its own
        return 0, 0
    if draw < 0.2:
        return -reach, int(rng.integers(reach))
    if draw < 0.27:
        return -int(rng.integers(reach)), reach
    return -reach, reach


def take_view(
    body: Body,
    midpoint_mm: NDArray[np.float64],
    grid: Grid,
    *,
    jitter_mm: float,
    rng: Generator,
    ends: tuple[int, int] | None = None,
    mirror_share: float = 0.1,
    spine_share: float = 0.45,
) -> TrainingImage:
    """Image the body at the height of ``midpoint_mm``, with that point near the middle of the grid.

    ``ends`` are as from :func:`draw_ends`. The shares are the chances of a mirrored patient, and of a narrow field.
    """
    mirror = rng.random() < mirror_share
    shift_mm = rng.normal(0, jitter_mm, 2).clip(-2.5 * jitter_mm, 2.5 * jitter_mm)
    x_mm, y_mm = _plane_mm(grid, shift_mm)
    dx, dy, dz = _distort(-x_mm if mirror else x_mm, y_mm, grid, rng)
    cut = imaging.Cut(body, dx + float(midpoint_mm[0]), dy + float(midpoint_mm[1]), dz + float(midpoint_mm[2]))

    low, high = ends or draw_ends(grid, rng)
    channels = [min(max(channel, low), high) for channel in grid.channels]
    levels = sorted(set(channels))
    channel_of = [levels.index(channel) for channel in channels]
    voxels_a_level = round(grid.step_mm / body.spacing_mm[2])
    sliced = cut.hu([level * voxels_a_level for level in levels], thick=rng.random() < 0.3)
    hu = degrade(sliced, x_mm, y_mm, grid, rng)

    in_field = np.ones(x_mm.shape, np.bool_)
    if rng.random() < spine_share:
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
    size = (grid.columns, grid.rows)
    bend_mm = rng.uniform(1, 7)
    knots = (max(3, round(grid.rows * grid.pixel_mm / 28)), max(3, round(grid.columns * grid.pixel_mm / 28)))
    x, y, z = (
        a * x_mm + b * y_mm + cv2.resize(cv2.pyrUp(bend), size)
        for (a, b), bend in zip(matrix, rng.normal(0, bend_mm, (3, *knots)).astype(np.float32), strict=True)
    )
    return x, y, z


def degrade(hu: Image, x_mm: Image, y_mm: Image, grid: Grid, rng: Generator) -> Image:
    """Another scanner: its sharpness, calibration, noise and streaks."""
    hu = np.maximum(hu, -350)
    draw = rng.random()
    if draw < 0.6:
        smooth = np.stack([cv2.GaussianBlur(each, (5, 5), 1.0) for each in hu])
        hu += (smooth - hu) * float(rng.uniform(0, 0.9) if draw < 0.2 else rng.uniform(-1.2, 0))
    hu = hu * float(rng.normal(1, 0.08)) + float(rng.normal(0, 7))
    hu += np.maximum(hu - 140, 0) * float(rng.uniform(0, 1))
    hu += imaging.noise(hu.shape, rng) * float(np.exp(rng.uniform(np.log(4), np.log(45))) * 1.25 / grid.pixel_mm)
    if rng.random() < 0.05:
        hu += imaging.streaks(x_mm, y_mm, rng)
    return hu
