"""The outlines of glands and lesions as NIfTI label maps."""

import gzip
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from nibabel.nifti1 import Nifti1Image
from numpy.typing import NDArray

from mmga.inference.data.findings import Side, StudyFindings
from mmga.inference.data.geometry import Plane
from mmga.inference.data.measurements import OutlinedSlice
from mmga.inference.data.study import Stack, Study
from mmga.inference.dicom.limits import MAX_SERIES_IMAGES
from mmga.inference.files.nifti import RAS_TO_LPS, NiftiVolume

GLAND_LABELS = {Side.LEFT: 1, Side.RIGHT: 2}
LESION_LABELS = {Side.LEFT: 3, Side.RIGHT: 4}

_Drawing = list[tuple[int, OutlinedSlice]]
"""Labels with their outlines, in the order of drawing."""


def label_maps(findings: StudyFindings, study: Study, volume: NiftiVolume | None = None) -> list[bytes]:
    """Give the content of a ``.nii.gz`` file for each stack of ``study`` on which something was outlined.

    That of a NIfTI ``volume`` has the volume's shape and affine. That of a DICOM stack has its columns, its rows, and
    evenly spaced slices from the feet up.
    """
    drawing = [(GLAND_LABELS[side], each) for side, outline in findings.gland_outlines.items() for each in outline]
    for side, finding in findings.sides.items():
        drawing += [(LESION_LABELS[side], each) for lesion in finding.lesions for each in lesion.outline]
    files = []
    for stack in study.stacks:
        members = {id(each) for each in stack.slices}
        own = [(label, outlined) for label, outlined in drawing if id(outlined.slice) in members]
        if own:
            labels, affine = _like_volume(own, volume) if volume else _like_stack(own, stack)
            files.append(_encode(labels, RAS_TO_LPS @ affine))
    return files


def _like_volume(drawing: _Drawing, volume: NiftiVolume) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    labels = np.zeros(volume.shape, np.uint8, order="F")
    slices = labels.transpose(volume.axes[::-1])
    for label, outlined in drawing:
        slices[(outlined.slice.image.frame or 1) - 1][outlined.mask] = label
    return labels, volume.affine


def _like_stack(drawing: _Drawing, stack: Stack) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Where the stack's slices are unevenly spaced, each level shows the nearest one."""
    model = drawing[0][1].slice.plane
    heights_mm = np.array([each.plane.z_at(model.centre_mm[:2]) for each in stack.slices])
    span_mm = heights_mm[-1] - heights_mm[0]
    steps = min(round(span_mm / np.median(np.diff(heights_mm))), MAX_SERIES_IMAGES) if span_mm else 0
    first_mm = np.array(stack.slices[0].plane.origin_mm)
    step_mm = (stack.slices[-1].plane.origin_mm - first_mm) / steps if steps else np.array([0, 0, 1.0])
    labels = np.zeros((steps + 1, model.rows, model.columns), np.uint8)
    for level, z_mm in enumerate(np.linspace(heights_mm[0], heights_mm[-1], steps + 1)):
        nearest = stack.slices[np.abs(heights_mm - z_mm).argmin()]
        plane = replace(model, origin_mm=tuple(first_mm + level * step_mm))
        _draw(labels[level], plane, ((label, each) for label, each in drawing if each.slice is nearest))
    affine = np.eye(4)
    affine[:3] = np.column_stack([model.column_step_mm, model.row_step_mm, step_mm, first_mm])
    return labels.T, affine


def _draw(image: NDArray[np.uint8], plane: Plane, drawing: Iterable[tuple[int, OutlinedSlice]]) -> None:
    """By way of patient space, since the slices of a stack need not share a field."""
    for label, outlined in drawing:
        centres_px = np.argwhere(outlined.mask)[:, ::-1] + 0.5
        places_px = np.floor(plane.to_pixels(outlined.slice.plane.to_patient(centres_px)[:, :2])).astype(int)
        inside = ((places_px >= 0) & (places_px < (plane.columns, plane.rows))).all(axis=1)
        columns, rows = places_px[inside].T
        image[rows, columns] = label


def _encode(labels: NDArray[np.uint8], affine: NDArray[np.float64]) -> bytes:
    image = Nifti1Image(labels, affine)
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
