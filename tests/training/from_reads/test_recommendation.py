from pathlib import Path

import pytest

from mmga.common.errors import MmgaError
from mmga.training.from_reads.comparison import Answer, HeldOutComparison, Pair
from mmga.training.from_reads.read_sides import ReadSide, split

FLAG = Answer(0.9)
CLEAR = Answer(0.1, clearable=True)
UNSURE = Answer(0.1)
FOUND = Pair(True, CLEAR, FLAG)
LOST = Pair(True, FLAG, CLEAR)
NO_LONGER_FLAGGED = Pair(False, FLAG, CLEAR)
KEPT = Pair(True, FLAG, FLAG)


def objections(*pairs, patients="abcdefgh", **simulated):
    real = {ReadSide(Path(), n, patients[n], pair.lesion): pair for n, pair in enumerate(pairs)}
    return "; ".join(HeldOutComparison(0.5, real, **simulated).objections())


def test_three_patients_who_gain_are_enough_but_one_with_three_studies_is_not():
    assert objections(FOUND, FOUND, NO_LONGER_FLAGGED, KEPT) == ""
    assert "better for 1 held-out patients and worse for 0" in objections(FOUND, FOUND, FOUND, patients="aaa")


@pytest.mark.parametrize("pairs", [[KEPT] * 4, [FOUND, LOST], [Pair(True, CLEAR, UNSURE)] * 4])
def test_a_bundle_that_is_no_better_is_not_recommended(pairs):
    assert "errors on the held-out patients" in objections(*pairs)


def test_fewer_false_flags_do_not_pay_for_a_lesion_that_is_called_clear():
    assert objections(*[NO_LONGER_FLAGGED] * 7, LOST) == "it calls 1 held-out lesions clear, and the served bundle 0"


def test_a_gain_at_the_site_does_not_pay_for_forgetting_or_for_clearing_a_cut_gland():
    gains = [FOUND] * 5
    assert objections(*gains, simulated=[LOST] + [KEPT] * 39) == ""
    assert "has forgotten" in objections(*gains, simulated=[LOST] * 3 + [KEPT] * 37)
    assert "cut in half" in objections(*gains, cut=[Pair(False, UNSURE, CLEAR)])


def sides(studies):
    """Each patient has three studies, and every tenth study has a lesion on one side."""
    return [
        ReadSide(Path(f"{side}.npz"), n, f"P{n // 3}", n % 10 == 0 and side == "left")
        for n in range(studies)
        for side in ("left", "right")
    ]


def test_no_patient_is_on_both_sides_of_the_split_even_across_runs_and_a_large_site_keeps_its_lesions():
    early, late = split(sides(150)), split(sides(1200))
    learnt = {side.patient for parts in (early, late) for side in parts.learning}
    assert learnt.isdisjoint(side.patient for parts in (early, late) for side in parts.held_out)
    assert len(late.learning) == 400
    assert sum(side.lesion for side in late.learning + late.held_out) == 120


def test_too_few_cases_are_counted_in_the_refusal():
    tally = r"\d+ with a lesion and \d+ with a normal study \(it takes {} of each\)"
    with pytest.raises(MmgaError, match=rf"from: {tally.format(3)}\. Patients held out: {tally.format(2)}\. Read or"):
        split(sides(12))
