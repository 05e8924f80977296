"""Simulated scans of the tuning patients, made once and kept, so that every experiment is paired on the same ones."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Mask
from mmga.inference.data.grid import GLAND_GRID, Grid
from mmga.inference.data.volume import Heights, Volume
from mmga.inference.segmentation.roi import Roi
from mmga.inference.steps.slices_of_interest import SliceClassifier, SlicesOfInterest, find_slices_of_interest
from mmga.training.data.body import GLAND, LESION, Organ
from mmga.training.data.dataset import Source, Split, find_sources
from mmga.training.learning.stages import Recipe, trained
from mmga.training.learning.workspace import Workspace
from mmga.training.simulation.cases import Case, Shown, make_case
from mmga.training.simulation.imaging import Cut
from mmga.training.simulation.scanner import Scan

_WHOLE = [number for number in range(40) if number % 10 not in (4, 5, 7)]
"""The numbers of the cases that go on past both ends of the glands."""
_ABDOMINAL = [number for number in range(40, 100) if number % 10 in (2, 3)]
"""More for a volume with contrast, since few of the others keep it."""


@dataclass(frozen=True)
class KeptSide:
    """The truth of one side."""

    abnormal: bool
    whole: bool
    gland: Mask
    """With its lesion, on the scan's levels."""
    lesion: Mask
    roi: Roi
    """Around the lesion, or else the gland, and a few mm off centre."""
    roi_truth: Mask


@dataclass(frozen=True)
class KeptScan:
    """What step 1 hands on from one case, with the truth."""

    patient: str
    people_labelled: bool
    enhanced: bool | None
    slices: SlicesOfInterest
    z_mm: Heights
    hu: NDArray[np.float16]
    sides: dict[Side, KeptSide]

    @property
    def grid(self) -> Grid:
        return GLAND_GRID.centred_on(*self.slices.midpoint_mm)

    @property
    def abnormal(self) -> bool:
        return any(side.abnormal for side in self.sides.values())

    @property
    def whole(self) -> bool:
        return all(side.whole for side in self.sides.values())

    def levels_of(self, side: Side) -> Mask:
        """Give the levels that step 1 chose for this side."""
        low_mm, high_mm = self.slices.range_mm.get(side, (np.inf, np.inf))
        return (self.z_mm >= low_mm) & (self.z_mm <= high_mm)


def tuning_scans(data: Path, workspace: Workspace) -> Iterator[KeptScan]:
    """Give the scans. Those that the work folder lacks are simulated first."""
    for source in find_sources(data):
        if source.role is Split.TUNING and workspace.subject_path(source).exists():
            path = workspace.path("methods", f"{source.name}.pickle")
            if not path.exists():
                path.write_bytes(pickle.dumps(list(_simulate(source, workspace))))
            yield from pickle.loads(path.read_bytes())


def _simulate(source: Source, workspace: Workspace) -> Iterator[KeptScan]:
    runtime = workspace.runtime()
    classifier = runtime.place(trained(Recipe().classifier, workspace, SliceClassifier()))
    subject = workspace.subject(source)
    assert subject is not None
    rng = np.random.default_rng(0)
    for number in [] if subject.real_lesions else _WHOLE + ([] if source.unenhanced else _ABDOMINAL):
        case = make_case(subject, source.name, number, seed=1)
        volume = Volume(case.scan.stack, threads=runtime.threads)
        slices = find_slices_of_interest(volume, classifier, runtime)
        if not slices.range_mm:
            continue
        grid = GLAND_GRID.centred_on(*slices.midpoint_mm)
        z_mm = np.unique(np.concatenate([volume.levels(grid.step_mm, *each) for each in slices.range_mm.values()]))
        sides = {side: _keep_side(case, side, volume, grid, z_mm, rng) for side in Side}
        hu = volume.slabs(grid, z_mm).astype(np.float16)
        yield KeptScan(source.patient, source.labelled, case.enhanced, slices, z_mm, hu, sides)


def _keep_side(case: Case, side: Side, volume: Volume, grid: Grid, z_mm: Heights, rng: Generator) -> KeptSide:
    truth = case.truth[side]
    target = LESION[side] if truth.lesion else GLAND[side]
    near = case.scan.body.crop(case.scan.body.window(case.scan.midpoint_mm, (150, 110, 110)))
    scan = replace(case.scan, body=near)
    points_mm = near.points_mm(target)
    points_mm = points_mm if len(points_mm) else scan.midpoint_mm[None].copy()
    points_mm[:, 2] = scan.heights(points_mm)
    x, y, z = (points_mm.min(axis=0) + points_mm.max(axis=0)) / 2 + rng.normal(0, 2, 3)
    roi = Roi.around(volume, side, (x, y, z), float(np.ptp(points_mm[:, :2], axis=0).max()))
    gland = _mask_on(scan, grid, z_mm, GLAND[side], LESION[side])
    lesion = _mask_on(scan, grid, z_mm, target) if truth.lesion else np.zeros_like(gland)
    roi_truth = _mask_on(scan, roi.grid, roi.z_mm, target)
    return KeptSide(bool(truth.lesion), truth.shown is Shown.WHOLE, gland, lesion, roi, roi_truth)


def _mask_on(scan: Scan, grid: Grid, z_mm: Heights, *organs: Organ) -> Mask:
    pixels = np.stack(np.meshgrid(np.arange(grid.columns), np.arange(grid.rows)), axis=-1) + 0.5
    x, y = np.moveaxis(grid.to_mm(pixels).astype(np.float32), -1, 0)
    z = z_mm[:, None, None].astype(np.float32) + (y - float(scan.centre_mm[1])) * scan.protocol.slope
    inside = np.logical_or.reduce([scan.body.labels == organ.value for organ in organs])
    body = replace(scan.body, hu=inside.astype(np.float32))
    cut = Cut(body, *(each.reshape(-1, grid.columns) for each in np.broadcast_arrays(x, y, z)))
    return np.asarray(cut.hu().reshape(z.shape) > 0.5)
