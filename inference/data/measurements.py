"""What measuring gives back. Imports no torch."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from mmga.inference.data.geometry import Box, Image
from mmga.inference.data.study import Slice

Line = tuple[tuple[float, float], tuple[float, float]]
"""Two (x, y) ends."""
ImagePart = tuple[slice, slice]
"""Some rows and columns of an image."""


class Contrast(StrEnum):
    """Whether there is contrast in the blood, as judged from the image and the headers."""

    UNENHANCED = "unenhanced"
    ENHANCED = "enhanced"
    VIRTUAL = "virtual non-contrast"
    MATERIAL = "material map"
    """Calcium suppression or the like. Its values only look like HU, so it gives no density."""
    DOUBTFUL = "doubtful"


@dataclass(frozen=True, eq=False)
class OutlinedSlice:
    """A lesion's outline on one source slice."""

    slice: Slice
    part: NDArray[np.bool_]
    """The lesion, within ``window``."""
    window: ImagePart = np.s_[:, :]

    @property
    def mask(self) -> NDArray[np.bool_]:
        """(rows, columns) of that slice: the lesion."""
        mask = np.zeros((self.slice.plane.rows, self.slice.plane.columns), np.bool_)
        mask[self.window] = self.part
        return mask

    @property
    def runs(self) -> tuple[tuple[int, int, int], ...]:
        """The mask as runs along its rows: each a row, its first column, and the column after its last."""
        rows, columns = np.nonzero(np.diff(self.mask, axis=1, prepend=False, append=False))
        return tuple(zip(rows[::2].tolist(), columns[::2].tolist(), columns[1::2].tolist(), strict=True))


@dataclass(frozen=True)
class Density:
    """Of the source's own pixels, away from the lesion's rim."""

    mean_hu: float
    deviation_hu: float
    fat_share: float
    """From 0 to 1."""


@dataclass(frozen=True)
class Measurement:
    """The size and the density of an outlined lesion."""

    long_axis_mm: float
    short_axis_mm: float
    volume_ml: float
    long_axis_px: Line | None
    short_axis_px: Line | None
    """The calipers, in the pixels of the lesion's key slice. None on a reformat, since the axes are axial."""
    density: Density | None
    """None when too little of the lesion is clear of its rim."""
    craniocaudal_mm: float | None = None
    """Its extent from head to foot. None only where a release before 0.4.0 measured it."""


@dataclass(frozen=True, eq=False)
class CoronalSection:
    """A square, upright section through a lesion: the head is at the top, and the patient's left to the right."""

    hu: Image
    """(rows, columns), with air where the scan shows nothing."""
    pixel_mm: float
    box_px: Box | None
    """Around the lesion's outline. None without one, since its top and bottom are then not known."""


@dataclass(frozen=True)
class Suggestion:
    """What a guideline suggests for a measured lesion."""

    guideline: str
    """Its name, for people: "ACR 2017"."""
    category: str
    """A fixed key, for programs."""
    text: str
    """Whole sentences, worded on condition of the history that is not known."""


@dataclass(frozen=True)
class Change:
    """The same side's lesion in the patient's latest earlier study that measured it."""

    study_uid: str
    study_date: str
    """As in DICOM: YYYYMMDD."""
    earlier_long_axis_mm: float
