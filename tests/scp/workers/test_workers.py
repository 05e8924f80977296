"""A series that crashes, hangs or exhausts a worker."""

from multiprocessing import active_children

import pytest

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.scp.operations.status import read_audit
from mmga.scp.workers.analyser import PipelineAnalyser
from mmga.training.data.dicom_export import export_series
from mmga.training.phantom import make_phantom
from support.node_peers import text_of
from support.node_toy import Trick, scan


def failures(rig):
    return [event["detail"] for event in read_audit(rig.settings) if event["action"] == "analysis failed"]


@pytest.mark.parametrize(
    ("trick", "reason"),
    [
        (Trick.CRASH, "the analysis crashed (Killed)"),
        (Trick.RAISE, "the analysis failed (ValueError at node_toy.py"),
        (Trick.SWELL, "the analysis needed more than 400 MB of memory"),
    ],
)
def test_a_failing_study_is_reported_as_not_assessed_and_the_queue_moves_on(idle_rig, pacs, trick, reason):
    rig = idle_rig.start(limits={"worker_memory_mb": 400})
    rig.may_fail = True
    rig.send(scan(1, trick=trick) + scan(2), then_s=60)
    reports = {report.PatientID: text_of(report) for report in pacs.reports}
    assert f"The adrenal glands were not assessed: {reason}" in reports["SECRET-1"]
    assert "Neither adrenal gland is flagged" in reports["SECRET-2"]
    assert len(failures(rig)) == 3
    assert rig.status().studies == {"failed": 1, "reported": 1}
    assert reason in rig.status().problems[0]


def test_a_hung_worker_is_stopped(idle_rig, pacs):
    rig = idle_rig.start(timing={"analysis_timeout_s": 0.1})
    rig.may_fail = True
    rig.store(scan(trick=Trick.HANG))
    rig.step_until(lambda: rig.status().problems)
    assert "took more than 0.1 s" in rig.status().problems[0]
    rig.start().advance(0)
    rig.advance(60)
    assert "not assessed: the analysis took more than" in text_of(*pacs.reports)


def test_only_the_series_to_blame_is_set_aside(rig, pacs):
    rig.may_fail = True
    rig.send(scan(series=1, left=20) + scan(series=2, trick=Trick.CRASH), then_s=1)
    assert "Possible left" in text_of(*pacs.reports)
    assert "Images were left out" in text_of(*pacs.reports)
    (problem,) = rig.status().problems
    assert f"{scan(series=2)[0].SeriesInstanceUID}: the analysis crashed" in problem


def test_a_study_left_with_a_localizer_is_not_assessed_rather_than_skipped(rig, pacs):
    rig.may_fail = True
    rig.send(scan(trick=Trick.CRASH) + scan(series=2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1], then_s=60)
    assert "not assessed: the analysis crashed" in text_of(*pacs.reports)


def test_a_failure_withdraws_no_flag_and_sound_images_end_it(rig, pacs):
    rig.may_fail = True
    rig.send(scan(left=20), then_s=1)
    rig.send(scan(trick=Trick.CRASH), then_s=60)
    assert (len(pacs.reports), rig.status().studies) == (1, {"failed": 1})
    rig.send(scan(left=20), then_s=60)
    assert (len(pacs.reports), rig.status().studies) == (1, {"reported": 1})


def test_a_worker_that_died_while_idle_costs_no_study_a_try(idle_rig, pacs):
    others, rig = set(active_children()), idle_rig.start()
    (worker,) = set(active_children()) - others
    worker.kill()
    worker.join()
    rig.send(scan(), then_s=1)
    assert (len(pacs.reports), failures(rig)) == (1, [])


def test_two_workers_analyse_at_once(idle_rig, pacs, gate):
    rig = idle_rig.start(node={"workers": 2})
    rig.store(scan(1, trick=Trick.PAUSE) + scan(2))
    rig.step_until(lambda: rig.status().studies.get("analysed"))
    gate.write_text("")
    rig.advance(1)
    assert len(pacs.reports) == 2


def test_missing_weights_stop_the_start_with_one_line(idle_rig, tmp_path):
    with pytest.raises(MmgaError, match=r"cannot read the bundle's .*manifest\.json: No such file"):
        idle_rig.start(PipelineAnalyser, inference={"bundle": tmp_path / "none"})
    assert idle_rig.start().status().running


def test_the_real_pipeline_waits_for_the_rest_of_a_series_and_flags_the_right_side(idle_rig, pacs):
    rig = idle_rig.start(PipelineAnalyser, inference={"threads": 1})
    images = export_series(make_phantom(nodules={Side.RIGHT: 25}, spacing_mm=(1.5, 1.5, 5)))
    rig.send(images[:10], then_s=30)
    assert pacs.stored == []
    rig.send(images[10:], then_s=1)
    assert "Possible right adrenal lesion" in text_of(*pacs.reports)
    assert "left adrenal gland not flagged" in text_of(*pacs.reports)
