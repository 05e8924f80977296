"""Step 2: five YOLOv3 box the abnormal left and right glands on each slice of interest."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mmga.inference.backend.box_decoding import decode_best_boxes
from mmga.inference.backend.runtime import Runtime
from mmga.inference.backend.ultralytics_import import DetectionModel
from mmga.inference.data.findings import Side
from mmga.inference.data.volume import Volume
from mmga.inference.paper.images import run_on_slices
from mmga.inference.paper.slices_of_interest import SliceSelection
from mmga.inference.steps.detectors import Boxes, SideDetections

STRIDES = (8, 16, 32)
FOUND = 0.25
"""The confidence from which a box counts as found. The paper gives none; this is ultralytics' default."""


def build_yolov3() -> nn.Module:
    """Give an untrained Darknet-53 with ultralytics' anchor-free head, and a class for each side."""
    return cast(nn.Module, DetectionModel("yolov3.yaml", nc=len(Side), verbose=False))


def detect_boxes(
    volume: Volume, selection: SliceSelection, detectors: Sequence[nn.Module], runtime: Runtime
) -> NDArray[np.float64]:
    """Give :func:`best_boxes` of each kept slice. The array is empty if no slice was kept."""
    if not len(selection.kept_mm):
        return np.empty((0, len(detectors), len(Side), 5))
    return run_on_slices(partial(best_boxes, detectors), volume, selection.grid, selection.kept_mm, runtime)


def best_boxes(detectors: Sequence[nn.Module], images: Tensor) -> Tensor:
    """Give (images, detectors, sides, 5): the confidence and the corners, in pixels, of each side's best box."""
    results = []
    for detector in detectors:
        boxes = decode_best_boxes(detector(images), STRIDES)
        corners_px = boxes.corners_px.clamp(0, images.shape[-1])
        results.append(torch.cat([boxes.confidence[..., None], corners_px], dim=2))
    return torch.stack(results, dim=1)


def split_by_side(boxes: NDArray[np.float64], selection: SliceSelection) -> dict[Side, SideDetections]:
    """Give the result of :func:`detect_boxes` for each side, in mm. It is empty if no slice was kept."""
    if not len(boxes):
        return {}
    corners_px = boxes[..., 1:]
    box_mm = selection.grid.to_mm(corners_px.reshape(-1, 2)).reshape(corners_px.shape)
    detections = {}
    for index, side in enumerate(Side):
        lesion = Boxes(boxes[:, :, index, 0], box_mm[:, :, index])
        detections[side] = SideDetections(
            side=side,
            grid=selection.grid,
            z_mm=selection.kept_mm,
            hu=np.empty((len(boxes), 0, 0), np.float32),  # At 512 px, the slices would fill the memory.
            level_probability=selection.probability[selection.kept],
            gland=Boxes(lesion.confidence * 0, lesion.box_mm),  # These detectors box no normal gland.
            lesion=lesion,
        )
    return detections
