"""Studies on disk. One is encoded once, and each try gets a copy under new UIDs, since a node knows a resent one."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset

from mmga.training.data.body import Body
from support.shared import dicom_archive

REAL_ARCHIVES = ("kits-00000-plain", "crlm-1004-contrast")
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


def resliced(body: Body, count: int, *, lengths: int = 1) -> Body:
    """In that many slices, only to be exported. Where it is made longer, its end slices are repeated."""
    step = len(body.hu) * lengths / count
    nearest = ((np.arange(count) + 0.5 - count / 2) * step + len(body.hu) / 2).clip(0, len(body.hu) - 1).astype(int)
    x_mm, y_mm, z_mm = body.spacing_mm
    return replace(body, hu=[body.hu[index] for index in nearest], spacing_mm=(x_mm, y_mm, z_mm * step))


def real_images(archive: str) -> list[Dataset]:
    return [pydicom.dcmread(path) for path in sorted(dicom_archive(archive).glob("*.dcm"))]
