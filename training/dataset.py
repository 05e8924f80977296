"""Find a folder's NIfTI volumes, and split them by patient."""

import hashlib
import tomllib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import nibabel
import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from mmga.conf.errors import MmgaError
from mmga.inference.findings import Side
from mmga.inference.geometry import Point
from mmga.training.body import GLAND, Body, Organ


class Role(StrEnum):
    DETECTORS = "detectors"
    TUNING = "tuning"
    TEST = "test"
    UNUSED = "unused"


_SPLIT = tomllib.loads(Path(__file__).with_name("split.toml").read_text())
_LISTED = {patient: Role(role) for role, patients in _SPLIT.items() for patient in patients}


@dataclass(frozen=True)
class Source:
    """One volume on disk."""

    name: str
    ct: Path
    organs: Path | None

    @property
    def patient(self) -> str:
        return self.name.removesuffix("-plain").removesuffix("-contrast")

    @property
    def listed(self) -> bool:
        """It is one of the public volumes behind the shipped bundle."""
        return self.patient in _LISTED

    @property
    def role(self) -> Role:
        """Fixed for a patient, whatever else the folder holds: listed, or by hash in shares of 60, 20 and 20."""
        if self.listed:
            return _LISTED[self.patient]
        fifth = int.from_bytes(hashlib.sha256(self.patient.encode()).digest()) % 5
        return (Role.TEST, Role.TUNING, Role.DETECTORS, Role.DETECTORS, Role.DETECTORS)[fifth]

    def load(self) -> Body:
        hu, spacing_mm = _read(self.ct)
        labels = _read(self.organs)[0] if self.organs else np.zeros(hu.shape)
        if labels.shape != hu.shape:
            raise MmgaError(f"{self.organs} has the shape {labels.shape}, but its CT has {hu.shape}")
        # Other datasets number more organs, which would be taken for the simulator's own labels.
        body = Body(hu, np.where(labels > Organ.LEFT_GLAND.value, 0, labels).astype(np.uint8), spacing_mm)
        left, right = (body.points_mm(GLAND[side])[:, 0] for side in (Side.LEFT, Side.RIGHT))
        if len(left) and len(right) and left.mean() < right.mean():
            raise MmgaError(f"{self.organs} has its sides swapped: 12 must be the patient's right gland, 13 the left")
        return body


def find_sources(folder: Path) -> list[Source]:
    """``labelled/NAME/ct.nii.gz`` with ``organs.nii.gz`` beside it, and ``unlabelled/NAME.nii.gz``."""
    labelled = [Source(ct.parent.name, ct, ct.with_name("organs.nii.gz")) for ct in folder.glob("labelled/*/ct.nii.gz")]
    if not labelled:
        raise MmgaError(f"{folder} has no labelled/NAME/ct.nii.gz")
    unlabelled = [Source(ct.name.removesuffix(".nii.gz"), ct, None) for ct in folder.glob("unlabelled/*.nii.gz")]
    return sorted(labelled + unlabelled, key=lambda source: source.name)


def _read(path: Path) -> tuple[NDArray[np.float32], Point]:
    try:
        image = nibabel.Nifti1Image.from_filename(path)
        to_lps = orientations.ornt_transform(
            orientations.io_orientation(image.affine), orientations.axcodes2ornt("LPS")
        )
        image = image.as_reoriented(to_lps)
        x, y, z = map(float, image.header.get_zooms())
        return np.ascontiguousarray(image.get_fdata(dtype=np.float32).T), (x, y, z)
    except (OSError, EOFError, ValueError, nibabel.filebasedimages.ImageFileError) as error:
        raise MmgaError(f"cannot read {path} as a NIfTI volume: {error}") from None
