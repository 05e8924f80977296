"""A gland that lies whole in the scan is still unseen where VGG-16 kept its slices from the detectors."""

from dataclasses import replace

from mmga.inference.coverage.checks import Coverage
from mmga.inference.coverage.levels import gland_levels
from mmga.inference.steps.detectors import SideDetections


def limit_to_kept_slices(
    coverage: Coverage, gland: SideDetections | None, published: SideDetections | None
) -> Coverage:
    """Give one side's coverage, lowered if the published detectors did not get all of the gland's slices.

    ``gland`` holds the boxes that ``coverage`` was judged on. ``published`` holds those of the published detectors,
    and is None if VGG-16 kept no slice.
    """
    if gland is None or not coverage.found:
        return coverage
    if published is None:
        return Coverage(False, False, coverage.reason or "the slice classifier kept no slice")
    gland_mm = gland.z_mm[gland_levels(gland.either)]
    slack_mm = max(published.grid.step_mm, gland.grid.step_mm)
    if published.z_mm[0] - slack_mm <= gland_mm[0] and gland_mm[-1] <= published.z_mm[-1] + slack_mm:
        return coverage
    reason = coverage.reason or "the slice classifier did not keep all of the gland's slices"
    return replace(coverage, whole_with_lesion=False, reason=reason, seen_share=None)
