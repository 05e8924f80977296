"""The figures on outlines, sizes, densities and contrast."""

from collections.abc import Sequence

import numpy as np

from mmga.inference.data.measurements import Contrast
from mmga.training.evaluation.bootstrap import Figure, Resampler
from mmga.training.evaluation.outcomes import CaseResult, Dice, FlaggedLesion
from mmga.training.simulation.lesions import Kind

_DENSE_HU = 20


class MeasuringFigures:
    def __init__(self, outcomes: Sequence[CaseResult], resampler: Resampler) -> None:
        self._outcomes, self._figure = outcomes, resampler.figure
        self._glands = [(it, side.gland) for it in outcomes for side in it.sides if side.gland]
        self._lesions: list[tuple[CaseResult, FlaggedLesion]] = []
        self._nodules: list[tuple[CaseResult, FlaggedLesion]] = []
        self._thickened: list[tuple[CaseResult, FlaggedLesion]] = []
        self._cut: list[tuple[CaseResult, FlaggedLesion]] = []
        for outcome in outcomes:
            for side in outcome.sides:
                if side.measured and side.truth.lesion:
                    whole = self._thickened if side.truth.lesion.kind is Kind.HYPERPLASIA else self._nodules
                    (whole if side.truth.lesion_share == 1 else self._cut).append((outcome, side.measured))
                    self._lesions.append((outcome, side.measured))

    def sections(self) -> dict[str, dict[str, Figure]]:
        """None for a bundle that draws no outlines."""
        if not any(outcome.contrast for outcome in self._outcomes):
            return {}
        lesions = [(it, measured.dice) for it, measured in (*self._nodules, *self._thickened)]
        return {
            "Mean Dice of outlines": {
                **self._dice("Normal whole glands, against people's masks", self._glands),
                **self._dice("Whole lesions flagged at point A", lesions),
            },
            "Measurements of lesions flagged at point A": self._measurements(),
            "Contrast, from the image alone": self._contrast(),
        }

    def _dice(self, name: str, rows: Sequence[tuple[CaseResult, Dice]]) -> dict[str, Figure]:
        both = [(it, dice.plain, dice.refined) for it, dice in rows if dice.refined is not None]
        return {
            name: self._figure((it, dice.plain) for it, dice in rows),
            f"{name}: a subset, without refinement": self._figure((it, plain) for it, plain, _ in both),
            f"{name}: that subset, with refinement": self._figure((it, refined) for it, _, refined in both),
            f"{name}: gain from refinement": self._figure((it, refined - plain) for it, plain, refined in both),
        }

    def _measurements(self) -> dict[str, Figure]:
        def sized(rows: Sequence[tuple[CaseResult, FlaggedLesion]]) -> Figure:
            return self._figure((it, bool(each.measurement)) for it, each in rows)

        sizes = [(it, each, each.measurement) for it, each in self._nodules if each.measurement]
        return {
            "Whole nodules and masses given a size": sized(self._nodules),
            "Whole nodules and masses given a density": self._figure(
                (it, bool(each.measurement and each.measurement.density)) for it, each in self._nodules
            ),
            "Median error of the long axis, mm": self._figure(
                ((it, abs(size.long_axis_mm - each.true_long_axis_mm)) for it, each, size in sizes), np.median
            ),
            "Median error of density, HU": self._figure(
                ((it, abs(size.density.mean_hu - each.true_hu)) for it, each, size in sizes if size.density), np.median
            ),
            "Hyperplasia given a size": sized(self._thickened),
            "Cut-off lesions given a size": sized(self._cut),
            f"Lesions above {_DENSE_HU} HU suggested to be benign": self._figure(
                (it, each.benign) for it, each in self._lesions if each.true_hu > _DENSE_HU
            ),
            "Whole nodules of at most 10 HU on unenhanced scans suggested to be benign": self._figure(
                (it, each.benign) for it, each in self._nodules if each.true_hu <= 10 and it.enhanced is False
            ),
        }

    def _contrast(self) -> dict[str, Figure]:
        figures = {}
        states = Contrast.UNENHANCED, Contrast.ENHANCED
        for enhanced, (right, wrong) in ((False, states), (True, states[::-1])):
            scans = [it for it in self._outcomes if it.enhanced is enhanced and it.contrast]
            for name, said in (("right", right), ("wrong", wrong), ("doubtful", Contrast.DOUBTFUL)):
                rows = ((it, it.contrast is said) for it in scans)
                figures[f"{right.capitalize()} scans judged {name}"] = self._figure(rows)
        return figures
