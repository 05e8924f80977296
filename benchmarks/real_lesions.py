"""Do the detectors find real lesions? A development check on the nine slices of ../shared/ct/lesion-slices.

    python benchmarks/real_lesions.py [BUNDLE]

Each slice stands in for its own neighbours, and only the detectors run. The four DeepLesion boxes are that data
set's; every other position, size and window is a model-labelled estimate.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from mmga.inference.detectors import CLASSES, Boxes, best_boxes
from mmga.inference.geometry import Box, Plane
from mmga.inference.grid import GLAND_GRID, window
from mmga.inference.networks import Networks
from mmga.inference.runtime import Runtime
from mmga.weights.manifest import Bundle

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "ct" / "lesion-slices"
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


def best_lesion_box(real: RealSlice, detectors: Sequence[torch.nn.Module], runtime: Runtime) -> tuple[float, Box]:
    grey = np.asarray(Image.open(FOLDER / f"{real.name}.jpg").convert("L"), np.float32)
    plane = Plane((0, 0, 0), (real.pixel_mm, 0, 0), (0, real.pixel_mm, 0), *grey.shape)
    x, y, _ = plane.to_patient(real.vertebra_px)
    grid = GLAND_GRID.centred_on(x, y - VERTEBRA_TO_GLANDS_MM)
    hu = grid.project((grey / 255 - 0.5) * real.width_hu + real.level_hu, plane)
    confidence, box_px = best_boxes(window(hu[None]), detectors, runtime)
    box_mm = grid.to_mm(box_px.reshape(-1, 2)).reshape(box_px.shape)
    lesions = [Boxes(confidence[..., i], box_mm[:, :, i]) for i, (_, kind) in enumerate(CLASSES) if kind == "lesion"]
    best = max(lesions, key=lambda boxes: boxes.confidence.mean())
    return float(best.confidence.mean()), plane.box_to_pixels(best.fused(slice(None)))


def check(detectors: Sequence[torch.nn.Module], runtime: Runtime) -> None:
    hits = 0
    for real in SLICES:
        confidence, box = best_lesion_box(real, detectors, runtime)
        (x, y), truth = box.centre, real.lesion_px
        hit = truth.x0 <= x <= truth.x1 and truth.y0 <= y <= truth.y1
        hits += hit
        print(f"{real.name:18} confidence {confidence:.2f}  {'on the lesion' if hit else 'elsewhere'}")
    print(f"The best box is centred on the lesion in {hits} of {len(SLICES)}.")


if __name__ == "__main__":
    chosen = Runtime.choose()
    check(Networks.load(Bundle.open(Path(sys.argv[1]) if sys.argv[1:] else None), chosen).detectors, chosen)
