"""The operating point, and analysing again. The toy's lesions score 0.9."""

import pytest
from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.reload_tables import RunningConfigRow
from mmga.scp.ledger.tables import AnalysisRow, OperatingPointRow
from mmga.scp.operations.actions import analyse_again
from mmga.scp.operations.status import read_audit
from mmga.scp.workflow import operating_point
from support.node_peers import text_of
from support.node_toy import scan


def test_a_point_holds_at_once_and_over_a_restart_until_it_is_undone(rig, pacs):
    rig.send(scan(1))
    operating_point.apply(rig.settings, "c", actor="ann")
    rig.advance(1)
    rig.start().send(scan(2), then_s=1)
    operating_point.apply(rig.settings, 0.4, actor="ann")
    assert [operating_point.undo(rig.settings, actor="bo").point for _ in range(2)] == ["C", "A"]
    rig.send(scan(3), then_s=1)
    assert ["point C" in text_of(report) for report in pacs.reports] == [True, True, False]
    with pytest.raises(MmgaError, match="nothing to undo"):
        operating_point.undo(rig.settings)
    actors = [event["actor"] for event in read_audit(rig.settings) if "operating point" in event["action"]]
    assert actors == ["ann", "ann", "bo", "bo"]


def test_a_point_is_bound_to_its_weights_and_yields_to_a_changed_config(rig):
    operating_point.apply(rig.settings, "C")
    operating_point.apply(rig.settings, 0.2)
    with open_transaction(rig.settings, writing=True) as tx:
        tx.get(OperatingPointRow, 2).bundle_hash = "of other weights"
    assert operating_point.current(rig.settings).point == "C"
    assert operating_point.current(rig.start(inference={"operating_point": "B"}).settings).point == "B"
    assert operating_point.current(rig.start().settings).point == "A"


@pytest.mark.parametrize(("point", "after"), [("C", "C"), (0.2, "A")])
def test_a_letter_stays_in_force_when_a_release_brings_new_weights(rig, point, after):
    operating_point.apply(rig.settings, point, actor="ann")
    rig.send(scan(1), then_s=1)
    with open_transaction(rig.settings, writing=True) as tx:
        tx.get(OperatingPointRow, 1).bundle_hash = tx.get(AnalysisRow, 1).bundle_hash = "of the old weights"
        tx.scalar(select(RunningConfigRow)).bundle = None  # 0.3.0 did not record it.
    assert operating_point.current(rig.start().settings).point == after
    if after != "A":
        operating_point.undo(rig.settings)
    assert operating_point.current(rig.start().settings).point == "A"


def test_the_latest_letter_holds_on_a_return_to_earlier_weights(rig):
    operating_point.apply(rig.settings, "B")
    other = rig.start(inference={"scorer": "fusion"}).settings
    assert operating_point.current(other).point == "B"
    operating_point.apply(other, "C")
    assert operating_point.current(rig.start().settings).point == "C"


def test_a_sent_report_changes_with_the_point_only_when_someone_asks(rig, pacs):
    rig.send(scan(left=20), then_s=1)
    operating_point.apply(rig.settings, 0.95)
    rig.send(scan(left=20), then_s=60)
    assert len(pacs.reports) == 1
    for _ in range(2):
        assert analyse_again(rig.settings, study_id=1, actor="ann", clock=rig.clock) == 1
        rig.advance(0)
        rig.advance(1)
    assert (len(pacs.reports), "is withdrawn" in text_of(pacs.reports[1])) == (2, True)
    rig.advance(3 * 86400)
    with pytest.raises(MmgaError, match="no longer kept"):
        analyse_again(rig.settings, study_id=1)


def test_the_commands(rig, mmga, tmp_path):
    rig.send(scan(), then_s=1)
    (tmp_path / "mmga.toml").write_text('[node]\ndata_dir = "data"')
    assert mmga("operating-point", "b").stdout.startswith("Operating point B (threshold 0.")
    assert "should be A, B, C" in mmga("operating-point", "2").stderr
    now, change = mmga("operating-point", "--undo", "--history").stdout.splitlines()
    assert (now.endswith("from the config"), "B on bundle" in change, "ended" in change) == (True, True, True)
    assert mmga("reanalyze", scan()[0].StudyInstanceUID).stdout == "Studies queued: 1\n"
