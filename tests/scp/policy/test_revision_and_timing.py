"""Properties of the pure rules."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmga.conf.schema import Timing
from mmga.inference.data.findings import Evidence, Side, SideFinding, Verdict
from mmga.inference.data.study import Kernel
from mmga.scp.policy import timing
from mmga.scp.policy.revision import Reported, StoredSideFinding, differs, revise
from support.findings import CLEAR, CUT_OFF, flagged, study_findings

PATH = Path("unread.dcm")
KERNELS = st.sampled_from(Kernel)
FLAGS = st.builds(flagged, st.just(PATH), x_mm=st.sampled_from([40, 60]), diameter_mm=st.sampled_from([10, 11, 25]))
SIDES = st.one_of(
    st.just(CUT_OFF),
    st.builds(replace, st.just(CLEAR), kernel=KERNELS),
    st.builds(replace, FLAGS, kernel=KERNELS, seen_whole=st.booleans()),
)
FINDINGS = st.builds(study_findings, st.just(PATH), SIDES, SIDES)


@given(FINDINGS, st.booleans())
def test_the_same_findings_again_make_no_report(findings, purged):
    assert revise(findings, Reported(revise(findings, None).sides, purged=purged)).report is None


@given(FINDINGS, FINDINGS, st.booleans(), st.booleans())
def test_a_flag_goes_only_for_held_images_that_show_the_gland_as_well(old, new, purged, misfiled):
    revision = revise(new, Reported(revise(old, None).sides, purged=purged, owed=misfiled))
    assert revision.report or not misfiled
    for side in Side:
        before, now = old.sides[side], new.sides[side]
        shown = revision.report.sides[side] if revision.report else before
        assert shown.verdict is revision.sides[side].finding.verdict
        if before.lesion and (purged or now.view_quality < before.view_quality):
            assert revision.sides[side].is_flagged
            assert shown.verdict is Verdict.FLAGGED


@given(FINDINGS, FINDINGS, st.booleans())
def test_a_new_flag_on_images_that_are_as_good_is_always_reported(old, new, purged):
    report = revise(new, Reported(revise(old, None).sides, purged=purged)).report
    for side in Side:
        before, now = old.sides[side], new.sides[side]
        if now.lesion and not before.lesion and now.view_quality >= before.view_quality:
            assert report.sides[side] == now


@pytest.mark.parametrize("purged", [False, True])
@pytest.mark.parametrize("series_uid", ["1.1", "1.2"])
@pytest.mark.parametrize("now", [flagged(PATH), CUT_OFF], ids=["flagged", "not assessed"])
def test_clear_is_taken_back_when_the_held_images_no_longer_show_the_gland_whole(now, series_uid, purged):
    old = study_findings(PATH, replace(CLEAR, series_uid="1.1"), CLEAR)
    new = replace(old, left=replace(now, series_uid=series_uid, seen_whole=False))
    assert revise(new, Reported(revise(old, None).sides, purged=purged)).report == (None if purged else new)


@pytest.mark.parametrize(
    ("was_mm", "now", "material"),
    [
        (10, {"diameter_mm": 12.9}, False),
        (10, {"diameter_mm": 13}, True),
        (40, {"diameter_mm": 47}, False),
        (40, {"diameter_mm": 32}, True),
        (24, {"x_mm": 49}, False),
        (24, {"x_mm": 51}, True),
    ],
)
def test_what_is_material(was_mm, now, material):
    assert (
        differs(StoredSideFinding.of(flagged(PATH, **now)), StoredSideFinding.of(flagged(PATH, diameter_mm=was_mm)))
        == material
    )


@pytest.mark.parametrize("conventional", [flagged(PATH), CLEAR], ids=["flagged", "clear"])
def test_a_conventional_series_replaces_a_spectral_result_whatever_its_kernel(conventional):
    spectral = study_findings(PATH, replace(flagged(PATH), evidence=Evidence(0.9, True, (), (), spectral_rank=2)))
    conventional = study_findings(PATH, replace(conventional, kernel=Kernel.BONE))
    first = revise(spectral, None).sides

    assert not first[Side.LEFT].is_seen_well
    assert revise(conventional, Reported(first)).report == conventional
    assert revise(spectral, Reported(revise(conventional, None).sides, purged=True)).report is None


def test_a_second_lesion_that_later_images_show_is_reported():
    one = flagged(PATH)
    two = replace(one, lesion=replace(one.lesion, second=flagged(PATH, x_mm=60).lesion))
    before, after = (study_findings(PATH, each, CLEAR) for each in (one, two))
    assert revise(after, Reported(revise(before, None).sides)).report == after
    assert revise(before, Reported(revise(after, None).sides)).report is None


def test_another_reason_for_not_assessed_is_not_material():
    assert not differs(StoredSideFinding.of(CUT_OFF), StoredSideFinding.of(SideFinding(Verdict.NOT_ASSESSED, "a gap")))


def test_only_a_released_study_that_was_seen_well_is_reported_early():
    cases = [(released, seen_well) for released in (True, False) for seen_well in (True, False)]
    assert [timing.report_delay_s(Timing(), released=a, seen_well=b) for a, b in cases] == [1, 60, 60, 60]


def test_back_off_doubles_up_to_five_minutes():
    assert [timing.back_off_s(failures) for failures in (1, 2, 3, 9, 10, 10**6)] == [1, 2, 4, 256, 300, 300]
