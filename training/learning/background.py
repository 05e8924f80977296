"""Boxes of a background class on slices without a lesion, in the three ways of the background-boxes paper."""

from collections import deque
from enum import StrEnum

import numpy as np
from numpy.random import Generator

BoxRow = tuple[float, float, float, float]
"""A box's centre, width and height, as shares of the image."""
_BINS = 50
_REMEMBERED = 4000


class Background(StrEnum):
    NONE = "none"
    M1 = "M1"
    """Nearly the whole slice."""
    M2 = "M2"
    """Anywhere, of any size that fits."""
    M3 = "M3"
    """From the histograms of the lesions' boxes."""


class BackgroundBoxes:
    def __init__(self, method: Background, rng: Generator) -> None:
        self._method = method
        self._rng = rng
        self._lesion_bins: deque[list[int]] = deque(maxlen=_REMEMBERED)

    def note_lesion(self, row: BoxRow) -> None:
        self._lesion_bins.append([min(int(share * _BINS), _BINS - 1) for share in row])

    def draw(self) -> BoxRow | None:
        rng = self._rng
        if self._method is Background.M1:
            return 0.5, 0.5, 0.9, 0.9
        if self._method is Background.M2:
            centre = rng.uniform(0.05, 0.95, 2)
            x, y, width, height = *centre, *rng.uniform(0.05, 2 * np.minimum(centre, 1 - centre))
            return x, y, width, height
        if self._method is Background.M3 and self._lesion_bins:
            chosen = rng.integers(len(self._lesion_bins), size=4)  # Each value from its own histogram.
            x, y, width, height = ((self._lesion_bins[row][i] + rng.random()) / _BINS for i, row in enumerate(chosen))
            return x, y, width, height
        return None
