"""The input: each whole slice, scaled by its own maximum to 8 bits."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmga.inference.backend.runtime import Runtime
from mmga.inference.data.geometry import AIR_HU, Image
from mmga.inference.data.grid import Grid
from mmga.inference.data.volume import Heights, Volume

Bytes = NDArray[np.uint8]
PUBLISHED_PX = 512
_BATCH_PIXELS = 512**2
_LARGEST_BATCH = 16


def whole_field(volume: Volume, image_px: int) -> Grid:
    """A square over the field of view. It follows the patient's axes, so that a side never depends on how they lay."""
    plane = volume.slices[len(volume.slices) // 2].plane
    corners_px = [(x, y) for x in (0, plane.columns) for y in (0, plane.rows)]
    field_mm = float(np.ptp(plane.to_patient(corners_px)[:, :2], axis=0).max())
    step_mm = float(np.median(np.diff(volume.z_mm))) if len(volume.z_mm) > 1 else 0
    return Grid(image_px, image_px, field_mm / image_px, step_mm, (0,), volume.centre_mm)


def to_bytes(hu: Image) -> Bytes:
    """The paper's equation 1, on (n, rows, columns). It takes stored values, in which air is 0."""
    stored = np.maximum(hu - AIR_HU, 0)
    brightest = np.maximum(stored.max(axis=(1, 2), keepdims=True), 1)
    return np.asarray(np.round(stored * (255 / brightest)), np.uint8)


def to_input(images: Bytes, runtime: Runtime) -> Tensor:
    """Three equal channels from 0 to 1, as from a grey PNG."""
    return runtime.images(np.repeat(images[:, None] / np.float32(255), 3, axis=1))


def run_on_slices(
    network: Callable[[Tensor], Tensor], volume: Volume, grid: Grid, z_mm: Heights, runtime: Runtime
) -> NDArray[np.float64]:
    """The network's output for the slice at each height. Only the batches at work are ever held as floats."""
    size = int(np.clip(_BATCH_PIXELS // grid.rows**2, 1, _LARGEST_BATCH))

    @torch.inference_mode()
    def run(images: Bytes) -> Tensor:
        return network(to_input(images, runtime)).cpu()

    batches = [to_bytes(volume.nearest(grid, z_mm[first : first + size])) for first in range(0, len(z_mm), size)]
    return torch.cat(list(runtime.threads.map(run, batches))).double().numpy()
