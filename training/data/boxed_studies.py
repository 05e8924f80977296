"""A study's folder as a body, with its boxes in the body's space."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Box
from mmga.inference.data.grid import Grid
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.header import NotDicomError, read_header
from mmga.inference.dicom.identity import Identity
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.training.data.body import Body
from mmga.training.data.cvat import Mark, read_marks
from mmga.training.data.subject import SPACING_MM, GroundTruth

_WIDEST_MM = 400


@dataclass(frozen=True)
class PlacedBox:
    lesion: bool
    side: Side | None
    box_mm: Box
    z_mm: float


@dataclass(frozen=True)
class BoxedStudy:
    body: Body
    """Without labels."""
    boxes: list[PlacedBox]
    slice_mm: float
    reading: GroundTruth


def patient_id(folder: Path) -> str:
    """That of the first image, which may be blank."""
    for path in find_files([folder]):
        try:
            key = Identity.of(read_header(path).tags, path).study
        except NotDicomError:
            continue
        except Exception:  # pydicom has no one class for damage. Reading the study names it.
            break
        if key.patient_id:
            return key.patient_id
    return ""


def read_boxed_study(folder: Path, export: Path) -> BoxedStudy:
    marks = read_marks(export)
    studies, problems = read_studies(find_files([folder]))
    if problems:
        raise MmgaError(f"{problems[0].path} {problems[0].reason}")
    if len(studies) != 1 or not studies[0].stacks:
        raise MmgaError(f"{folder} must hold one study with an axial CT stack")
    stack, indices = _marked_stack(studies[0].stacks, marks, export)
    plane = stack.slices[0].plane
    with ThreadPoolExecutor(1) as threads:
        volume = Volume(stack, threads=threads)
        width_mm = np.ptp(plane.to_patient([(0, 0), (plane.columns, plane.rows), (plane.columns, 0)])[:, :2], axis=0)
        columns, rows = (width_mm.clip(max=_WIDEST_MM) / SPACING_MM[0]).astype(int).tolist()
        grid = Grid(rows, columns, SPACING_MM[0], SPACING_MM[2], channels=(0,)).centred_on(*volume.centre_mm)
        hu = volume.slabs(grid, np.arange(volume.z_mm[0], volume.z_mm[-1] + 0.1, grid.step_mm))
    gaps = volume.gaps()
    if gaps:
        raise MmgaError(f"{folder} is not whole: {gaps[0].reason.removesuffix(' at the gland')}")

    def place(mark: Mark, index: int) -> PlacedBox:
        own = stack.slices[index].plane
        corners_px = np.reshape(mark.shares, (2, 2)) * (own.columns, own.rows)
        corners_mm = np.sort(own.to_patient(corners_px)[:, :2] - grid.to_mm((0.5, 0.5)), axis=0)
        return PlacedBox(mark.lesion, mark.side, Box(*corners_mm.ravel()), volume.z_mm[index] - volume.z_mm[0])

    body = Body(hu, np.zeros(hu.shape, np.uint8), SPACING_MM)
    slice_mm = float(np.diff(volume.z_mm).max(initial=0))
    return BoxedStudy(body, list(map(place, marks, indices)), slice_mm, GroundTruth(stack.age_years, stack.sex))


def _marked_stack(stacks: Sequence[Stack], marks: Sequence[Mark], export: Path) -> tuple[Stack, list[int]]:
    """An image is named after its file or its SOP Instance UID, with any suffix. Its folder settles a tie."""
    named = defaultdict(list)
    for number, stack in enumerate(stacks):
        for index, each in enumerate(stack.slices):
            image = each.image
            for name in {image.path.name, image.path.stem, image.sop_instance_uid}:
                named[name].append((number, index, image.path.parent.name))
    places = []
    for mark in marks:
        found = named.get(mark.image.name) or named.get(mark.image.stem, [])
        found = [each for each in found if each[2] == mark.image.parent.name] or found
        if len(found) != 1:
            raise MmgaError(f"{export}: {mark.image.as_posix()!r} names {len(found)} axial slices of its folder")
        places.append(found[0])
    numbers = {number for number, _, _ in places}
    if len(numbers) > 1:
        raise MmgaError(f"{export} has boxes on {len(numbers)} series: give each a folder of its own")
    best = min(stacks, key=lambda stack: (stack.kernel, -len(stack.slices)))
    return stacks[numbers.pop()] if numbers else best, [index for _, index, _ in places]
