"""Are a stack's values HU? Whatever the header says, a body is mostly fat and soft tissue, and has some of each."""

import numpy as np

from mmga.inference.data.grid import BODY_GRID
from mmga.inference.data.volume import Volume

_SLICES = 7
_SAMPLES_A_SIDE = 96
_DENSER_THAN_LUNG_HU = -700
_LEAST_SHARES = (
    ("fat or soft tissue", (-200, 300), 0.45),
    ("soft tissue", (10, 300), 0.03),
    ("fat", (-200, -30), 0.003),
)
"""Of all that is denser than lung. Neither air nor bone is needed, so a narrow or a clipped scan passes."""


def why_not_hu(volume: Volume) -> str | None:
    """Give words that complete "series 1.2.3 ...", or None if the values can be HU or no slice is readable.

    It looks at slices that step 1 has decoded already.
    """
    levels_mm = volume.levels(BODY_GRID.step_mm)
    chosen = ((np.arange(_SLICES) + 0.5) * len(levels_mm) / _SLICES).astype(int)
    images = (volume.hu(index) for index in {volume.index_at(z_mm) for z_mm in levels_mm[chosen]})
    samples = []
    for hu in images:
        if hu is not None:
            stride = max(min(hu.shape) // _SAMPLES_A_SIDE, 1)
            samples.append(hu[::stride, ::stride].ravel())
    if not samples:
        return None
    values = np.concatenate(samples)
    body = values[values > _DENSER_THAN_LUNG_HU]
    for tissue, (low_hu, high_hu), least_share in _LEAST_SHARES:
        if np.count_nonzero((body >= low_hu) & (body <= high_hu)) <= least_share * len(body):
            return (
                f"has values that are not HU: too few read as {tissue}, "
                "as with a stored display window or a wrong Rescale Intercept"
            )
    return None
