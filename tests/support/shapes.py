"""Scans of analytic shapes in fat, and an outliner that knows the truth, to test measuring without weights."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from mmga.inference.data.findings import Lesion, Side
from mmga.inference.data.geometry import Box, Plane
from mmga.inference.data.measurements import Contrast
from mmga.inference.data.study import ImageRef, Stack
from mmga.inference.data.volume import Volume
from mmga.inference.measuring.measure import measure_outline
from mmga.inference.measuring.outlines import LesionSeed, find_outline
from support.volumes import THREADS, MemorySlice

FAT_HU = -100


@dataclass(frozen=True)
class Ellipsoid:
    diameters_mm: tuple = (24, 18, 22)
    hu: float = 30
    centre_mm: tuple = (41.3, -7.6, 100.4)
    turn_deg: float = 0

    def depth_mm(self, points_mm):
        """Roughly, and exactly 0 on the surface."""
        x, y, z = np.moveaxis(points_mm - self.centre_mm, -1, 0)
        cos = np.cos(np.radians(self.turn_deg))
        sin = np.sin(np.radians(self.turn_deg))
        a, b, c = np.divide(self.diameters_mm, 2)
        return (1 - np.sqrt(((x * cos + y * sin) / a) ** 2 + ((y * cos - x * sin) / b) ** 2 + (z / c) ** 2)) * min(
            a, b, c
        )


@dataclass(frozen=True)
class Scanner:
    pixel_mm: tuple = (0.9, 0.9)
    slice_mm: float = 2.5
    tilt_deg: float = 0
    turn_deg: float = 0
    mirrored: bool = False
    noise_hu: float = 0
    seed: int = 0

    def stack(self, *shapes):
        """Around the first shape, and off its centre. Later shapes are painted over earlier ones."""
        reach_mm = max(shapes[0].diameters_mm) / 2 + 16
        rng = np.random.default_rng(self.seed)
        turn, tilt = np.radians([self.turn_deg, self.tilt_deg])
        axes = np.array([(np.cos(turn), np.sin(turn)), (-np.sin(turn), np.cos(turn))]) * [[1 - 2 * self.mirrored], [1]]
        axes = np.column_stack([axes[:, 0], axes[:, 1] * np.cos(tilt), axes[:, 1] * np.sin(tilt)])
        steps_mm = axes * np.array(self.pixel_mm)[:, None]
        counts = (2 * reach_mm / np.array(self.pixel_mm)).astype(int)
        corner_mm = np.add(shapes[0].centre_mm, (3, -4, 0)) - counts / 2 @ steps_mm
        slices = []
        for index, z_mm in enumerate(np.arange(-reach_mm, reach_mm, self.slice_mm)):
            plane = Plane(tuple(corner_mm + np.array([0, 0, z_mm])), *map(tuple, steps_mm), *counts[::-1].tolist())
            points_mm = points_of(plane) + np.array([-1, 0, 1])[:, None, None, None] * (0, 0, self.slice_mm / 3)
            hu = np.full(points_mm.shape[:-1], FAT_HU, float)
            for shape in shapes:
                hu += (shape.hu - hu) * (shape.depth_mm(points_mm) / 1.5 + 0.5).clip(0, 1)
            hu = hu.mean(axis=0) + rng.normal(0, self.noise_hu, hu.shape[1:])
            slices.append(MemorySlice(hu.astype(np.float32), plane, ImageRef(Path(), "1", "", str(index))))
        return Stack("1", tuple(slices), age_years=60)


def points_of(plane):
    return plane.to_patient(np.stack(np.meshgrid(np.arange(plane.columns), np.arange(plane.rows)), axis=-1) + 0.5)


def outliner(volume, *shapes, edge_mm=0.3):
    """In place of the U-Net: the probability that each voxel of a block is in one of the shapes."""

    def expect(block):
        rows, columns = np.indices(block.hu.shape[1:])
        xy_mm = block.grid.to_mm(np.stack([columns, rows], axis=-1) + 0.5)
        plane = volume.slices[0].plane
        points_mm = plane.to_patient(plane.to_pixels(xy_mm)) + (block.z_mm - volume.z_mm[0])[:, None, None, None] * (
            0,
            0,
            1,
        )
        depth_mm = np.max([shape.depth_mm(points_mm) for shape in shapes], axis=0)
        return expit(depth_mm / (edge_mm * block.grid.pixel_mm)).astype(np.float32)

    return expect


def sighted(stack, shape, *, box_mm=None):
    """The volume, and the lesion as the detectors would box it: roughly."""
    volume = Volume(stack, threads=THREADS)
    x, y, z = shape.centre_mm
    width_mm = box_mm or 1.1 * np.sqrt(shape.diameters_mm[0] * shape.diameters_mm[1])
    key = stack.slices[volume.nearest_readable(z + 1.5)]
    box_px = key.plane.box_to_pixels(Box.around(x + 1, y - 1, width=width_mm, height=width_mm))
    return volume, Lesion(key, box_px, (), (), shape.centre_mm, width_mm)


def measure(stack, *shapes, box_mm=None, edge_mm=0.3, contrast=Contrast.UNENHANCED, whole=True):
    """With the guideline on. The first shape is the one that was flagged."""
    volume, lesion = sighted(stack, shapes[0], box_mm=box_mm)
    outline = find_outline(volume, LesionSeed.of(lesion, Side.LEFT, volume), outliner(volume, *shapes, edge_mm=edge_mm))
    return measure_outline(replace(lesion, contrast=contrast), outline, stack, volume, whole=whole, guideline=True)
