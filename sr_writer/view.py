"""A slice as radiologists look at it: from the feet, front up, true to scale, in a soft-tissue window."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from mmga.inference.data.geometry import Box, Image, Plane

LEVEL_HU = 40
WIDTH_HU = 400
SAGITTAL = ("P", "F")
CORONAL = ("L", "F")
AXIAL = ("L", "P")
_READABLE_NOISE_HU = 22
_BLUR_PX_PER_HU = 0.035
_MOST_BLUR_MM = 1.2


@dataclass(frozen=True)
class View:
    """A square of a slice's own plane, with the patient's left to the right and the back at the bottom.

    A reformat has the head at the top, and a sagittal one has the back to the right.
    """

    plane: Plane
    centre_mm: NDArray[np.float64]
    field_mm: float
    size_px: int

    @classmethod
    def of_whole(cls, plane: Plane, *, size_px: int) -> Self:
        """Give the smallest view that holds the whole slice."""
        sides_mm = np.array([plane.column_step_mm, plane.row_step_mm]) * [[plane.columns], [plane.rows]]
        field_mm = np.abs(sides_mm @ _screen_axes(plane).T).sum(axis=0).max()
        return cls(plane, np.array(plane.centre_mm), float(field_mm), size_px)

    @property
    def px_per_mm(self) -> float:
        return self.size_px / self.field_mm

    def from_source(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """Where positions in the source's pixels are shown."""
        offsets_mm = (self.plane.to_patient(xy_px) - self.centre_mm) @ _screen_axes(self.plane).T
        return offsets_mm * self.px_per_mm + self.size_px / 2

    def outline(self, box_px: Box, *, margin_mm: float) -> NDArray[np.float64]:
        """The four shown corners of a source box, each side moved out by a margin."""
        margin_px = margin_mm / _spacing_mm(self.plane)
        x0, y0 = box_px[:2] - margin_px
        x1, y1 = box_px[2:] + margin_px
        return self.from_source([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])

    def show(self, hu: Image) -> NDArray[np.uint8]:
        """Give the slice's HU as this view's grey pixels."""
        # OpenCV puts a pixel's centre at its index, and a Plane puts it half a pixel further.
        origin, along_x, along_y = self.from_source([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)]) - 0.5
        matrix = np.column_stack([along_x - origin, along_y - origin, origin])
        shown = cv2.warpAffine(hu, matrix, (self.size_px, self.size_px), flags=cv2.INTER_CUBIC, borderValue=-1024)
        return grey_of(shown)


def grey_of(hu: ArrayLike) -> NDArray[np.uint8]:
    """Give HU as grey pixels, in the soft-tissue window."""
    grey = (np.asarray(hu) - (LEVEL_HU - WIDTH_HU / 2)) * (255 / WIDTH_HU) + 0.5
    return np.asarray(np.clip(grey, 0, 255), np.uint8)


def blur_needed_mm(hu: Image, plane: Plane) -> float:
    """The Gaussian sigma that makes soft tissue readable through noise, such as a bone kernel's. 0 if it is."""
    left = hu[::4, :-2]
    right = hu[::4, 2:]
    soft = np.abs((left + right) / 2 - LEVEL_HU) < WIDTH_HU / 2
    if not soft.any():
        return 0.0
    # The median passes over edges. For Gaussian noise, that of a difference's size is 0.954 deviations.
    noise_hu = np.median(np.abs(left - right)[soft]) / 0.954
    if noise_hu <= _READABLE_NOISE_HU:
        return 0.0
    return min(float(noise_hu * _BLUR_PX_PER_HU * _spacing_mm(plane).mean()), _MOST_BLUR_MM)


def blurred(hu: Image, plane: Plane, *, sigma_mm: float) -> Image:
    """Give the slice smoothed by a Gaussian. With a sigma of 0 it stays as it is."""
    if not sigma_mm:
        return hu
    sigma_x, sigma_y = sigma_mm / _spacing_mm(plane)
    return np.asarray(cv2.GaussianBlur(hu, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y), np.float32)


def orientation_of(plane: Plane) -> tuple[str, str]:
    """Give the patient's directions to the right and to the bottom of a view, as in Patient Orientation."""
    return (SAGITTAL, CORONAL, AXIAL)[int(np.argmax(plane.normal))]


def _spacing_mm(plane: Plane) -> NDArray[np.float64]:
    return np.asarray(np.linalg.norm([plane.column_step_mm, plane.row_step_mm], axis=1))


def _screen_axes(plane: Plane) -> NDArray[np.float64]:
    """The unit vectors within the plane that point to the screen's right and to its bottom."""
    letters = orientation_of(plane)
    if letters == AXIAL:
        corners_px = plane.to_pixels([(0, 0), (1, 0), (0, 1)])
    else:
        corners_px = plane.nearest_pixels([(0, 0, 0), (1, 0, 0) if letters == CORONAL else (0, 1, 0), (0, 0, -1)])
    origin, rightward, downward = plane.to_patient(corners_px)
    across = (rightward - origin) / np.linalg.norm(rightward - origin)
    down = downward - origin - across * ((downward - origin) @ across)
    return np.array([across, down / np.linalg.norm(down)])
