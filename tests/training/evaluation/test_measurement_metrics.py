from dataclasses import replace

import numpy as np
import pytest

from mmga.inference.data.findings import Side
from mmga.inference.data.geometry import overlap
from mmga.inference.data.measurements import Contrast, Density, Measurement
from mmga.training.data.body import LESION
from mmga.training.data.dataset import Source
from mmga.training.evaluation.bootstrap import Resampler
from mmga.training.evaluation.evaluate import run_case
from mmga.training.evaluation.measurement_metrics import MeasuringFigures
from mmga.training.evaluation.outcomes import CaseResult, Dice, FlaggedLesion, SideOutcome
from mmga.training.simulation.cases import Case, SideTruth
from mmga.training.simulation.imaging import box_around
from mmga.training.simulation.lesions import Kind
from mmga.training.simulation.patients import LesionPlan
from mmga.training.simulation.scanner import Protocol, Scan
from support import scans


def outcome(dice, *, long_mm=None, hu=None, share=1, benign=False, enhanced=False, contrast=Contrast.UNENHANCED):
    """Of a lesion that is truly 20 mm and 30 HU."""
    size = long_mm and Measurement(long_mm, 1, 1, (), (), hu and Density(hu, 1, 0))
    truth = SideTruth(LesionPlan(Kind.DENSE, 20), share, share, (0, 1))
    side = SideOutcome(
        Side.LEFT, truth, 1, None, None, None, 1, 0, b"", measured=FlaggedLesion(dice, 20, 30, size, None, None, benign)
    )
    return CaseResult("one", "", False, False, [side], 1, 0, 0, enhanced=enhanced, contrast=contrast)


def values(outcomes):
    sections = MeasuringFigures(outcomes, Resampler(outcomes)).sections()
    return {name: figure.value for figures in sections.values() for name, figure in figures.items()}


def test_figures():
    found = values(
        [
            outcome(Dice(0.9, 0.8), long_mm=21, hu=33),
            outcome(Dice(0.6, None), long_mm=17, contrast=Contrast.DOUBTFUL),
            outcome(Dice(0, None), enhanced=None),
            outcome(Dice(0.1, None), long_mm=9, hu=5, share=0.5, benign=True, enhanced=True),
        ]
    )
    expected = {
        "Whole lesions flagged at point A": 0.5,
        "Whole lesions flagged at point A: a subset, without refinement": 0.9,
        "Whole lesions flagged at point A: gain from refinement": -0.1,
        "Whole nodules and masses given a size": 2 / 3,
        "Whole nodules and masses given a density": 1 / 3,
        "Median error of the long axis, mm": 2,
        "Median error of density, HU": 3,
        "Cut-off lesions given a size": 1,
        "Lesions above 20 HU suggested to be benign": 0.25,
        "Unenhanced scans judged doubtful": 0.5,
        "Enhanced scans judged wrong": 1,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_bundle_without_outlines_has_no_such_sections():
    assert values([replace(outcome(Dice(0, None)), contrast=None)]) == {}


def test_a_tilted_case_is_compared_with_its_own_truth(pipeline, tmp_path):
    scan = Scan(scans.phantom(left=25), Protocol((0, -40), tilt_degrees=18), np.zeros(3), np.arange(-90, 70, 2.5))
    truth = {
        Side.LEFT: SideTruth(LesionPlan(Kind.ADENOMA, 25), 1, 1, (-30, 30)),
        Side.RIGHT: SideTruth(None, 0, 1, (0, 1)),
    }

    left, right = run_case(pipeline, Case(True, scan, truth), Source("one", tmp_path, tmp_path), 0).sides

    assert left.measured.dice.plain > 0.75
    assert left.measured.true_long_axis_mm == pytest.approx(25, abs=2.5)
    assert left.measured.measurement.density.mean_hu == pytest.approx(left.measured.true_hu, abs=6)
    assert right.gland.plain > 0.5
    reported = pipeline.measured(pipeline.examine(scan.stack, 0), Side.LEFT).lesion
    true_box = box_around(reported.key_slice.labels() == LESION[Side.LEFT].value)
    assert left.box_iou == pytest.approx(overlap(reported.box_px, true_box))
