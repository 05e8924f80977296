"""Do the networks find real lesions? A development check on nine public slices, each repeated as its own neighbours.

The four DeepLesion boxes are that data set's; every other position, size and window is a model-labelled estimate.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.geometry import Box, Plane
from mmga.inference.data.grid import GLAND_GRID, window
from mmga.inference.networks import Networks
from mmga.inference.segmentation.roi import LEVELS, Roi, largest_piece, roi_grid, segment
from mmga.inference.steps.detectors import CLASSES, Boxes, best_boxes
from mmga.training.simulation.imaging import box_around
from mmga.weights.manifest import Bundle

_CONFIDENT = 0.3
VERTEBRA_TO_GLANDS_MM = 25


class RealSlice(NamedTuple):
    name: str
    lesion_px: Box
    vertebra_px: tuple[int, int]
    pixel_mm: float
    level_hu: float = 1023.5
    width_hu: float = 4095


SLICES = [
    RealSlice("000002_01_01_162", Box(229, 256, 245, 274), (262, 305), 0.9),
    RealSlice("000002_02_01_050", Box(289, 248, 319, 274), (255, 305), 0.95),
    RealSlice("000002_02_01_052", Box(208, 255, 228, 279), (255, 305), 0.95),
    RealSlice("000009_02_01_065", Box(196, 293, 225, 319), (252, 335), 0.82),
    RealSlice("synpic9892", Box(320, 690, 412, 792), (490, 810), 0.35, 40, 420),
    RealSlice("synpic33929", Box(370, 260, 460, 352), (510, 350), 0.6, 50, 450),
    RealSlice("synpic30823", Box(440, 332, 482, 376), (510, 385), 0.6, 30, 400),
    RealSlice("synpic47538", Box(170, 350, 400, 650), (525, 590), 0.48, 50, 400),
    RealSlice("synpic49460", Box(630, 625, 690, 680), (545, 740), 0.42, 2, 646),
]


@dataclass(frozen=True)
class RealSlices:
    count: int
    boxed: int
    """The detectors' best box is centred on the lesion."""
    confident: int
    """Of those."""
    outlined: int
    """What the U-Net outlines around that box is centred on the lesion."""


def check_real_slices(data: Path, bundle: Bundle, device: str) -> RealSlices | None:
    """None unless ``lesion-slices/`` holds them, and the bundle's own detectors are of the default recipe."""
    paths = {real: data / "lesion-slices" / f"{real.name}.jpg" for real in SLICES}
    if bundle.manifest.recipe != "default" or not all(path.exists() for path in paths.values()):
        return None
    runtime = Runtime.choose(device)
    networks = Networks.load(bundle, runtime)
    hits = []
    for real, path in paths.items():
        confidence, best, outlined = _find(real, path, networks, runtime)
        boxed = _is_on(best, real.lesion_px)
        hits.append((boxed, boxed and confidence > _CONFIDENT, _is_on(outlined, real.lesion_px)))
    return RealSlices(len(hits), *np.sum(hits, axis=0).tolist())


def _find(real: RealSlice, path: Path, networks: Networks, runtime: Runtime) -> tuple[float, Box, Box | None]:
    """The detectors' best lesion box with its confidence, and the box of what the U-Net outlines around it."""
    grey = np.asarray(Image.open(path).convert("L"), np.float32)
    hu = np.asarray((grey / 255 - 0.5) * real.width_hu + real.level_hu, np.float32)
    plane = Plane((0, 0, 0), (real.pixel_mm, 0, 0), (0, real.pixel_mm, 0), *grey.shape)
    x, y, _ = plane.to_patient(real.vertebra_px)
    grid = GLAND_GRID.centred_on(x, y - VERTEBRA_TO_GLANDS_MM)
    confidence, box_px = best_boxes(window(grid.project(hu, plane)[None]), networks.detectors, runtime)
    box_mm = grid.to_mm(box_px.reshape(-1, 2)).reshape(box_px.shape)
    lesion_classes = [index for index, (_, kind) in enumerate(CLASSES) if kind == "lesion"]
    index = max(lesion_classes, key=lambda each: confidence[..., each].mean())
    best = Boxes(confidence[..., index], box_mm[:, :, index]).fused(slice(None))

    mean_confidence = float(confidence[..., index].mean())
    best_px = plane.box_to_pixels(best)
    near = roi_grid(max(best.width, best.height)).centred_on(*best.centre)
    z_mm = np.arange(float(LEVELS)) * near.step_mm
    repeated = np.stack([near.project(hu, plane)] * LEVELS)
    lesion = segment(Roi(CLASSES[index][0], near, z_mm, repeated), networks.unet, runtime).lesion[0]
    outlined = box_around(np.asarray(largest_piece(lesion > 0.5).any(axis=0)))
    if outlined is None:
        return mean_confidence, best_px, None
    outlined_mm = Box(*near.to_mm(np.reshape(outlined, (2, 2))).ravel())
    return mean_confidence, best_px, plane.box_to_pixels(outlined_mm)


def _is_on(box: Box | None, truth: Box) -> bool:
    return bool(box and truth.x0 <= box.centre[0] <= truth.x1 and truth.y0 <= box.centre[1] <= truth.y1)
