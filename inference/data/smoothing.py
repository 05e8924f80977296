"""Smoothing and runs in a value that varies along the slices."""

import numpy as np
from numpy.typing import NDArray


def moving_average(values: NDArray[np.float64], width: int) -> NDArray[np.float64]:
    """A centred mean over an odd number of values. Beyond each end, the value at that end repeats."""
    return np.convolve(np.pad(values, width // 2, mode="edge"), np.full(width, 1 / width), mode="valid")


def strongest_run(values: NDArray[np.float64], threshold: float, *, bridge: int = 2) -> slice | None:
    """The run at or above the threshold with the largest sum. Dips of up to ``bridge`` values do not end a run."""
    above = np.flatnonzero(values >= threshold)
    if not len(above):
        return None
    run_starts = np.flatnonzero(np.diff(above) > bridge + 1) + 1
    best = max(np.split(above, run_starts), key=lambda run: values[run].sum())
    return slice(int(best[0]), int(best[-1]) + 1)
