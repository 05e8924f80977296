"""Find a folder's volumes and studies, and split them by patient."""

import hashlib
import tomllib
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from pathlib import Path

import nibabel
import numpy as np
from nibabel import orientations
from numpy.typing import NDArray
from scipy import ndimage

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import Point
from mmga.training.data.body import GLAND, LESION, Body, Organ
from mmga.training.data.boxed_studies import patient_id
from mmga.training.data.cvat import find_export


class Split(StrEnum):
    DETECTORS = "detectors"
    TUNING = "tuning"
    TEST = "test"
    UNUSED = "unused"


_SPLIT = tomllib.loads(Path(__file__).with_name("split.toml").read_text())
_LISTED = {patient: Split(role) for role, patients in _SPLIT.items() for patient in patients}


@dataclass(frozen=True)
class Source:
    """One volume on disk."""

    name: str
    ct: Path
    """A NIfTI file, or with ``boxes`` a folder of DICOM files."""
    organs: Path | None
    lesions: Path | None = None
    boxes: Path | None = None
    id_digest: str = ""
    """Of the patient ID in its DICOM files."""

    @property
    def labelled(self) -> bool:
        return bool(self.organs or self.boxes)

    @property
    def patient(self) -> str:
        return self.id_digest or self.name.removesuffix("-plain").removesuffix("-contrast")

    @property
    def unenhanced(self) -> bool:
        """Its name says that it was scanned without contrast."""
        return self.name.endswith("-plain")

    @property
    def listed(self) -> bool:
        """It is one of the public volumes behind the shipped bundle."""
        return self.patient in _LISTED

    @property
    def role(self) -> Split:
        """Fixed for a patient, whatever else the folder holds: listed, or by hash in shares of 60, 20 and 20."""
        if self.listed:
            return _LISTED[self.patient]
        fifth = int.from_bytes(hashlib.sha256(self.patient.encode()).digest()) % 5
        return (Split.TEST, Split.TUNING, Split.DETECTORS, Split.DETECTORS, Split.DETECTORS)[fifth]

    def load(self) -> Body:
        hu, spacing_mm = read_nifti(self.ct)
        labels = _read_mask(self.organs, hu) if self.organs else np.zeros(hu.shape)
        # Other datasets number more organs, which would be taken for the simulator's own labels.
        body = Body(hu, np.where(labels > Organ.LEFT_GLAND.value, 0, labels).astype(np.uint8), spacing_mm)
        left, right = (body.points_mm(GLAND[side])[:, 0] for side in (Side.LEFT, Side.RIGHT))
        if len(left) and len(right) and left.mean() < right.mean():
            raise MmgaError(f"{self.organs} has its sides swapped: 12 must be the patient's right gland, 13 the left")
        if self.lesions and len(left) and len(right):
            pieces, count = ndimage.label(_read_mask(self.lesions, hu) > 0, np.ones((3, 3, 3)))
            for number, (_, _, x) in enumerate(ndimage.center_of_mass(pieces > 0, pieces, range(1, count + 1)), 1):
                on_left = x * spacing_mm[0] > (left.mean() + right.mean()) / 2
                body.labels[pieces == number] = LESION[Side.LEFT if on_left else Side.RIGHT]
        return body


def find_sources(folder: Path) -> list[Source]:
    """``labelled/NAME/ct.nii.gz`` with its masks beside it, ``boxed/NAME/`` and ``unlabelled/NAME.nii.gz``."""
    labelled = [
        Source(ct.parent.name, ct, ct.with_name("organs.nii.gz"), next(ct.parent.glob("lesions.nii.gz"), None))
        for ct in folder.glob("labelled/*/ct.nii.gz")
    ]
    labelled += [_boxed(study) for study in folder.glob("boxed/[!.]*") if study.is_dir()]
    if not labelled:
        raise MmgaError(f"{folder} has no labelled/NAME/ct.nii.gz and no boxed/NAME/")
    unlabelled = [Source(ct.name.removesuffix(".nii.gz"), ct, None) for ct in folder.glob("unlabelled/*.nii.gz")]
    sources = sorted(labelled + unlabelled, key=lambda source: source.name)
    twice = [one.name for one, other in pairwise(sources) if one.name == other.name]
    if twice:
        raise MmgaError(f"{folder} has two volumes named {twice[0]}")
    return sources


def find_masks(folder: Path) -> list[Path]:
    """``masks/NAME.nii.gz``: organ masks that have no images."""
    return sorted(folder.glob("masks/*.nii.gz"))


def _boxed(study: Path) -> Source:
    """One patient's studies share a role, whatever their folders are called."""
    known = patient_id(study)
    digest = known and f"id-{hashlib.sha256(known.encode()).hexdigest()[:12]}"
    return Source(study.name, study, None, boxes=find_export(study), id_digest=digest)


def _read_mask(path: Path, hu: NDArray[np.float32]) -> NDArray[np.float32]:
    mask = read_nifti(path)[0]
    if mask.shape != hu.shape:
        raise MmgaError(f"{path} has the shape {mask.shape}, but its CT has {hu.shape}")
    return mask


def read_nifti(path: Path) -> tuple[NDArray[np.float32], Point]:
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
