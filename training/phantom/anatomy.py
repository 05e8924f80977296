"""The phantom's organs, in LPS mm from a point between the adrenal glands, with their unenhanced HU."""

from functools import partial

import numpy as np
from numpy.random import Generator

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Point
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.training.phantom.solids import FAR_MM, Canvas, Solid, column, ellipsoid, slab, tube

FAT_HU = -100
MUSCLE_HU = 46
BLOOD_HU = 42
FLUID_HU = 10
LUNG_HU = -820
GAS_HU = -960
MARROW_HU = 170
CORTEX_HU = 560
GLAND_HU = 30
VERTEBRA_PITCH_MM = 33
OUTWARDS = {Side.LEFT: 1, Side.RIGHT: -1}
GLAND_FORK_MM = {Side.LEFT: (35, -4, -4), Side.RIGHT: (-37, 3, 4)}
LIMBS = {Side.LEFT: ((245, 11), (100, 21), (38, 18)), Side.RIGHT: ((290, 10), (92, 23), (128, 20))}
"""The direction in degrees and the length in mm of each gland's body, medial limb and lateral limb."""

TRUNK = column(0, -22, (140, 100)).blended(column(-66, 28, (62, 52)) | column(66, 28, (62, 52)), mm=14)
CAVITY = TRUNK.carved(column(0, 84, (44, 46)), mm=20)
DOMES = ellipsoid((-52, -30, -22), (112, 124, 116)), ellipsoid((62, -22, -28), (104, 122, 106))


def paint_wall(canvas: Canvas, rng: Generator) -> None:
    """Skin, fat, muscle and the bases of the lungs."""
    skin = TRUNK.blended(column(0, 50, (90, 52)), mm=20).grown(rng.uniform(21, 28))
    canvas.paint(skin, 15)
    canvas.paint(skin.grown(-1.8), FAT_HU - 6)
    canvas.paint(TRUNK.grown(10) - column(0, 90, (62, 50)), MUSCLE_HU - 4)
    canvas.paint(TRUNK.grown(5.5) - TRUNK.grown(4.5) - column(0, 90, (75, 50)), -30)
    canvas.paint(CAVITY, FAT_HU)
    for sign, dome in zip((-1, 1), DOMES, strict=True):
        canvas.paint(column(sign * 53, 91, (22, 11), turn_deg=-sign * 14), MUSCLE_HU - 5)
        canvas.paint(column(sign * 21, 83, (18, 19)), MUSCLE_HU - 8)
        canvas.paint(tube((sign * 23, 38, -25, 2), (sign * 37, 28, -125, 17)), MUSCLE_HU)
        canvas.paint(tube((sign * 48, 68, -45, 4), (sign * 60, 60, -125, 11)), MUSCLE_HU)
        lung = ellipsoid((sign * 88, 14, 160), (70, 150, 148)) & CAVITY
        canvas.paint((lung - dome).grown(2), MUSCLE_HU - 10)
        canvas.paint(lung - dome, LUNG_HU)
    canvas.paint(ellipsoid((18, -62, 128), (58, 44, 46), turn_deg=-30), BLOOD_HU)


def paint_skeleton(canvas: Canvas, rng: Generator) -> None:
    """Vertebrae from about T9 to L3, with their discs and ribs."""
    canvas.paint(column(0, 31, (19, 14.5)), 80)
    shift_mm = rng.uniform(-12, 12)
    for level in range(-4, 5):
        z = level * VERTEBRA_PITCH_MM + shift_mm
        body = column(0, 31, (20.5 - 0.7 * level, 16)) & slab(z - 13, z + 13)
        arch = column(0, 54, (16, 16)) & slab(z - 9, z + 11)
        spinous = ellipsoid((0, 80, z - 8), (3.6, 17, 12))
        parts = [body, arch.blended(spinous, mm=5)]
        for sign in (-1, 1):
            parts.append(tube((sign * 13, 57, z + 4, 5), (sign * (32 - 1.5 * level), 64, z + 4, 3)))
            parts.append(ellipsoid((sign * 14, 66, z - 16), (6, 6, 10)))
        for part in parts:
            canvas.paint(part, CORTEX_HU, Organ.BONE)
            canvas.paint(part.grown(-2.2), MARROW_HU, Organ.BONE)
        if level >= 0:
            _paint_ribs(canvas, z + 6, reach_rad=min(1.3 + 0.4 * level, 2.4))
    canvas.paint(column(0, 54, (10, 9)), 18)


def _paint_ribs(canvas: Canvas, z_mm: float, *, reach_rad: float) -> None:
    """A pair of ribs that follow the wall downwards and forwards."""

    def distance_mm(x: Image, y: Image, z: Image) -> Image:
        around_rad = np.arctan2(np.abs(x), y + 22)
        past_ends_mm = np.maximum(around_rad - reach_rad, 0) * 130 + np.maximum(26 - np.abs(x), 0)
        across_mm = CAVITY.distance_mm(x, y, z) - 5
        above_mm = z - z_mm + 52 * (around_rad - 0.3)
        distance: Image = np.sqrt(across_mm**2 + (0.7 * above_mm) ** 2 + past_ends_mm**2) - 3.8
        return distance

    low_mm = np.array([-155, -115, z_mm - 52 * reach_rad])
    high_mm = np.array([155, 95, z_mm + 12])
    canvas.paint(Solid(distance_mm, low_mm, high_mm), 400, Organ.BONE)


def paint_viscera(canvas: Canvas, rng: Generator) -> None:
    """The solid organs, then the gut and the vessels."""
    near = partial(_near, rng)
    inside = CAVITY.grown(-2.5)
    right_bed = ellipsoid(near(-42, 34, -52), (62, 50, 100), turn_deg=-30).blended(column(0, 14, (36, 46)), mm=12)
    lobes = ellipsoid(near(-98, -12, 22), (68, 108, 112)).blended(ellipsoid((-12, -72, 48), (82, 44, 52)), mm=30)
    liver = (lobes & inside & DOMES[0].grown(-2)).carved(right_bed, mm=14)
    canvas.paint(liver, rng.uniform(52, 62), Organ.LIVER)
    for end in ((-112, 14, 26), (-104, -52, 38), (-22, -72, 44)):
        canvas.paint(tube((-48, -42, 14, 5), (*near(*end), 1.5)), 36, Organ.LIVER)
    canvas.paint(ellipsoid(near(-62, -70, -22), (14, 24, 20), turn_deg=-25), FLUID_HU, Organ.GALLBLADDER)
    spleen = ellipsoid(near(104, 34, 16), (56, 30, 54), turn_deg=-52) & inside & DOMES[1].grown(-2)
    canvas.paint(spleen.carved(ellipsoid((70, 10, 0), (30, 26, 60)), mm=12), rng.uniform(44, 50), Organ.SPLEEN)
    for sign, organ, z in ((-1, Organ.RIGHT_KIDNEY, -66), (1, Organ.LEFT_KIDNEY, -54)):
        centre = np.array(near(sign * 72, 32, z))
        sinus = ellipsoid(centre + np.array([-sign * 10, -9, 0]), (21, 7, 25), turn_deg=sign * 42)
        kidney = ellipsoid(centre, (29, 24, 54), turn_deg=sign * 42)
        canvas.paint(kidney.grown(3), FAT_HU)
        canvas.paint(kidney.carved(sinus, mm=5), 33, organ)
        canvas.paint(tube((*centre, 3), (sign * 42, -8, z + 6, 3.5), (-8, -22, z + 10, 4)), BLOOD_HU - 4)
    pancreas = tube((-20, -44, -52, 14), (4, -48, -26, 9), (42, -38, -14, 11), (*near(82, -8, -2), 8))
    canvas.paint(pancreas, 38, Organ.PANCREAS)
    _paint_bowel(canvas, rng)
    _paint_midline(canvas)


def _near(rng: Generator, x: float, y: float, z: float) -> Point:
    return x + rng.uniform(-3, 3), y + rng.uniform(-3, 3), z + rng.uniform(-7, 7)


def _paint_bowel(canvas: Canvas, rng: Generator) -> None:
    """The stomach, the mesentery's vessels, the colon and loops of small bowel."""
    near = partial(_near, rng)
    stomach = ellipsoid(near(66, -34, 42), (34, 32, 32)).blended(tube((68, -62, 22, 25), (12, -88, -22, 16)), mm=16)
    for x, y, z in rng.uniform((-30, -85, -100), (85, -45, -25), (22, 3)):
        canvas.paint(tube((x, y, z + 25, 1.8), (*near(x * 1.15, y - 5, z - 25), 1)), BLOOD_HU)
    _paint_gut(canvas, stomach, Organ.STOMACH, gas_before_y_mm=-72)
    _paint_gut(canvas, tube((112, -50, 8, 14), (118, -4, -60, 12), (108, 8, -130, 12)), gas_before_y_mm=-30)
    _paint_gut(canvas, tube((-92, -34, -130, 17), (-52, -86, -72, 15), (40, -94, -62, 14)), gas_before_y_mm=-88)
    for x, y, z in ((52, -56, -58), (80, -58, -36), (74, -30, -92), (28, -58, -92), (-24, -66, -104), (78, -66, -84)):
        _paint_gut(canvas, tube((*near(x - 4, y, z - 12), 10), (*near(x + 4, y, z + 10), 10)))


def _paint_midline(canvas: Canvas) -> None:
    """The crura of the diaphragm, the great vessels, the coeliac trunk and the oesophagus."""
    for sign in (-1, 1):
        canvas.paint(ellipsoid((sign * 18 + 2, 17, 8), (19, 2.6, 62), turn_deg=sign * 66), MUSCLE_HU)
    canvas.paint(tube((2, -1, -130, 9), (7, 0, 0, 11), (17, 8, 130, 12)), BLOOD_HU, Organ.AORTA)
    canvas.paint(column(-29, -19, (14, 10), turn_deg=-20), BLOOD_HU - 3, Organ.VENA_CAVA)
    canvas.paint(tube((7, -6, -6, 3.5), (5, -28, -12, 3), (-22, -40, 2, 2)), BLOOD_HU)
    canvas.paint(tube((2, -20, 130, 7), (8, -24, 62, 7), (34, -32, 48, 8)), 34, Organ.OESOPHAGUS)


def _paint_gut(canvas: Canvas, gut: Solid, organ: Organ = Organ.OTHER, *, gas_before_y_mm: float = -FAR_MM) -> None:
    canvas.paint(gut.grown(2), FAT_HU)
    canvas.paint(gut, 34, organ)
    canvas.paint(gut.grown(-3.5), FLUID_HU + 6, organ)
    canvas.paint(gut.grown(-3.5) & column(0, gas_before_y_mm - 200, (2000, 200)), GAS_HU, organ)


def paint_gland(canvas: Canvas, rng: Generator, side: Side, *, nodule_mm: float | None) -> None:
    """Three thin leaves that meet in a Y, and a nodule that pushes its neighbours away."""
    fork = np.array(GLAND_FORK_MM[side]) + rng.uniform((-1.5, -2, -5), (1.5, 2, 5))
    leaves = []
    for direction_deg, length_mm in LIMBS[side]:
        turn_deg = direction_deg + rng.uniform(-7, 7)
        along = np.array([np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg)), 0])
        radii_mm = length_mm * 0.62, rng.uniform(2.1, 2.6), rng.uniform(19, 22)
        leaves.append(ellipsoid(fork + along * length_mm * 0.38, radii_mm, turn_deg=turn_deg))
    gland = leaves[0].blended(leaves[1], mm=2).blended(leaves[2], mm=2)
    nodule_hu = rng.uniform(8, 24)
    turn_deg = rng.uniform(0, 180)
    canvas.paint(gland.grown(1.5), FAT_HU)
    if nodule_mm is None:
        canvas.paint(gland, GLAND_HU, GLAND[side])
        return
    radius_mm = nodule_mm / 2
    centre = fork + np.array([OUTWARDS[side] * max(radius_mm - 8, 4), radius_mm * 0.25, 0])
    nodule = ellipsoid(centre, (radius_mm, radius_mm * 0.88, radius_mm), turn_deg=turn_deg)
    canvas.paint(nodule.grown(2), FAT_HU)
    canvas.paint(gland, GLAND_HU, GLAND[side])
    canvas.paint(nodule, nodule_hu, LESION[side])
