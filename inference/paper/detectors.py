"""Step 2: five YOLOv3 box the abnormal left and right glands on each slice of interest."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from mmga.inference.backend.ultralytics_import import DetectionModel, make_anchors
from mmga.inference.data.findings import Side

STRIDES = (8, 16, 32)
FOUND = 0.25
"""The confidence from which a box counts as found. The paper gives none; this is ultralytics' default."""


def build_yolov3() -> nn.Module:
    """Darknet-53 with ultralytics' anchor-free head, and a class for each side."""
    return cast(nn.Module, DetectionModel("yolov3.yaml", nc=len(Side), verbose=False))


def best_boxes(detectors: Sequence[nn.Module], images: Tensor) -> Tensor:
    """(images, detectors, sides, 5): the confidence and the corners, in pixels, of each side's best box."""
    return torch.stack([_decode(detector(images), images.shape[-1]) for detector in detectors], dim=1)


def _decode(raw: dict[str, Tensor], image_px: int) -> Tensor:
    """In float32: the head's own decoding would round positions to bfloat16."""
    centres, strides = make_anchors([level[:1, :1].float() for level in raw["feats"]], STRIDES)
    logit, cell = raw["scores"].float().max(dim=2)
    bins = raw["boxes"].transpose(1, 2).take_along_dim(cell[..., None], dim=1).float().unflatten(2, (4, -1))
    reach = bins.softmax(dim=3) @ torch.arange(bins.shape[3]).to(bins)
    corners = torch.cat([centres[cell] - reach[..., :2], centres[cell] + reach[..., 2:]], dim=2) * strides[cell]
    return torch.cat([logit.sigmoid()[..., None], corners.clamp(0, image_px)], dim=2)
