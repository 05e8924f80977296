"""A generated, unenhanced CT of the upper abdomen, for the demo and the tests. Imports no torch."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Point
from mmga.training.data.body import Body
from mmga.training.phantom import anatomy
from mmga.training.phantom.solids import Canvas

FIELD_MM = (384.0, 384.0, 200.0)
AIR_HU = -1000
NOISE_HU = 9


def make_phantom(
    *, seed: int = 0, nodules: Mapping[Side, float] = MappingProxyType({}), spacing_mm: Point = (1.5, 1.5, 2.5)
) -> Body:
    """A body whose size, position, shape and noise follow ``seed``, with nodules of about these diameters in mm.

    The field is centred on the origin of patient space. One seed gives one body, whatever its nodules and spacing.

    >>> make_phantom(nodules={Side.LEFT: 25}).hu.shape
    (80, 256, 256)
    """
    rng = np.random.default_rng(seed)
    counts = [round(field / step) for field, step in zip(FIELD_MM, spacing_mm, strict=True)]
    x_mm, y_mm, z_mm = ((np.arange(n) - (n - 1) / 2) * step for n, step in zip(counts, spacing_mm, strict=True))
    scale = rng.uniform((0.92, 0.92, 0.94), (1.04, 1.08, 1.06))
    shift_mm = rng.uniform((-6, 6, -10), (6, 26, 10))
    x, y = np.meshgrid((x_mm - shift_mm[0]) / scale[0], (y_mm - shift_mm[1]) / scale[1])
    canvas = Canvas(
        hu=np.full(counts[::-1], AIR_HU, np.float32),
        labels=np.zeros(counts[::-1], np.uint8),
        x_mm=(x + _ripple_mm(x, y, rng)).astype(np.float32),
        y_mm=(y + _ripple_mm(x, y, rng)).astype(np.float32),
        z_mm=((z_mm - shift_mm[2]) / scale[2]).astype(np.float32),
        edge_mm=max(1.8, 1.3 * spacing_mm[0]),
    )
    anatomy.paint_wall(canvas, rng)
    anatomy.paint_viscera(canvas, rng)
    for side in Side:
        anatomy.paint_gland(canvas, rng, side, nodule_mm=nodules.get(side))
    anatomy.paint_skeleton(canvas, rng)
    for image in canvas.hu:
        image += NOISE_HU * rng.standard_normal(image.shape, np.float32)
    hu = canvas.hu.round(out=canvas.hu).clip(-1024, None, out=canvas.hu)
    return Body(hu, canvas.labels, spacing_mm, (float(x_mm[0]), float(y_mm[0]), float(z_mm[0])))


def _ripple_mm(x_mm: NDArray[np.float64], y_mm: NDArray[np.float64], rng: Generator) -> NDArray[np.float64]:
    """A smooth displacement, so that no outline is a perfect ellipse."""
    ripple = np.zeros_like(x_mm)
    for wavelength_mm in (260, 170, 110, 70, 45, 28):
        turn, phase = rng.uniform(0, 2 * np.pi, 2)
        along_mm = x_mm * np.cos(turn) + y_mm * np.sin(turn)
        ripple += wavelength_mm / 130 * np.sin(2 * np.pi * along_mm / wavelength_mm + phase)
    return ripple
