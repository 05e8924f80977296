"""When a study is reported, and when its report is replaced."""

import pytest
from pydicom import dcmread

from mmga.scp.operations.status import read_audit
from support.node_peers import association, cited_by, store, text_of
from support.node_toy import Trick, scan

DAY_S = 86400
CLEAR = "Neither adrenal gland is flagged"


def count(rig, action):
    return sum(event["action"] == action for event in read_audit(rig.settings))


def test_a_whole_study_is_analysed_at_once_and_reported_after_a_second(rig, pacs):
    rig.send(scan(left=20), then_s=0.9)
    assert (rig.status().studies, pacs.stored) == ({"analysed": 1}, [])
    rig.advance(0.2)
    (report,) = pacs.reports
    assert "Possible left adrenal lesion flagged for review, about 20 mm" in text_of(report)
    assert {result.PatientID for result in pacs.stored} == {"SECRET-1"}
    assert (len(pacs.stored), cited_by(report)) == (2, None)
    assert rig.status().deliveries == {"pacs": {"delivered": 1}}


def test_with_no_destination_results_go_to_a_folder(idle_rig):
    idle_rig.start(destinations=[]).send(scan(left=20), then_s=1)
    files = idle_rig.data_dir.glob("results/study-1/report-1/*")
    assert sorted(dcmread(file).Modality for file in files) == ["OT", "SR"]


@pytest.mark.parametrize("images", [scan()[:5], scan()[:2] + scan()[3:], scan(ConvolutionKernel="BONE")])
def test_a_part_a_gap_or_a_bone_kernel_waits_for_the_long_timer(rig, pacs, images):
    rig.send(images, then_s=59)
    assert pacs.stored == []
    rig.advance(1)
    assert len(pacs.reports) == 1


@pytest.mark.parametrize("pause_s", [2, 30, 59])
def test_a_pause_inside_a_series_gives_one_report(rig, pacs, pause_s):
    images = scan(right=20)
    rig.send(images[:4], then_s=pause_s)
    rig.send(images[4:], then_s=100)
    assert ["Possible right" in text_of(report) for report in pacs.reports] == [True]


def test_after_a_longer_pause_the_first_report_is_replaced_and_never_said_clear(rig, pacs):
    images = scan(right=20)
    rig.send(images[:4], then_s=90)
    rig.send(images[4:], then_s=1)
    first, second = pacs.reports
    assert "Right adrenal gland not assessed" in text_of(first)
    assert "Possible right" in text_of(second)
    assert cited_by(second) == first.SOPInstanceUID


@pytest.mark.parametrize(("pause_s", "reports"), [(2, 1), (59, 1), (90, 2)])
def test_a_pause_inside_an_association_ends_in_the_right_report_and_never_says_clear(rig, pacs, pause_s, reports):
    images = scan(right=20)
    with association(rig.node.port) as assoc:
        store(assoc, images[:4])
        rig.advance(0)
        rig.advance(pause_s)
        store(assoc, images[4:])
    rig.advance(0)
    rig.advance(1)
    assert (len(pacs.reports), "Possible right" in text_of(pacs.reports[-1])) == (reports, True)
    assert all("Right adrenal gland not assessed" in text_of(report) for report in pacs.reports[:-1])


def test_clear_does_not_outlive_late_slices_that_show_the_gland_was_not_whole(rig, pacs):
    rig.send(scan(), then_s=1)
    rig.send(scan(SOPInstanceUID="1.2.3", ImagePositionPatient=[0, 0, 12])[:1], then_s=60)  # The toy counts slices.
    first, second = pacs.reports
    assert "left adrenal gland was not flagged and is now not assessed" in text_of(second)
    assert cited_by(second) == first.SOPInstanceUID


def test_an_open_association_is_not_analysed_early_even_if_another_is_released(rig, pacs):
    with association(rig.node.port) as assoc:
        store(assoc, scan()[:7])
        rig.send(scan(series=2)[:3], then_s=30)
        assert rig.status().studies == {"waiting": 1}
    rig.advance(0)
    assert len(pacs.reports) == 1


def test_a_sender_that_never_releases_gets_each_report_after_the_long_timer(rig, pacs):
    with association(rig.node.port) as assoc:
        for study in (1, 2):
            store(assoc, scan(study))
            rig.advance(0)
            rig.advance(59)
            assert len(pacs.reports) == study - 1
            rig.advance(1)
            assert len(pacs.reports) == study
    rig.advance(100)
    assert (len(pacs.reports), count(rig, "analysed")) == (2, 2)


def test_a_second_series_after_the_quick_report_replaces_it_only_if_it_shows_more(rig, pacs):
    rig.send(scan(ConvolutionKernel=""), then_s=1)
    rig.send(scan(series=2, left=20, ConvolutionKernel="BONE"), then_s=60)
    assert CLEAR in text_of(*pacs.reports)
    rig.send(scan(series=3, right=20), then_s=1)
    first, second = pacs.reports
    assert ("Possible right" in text_of(second), cited_by(second)) == (True, first.SOPInstanceUID)


def test_an_aborted_association_waits_for_the_long_timer(rig, pacs):
    with association(rig.node.port) as assoc:
        store(assoc, scan()[:7])
        assoc.abort()
    rig.advance(0)
    rig.advance(59)
    assert pacs.stored == []
    rig.advance(1)
    assert CLEAR in text_of(*pacs.reports)


def test_an_association_for_each_image_gives_one_report(rig, pacs):
    for image in scan(left=20):
        rig.send([image], then_s=0.5)
    rig.advance(100)
    assert len(pacs.reports) == len(list(rig.data_dir.glob("studies/1/report-*"))) == 1


def test_an_analysis_that_new_images_overtake_is_dropped_and_the_next_waits_for_quiet(rig, pacs, gate):
    rig.store(scan(trick=Trick.PAUSE, ConvolutionKernel="BONE"))
    rig.node.step()
    with gate.open("w"):
        gate.unlink()
        rig.store(scan(series=2, left=20))
    rig.advance(0)
    assert count(rig, "analysed") == 0
    rig.advance(1)
    assert "Possible left" in text_of(*pacs.reports)
    assert len(list(rig.data_dir.glob("studies/1/report-*"))) == 1


def test_a_bone_series_before_the_soft_one_is_not_what_is_reported(rig, pacs):
    rig.send(scan(left=20, ConvolutionKernel="BONE"), then_s=30)
    rig.send(scan(series=2), then_s=1)
    assert CLEAR in text_of(*pacs.reports)


def test_two_stacks_that_each_show_one_gland_make_one_report(rig, pacs):
    rig.send(scan()[:4], then_s=10)
    rig.send(scan(series=2)[4:], then_s=1)
    assert CLEAR in text_of(*pacs.reports)


@pytest.mark.parametrize("later", [scan(left=20), scan(left=22), scan(series=2, ConvolutionKernel="BONE")])
def test_images_that_change_nothing_material_make_no_report(rig, pacs, later):
    rig.send(scan(left=20), then_s=1)
    rig.send(later, then_s=100)
    assert (len(pacs.reports), count(rig, "analysed"), rig.status().studies) == (1, 2, {"reported": 1})


def test_a_resent_instance_counts_once(rig):
    rig.send(scan() + scan()[:2], then_s=1)
    rig.send(scan()[5:])
    assert len(rig.images()) == 8


def test_late_slices_that_enlarge_a_lesion_replace_the_report_visibly(rig, pacs):
    rig.send(scan(left=10)[2:], then_s=60)
    before = len(pacs.stored)
    rig.send(scan(left=25)[:2], then_s=1)
    first, second = pacs.reports
    assert "about 25 mm" in text_of(second)
    assert cited_by(second) == first.SOPInstanceUID
    assert len(pacs.stored) - before == before + 1


def test_a_flag_that_better_images_withdraw_is_withdrawn_in_words(rig, pacs):
    rig.send(scan(left=20, ConvolutionKernel="BONE"), then_s=60)
    rig.send(scan(series=2), then_s=1)
    assert "The earlier flag on the left adrenal gland is withdrawn" in text_of(pacs.reports[1])


@pytest.mark.parametrize("remnant", [scan()[:2], scan(), scan(left=5)[:2], scan(series=2)])
def test_a_remnant_after_the_purge_neither_withdraws_nor_shrinks_a_flag(rig, pacs, remnant):
    rig.send(scan(left=20), then_s=1)
    rig.advance(3 * DAY_S)
    assert rig.images() == []
    rig.send(remnant, then_s=100)
    assert len(pacs.reports) == 1


def test_a_remnant_can_add_a_flag_while_the_old_one_stands(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    rig.advance(3 * DAY_S)
    rig.send(scan(series=2, right=15)[4:], then_s=60)
    assert "Possible right" in text_of(pacs.reports[1])
    assert "flag on the left adrenal gland STANDS" in text_of(pacs.reports[1])


def test_a_study_with_no_axial_stack_is_skipped_until_one_comes(rig, pacs):
    rig.send(scan(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1], then_s=100)
    assert (rig.status().studies, pacs.stored) == ({"skipped": 1}, [])
    rig.send(scan(series=2), then_s=1)
    assert CLEAR in text_of(*pacs.reports)


def test_a_restart_finds_instances_that_the_ledger_never_saw(rig, pacs):
    rig.store(scan(left=20))
    rig.start().advance(0)
    rig.advance(60)
    assert "Possible left" in text_of(*pacs.reports)


def test_time_in_which_the_node_was_down_is_no_quiet(rig, pacs):
    rig.send(scan()[:4])
    rig.now += 600
    rig.start().advance(59)
    assert pacs.stored == []
    rig.advance(1)
    assert (len(pacs.reports), count(rig, "analysed")) == (1, 1)
