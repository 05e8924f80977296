"""What a scanner does to a body: slices at any angle, noise, metal streaks and a round field of view."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.geometry import AIR_HU, Box, Image
from mmga.training.data.body import Body, Labels

T = TypeVar("T", bound=np.generic)
_NOISE_PX = 768


class Cut:
    """A surface through a body, given as the patient's x, y and z at each pixel."""

    def __init__(self, body: Body, x_mm: Image, y_mm: Image, z_mm: Image) -> None:
        self._body = body
        depth, rows, columns = body.hu.shape
        x, y, z = (
            (mm - np.float32(origin)) / np.float32(step)
            for mm, origin, step in zip((x_mm, y_mm, z_mm), body.origin_mm, body.spacing_mm, strict=True)
        )
        self._outside = (x < 0) | (x > columns - 1) | (y < 0) | (y > rows - 1)
        self._x = x
        self._y = y.clip(0, rows - 1.01)
        self._z = z.clip(0, depth - 1)

    def hu(self, offsets: Sequence[int] = (0,), *, thick: bool = False) -> Image:
        """(offsets, rows, columns): the surface moved by whole voxels along z. A thick slice spans two voxels."""
        below = np.floor(self._z)
        share = self._z - below
        if thick:
            share = 0.35 + 0.3 * share
        needed = {*offsets, *(offset + 1 for offset in offsets)}
        layers = {offset: self._read(self._body.hu, below + offset, cv2.INTER_LINEAR) for offset in needed}
        hu = np.stack([layers[offset] + share * (layers[offset + 1] - layers[offset]) for offset in offsets])
        np.copyto(hu, AIR_HU, where=self._outside)
        return hu

    def labels(self) -> Labels:
        labels: Labels = self._read(self._body.labels, np.round(self._z), cv2.INTER_NEAREST)
        labels[self._outside] = 0
        return labels

    def _read(self, volume: NDArray[T], z: Image, interpolation: int) -> NDArray[T]:
        """Lay the slices out as one tall image, so that a 2D remap can read from a different one at each pixel."""
        depth, rows, columns = volume.shape
        z = z.clip(0, depth - 1)
        first = int(z.min())
        last = int(z.max())
        tall = volume[first : last + 1].reshape(-1, columns)
        return cv2.remap(tall, self._x, self._y + (z - first) * rows, interpolation)  # type: ignore


def box_around(mask: NDArray[np.bool_]) -> Box | None:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return Box(x, y, x + width, y + height) if width else None


def noise(shape: tuple[int, ...], rng: Generator) -> Image:
    """Independent slices (n, rows, columns) of noise: fine with unit deviation, or coarser and weaker."""
    sheet = _noise_sheets()[rng.integers(len(_noise_sheets()))]
    count, rows, columns = shape
    if max(rows, columns) >= _NOISE_PX:
        sheet = np.tile(sheet, (rows // _NOISE_PX + 2, columns // _NOISE_PX + 2))
    corners = rng.integers(0, np.array(sheet.shape) - (rows, columns), (count, 2))
    return np.stack([sheet[y : y + rows, x : x + columns] for y, x in corners])


@cache
def _noise_sheets() -> list[Image]:
    white = np.random.default_rng(0).standard_normal((_NOISE_PX, _NOISE_PX), np.float32)
    grains = ((0.3, 0.3), (0.5, 0.5), (0.7, 0.7), (1.0, 1.0), (1.2, 0.45), (0.45, 0.9))
    sheets = [cv2.GaussianBlur(white, (0, 0), along_x, sigmaY=along_y) for along_x, along_y in grains]
    return [np.asarray(sheet / sheet.std() ** 0.6, np.float32) for sheet in sheets]


def streaks(x_mm: Image, y_mm: Image, rng: Generator) -> Image:
    """HU to add for two pedicle screws, with x and y measured from the point midway between the glands."""
    total = np.zeros_like(x_mm)
    for across_mm in (-16, 16):
        dx = x_mm - float(across_mm + rng.normal(0, 4))
        dy = y_mm - float(rng.normal(48, 8))
        rays = rng.laplace(size=int(rng.integers(40, 160))).astype(np.float32)
        angle = np.arctan2(dy, dx) % np.pi * (len(rays) / np.pi)
        fan = np.interp(angle, np.arange(len(rays) + 1), np.append(rays, rays[0])).astype(np.float32)
        total += fan * float(rng.uniform(20, 90)) / (1 + np.hypot(dx, dy) / 20) + 2500 * (np.hypot(dx, dy / 5) < 3)
    return total


def outside_field(x_mm: Image, y_mm: Image, centre_mm: tuple[float, float], diameter_mm: float) -> NDArray[np.bool_]:
    return (x_mm - float(centre_mm[0])) ** 2 + (y_mm - float(centre_mm[1])) ** 2 > (diameter_mm / 2) ** 2


def draw_spine_field(rng: Generator) -> tuple[tuple[float, float], float]:
    """The centre, from the point midway between the glands, and the diameter of a field set on the spine."""
    return (rng.normal(-3, 7), rng.uniform(15, 50)), rng.uniform(120, 250)
