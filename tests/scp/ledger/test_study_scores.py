"""A study counts for the bundle that scored it, even if another bundle gave the very same scores."""

from dataclasses import replace
from pathlib import Path

from sqlalchemy import select, text

from mmga.inference.data.findings import Side
from mmga.scp.ledger.connect import open_transaction
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.scores import list_studies
from mmga.scp.ledger.study_scores import current_scores
from mmga.scp.ledger.tables import SideRow, StudyRow
from mmga.scp.operations import bundles
from mmga.scp.policy.revision import Reported, StoredSideFinding, revise
from mmga.weights.manifest import Bundle
from support.findings import CLEAR, flagged, study_findings
from support.node_bundles import BundleAnalyser, toy_bundle
from support.node_toy import scan

OLD = {"inference": {"bundle": "old"}}


def counted(rig, folder):
    with open_transaction(rig.settings) as tx:
        scores, _ = current_scores(tx, list_studies(tx), bundle_hash=Bundle.open(folder).hash)
    return {number: each.score for number, each in scores.items()}


def test_equal_scores_count_for_whichever_bundle_gave_them_last(filed_rig, tmp_path):
    old, new = toy_bundle(tmp_path / "old", least_mm=15), toy_bundle(tmp_path / "new", least_mm=10)
    rig = filed_rig.start(BundleAnalyser, **OLD)
    rig.send(scan(1, left=20), then_s=61)
    rig.beside(bundles.promote, rig.settings, new)
    assert (counted(rig, old), counted(rig, new)) == ({1: 0.9}, {})

    rig.send(scan(1, left=20, series=2), then_s=61)
    assert (counted(rig, old), counted(rig, new)) == ({}, {1: 0.9})

    rig.beside(bundles.roll_back, rig.settings)
    rig.send(scan(1, left=20, series=3), then_s=61)
    assert (counted(rig, old), counted(rig, new)) == ({1: 0.9}, {})


def test_a_side_that_is_carried_over_keeps_its_bundle_until_all_its_images_come_again(filed_rig, tmp_path):
    old, new = toy_bundle(tmp_path / "old", least_mm=15), toy_bundle(tmp_path / "new", least_mm=10)
    rig = filed_rig.start(BundleAnalyser, **OLD)
    rig.send(scan(1, left=20), then_s=61)
    rig.advance(400 * 86400)
    rig.beside(bundles.promote, rig.settings, new)

    rig.send(scan(1, left=20)[:2], then_s=61)
    with open_transaction(rig.settings) as tx:
        analysis = latest_analysis(tx, tx.get(StudyRow, 1))
        hashes = analysis.bundle_hash, stored_sides(analysis)[Side.RIGHT].scored_by
    assert (hashes, counted(rig, new)) == ((Bundle.open(new).hash, Bundle.open(old).hash), {})

    rig.send(scan(1, left=20), then_s=61)
    assert (counted(rig, old), counted(rig, new)) == ({}, {1: 0.9})


def test_a_carried_side_is_judged_anew_although_its_report_is_by_these_weights():
    path = Path("unread.dcm")
    flag = replace(flagged(path), series_uid="1.1")
    findings = study_findings(path, replace(CLEAR, series_uid="1.1", seen_whole=False))
    algorithm = findings.algorithm
    reported = Reported(
        {Side.LEFT: replace(StoredSideFinding.of(flag), scored_by="other weights")},
        purged=True,
        judged_by=(algorithm.bundle_hash, algorithm.threshold),
    )

    assert revise(findings, reported).sides[Side.LEFT].scored_by == "other weights"
    assert revise(findings, replace(reported, whole_series=("1.1",))).sides[Side.LEFT].scored_by is None


def test_an_older_ledger_learns_which_of_its_sides_were_carried_over(filed_rig, tmp_path):
    old, new = toy_bundle(tmp_path / "old", least_mm=15), toy_bundle(tmp_path / "new", least_mm=10)
    rig = filed_rig.start(BundleAnalyser, **OLD)
    rig.send(scan(1, left=20), then_s=61)
    rig.beside(bundles.promote, rig.settings, new)
    rig.send(scan(1, left=20, series=2), then_s=61)
    rig.close()
    with open_transaction(rig.settings, writing=True) as tx:
        tx.execute(text("UPDATE sides SET series_uid = '1', score = CASE side WHEN 'left' THEN 0.9 ELSE id * 0.01 END"))
        tx.execute(text("ALTER TABLE sides DROP COLUMN scored_by"))
        tx.execute(text("UPDATE alembic_version SET version_num = '14'"))

    rig.start(BundleAnalyser, **OLD)

    with open_transaction(rig.settings) as tx:
        named = tx.execute(select(SideRow.analysis_id, SideRow.side, SideRow.scored_by).where(SideRow.scored_by > ""))
        assert named.all() == [(2, "left", Bundle.open(old).hash)]
    assert counted(rig, new) == {}
