"""From the raw output of a YOLO head to boxes. All in float32: bfloat16 holds a position only to about a pixel."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmga.inference.backend.ultralytics_import import make_anchors

HeadOutput = Mapping[str, Any]
"""``scores`` (images, classes, cells), ``boxes`` (images, 4 x bins, cells), and ``feats``, a map for each stride."""


class DecodedBoxes(NamedTuple):
    """One box for each image and class."""

    confidence: Tensor
    """(images, classes)"""
    centre_px: Tensor
    """(images, classes, 2): x and y."""
    half_size_px: Tensor
    """(images, classes, 2): half the width and half the height."""

    @property
    def corners_px(self) -> Tensor:
        """(images, classes, 4): x0, y0, x1, y1."""
        return torch.cat([self.centre_px - self.half_size_px, self.centre_px + self.half_size_px], dim=2)


def in_float32(output: HeadOutput) -> HeadOutput:
    """Give the output as decoding and ultralytics' loss need it. Of the maps, both read only the size and the type."""
    return {
        "boxes": output["boxes"].float(),
        "scores": output["scores"].float(),
        "feats": [level[:1, :1].float() for level in output["feats"]],
    }


def decode_best_boxes(output: HeadOutput, strides: Sequence[float], allowed: Tensor | None = None) -> DecodedBoxes:
    """Decode only the most confident cell of each class.

    ``strides`` are the pixels to a cell in each map. ``allowed`` (classes, cells) marks the cells open to a class.
    """
    output = in_float32(output)
    cell_centres, cell_strides = make_anchors(output["feats"], strides)
    logits = output["scores"] if allowed is None else output["scores"].masked_fill(~allowed, -torch.inf)
    best_logit, cell = logits.max(dim=2)

    # The distance from the cell's centre to each edge, in cells, is the mean of a distribution over bins.
    bins = output["boxes"].transpose(1, 2).take_along_dim(cell[..., None], dim=1).unflatten(2, (4, -1))
    distances = (bins.softmax(dim=3) * torch.arange(bins.shape[3], device=bins.device)).sum(dim=3)
    to_top_left, to_bottom_right = distances.chunk(2, dim=2)
    return DecodedBoxes(
        confidence=best_logit.sigmoid(),
        centre_px=(cell_centres[cell] + (to_bottom_right - to_top_left) / 2) * cell_strides[cell],
        half_size_px=(to_top_left + to_bottom_right) / 2 * cell_strides[cell],
    )
