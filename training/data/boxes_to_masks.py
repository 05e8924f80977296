"""From people's boxes to label volumes. A few boxes do not give a normal gland's shape, so the model's outline does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.boxed_studies import BoxedStudy, PlacedBox
from mmga.training.data.tissues import blur

_GLAND_REACH_MM = 10
"""Above and below a box that the model missed, the gland is taken to go on this far."""
_NOT_FAT_HU = -40
_NEAR_MIDLINE_MM = 8
_GLANDS_APART_MM = 35


def paint_boxes(study: BoxedStudy, outlined: Body, midline_mm: float | None, export: Path) -> Body:
    """``outlined`` and the midline are the model's. Without a midline, there must be boxes on both sides."""
    body = replace(outlined, labels=outlined.labels.copy())
    if midline_mm is None:
        xs_mm = [box.box_mm.centre[0] for box in study.boxes]
        if not xs_mm or np.ptp(xs_mm) < _GLANDS_APART_MM:
            return body
        midline_mm = (min(xs_mm) + max(xs_mm)) / 2
    sides = [_side(box, midline_mm, export) for box in study.boxes]
    for side in Side:
        own = [box for box, its_side in zip(study.boxes, sides, strict=True) if its_side is side]
        _correct_gland(body, side, [box for box in own if not box.lesion])
        for box in (box for box in own if box.lesion):
            body.labels[_ellipse(body, box, max(study.slice_mm, body.spacing_mm[2]) / 2)] = LESION[side]
    return body


def _side(box: PlacedBox, midline_mm: float, export: Path) -> Side:
    """Where it lies decides. A label that says otherwise was probably given as the image is seen."""
    across_mm = box.box_mm.centre[0] - midline_mm
    lies = Side.LEFT if across_mm > 0 else Side.RIGHT
    if box.side and box.side is not lies and abs(across_mm) > _NEAR_MIDLINE_MM:
        raise MmgaError(f"{export} has a box labelled {box.side} that lies on the patient's {lies}")
    return box.side or lies


def _correct_gland(body: Body, side: Side, boxes: Sequence[PlacedBox]) -> None:
    """The model's outline stands if it passes through every box. Otherwise the boxes' soft tissue is the gland."""
    gland = body.labels == GLAND[side].value
    if not all(gland[_ellipse(body, box, body.spacing_mm[2])].any() for box in boxes):
        body.labels[gland] = Organ.OTHER
        tissue = blur(body.hu, 0.8) > _NOT_FAT_HU
        for box in boxes:
            body.labels[_ellipse(body, box, _GLAND_REACH_MM) & tissue] = GLAND[side]


def _ellipse(body: Body, box: PlacedBox, reach_mm: float) -> NDArray[np.bool_]:
    """The ellipse that fills a box, on the levels within reach of its slice."""
    z, y, x = (np.arange(size) * step for size, step in zip(body.hu.shape, body.spacing_mm[::-1], strict=True))
    centre_x, centre_y = box.box_mm.centre
    inside = np.hypot((x - centre_x) / box.box_mm.width, (y[:, None] - centre_y) / box.box_mm.height) <= 0.5
    return np.asarray(inside & (np.abs(z - box.z_mm) <= reach_mm + 1e-6)[:, None, None])
