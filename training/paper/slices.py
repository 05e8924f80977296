"""The fixed set of 8-bit slices that VGG-16 and the detectors learn from, kept on disk like the paper's PNG files."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.common.files import write_then_rename
from mmga.inference.data.findings import Side
from mmga.inference.data.grid import Grid
from mmga.inference.data.volume import Volume
from mmga.inference.paper.images import Bytes, to_bytes, whole_field
from mmga.inference.scoring.random_forest import Indices
from mmga.training.data.body import LESION
from mmga.training.data.dataset import Source
from mmga.training.learning.workspace import Workspace
from mmga.training.paper.recipe import PaperRecipe
from mmga.training.simulation.cases import Case, cases_of
from mmga.training.simulation.imaging import box_around
from mmga.training.simulation.scanner import ScannedSlice

_MARGIN_MM = 10
"""As in the paper, a few slices past the glands are of interest too."""
_SMALLEST_MM = 5
"""Less of a lesion than this is its rim. Such a slice is neither a positive nor a negative."""
_EACH_KIND = 8
_EACH_KIND_IF_REAL = 64


def _record(image_px: int) -> np.dtype[np.void]:
    """``boxes`` are each side's corners as shares of the image, or NaN."""
    return np.dtype([("of_interest", "?"), ("boxes", "f4", (len(Side), 4)), ("image", "u1", (image_px, image_px))])


def slices_path(source: Source, workspace: Workspace) -> Path:
    """Give the file that holds one volume's slices."""
    return workspace.path("slices", f"{source.name}.npy")


def simulate_slices(source: Source, *, workspace: Workspace, recipe: PaperRecipe, cases: int) -> None:
    """Simulate one volume's cases and keep slices of them, unless the workspace has those."""
    if slices_path(source, workspace).exists():
        return
    subject = workspace.subject(source)
    if subject:
        keep_slices(cases_of(subject, source.name, cases, seed=recipe.seed), source, workspace, recipe)


def keep_slices(cases: Iterable[Case], source: Source, workspace: Workspace, recipe: PaperRecipe) -> None:
    """Write some slices of each case to the volume's file."""
    path = slices_path(source, workspace)
    rng = recipe.rng(source.name)
    records = np.concatenate([take(case, recipe.image_px, rng) for case in cases])
    with write_then_rename(path, suffix=".part.npy") as temporary:
        np.save(temporary, records)


def take(case: Case, image_px: int, rng: Generator) -> NDArray[np.void]:
    """A few slices through lesions, a few others of interest, and a few from the rest of the scan."""
    with ThreadPoolExecutor(1) as threads:
        volume = Volume(case.scan.stack, threads=threads)
        grid = whole_field(volume, image_px)
        z_mm = volume.z_mm
        ends_mm = [end for truth in case.truth.values() if truth.share for end in truth.range_mm]
        low_mm = min(ends_mm, default=np.inf)
        high_mm = max(ends_mm, default=-np.inf)
        near = (z_mm > low_mm - _MARGIN_MM) & (z_mm < high_mm + _MARGIN_MM)
        boxes = np.full((len(z_mm), len(Side), 4), np.nan)
        if any(truth.lesion for truth in case.truth.values()):
            for index in np.flatnonzero(near):
                boxes[index] = _boxes(ScannedSlice(case.scan, int(index)), grid)
        widths_mm = np.nan_to_num(boxes[..., 2:] - boxes[..., :2]).max(axis=2) * grid.pixel_mm * image_px
        boxes[widths_mm < _SMALLEST_MM] = np.nan
        through_lesion = widths_mm.max(axis=1) >= _SMALLEST_MM
        without_lesion = near & ~widths_mm.any(axis=1)
        kinds = (through_lesion, without_lesion, ~near)
        most = _EACH_KIND_IF_REAL if case.as_scanned else _EACH_KIND
        chosen = np.concatenate([rng.permutation(np.flatnonzero(kind))[:most] for kind in kinds])
        records = np.empty(len(chosen), _record(image_px))
        records["of_interest"] = near[chosen]
        records["boxes"] = boxes[chosen]
        records["image"] = to_bytes(volume.nearest(grid, z_mm[chosen]))
        return records


def _boxes(scanned: ScannedSlice, grid: Grid) -> NDArray[np.float64]:
    labels = scanned.labels()
    boxes = np.full((len(Side), 4), np.nan)
    for index, side in enumerate(Side):
        box = box_around(labels == LESION[side].value)
        if box:
            corners_mm = scanned.plane.to_patient(np.reshape(box, (2, 2)))[:, :2]
            boxes[index] = ((corners_mm - grid.centre_mm) / (grid.pixel_mm * grid.rows) + 0.5).ravel()
    return boxes


@dataclass(frozen=True)
class SliceBatch:
    """Some slices with their labels."""

    images: Bytes
    boxes: NDArray[np.float32]
    """(images, sides, 4), as shares of the image, or NaN."""
    of_interest: NDArray[np.bool_]

    def varied(self, rng: Generator) -> "SliceBatch":
        """Each a little zoomed and shifted. Never mirrored: the classes are sides."""
        size = self.images.shape[-1]
        count = len(self.images)
        zooms = np.exp(rng.normal(0, 0.08, count))
        shifts = (1 - zooms[:, None]) / 2 + rng.normal(0, 0.025, (count, 2))
        images = [
            cv2.warpAffine(image, np.column_stack([zoom * np.eye(2), shift * size + (zoom - 1) / 2]), (size, size))
            for image, zoom, shift in zip(self.images, zooms, shifts, strict=True)
        ]
        boxes = (self.boxes * zooms[:, None, None] + np.tile(shifts, 2)[:, None]).clip(0, 1)
        return SliceBatch(np.stack(images), boxes.astype(np.float32), self.of_interest)


class Slices:
    """The kept slices of some volumes. Their pixels stay on disk until they are drawn."""

    def __init__(self, sources: Sequence[Source], workspace: Workspace) -> None:
        paths = (slices_path(source, workspace) for source in sources)
        self._rows = []
        flags = [np.zeros((2, 0), np.bool_)]
        for path in filter(lambda path: path.exists(), paths):
            records = np.load(path, mmap_mode="r")
            self._rows += [(path, row) for row in range(len(records))]
            flags.append(np.stack([records["of_interest"], ~np.isnan(records["boxes"]).all(axis=(1, 2))]))
        of_interest, boxed = np.concatenate(flags, axis=1)
        self.positives: Indices = np.flatnonzero(boxed)
        self.negatives: Indices = np.flatnonzero(of_interest & ~boxed)
        """Of interest, and with no lesion."""
        self.elsewhere: Indices = np.flatnonzero(~of_interest)

    def batch(self, indices: Indices) -> SliceBatch:
        """Read these slices from disk."""
        rows = (self._rows[index] for index in indices)
        records = np.concatenate([np.load(path, mmap_mode="r")[[row]] for path, row in rows])
        return SliceBatch(records["image"].copy(), records["boxes"].copy(), records["of_interest"].copy())
