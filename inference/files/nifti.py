"""A NIfTI volume as a study with one stack. Its axes may be in any order, and its voxels are not resampled."""

import gzip
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, cast

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray
from pydicom.uid import CTImageStorage

from mmga.inference.data.geometry import AIR_HU, Image, Plane
from mmga.inference.data.study import ImageRef, Stack, Study, UnreadableImageError
from mmga.inference.data.volume import MAX_STEP_MM
from mmga.inference.dicom.hounsfield import Rescale
from mmga.inference.dicom.identity import derived_uid
from mmga.inference.dicom.image_type import NOT_AXIAL, NOT_HU
from mmga.inference.dicom.limits import (
    MAX_HEADER_BYTES,
    MAX_MATRIX,
    MAX_POSITION_MM,
    MAX_SERIES_IMAGES,
    MIB,
    PIXEL_SPACING_RANGE_MM,
)
from mmga.inference.dicom.planes import is_axial
from mmga.inference.dicom.tags import InputError

MAX_VOLUME_BYTES = 2048 * MIB
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""NIfTI's x and y point the other way from DICOM's. It is its own inverse."""

_MM_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
"""Metres and microns. Millimetres are 2, and most writers leave 0."""
_FAT_HU = -50
_BONE_HU = 100
_REMEDY = "Convert it again from DICOM"


@dataclass(frozen=True, eq=False)
class NiftiVolume:
    """A NIfTI file whose header is sound."""

    path: Path
    uid: str
    """Stands for the Study Instance UID, which the format lacks."""
    header: Any
    affine: NDArray[np.float64]
    """From a voxel's indices to DICOM's patient space."""
    axes: tuple[int, int, int]
    """The file's axes that serve as columns, rows and slices."""

    @classmethod
    def open(cls, path: Path, *, uid: str) -> Self:
        """Read the header alone. Raises ``OSError``, and :class:`InputError` for damage, no orientation or a limit."""
        with _inflating(path) as file:
            header = _parse_header(file.read(Nifti2Header.sizeof_hdr))
            _check_size(header)
            affine = _affine(header)
        volume = cls(path, uid, header, affine, _slicing_axes(affine))
        volume._check_slices()
        return volume

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.header.get_data_shape()[:3])

    @property
    def reference(self) -> ImageRef:
        """Stands for the whole file."""
        return self._image(None)

    def read(self) -> Study:
        """Give the study, with all its voxels in memory. Raises ``OSError``, and :class:`InputError` for damage."""
        normal = _normal(self.affine, self.axes[2])
        if not is_axial(tuple(normal)):
            return Study(self.uid, self.reference, (), declined=(NOT_AXIAL,))
        stored, rescale = self._voxels()
        low_hu, high_hu = sorted(float(end) * rescale.slope + rescale.intercept for end in _range_of(stored))
        if not (low_hu <= _FAT_HU and high_hu >= _BONE_HU):
            return Study(self.uid, self.reference, (), declined=(NOT_HU,))
        slices = [
            _NiftiSlice(self._image(index + 1), self._plane(index), pixels, rescale)
            for index, pixels in enumerate(stored.transpose(self.axes[::-1]))
        ]
        step_mm = float(normal @ self.affine[:3, self.axes[2]])
        from_the_feet = slices if step_mm > 0 else slices[::-1]
        stack = Stack(self.reference.series_uid, tuple(from_the_feet), thickness_mm=abs(step_mm))
        return Study(self.uid, self.reference, (stack,))

    def _voxels(self) -> tuple[NDArray[Any], Rescale]:
        dtype = self.header.get_data_dtype()
        size = math.prod(self.shape) * dtype.itemsize
        with _inflating(self.path) as file:
            slope, intercept = self.header.get_slope_inter()
            file.seek(max(self.header.get_data_offset(), self.header.single_vox_offset))
            content = file.read(size)
            file.read(1)  # gzip checks its CRC at the end.
        if len(content) < size:
            raise InputError("is truncated")
        stored = np.frombuffer(content, dtype).reshape(self.shape, order="F")
        return stored, Rescale(slope or 1.0, intercept or 0.0, None)

    def _image(self, frame: int | None) -> ImageRef:
        series_uid = derived_uid(self.uid, "series")
        return ImageRef(self.path, series_uid, CTImageStorage, derived_uid(self.uid, "instance"), frame)

    def _plane(self, index: int) -> Plane:
        column_step, row_step, slice_step = self.affine[:3, self.axes].T
        origin = self.affine[:3, 3] + index * slice_step
        columns, rows, _ = (self.shape[axis] for axis in self.axes)
        return Plane(tuple(origin.tolist()), tuple(column_step.tolist()), tuple(row_step.tolist()), rows, columns)

    def _check_slices(self) -> None:
        columns, rows, slices = (self.shape[axis] for axis in self.axes)
        if max(columns, rows) > MAX_MATRIX:
            raise InputError(f"has axial slices of {columns} by {rows}, and the limit is {MAX_MATRIX}")
        if slices > MAX_SERIES_IMAGES:
            raise InputError(f"has {slices} slices, and the limit is {MAX_SERIES_IMAGES}")
        # Across a slice, no check for gaps would notice that a nodule fits between two voxels.
        widest_mm = np.linalg.norm(self.affine[:3, self.axes[:2]], axis=0).max()
        if widest_mm > MAX_STEP_MM:
            raise InputError(f"has voxels {widest_mm:.1f} mm wide in the axial plane, and the limit is {MAX_STEP_MM}")


@dataclass(frozen=True, eq=False)
class _NiftiSlice:
    image: ImageRef
    plane: Plane
    stored: NDArray[Any]
    rescale: Rescale

    def hu(self) -> Image:
        stored = np.ascontiguousarray(self.stored)
        if stored.dtype.kind == "f":  # Resampling tools write NaN outside the field.
            stored = np.where(np.isfinite(stored), stored, (AIR_HU - self.rescale.intercept) / self.rescale.slope)
        try:
            return self.rescale.to_hu(stored)
        except InputError as error:
            raise UnreadableImageError(f"slice {self.image.frame} {error}") from None


@contextmanager
def _inflating(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except EOFError:
        raise InputError("is truncated") from None
    except (gzip.BadGzipFile, zlib.error, HeaderDataError, KeyError, ValueError, OverflowError):
        raise InputError("is damaged, or is no NIfTI file") from None


def _parse_header(block: bytes) -> Any:
    """Without the extensions, and without nibabel's repairs: those guess at an orientation."""
    kinds: tuple[Any, ...] = (Nifti1Header, Nifti2Header)
    for kind in kinds:
        if len(block) >= kind.sizeof_hdr:
            header = kind(block[: kind.sizeof_hdr], check=False)
            if header["magic"].item() == kind.single_magic:
                return header
    raise ValueError("no magic")


def _check_size(header: Any) -> None:
    shape = header.get_data_shape()
    dtype = header.get_data_dtype()
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[3:]) != 1:
        raise InputError(f"is not one 3D volume: its shape is {shape}")
    if dtype.kind not in "iuf":
        raise InputError("has colour or complex voxels, and not HU")
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_VOLUME_BYTES:
        raise InputError(f"has {size // MIB} MiB of voxels, and the limit is {MAX_VOLUME_BYTES // MIB} MiB")
    if header.get_data_offset() > MAX_HEADER_BYTES:
        raise InputError(f"has a header above the limit of {MAX_HEADER_BYTES // MIB} MiB")


def _affine(header: Any) -> NDArray[np.float64]:
    """The sform, or else the qform. A guess here could name the wrong side."""
    if header["pixdim"][0] == 0:
        header["pixdim"][0] = 1  # As the standard says.
    forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code > 0]
    if not forms:
        raise InputError(f"has no orientation (no sform or qform), so left and right are unknown. {_REMEDY}")
    if np.array_equal(np.abs(forms[0]), np.eye(4)):
        raise InputError(f"has no orientation (its affine is the identity), so left and right are unknown. {_REMEDY}")
    affine: NDArray[np.float64] = RAS_TO_LPS @ forms[0]
    affine[:3] *= _MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1)
    steps_mm = np.linalg.norm(affine[:3, :3], axis=0)
    is_sound = (
        np.abs(affine).max() <= MAX_POSITION_MM
        and steps_mm.min() >= PIXEL_SPACING_RANGE_MM[0]
        and abs(np.linalg.det(affine[:3, :3] / steps_mm)) > 0.5
    )
    if not is_sound:
        raise InputError(f"has an invalid affine. {_REMEDY}")
    sform, qform = (form[:3, :3] / np.linalg.norm(form[:3, :3], axis=0) for form in (forms[0], forms[-1]))
    if (sform * qform).sum(axis=0).min() < 0.5:
        raise InputError(f"has an sform and a qform that disagree, so left and right are uncertain. {_REMEDY}")
    return affine


def _normal(affine: NDArray[np.float64], slice_axis: int) -> NDArray[np.float64]:
    """The unit vector across the slices along that axis, towards the head."""
    normal = np.cross(*np.delete(affine[:3, :3], slice_axis, axis=1).T)
    return np.asarray(normal / np.copysign(np.linalg.norm(normal), normal[2]))


def _slicing_axes(affine: NDArray[np.float64]) -> tuple[int, int, int]:
    most_axial = max(range(3), key=lambda axis: _normal(affine, axis)[2])
    columns, rows = (axis for axis in range(3) if axis != most_axial)
    return columns, rows, most_axial


def _range_of(stored: NDArray[Any]) -> tuple[float, float]:
    """Without any NaN."""
    return np.fmin.reduce(stored, axis=None), np.fmax.reduce(stored, axis=None)
