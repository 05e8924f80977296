"""The figures on what a node really gets: untouched scans, spine protocols that end anywhere, and wrong headers."""

from collections.abc import Sequence

import numpy as np

from mmga.inference.data.findings import Verdict
from mmga.training.evaluation.bootstrap import Figure, Resampler
from mmga.training.evaluation.outcomes import CaseResult
from mmga.training.simulation.cases import Extent, Shown
from mmga.training.simulation.lesions import Kind

_SMALL_MM = 15


def protocol_sections(
    outcomes: Sequence[CaseResult], resampler: Resampler, threshold: float
) -> dict[str, dict[str, Figure]]:
    """Give the figures at this threshold, which is point A's, by section title and name."""
    figure = resampler.figure

    def flagged(cases: Sequence[CaseResult]) -> Figure:
        return figure((case, any(side.verdict(threshold) is Verdict.FLAGGED for side in case.sides)) for case in cases)

    normal = [case for case in outcomes if not case.abnormal]
    untouched = [case for case in normal if case.untouched]
    spine = {extent: [case for case in normal if case.spine and case.extent is extent] for extent in Extent}
    sides = [(case, side) for case in outcomes for side in case.sides]
    cut = [(case, side) for case, side in sides if side.truth.shown is Shown.PART]
    nodules = [
        (case, side.truth, side.truth.lesion.diameter_mm >= _SMALL_MM, side.verdict(threshold) is Verdict.FLAGGED)
        for case, side in sides
        if side.truth.lesion and side.truth.lesion.kind not in (Kind.HYPERPLASIA, Kind.REAL)
    ]
    larger = [(case, truth, found) for case, truth, large, found in nodules if large and truth.lesion_share >= 0.5]
    return {
        "Scans with no known lesion that are flagged at point A": {
            "Untouched scans": flagged(untouched),
            "Untouched unenhanced scans": flagged([case for case in untouched if case.enhanced is False]),
            **{f"Spine protocols, {extent}": flagged(cases) for extent, cases in spine.items()},
        },
        "Simulated nodules found at point A": {
            f"Under {_SMALL_MM} mm, in a whole gland": figure(
                (case, found) for case, truth, large, found in nodules if not large and truth.shown is Shown.WHOLE
            ),
            f"{_SMALL_MM} mm and more, at least half in the scan": figure((case, found) for case, _, found in larger),
            "Of those, in a cut gland": figure(
                (case, found) for case, truth, found in larger if truth.shown is Shown.PART
            ),
        },
        "Glands seen in part": {
            "Given a share": figure((case, side.seen_share is not None) for case, side in cut),
            "Median error of the share": figure(
                ((case, abs(side.seen_share - side.truth.share)) for case, side in cut if side.seen_share is not None),
                np.median,
            ),
        },
        "Conflicts of orientation": {
            "Raised on scans with a right header": figure((case, case.false_conflict) for case in outcomes),
            "Raised on scans with a wrong header": figure((case, case.conflict_found) for case in outcomes),
            "The same, on spine protocols": figure((case, case.conflict_found) for case in outcomes if case.spine),
        },
    }
