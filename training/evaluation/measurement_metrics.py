"""The figures on outlines, sizes, densities and contrast."""

from collections.abc import Sequence

import numpy as np

from mmga.inference.data.measurements import Contrast
from mmga.training.evaluation.bootstrap import Figure, Resampler
from mmga.training.evaluation.outcomes import CaseResult, Dice, FlaggedLesion
from mmga.training.simulation.lesions import Kind

_DENSE_HU = 20
_LARGE_MM = 50


class MeasuringFigures:
    """Sorts the flagged lesions into nodules, thickened glands and cut-off lesions, and gives their figures."""

    def __init__(self, outcomes: Sequence[CaseResult], resampler: Resampler) -> None:
        self._outcomes = outcomes
        self._figure = resampler.figure
        self._glands = [(case, side.gland) for case in outcomes for side in case.sides if side.gland]
        self._lesions: list[tuple[CaseResult, FlaggedLesion]] = []
        self._nodules: list[tuple[CaseResult, FlaggedLesion]] = []
        self._thickened: list[tuple[CaseResult, FlaggedLesion]] = []
        self._cut: list[tuple[CaseResult, FlaggedLesion]] = []
        for outcome in outcomes:
            for side in outcome.sides:
                if side.measured and side.truth.lesion:
                    row = (outcome, side.measured)
                    self._lesions.append(row)
                    if side.truth.lesion_share != 1:
                        self._cut.append(row)
                    elif side.truth.lesion.kind is Kind.HYPERPLASIA:
                        self._thickened.append(row)
                    else:
                        self._nodules.append(row)

    def sections(self) -> dict[str, dict[str, Figure]]:
        """Give the figures by section title and name. There are none if no case was measured."""
        if not any(outcome.contrast for outcome in self._outcomes):
            return {}
        lesions = [(case, measured.dice) for case, measured in (*self._nodules, *self._thickened)]
        return {
            "Mean Dice of outlines": {
                "Glands on untouched scans, against people's masks": self._figure(
                    (case, dice.plain) for case, dice in self._glands if case.untouched
                ),
                **self._dice("Normal whole glands on all scans, against people's masks", self._glands),
                **self._dice("Whole lesions flagged at point A", lesions),
            },
            "Measurements of lesions flagged at point A": self._measurements(),
            "Contrast, from the image alone": self._contrast(),
        }

    def _dice(self, name: str, rows: Sequence[tuple[CaseResult, Dice]]) -> dict[str, Figure]:
        both = [(case, dice.plain, dice.refined) for case, dice in rows if dice.refined is not None]
        return {
            name: self._figure((case, dice.plain) for case, dice in rows),
            f"{name}: a subset, without refinement": self._figure((case, plain) for case, plain, _ in both),
            f"{name}: that subset, with refinement": self._figure((case, refined) for case, _, refined in both),
            f"{name}: gain from refinement": self._figure((case, refined - plain) for case, plain, refined in both),
        }

    def _measurements(self) -> dict[str, Figure]:
        def sized(rows: Sequence[tuple[CaseResult, FlaggedLesion]]) -> Figure:
            return self._figure((case, bool(each.measurement)) for case, each in rows)

        sizes = [(case, each, each.measurement) for case, each in self._nodules if each.measurement]
        return {
            "Whole nodules and masses given a size": sized(self._nodules),
            "Whole nodules and masses given a density": self._figure(
                (case, bool(each.measurement and each.measurement.density)) for case, each in self._nodules
            ),
            "Median error of the long axis, mm": self._figure(
                ((case, abs(size.long_axis_mm - each.true_long_axis_mm)) for case, each, size in sizes), np.median
            ),
            "Median error of density, HU": self._figure(
                ((case, abs(size.density.mean_hu - each.true_hu)) for case, each, size in sizes if size.density),
                np.median,
            ),
            "Hyperplasia given a size": sized(self._thickened),
            "Cut-off lesions given a size": sized(self._cut),
            f"Masses over {_LARGE_MM} mm given a size or a least size": self._figure(
                (case, bool(each.measurement or each.at_least_mm))
                for case, each in (*self._nodules, *self._cut)
                if each.true_long_axis_mm > _LARGE_MM
            ),
            f"Lesions above {_DENSE_HU} HU suggested to be benign": self._figure(
                (case, each.benign) for case, each in self._lesions if each.true_hu > _DENSE_HU
            ),
            "Whole nodules of at most 10 HU on unenhanced scans suggested to be benign": self._figure(
                (case, each.benign) for case, each in self._nodules if each.true_hu <= 10 and case.enhanced is False
            ),
        }

    def _contrast(self) -> dict[str, Figure]:
        figures = {}
        for enhanced in (False, True):
            right = Contrast.ENHANCED if enhanced else Contrast.UNENHANCED
            wrong = Contrast.UNENHANCED if enhanced else Contrast.ENHANCED
            scans = [case for case in self._outcomes if case.enhanced is enhanced and case.contrast]
            for name, judged in (("right", right), ("wrong", wrong), ("doubtful", Contrast.DOUBTFUL)):
                rows = ((case, case.contrast is judged) for case in scans)
                figures[f"{right.capitalize()} scans judged {name}"] = self._figure(rows)
        return figures
