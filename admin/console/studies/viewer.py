"""What the viewer needs to know of a stack: where each slice lies, where to open it, and what to draw on it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import cast

import numpy as np

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Image, Plane, Point
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.slices import DicomSlice
from mmga.scp.policy.revision import SliceReference, StoredLesion, StoredSideFinding

_SliceKey = tuple[str, int | None]


@dataclass(frozen=True)
class ViewerSlice:
    sop_instance_uid: str
    frame: int | None
    image_number: int | None
    """Its Instance Number."""
    plane: Plane
    thickness_mm: float | None
    gap_above: bool
    """Slices are missing between it and the next, so nothing may be interpolated there."""


@dataclass(frozen=True)
class ViewerMark:
    """A lesion on one slice."""

    lesion: str
    """Its side, and 1 for the main lesion or 2 for a second: "left 1"."""
    index: int
    """Of the slice."""
    box_px: tuple[float, ...] | None
    outline_runs: tuple[tuple[int, int, int], ...]
    """The pixels within the outline: a row, the first column, and the column after the last."""


@dataclass(frozen=True)
class ViewerStack:
    series_uid: str
    series_number: str
    description: str
    part: int
    parts: int
    """A series may hold several stacks, such as two phases. This is one of them, counted from 0."""
    slices: list[ViewerSlice]
    """From the feet up."""
    focus_mm: Point
    """The side's lesion or gland, in the patient's LPS space."""
    is_focus_found: bool
    """False if the place of the gland is not known, and the focus is only a place to start."""
    marks: list[ViewerMark]


def analysed_part(stacks: Sequence[Stack], stored: StoredSideFinding | None) -> int:
    """Return the index of the stack that most likely gave a side's verdict."""

    def likeness(index: int) -> tuple[bool, bool, bool, int]:
        stack = stacks[index]
        if not stored:
            return False, False, False, len(stack.slices)
        place = stored.place
        evidence = stored.finding.evidence
        low_mm, high_mm = (stack.slices[end].plane.centre_mm[2] for end in (0, -1))
        has_lesion = place is not None and (place.sop_instance_uid, place.frame) in _indices(stack)
        has_gland = evidence is not None and any(low_mm <= z_mm <= high_mm for z_mm in evidence.z_mm)
        return has_lesion, has_gland, stack.kernel is stored.finding.kernel, len(stack.slices)

    return max(range(len(stacks)), key=likeness)


def slices_of(stack: Stack) -> list[ViewerSlice]:
    """Return a stack's slices for the viewer. No pixels are decoded."""
    volume = Volume(stack, threads=Executor())
    below_gaps = {gap.low_mm for gap in volume.gaps()}
    return [
        ViewerSlice(
            sop_instance_uid=each.image.sop_instance_uid,
            frame=each.image.frame,
            image_number=round(each.instance_number) or None,
            plane=each.plane,
            thickness_mm=each.thickness_mm,
            gap_above=z_mm in below_gaps,
        )
        for each, z_mm in zip(cast(Sequence[DicomSlice], stack.slices), volume.z_mm, strict=True)
    ]


def focus_of(stack: Stack, stored: StoredSideFinding | None) -> tuple[Point, bool]:
    """Return the point at which to open a stack for a side, and whether that is the side's lesion or gland.

    Where no gland was found it is the top slice, since the glands lie at or above the top of most spine scans.
    """
    x, y, z = stack.slices[-1].plane.centre_mm
    if stored and stored.place:
        x, y, z = stored.place.centre_mm
        return (x, y, z), True
    evidence = stored.finding.evidence if stored else None
    if evidence and evidence.gland_centre_mm:
        return evidence.gland_centre_mm, True
    if evidence and evidence.z_mm:
        z = float(np.median(evidence.z_mm))
    return (x, y, z), False


def marks_on(stack: Stack, sides: Mapping[Side, StoredSideFinding]) -> list[ViewerMark]:
    """Return the boxes and outlines of the lesions that were found in this stack."""
    indices = _indices(stack)
    marks = []
    for side, stored in sides.items():
        for rank, lesion in enumerate(stored.lesions, start=1):
            boxes = _boxes(lesion, indices)
            outlines = {indices.get((each.sop_instance_uid, each.frame)): each.runs for each in lesion.outline}
            marked = sorted(index for index in {*boxes, *outlines} if index is not None)
            name = f"{side} {rank}"
            marks += [ViewerMark(name, index, boxes.get(index), outlines.get(index, ())) for index in marked]
    return marks


def _boxes(lesion: StoredLesion, indices: Mapping[_SliceKey, int]) -> dict[int, tuple[float, ...]]:
    """Boxes are stored for a few spaced slices. A slice between them takes that of the nearest."""
    stored = {
        indices[each.sop_instance_uid, each.frame]: each.box_px
        for each in (*lesion.slices, SliceReference(lesion.sop_instance_uid, lesion.frame, lesion.box_px))
        if each.box_px and (each.sop_instance_uid, each.frame) in indices
    }
    if not stored:
        return {}
    between = range(min(stored), max(stored) + 1)
    return {index: stored[min(stored, key=lambda boxed: abs(boxed - index))] for index in between}


def _indices(stack: Stack) -> dict[_SliceKey, int]:
    return {(each.image.sop_instance_uid, each.image.frame): index for index, each in enumerate(stack.slices)}


def as_int16(hu: Image) -> bytes:
    """Return a slice's HU, row by row, as little-endian 16-bit integers."""
    limits = np.iinfo(np.int16)
    return np.rint(hu).clip(limits.min, limits.max).astype("<i2").tobytes()
