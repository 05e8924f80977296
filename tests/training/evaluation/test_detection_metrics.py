from dataclasses import replace

import numpy as np
import pytest

from mmga.inference.data.findings import Side
from mmga.training.evaluation.detection_metrics import Measures
from mmga.training.evaluation.outcomes import CaseResult, SideOutcome
from mmga.training.simulation.cases import SideTruth
from mmga.training.simulation.lesions import Kind
from mmga.training.simulation.patients import LesionPlan
from mmga.weights.manifest import Thresholds


def side(score, *, lesion_mm=None, share=1, reason=None):
    truth = SideTruth(lesion_mm and LesionPlan(Kind.ADENOMA, lesion_mm), share, share, (0, 1))
    votes = np.full((2, 5), score > 0.5)
    return lambda which: SideOutcome(which, truth, score, reason, votes, np.full(2, bool(lesion_mm)), 0.5, 0, b"")


@pytest.fixture(scope="module")
def measures():
    cases = [
        (side(0.9, lesion_mm=12), side(0.1)),
        (side(0.1, lesion_mm=60), side(0.8)),  # flagged on the wrong side
        (side(0.4, lesion_mm=25, reason="cut off"), side(0.3, reason="cut off")),  # abstains on whole glands
        (side(0.1), side(0.2)),
        (side(0.1), side(0.1, reason="cut off")),
        (side(0.7), side(0.1)),
        (side(0.1, share=0), side(0.1, share=0, reason="not found")),
    ]
    outcomes = [
        CaseResult(f"patient {i % 2}", str(i), False, False, [left(Side.LEFT), right(Side.RIGHT)], 1, 0, 0)
        for i, (left, right) in enumerate(cases)
    ]
    return Measures(outcomes, Thresholds(A=0.5, B=0.85, C=0.15), {})


def test_the_wrong_side_and_an_abstention_are_errors(measures):
    values = {title: {name: it.value for name, it in each.items()} for title, each in measures.sections().items()}
    assert values["Point A"]["Sensitivity, on the correct side"] == pytest.approx(1 / 3)
    assert values["Point A"]["Specificity"] == pytest.approx(1 / 3)
    assert values["Point B"]["Specificity"] == pytest.approx(2 / 3)
    assert values["Scan AUC"]["Served score"] == pytest.approx(6 / 9)
    assert values["Coverage, at point A"]["Glands outside the scan called not_flagged"] == 0.5
    assert values["Coverage, at point A"]["Masses over 50 mm called not_flagged"] == 1
    assert values["Coverage, at point A"]["Whole glands not_assessed"] == 3 / 12
    assert [values["Sensitivity at point A"][f"{size} mm"] for size in ("10 to 15", "15 to 20")] == [1, None]


def test_at_worst_an_abstention_on_a_lesion_ranks_below_every_normal_scan():
    cases = [(side(0.1, lesion_mm=25, reason="cut off"), side(0.4)), (side(0.0), side(0.0))]
    outcomes = [CaseResult("one", "", False, False, [a(Side.LEFT), b(Side.RIGHT)], 1, 0, 0) for a, b in cases]
    aucs = Measures(outcomes, Thresholds(A=0.5, B=0.5, C=0.5), {}).sections()["Scan AUC"]
    assert aucs["Served score, with every not_assessed as the worst error"].value == 0


def test_an_abstention_holds_for_each_scorer_alone():
    gland = replace(side(0.4)(Side.LEFT), scores={"mmga": 0.1, "fusion": 0.9}, doubtful=True)
    assert (gland.verdict(0.5), gland.verdict(0.5, "mmga")) == ("not_assessed", "not_assessed")
    assert gland.verdict(0.5, "fusion") == "flagged"


def test_intervals_resample_whole_patients(measures):
    figure = measures.sections()["Point A"]["Sensitivity, on the correct side"]
    assert (figure.count, figure.low, figure.high) == (3, 0, 0.5)


def test_counts(measures):
    assert measures.counts()["majority"] == {"slices": [2, 4, 4, 14], "scans": [2, 1, 1, 2]}
