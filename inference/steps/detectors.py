"""Step 2: five YOLO detectors box the normal gland and the lesion on each side of each slice of interest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from mmga.inference.backend.box_decoding import decode_best_boxes
from mmga.inference.backend.runtime import Runtime
from mmga.inference.backend.ultralytics_import import Conv, DetectionModel
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Box, Image, Mask, overlap
from mmga.inference.data.grid import GLAND_GRID, Grid, window
from mmga.inference.data.volume import Heights, Volume
from mmga.inference.steps.slices_of_interest import SlicesOfInterest

DETECTORS = 5
CLASSES = [(side, kind) for side in Side for kind in ("gland", "lesion")]
FINE_LAYER = 2
NECK_LAYER = 15
"""The layers whose features, at strides 4 and 8, also learn organ masks in training."""
BOX_MARGIN_PX = 4
"""The networks draw their boxes this much too wide all round. Otherwise a small nodule would hold one cell of the
head where a mass holds ten, and count for a tenth as much in training."""
_BATCH = 8
_MOST_FUSED = 400
"""The boxes of 200 mm. Each is compared with each, so of more, the least confident are left out."""
_LESION_TRACE = 0.03
_UNSURE_GLAND = (0.1, 0.6)
_View = tuple[float, float, tuple[float, float]]
_VIEWS = ((0, 1.0, (0, 0)), (7, 1.1, (-2, 2)), (-7, 1.1, (2, -3)), (4, 1.0, (4, 4)), (-4, 1.0, (-4, -1)))
"""Each detector's turn in degrees, zoom, and shift in pixels. They share a trunk, so on one view they err alike."""


def build_detector() -> nn.Module:
    """A small YOLO with one head at stride 8, whose boxes can still span the whole grid.

    Plain 3 x 3 convolutions with ReLU train half as fast again on a CPU as YOLOv8n's split blocks.
    """

    def conv(width: int, kernel: int = 3, stride: int = 1) -> list[object]:
        return [-1, 1, "Conv", [width, kernel, stride]]

    def stage(width: int) -> list[list[object]]:
        return [conv(width, stride=2), [-1, 1, "Bottleneck", [width, True, 1, (3, 3), 1.0]]]

    def merge(layer: int) -> list[list[object]]:
        return [[-1, 1, "nn.Upsample", [None, 2, "nearest"]], [[-1, layer], 1, "Concat", [1]]]

    definition = {
        "nc": len(CLASSES),
        "activation": "nn.ReLU(True)",
        "backbone": [conv(16, stride=2), *stage(32), *stage(64), *stage(96), *stage(128)],
        "head": [*merge(6), conv(96), *merge(4), conv(64, kernel=1), conv(64), [[-1], 1, "Detect", ["nc"]]],
    }
    detector = DetectionModel(definition, ch=len(GLAND_GRID.channels) + 2, verbose=False)
    # The stock head would cost a quarter of the whole network's time.
    head = detector.model[-1]
    head.cv2[0] = nn.Sequential(Conv(64, 64, 1), head.cv2[0][-1])
    head.cv3[0] = nn.Sequential(Conv(64, 64, 3), head.cv3[0][-1])
    return cast(nn.Module, detector)


def with_positions(images: Tensor) -> Tensor:
    """Add each pixel's x and y from the middle as two channels: where a mass lies says much about whose it is."""
    count, _, rows, columns = images.shape
    x = (torch.arange(columns).to(images) + 0.5 - columns / 2) / 32
    y = (torch.arange(rows).to(images) + 0.5 - rows / 2) / 32
    positions = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).expand(count, -1, -1, -1)
    return torch.cat([images.permute(0, 2, 3, 1), positions], dim=3).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Boxes:
    """The best box of one class, from each detector at each level."""

    confidence: NDArray[np.float64]
    """(levels, detectors)"""
    box_mm: NDArray[np.float64]
    """(levels, detectors, 4): x0, y0, x1, y1 in the patient."""

    def fused(self, levels: slice) -> Box:
        """The mean, by confidence, of the boxes on these levels that agree with the best supported one."""
        kept = np.sort(np.argsort(-self.confidence[levels].ravel(), kind="stable")[:_MOST_FUSED])
        boxes = self.box_mm[levels].reshape(-1, 4)[kept]
        weights = self.confidence[levels].ravel()[kept] + 1e-9
        agree = (overlap(boxes[:, None], boxes) > 0.3) | np.eye(len(boxes), dtype=np.bool_)
        best = (agree @ weights + weights).argmax()
        return Box(*np.average(boxes, axis=0, weights=weights * agree[best]).tolist())


@dataclass(frozen=True)
class SideDetections:
    """All that steps 1 and 2 saw of one side."""

    side: Side
    grid: Grid
    z_mm: Heights
    hu: Image
    """(levels, rows, columns), on the grid."""
    level_probability: NDArray[np.float64]
    gland: Boxes
    lesion: Boxes

    @property
    def either(self) -> Boxes:
        """The gland in any state: a detector boxes it as a lesion where it is one, and as a gland elsewhere."""
        gland = self.gland
        lesion = self.lesion
        box_mm = np.where((lesion.confidence > gland.confidence)[..., None], lesion.box_mm, gland.box_mm)
        return Boxes(np.minimum(gland.confidence + lesion.confidence, 1), box_mm)

    @property
    def normal(self) -> Boxes:
        """The gland, if it has no lesion. A detector that cannot decide what to call one box splits its confidence.

        So the lesion's share counts too, but for no more than the gland's own: a mass alone is no gland.
        """
        gland = self.gland
        lesion = self.lesion
        split = np.minimum(gland.confidence, lesion.confidence) * (overlap(gland.box_mm, lesion.box_mm) > 0.3)
        return Boxes(np.minimum(gland.confidence + split, 1), gland.box_mm)


def detect(
    volume: Volume, slices: SlicesOfInterest, detectors: Sequence[nn.Module], runtime: Runtime
) -> dict[Side, SideDetections]:
    """Run every detector on the levels that either side needs. A side that the scan does not reach is left out."""
    if not slices.range_mm:
        return {}
    grid = GLAND_GRID.centred_on(*slices.midpoint_mm)
    wanted = {side: volume.levels(grid.step_mm, *range_mm) for side, range_mm in slices.range_mm.items()}
    z_mm = np.unique(np.concatenate(list(wanted.values())))
    hu = volume.slabs(grid, z_mm)
    confidence, box_px = best_boxes(window(hu), detectors, runtime)
    box_mm = grid.to_mm(box_px.reshape(-1, 2)).reshape(box_px.shape)

    def of_side(side: Side) -> SideDetections:
        own = np.isin(z_mm, wanted[side])
        gland_class = CLASSES.index((side, "gland"))
        lesion_class = CLASSES.index((side, "lesion"))
        gland = Boxes(confidence[own, :, gland_class], box_mm[own, :, gland_class])
        lesion = Boxes(confidence[own, :, lesion_class], box_mm[own, :, lesion_class])
        return SideDetections(side, grid, z_mm[own], hu[own], slices.probability_at(side, z_mm[own]), gland, lesion)

    return {side: of_side(side) for side in wanted}


def best_boxes(
    levels: Image, detectors: Sequence[nn.Module], runtime: Runtime
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For windowed levels on the grid: confidences (levels, detectors, classes), and their boxes in its pixels.

    The first detector sees every level. Where it leaves no question, its answer stands for the others too.
    """
    first = _run(levels, np.arange(len(levels)), detectors[:1], _VIEWS[:1], runtime)
    best = first.repeat(len(detectors), axis=1)
    in_question = np.flatnonzero(levels_in_question(first[:, 0, :, 0]))
    if len(in_question):
        best[in_question, 1:] = _run(levels, in_question, detectors[1:], _VIEWS[1:], runtime)
    return best[..., 0], best[..., 1:]


def levels_in_question(confidence: NDArray[np.float64]) -> Mask:
    """From one detector's (levels, classes): those at or beside a trace of a lesion, or at an unsure gland."""
    is_lesion = np.array([kind == "lesion" for _, kind in CLASSES])
    near_lesion = ndimage.binary_dilation((confidence[:, is_lesion] >= _LESION_TRACE).any(axis=1))
    gland = confidence[:, ~is_lesion]
    return np.asarray(near_lesion | ((gland >= _UNSURE_GLAND[0]) & (gland < _UNSURE_GLAND[1])).any(axis=1))


def _run(
    levels: Image, wanted: NDArray[np.intp], detectors: Sequence[nn.Module], views: Sequence[_View], runtime: Runtime
) -> NDArray[np.float64]:
    """(wanted levels, detectors, classes, 5): the confidence, and the corners on the grid."""
    rows, columns = levels.shape[1:]
    turns = [cv2.getRotationMatrix2D((columns / 2, rows / 2), turn, zoom) for turn, zoom, _ in views]
    matrices = np.array(turns, np.float64)
    matrices[..., 2] += [shift for _, _, shift in views]
    batches = np.split(GLAND_GRID.neighbours(len(levels))[wanted], range(_BATCH, len(wanted), _BATCH))

    def run_batch(detector: nn.Module, matrix: NDArray[np.float64], batch: NDArray[np.intp]) -> NDArray[np.float64]:
        needed = np.unique(batch)
        moved = [cv2.warpAffine(levels[i], matrix, (columns, rows), borderMode=cv2.BORDER_REPLICATE) for i in needed]
        view = torch.from_numpy(np.stack(moved)).to(runtime.device, runtime.dtype)
        images = with_positions(view[torch.from_numpy(needed.searchsorted(batch))])
        best = _best(detector, images).cpu().double().numpy()
        best[..., 1:] = _back_on_grid(best[..., 1:], matrix)
        return best

    pending = [
        [runtime.threads.submit(run_batch, detector, matrix, batch) for batch in batches]
        for detector, matrix in zip(detectors, matrices, strict=True)
    ]
    return np.stack([np.concatenate([part.result() for part in parts]) for parts in pending], axis=1)


def _back_on_grid(boxes: NDArray[np.float64], matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Boxes on a view, put back on the grid. They keep their shape, since the turns are small."""
    back = np.linalg.inv(matrix[:, :2])
    centre = ((boxes[..., :2] + boxes[..., 2:]) / 2 - 0.5 - matrix[:, 2]) @ back.T + 0.5
    half = (boxes[..., 2:] - boxes[..., :2]) / 2 * np.hypot(*back[0])
    return np.concatenate([centre - half, centre + half], axis=-1)


@torch.inference_mode()
def _best(detector: nn.Module, images: Tensor) -> Tensor:
    """(images, classes, 5): the confidence and the corners, in pixels, of each class's best box."""
    output = detector(images)
    rows, columns = output["feats"][0].shape[-2:]
    # The patient's left is the grid's right half. No class may take a box from the other side.
    cell_x = torch.arange(rows * columns, device=images.device) % columns + 0.5
    on_patients_left = cell_x > columns / 2
    own_half = torch.stack([on_patients_left == (side is Side.LEFT) for side, _ in CLASSES])
    boxes = decode_best_boxes(output, [images.shape[-1] / columns], allowed=own_half)
    boxes = boxes._replace(half_size_px=(boxes.half_size_px - BOX_MARGIN_PX).clamp(min=1))
    return torch.cat([boxes.confidence[..., None], boxes.corners_px], dim=2)
