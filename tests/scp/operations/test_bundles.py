"""A bundle runs in the shadow, is promoted, and is rolled back, all in a running node."""

import os
import shutil
from itertools import pairwise

import psutil
import pytest
from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.scp.ledger.bundle_tables import ShadowResultRow
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.operations import bundles
from mmga.scp.operations.backup import back_up, restore
from mmga.scp.operations.erase import erase
from mmga.scp.operations.reload import reload_node, unapplied
from mmga.scp.operations.status import read_audit
from mmga.scp.workflow import operating_point
from mmga.weights.manifest import Bundle, SiteLearning, Thresholds
from support.node_bundles import BundleAnalyser, toy_bundle
from support.node_peers import text_of
from support.node_toy import Trick, scan
from support.peers import wait_until

OLD = {"inference": {"bundle": "old"}}


@pytest.fixture
def new(tmp_path):
    """It flags nodules from 10 mm, and the served one from 20 mm."""
    return toy_bundle(tmp_path / "new", least_mm=10)


@pytest.fixture
def rig(filed_rig, tmp_path):
    toy_bundle(tmp_path / "old", least_mm=20)
    return filed_rig.start(BundleAnalyser, **OLD)


def shadow_verdicts(rig):
    """Of the left gland, or else the error, by study."""
    with open_transaction(rig.settings) as tx:
        return {row.study_id: row.error or row.sides["left"]["verdict"] for row in tx.scalars(select(ShadowResultRow))}


def flags_15_mm(rig, pacs):
    rig.send(scan(100 + len(pacs.reports), left=15), then_s=1)
    return "Possible left" in text_of(pacs.reports[-1])


def swaps(rig):
    events = read_audit(rig.settings)
    return [(event["action"], event["detail"]) for event in events if event["action"].startswith("bundle")]


def details_of(rig, action):
    return [event["detail"] for event in read_audit(rig.settings) if event["action"] == action]


def named(folder, thresholds="A 0.500, B 0.600, C 0.400"):
    return f"{Bundle.open(folder).hash[:12]} ({folder}; {thresholds})"


def test_a_bundle_that_its_training_did_not_recommend_is_named_with_the_reasons(rig, tmp_path):
    learning = SiteLearning(start="0", patients=3, lesions=3, outlined=3, normal=3, objections=("it has forgotten",))
    worse = toy_bundle(tmp_path / "worse", least_mm=30, site_learning=learning)
    assert "not recommended, since it has forgotten" in str(bundles.start_shadow(rig.settings, worse).shadow.bundle)
    rig.beside(bundles.promote, rig.settings)
    assert "not recommended, since it has forgotten" in swaps(rig)[-1][1]


def test_a_shadow_analyses_held_and_new_studies_sends_nothing_and_is_erased_with_them(rig, pacs, new):
    rig.send(scan(1, left=15), then_s=1)
    bundles.start_shadow(rig.settings, new)
    shutil.rmtree(new)
    rig.send(scan(2), then_s=1)
    rig.start(BundleAnalyser, **OLD).send(scan(3, left=15), then_s=1)
    rig.advance(0)

    assert shadow_verdicts(rig) == {1: "flagged", 2: "not_flagged", 3: "flagged"}
    assert ["Possible" in text_of(report) for report in pacs.reports] == [False] * 3
    assert len(list(rig.data_dir.glob("studies/*/report-*"))) == 3
    rig.beside(erase, rig.settings, "SECRET-1")
    bundles.stop_shadow(rig.settings)
    rig.send(scan(4), then_s=1)
    assert sorted(shadow_verdicts(rig)) == [2, 3]


def test_a_shadow_is_suspended_during_a_live_analysis_and_one_that_hangs_delays_no_report(rig, pacs, new, tmp_path):
    rig.send(scan(1, trick=Trick.PAUSE), then_s=1)
    os.mkfifo(tmp_path / "gate")
    bundles.start_shadow(rig.settings, new)
    rig.step_until(lambda: rig.node._shadow._task)
    worker = psutil.Process(rig.node._shadow._worker._process.pid)

    with (tmp_path / "gate").open("wb"):  # The shadow now hangs in study 1.
        rig.store(scan(2))
        rig.step_until(lambda: rig.node._scheduler.is_busy)
        wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        rig.now += 1
        rig.step_until(lambda: len(pacs.reports) == 2)
        assert shadow_verdicts(rig) == {}
    rig.advance(0)

    assert shadow_verdicts(rig) == {1: "not_flagged", 2: "not_flagged"}


def test_a_shadow_that_cannot_start_alerts_once_and_cannot_be_promoted(rig, pacs, tmp_path):
    bundles.start_shadow(rig.settings, toy_bundle(tmp_path / "broken", least_mm="no number"))
    rig.advance(0)

    with pytest.raises(MmgaError, match=r"a worker cannot start.*Nothing was changed"):
        rig.beside(bundles.promote, rig.settings)

    assert not flags_15_mm(rig, pacs)
    assert ["shadow failed" in problem for problem in rig.status().problems] == [True]
    bundles.stop_shadow(rig.settings)
    assert details_of(rig, "shadow failed")[0].startswith(f"{named(tmp_path / 'broken')}: a worker cannot start")
    assert details_of(rig, "shadow stopped") == [named(tmp_path / "broken")]


def test_a_promotion_outlasts_reloads_restarts_and_a_restore_until_it_is_rolled_back(rig, pacs, new, tmp_path):
    operating_point.apply(rig.settings, "C")
    bundles.start_shadow(rig.settings, new)
    rig.configure(node={"silent": True}, **OLD)  # An edit that nobody has reloaded.

    state = rig.beside(bundles.promote, rig.settings)

    assert (state.served.source, state.shadow, flags_15_mm(rig, pacs)) == (str(new), None, True)
    assert operating_point.current(rig.settings).point == "C"
    assert details_of(rig, "operating point set")[1:] == [f"C stays in force, on {Bundle.open(new).hash[:12]}"]
    assert unapplied(rig.settings, to_reach_ledger=rig.settings).changed == ["node.silent"]
    assert rig.beside(reload_node, rig.configure(**OLD)).changed == []
    rig.close()
    back_up(rig.settings, tmp_path / "backup")
    shutil.rmtree(rig.data_dir)
    restore(rig.settings, tmp_path / "backup")
    assert flags_15_mm(rig.start(BundleAnalyser, **OLD), pacs)
    rig.beside(bundles.roll_back, rig.settings)
    assert not flags_15_mm(rig, pacs)
    with pytest.raises(MmgaError, match="no promotion is in force"):
        rig.beside(bundles.roll_back, rig.settings)
    assert swaps(rig)[:2] == [
        ("bundle promoted", f"from {named(tmp_path / 'old')} to {named(new)}"),
        ("bundle rolled back", f"from {named(new)} to {named(tmp_path / 'old')}"),
    ]


def test_the_audit_trail_names_both_bundles_of_every_other_swap(rig, pacs, new, tmp_path):
    old = tmp_path / "old"
    names = [named(old), named(new)]
    rig.beside(reload_node, rig.configure(inference={"bundle": "new"}))
    assert flags_15_mm(rig, pacs)
    toy_bundle(new, least_mm=10, thresholds=Thresholds(A=0.1, B=0.3, C=0.2))
    names.append(named(new, "A 0.100, B 0.300, C 0.200"))
    rig.start(BundleAnalyser, inference={"bundle": "new"}).close()
    third = toy_bundle(tmp_path / "third", least_mm=5)
    bundles.promote(rig.settings, third)
    names += [named(third), names[0]]

    assert not flags_15_mm(rig.start(BundleAnalyser, **OLD), pacs)

    actions = ["bundle changed", "bundle changed", "bundle promoted", "bundle changed"]
    details = [f"from {former} to {latter}" for former, latter in pairwise(names)]
    details[-1] += ". The config file's bundle has changed, so the promotion has ended"
    assert swaps(rig) == list(zip(actions, details, strict=True))


def test_new_files_in_the_served_folder_are_not_served_by_a_worker_that_starts_again(rig, pacs, tmp_path):
    toy_bundle(tmp_path / "old", least_mm=10)
    (worker,) = rig.node._pool._threads
    worker._stop()

    assert not flags_15_mm(rig, pacs)


def test_what_must_not_be_served_is_refused(rig, new, tmp_path):
    rig.start(BundleAnalyser, inference={"bundle": "old", "operating_point": 0.3}).close()
    poor = toy_bundle(tmp_path / "poor", least_mm=5, held_out=None, validation={"scan_auc": 0.79})
    damaged = toy_bundle(tmp_path / "damaged", least_mm=5)
    (damaged / "toy.safetensors").write_bytes(b"6")
    refusals = {
        None: "no bundle is in the shadow",
        tmp_path / "old": "served already",
        tmp_path: "cannot read the bundle's",
        damaged: "is damaged",
        poor: "AUC of 0.790",
        new: "was chosen for other weights",
    }
    for folder, reason in refusals.items():
        with pytest.raises(MmgaError, match=reason):
            bundles.promote(rig.settings, folder)
    assert swaps(rig) == []
