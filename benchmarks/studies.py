"""Studies on disk. One is encoded once, and each try gets a copy under new UIDs, since a node knows a resent one."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom import Dataset

from mmga.inference.data.findings import Side
from mmga.training.data.body import Body
from mmga.training.simulation.lesions import insert_nodule
from support.scans import read_study
from support.shared import dicom_archive

REAL_ARCHIVES = ("kits-00000-plain", "crlm-1004-contrast")
LENGTH_MM = 255
"""Of the real anatomy: the lumbar spine, up to the top of the scan."""
GLANDS_MM = (-745, -705)
"""The heights between which its glands lie."""
_NODULE_MM = (32, -121, -724)
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID")


@dataclass(frozen=True)
class Study:
    uid: str
    folder: Path

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.iterdir())


def save_study(images: Iterable[Dataset], folder: Path) -> Study:
    """It changes their UIDs to ones that share a stem of fixed length, so that a copy need only replace those bytes."""
    stem = _new_stem()
    numbers = {}
    for index, image in enumerate(images):
        for keyword in _UIDS:
            number = numbers.setdefault(image[keyword].value, len(numbers) + 1)
            image.add_new(keyword, "UI", f"{stem}.{number}")
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.save_as(folder / f"{index:04}.dcm", enforce_file_format=True)
    return Study(f"{stem}.1", folder)


def copy_study(study: Study, folder: Path) -> Study:
    old = study.uid.removesuffix(".1")
    new = _new_stem()
    for path in study.files:
        (folder / path.name).write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    return Study(f"{new}.1", folder)


def _new_stem() -> str:
    return f"2.25.{uuid.uuid4().int | 1 << 127}"


def real_anatomy(slices: int, size_px: int, *, nodule: bool = True) -> Body:
    """The unenhanced public scan in that many slices, by default with a simulated nodule of 25 mm on the left.

    It was published at 5 mm, so thinner slices are interpolated.
    """
    source = read_study(dicom_archive(REAL_ARCHIVES[0])).stacks[0].slices
    hu = np.stack([cv2.resize(each.hu(), (size_px, size_px), interpolation=cv2.INTER_AREA) for each in source])
    heights_mm = [each.plane.origin_mm[2] for each in source]
    slice_mm = LENGTH_MM / slices
    z_mm = heights_mm[-1] - np.arange(slices)[::-1] * slice_mm
    between = np.interp(z_mm, heights_mm, np.arange(len(hu)))
    below = between.astype(int).clip(max=len(hu) - 2)
    share = (between - below).astype(np.float32)[:, None, None]
    hu = hu[below] * (1 - share) + hu[below + 1] * share
    plane = source[0].plane
    pixel_mm = plane.column_step_mm[0] * plane.columns / size_px
    body = Body(hu, np.zeros(hu.shape, np.uint8), (pixel_mm, pixel_mm, slice_mm), (*plane.origin_mm[:2], z_mm[0]))
    return insert_nodule(body, Side.LEFT, centre_mm=_NODULE_MM, diameter_mm=25) if nodule else body


def resliced(body: Body, count: int, *, lengths: int = 1) -> Body:
    """In that many slices, only to be exported. Where it is made longer, its end slices are repeated."""
    step = len(body.hu) * lengths / count
    nearest = ((np.arange(count) + 0.5 - count / 2) * step + len(body.hu) / 2).clip(0, len(body.hu) - 1).astype(int)
    x_mm, y_mm, z_mm = body.spacing_mm
    return replace(body, hu=[body.hu[index] for index in nearest], spacing_mm=(x_mm, y_mm, z_mm * step))


def real_images(archive: str) -> list[Dataset]:
    return [pydicom.dcmread(path) for path in sorted(dicom_archive(archive).glob("*.dcm"))]
