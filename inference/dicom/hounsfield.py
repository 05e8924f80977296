"""From stored values to Hounsfield units (PS3.3 C.11.1, C.7.5.1.1.2)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import AIR_HU, Image
from mmga.inference.dicom.pixels import PixelFormat
from mmga.inference.dicom.tags import InputError, Tags

_TRUE_AIR_HU = -1000
_CORNER_PX = (0, 1, -2, -1)
_SOFT_TISSUE_HU = (-100, 200)
_MAX_RESCALE = 1e6
_CT_BITS = 12


@dataclass(frozen=True, slots=True)
class Rescale:
    """How one image's stored values become HU."""

    slope: float
    intercept: float
    padding: tuple[float, float] | None
    """The lowest and highest stored values that mark pixels outside the field of view."""
    wrap_bits: int | None = None
    """Where unsigned values with no intercept can be HU only if they are in truth signed: their Bits Stored."""

    @classmethod
    def of(cls, tags: Tags, form: PixelFormat) -> Self:
        """Read it from a header. Raises :class:`InputError` if it is missing or cannot give HU."""
        if not tags.texts("RescaleIntercept"):
            # Scanners use 0 and -1024 alike, and the header gives no other sign of which.
            raise InputError("has no Rescale Intercept, so its HU are unknown")
        intercept = tags.number("RescaleIntercept")
        slope = tags.number("RescaleSlope") if tags.texts("RescaleSlope") else 1.0
        wrapped = not form.signed and (slope, intercept) == (1, 0) and form.bits_stored >= _CT_BITS
        lowest = -(2 ** (form.bits_stored - 1)) if form.signed or wrapped else 0
        low_hu, high_hu = sorted(value * slope + intercept for value in (lowest, lowest + 2**form.bits_stored - 1))
        if low_hu > _SOFT_TISSUE_HU[0] or high_hu < _SOFT_TISSUE_HU[1] or abs(slope) > _MAX_RESCALE:
            raise InputError(f"has a rescale that cannot give HU: its values run from {low_hu:g} to {high_hu:g}")
        limits = (tags.optional_number(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
        # Writers mix up US and SS here, so the 16 bits are read as the pixels' are.
        shift = 2**15 if form.signed else 0
        padding = [(limit + shift) % 2**16 - shift for limit in limits if limit is not None]
        padding_range = (min(padding), max(padding)) if padding else None
        return cls(slope, intercept, padding_range, form.bits_stored if wrapped else None)

    def to_hu(self, stored: NDArray[Any]) -> Image:
        """Give the image in HU, with its padding as air. Raises :class:`InputError` if it is blank."""
        hu: Image = np.multiply(stored, self.slope, dtype=np.float32)
        hu += self.intercept
        if self.wrap_bits:
            period = 2 ** (_CT_BITS if stored.max() < 2**_CT_BITS else self.wrap_bits)  # 12 bits may be labelled 16.
            hu = np.where(stored < period // 2, hu, stored.astype(np.int64) - period).astype(np.float32)
        if self.padding and max(value * self.slope + self.intercept for value in self.padding) > AIR_HU:
            hu[_reaching_the_sides((stored >= self.padding[0]) & (stored <= self.padding[1]))] = AIR_HU
        # Undeclared padding at 0 HU, or a negative one read as unsigned, would hide where the field cuts off a gland.
        corners = hu.take(_CORNER_PX, axis=0, mode="wrap").take(_CORNER_PX, axis=1, mode="wrap")
        if corners.min() == corners.max() > _TRUE_AIR_HU:
            hu[_reaching_the_sides(hu == corners[0, 0])] = AIR_HU
        np.maximum(hu, AIR_HU, out=hu)
        if hu.min() == hu.max():
            raise InputError("decodes to a blank image")
        return hu


def _reaching_the_sides(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Padding lies around the field. Tissue that happens to share its value is left alone."""
    from_left = np.logical_and.accumulate(mask, axis=1)
    from_right = np.logical_and.accumulate(mask[:, ::-1], axis=1)[:, ::-1]
    return from_left | from_right
