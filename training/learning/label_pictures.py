"""A picture of a volume's gland labels, to check them by."""

from pathlib import Path

import cv2
import numpy as np

from mmga.inference.data.findings import Side
from mmga.inference.data.grid import window
from mmga.training.data.body import GLAND, LESION, Body

_SLICES = 9
_FIELD_PX = 72
_TILE_PX = 160


def draw_labels(body: Body, path: Path) -> None:
    """Write a row of slices for each gland, with its outline. The right gland's row is the upper one."""
    rows = []
    for side in (Side.RIGHT, Side.LEFT):
        points = body.to_voxels(body.points_mm(GLAND[side], LESION[side]))
        centre_px = points[:, :2].mean(axis=0).tolist()
        levels = np.linspace(points[:, 2].max() + 2, points[:, 2].min() - 2, _SLICES).clip(0, len(body.hu) - 1)
        tiles = []
        for level in levels.round().astype(int):
            labelled = np.isin(body.labels[level], (GLAND[side], LESION[side])).astype(np.float32)
            hu, mask = (
                cv2.resize(cv2.getRectSubPix(image, (_FIELD_PX, _FIELD_PX), centre_px), (_TILE_PX, _TILE_PX))
                for image in (body.hu[level], labelled)
            )
            grey = ((window(np.asarray(hu, np.float32)) + 1) * 127).astype(np.uint8)
            outline, _ = cv2.findContours((mask > 0.1).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            tiles.append(cv2.drawContours(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), outline, -1, (0, 200, 255)))
        rows.append(np.hstack(tiles))
    cv2.imwrite(str(path), np.vstack(rows))
