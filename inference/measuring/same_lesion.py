"""Whether two series of a study show one lesion."""

import math

from mmga.inference.data.findings import Lesion

BREATH_MM = 20
"""How far a lesion may move between two breath-holds."""
SIZE_MM = 3
SIZE_SHARE = 0.2


def is_same_lesion(one: Lesion, other: Lesion) -> bool:
    """Whether both have a trusted outline, at about one place and of about one size.

    The density of other tissue could pass for an adenoma's, so any doubt gives False.
    """
    return _likeness(one, other) == (True, True)


def is_other_lesion(one: Lesion, other: Lesion) -> bool:
    """Whether both have a trusted outline, and differ in both place and size. A place alone shifts with the table."""
    return _likeness(one, other) == (False, False)


def _likeness(one: Lesion, other: Lesion) -> tuple[bool, bool] | None:
    """Whether they are near each other, and whether they are alike in size."""
    if not (one.measurement and other.measurement):
        return None
    sizes_mm = one.measurement.long_axis_mm, other.measurement.long_axis_mm
    is_alike = max(sizes_mm) - min(sizes_mm) <= max(SIZE_MM, SIZE_SHARE * max(sizes_mm))
    return math.dist(one.centre_mm, other.centre_mm) <= BREATH_MM, is_alike
