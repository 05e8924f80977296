"""Scan a body with a protocol, as a stack whose slices are imaged only when the pipeline asks for them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.geometry import AIR_HU, Image, Plane
from mmga.inference.data.study import ImageRef, Stack
from mmga.training.data.body import Body, Labels
from mmga.training.data.subject import GroundTruth
from mmga.training.simulation import imaging

_MATRIX = 256


@dataclass(frozen=True)
class Protocol:
    """Positions are measured from the point midway between the glands."""

    field_centre_mm: tuple[float, float] = (0, 0)
    field_mm: float = 340
    slice_mm: float = 2.5
    tilt_degrees: float = 0
    noise_hu: float = 0
    """Added to each slice, on top of the source's own."""
    bone_kernel: bool = False
    metal: bool = False

    @classmethod
    def draw(cls, rng: Generator, *, spine: bool) -> Self:
        if not spine:
            centre_mm = (rng.normal(0, 10), rng.normal(-15, 15))
            return cls(centre_mm, rng.uniform(300, 380), rng.choice([2.5, 3, 5]), noise_hu=rng.uniform(0, 12))
        slice_mm = rng.choice([0.6, 1, 1.25, 2, 2, 2.5, 3, 3, 5])
        bone_kernel = bool(rng.random() < 0.5)
        return cls(
            *imaging.draw_spine_field(rng),
            slice_mm=slice_mm,
            tilt_degrees=rng.uniform(-20, 20) if rng.random() < 0.3 else 0,
            noise_hu=(rng.uniform(40, 90) if bone_kernel else rng.uniform(10, 35)) / slice_mm**0.5,
            bone_kernel=bone_kernel,
            metal=bool(rng.random() < 0.1),
        )

    @property
    def slope(self) -> float:
        return float(np.tan(np.radians(self.tilt_degrees)))


@dataclass(frozen=True, eq=False)
class Scan:
    body: Body
    protocol: Protocol
    midpoint_mm: NDArray[np.float64]
    z_mm: NDArray[np.float64]
    """Each slice's height in the middle of the field."""
    seed: int = 0
    reading: GroundTruth = field(default_factory=GroundTruth)

    @property
    def stack(self) -> Stack:
        slices = tuple(ScannedSlice(self, index) for index in range(len(self.z_mm)))
        return Stack("simulated", slices, age_years=self.reading.age_years, sex=self.reading.sex)

    @property
    def centre_mm(self) -> NDArray[np.float64]:
        return self.midpoint_mm[:2] + self.protocol.field_centre_mm

    def heights(self, points_mm: NDArray[np.float64]) -> NDArray[np.float64]:
        """The heights of the slices that would pass through these points."""
        return np.asarray(points_mm[:, 2] - (points_mm[:, 1] - self.centre_mm[1]) * self.protocol.slope)

    def shows(self, points_mm: NDArray[np.float64]) -> NDArray[np.bool_]:
        heights = self.heights(points_mm)
        half_mm = self.protocol.slice_mm / 2
        in_field = np.linalg.norm(points_mm[:, :2] - self.centre_mm, axis=1) <= self.protocol.field_mm / 2
        return np.asarray(in_field & (heights >= self.z_mm[0] - half_mm) & (heights <= self.z_mm[-1] + half_mm))


@dataclass(frozen=True)
class ScannedSlice:
    scan: Scan
    index: int

    @property
    def image(self) -> ImageRef:
        return ImageRef(Path(), "simulated", "", str(self.index))

    @property
    def plane(self) -> Plane:
        protocol = self.scan.protocol
        (x, y) = self.scan.centre_mm.tolist()
        step = float(protocol.field_mm / _MATRIX)
        half = step * (_MATRIX - 1) / 2
        origin = (x - half, y - half, float(self.scan.z_mm[self.index]) - half * protocol.slope)
        return Plane(origin, (step, 0, 0), (0, step, step * protocol.slope), _MATRIX, _MATRIX)

    def hu(self) -> Image:
        protocol = self.scan.protocol
        rng = np.random.default_rng([self.scan.seed, self.index])
        cut, x_mm, y_mm = self._cut()
        hu: Image = cut.hu(thick=protocol.slice_mm > 4)[0]
        if protocol.bone_kernel:
            hu += hu - cv2.GaussianBlur(hu, (0, 0), 1.0 * _MATRIX / protocol.field_mm)
        hu += imaging.noise((1, *hu.shape), rng)[0] * float(protocol.noise_hu)
        if protocol.metal:  # screws in every vertebra, with the same streaks on each slice that they cross
            vertebra, within_mm = divmod(self.scan.z_mm[self.index], 32)
            if within_mm < 8:
                hu += imaging.streaks(x_mm, y_mm, np.random.default_rng([self.scan.seed, abs(int(vertebra))]))
        hu[imaging.outside_field(x_mm, y_mm, protocol.field_centre_mm, protocol.field_mm)] = AIR_HU
        return hu

    def labels(self) -> Labels:
        cut, x_mm, y_mm = self._cut()
        protocol = self.scan.protocol
        return cut.labels() * ~imaging.outside_field(x_mm, y_mm, protocol.field_centre_mm, protocol.field_mm)

    def _cut(self) -> tuple[imaging.Cut, Image, Image]:
        """The slice's surface, and its pixels' x and y from the point midway between the glands."""
        diagonal = self.plane.to_patient(np.arange(_MATRIX)[:, None] + (0.5, 0.5)).astype(np.float32)
        x, y = np.meshgrid(diagonal[:, 0], diagonal[:, 1])
        z = np.broadcast_to(diagonal[:, 2:], x.shape)
        return (
            imaging.Cut(self.scan.body, x, y, z),
            x - float(self.scan.midpoint_mm[0]),
            y - float(self.scan.midpoint_mm[1]),
        )
