import hashlib
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy import update

from mmga.admin.console.operations.figures import shown_curve
from mmga.admin.console.studies.reads import record_read
from mmga.common.patient import Patient
from mmga.common.verdict import joint_verdict
from mmga.inference.data.findings import Side, SideFinding, Verdict
from mmga.scp.ledger.database import open_ledger
from mmga.scp.ledger.tables import AnalysisRow, SideRow, StudyRow, StudyState
from mmga.scp.policy.revision import StoredSideFinding
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import JobResult
from mmga.scp.workflow.analyses import analysis_row
from mmga.training.thresholds.calibration import Cases
from mmga.weights.manifest import SHIPPED_BUNDLE, Bundle, Manifest, Thresholds
from support.node import Rig
from support.node_toy import ROOT, ToyAnalyser, scan

MANIFEST = Manifest(
    format_version=2,
    recipe="default",
    simulated_lesions=True,
    sha256={"graph": hashlib.sha256(b"weights").hexdigest()},
    thresholds=Thresholds(A=0.5, B=0.85, C=0.25),
    validation={},
)
OURS = Bundle(Path(), MANIFEST).hash
OTHER = "cd" * 32
CASES = [(score, 0) for score in [0.1] * 40 + [0.3] * 5 + [0.7] * 5]
CASES += [(score, 1) for score in [0.2] * 2 + [0.6] * 2 + [0.9] * 16]


def standing(score):
    verdict = Verdict.NOT_ASSESSED if score is None else Verdict.FLAGGED if score >= 0.5 else Verdict.NOT_FLAGGED
    return StoredSideFinding(SideFinding(verdict, score=score))


def enter(ledger, accession, *analyses, state=StudyState.REPORTED):
    """Each analysis is a bundle's hash, and the left and right scores."""
    study = StudyRow(uid=f"1.{accession}", accession=accession, state=state, first_arrival_at=0, quiet_since=0)
    study.patient = Patient("SECRET", "", "secret")
    study.patient_name = "Secret^Name"
    study.study_date = study.sender = ""
    ledger.add(study)
    ledger.flush()
    for bundle_hash, *scores in analyses:
        algorithm = replace(ToyAnalyser.algorithm, bundle_hash=bundle_hash)
        outcome = JobResult(Verdict.FLAGGED, algorithm, dict(zip(Side, map(standing, scores), strict=True)), None, 0)
        analysis = analysis_row(outcome, study_id=study.id, now=0)
        ledger.add(analysis)
        study.set_verdict(joint_verdict(side.verdict for side in analysis.sides))


def write_truth(*more, cases=CASES):
    rows = [f"Secret Name,N{n},{truth}" for n, (_, truth) in enumerate(cases)]
    Path("truth.csv").write_text("\n".join(["name,accession,truth", *(f"Secret,{row}" for row in more), *rows]))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A config, a bundle, and a ledger with just enough cases. Gives the ledger."""
    monkeypatch.chdir(tmp_path)
    Path("mmga.toml").write_text('[node]\ndata_dir = "data"\n[inference]\nbundle = "bundle"\n')
    for folder in ("bundle", "data"):
        Path(folder).mkdir(mode=0o700)
    Path("bundle/graph.safetensors").write_bytes(b"weights")
    Path("bundle/manifest.json").write_text(MANIFEST.model_dump_json())
    Path("bundle/MODEL_CARD.md").write_text("# Model card\n\nThresholds: A 0.500.\n\nCredits\n")
    write_truth()
    with open_ledger(DataFolder(tmp_path / "data").ledger) as ledger:
        with ledger.begin() as transaction:
            for n, (score, _) in enumerate(CASES):
                enter(transaction, f"N{n}", (OURS, 0.01, score))
        yield ledger


def test_the_copy_has_new_thresholds_and_says_so(site, mmga):
    run = mmga("calibrate", "truth.csv")

    assert (run.returncode, run.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert "B old 0.850 0.800 (16/20) 1.000 (50/50)" in lines
    assert "C new 0.150 1.000 (20/20) 0.800 (40/50)" in lines
    copy = Bundle.open(Path(tomllib.loads(lines[-1])["bundle"]))
    copy.verify()
    assert copy.hash == OURS
    curve = copy.manifest.curve
    assert (copy.manifest.format_version, curve.source, curve.abnormal, curve.normal) == (2, "site data", 20, 50)
    assert (0.5, 0.9, 0.9) in curve.points
    assert dict(copy.manifest.thresholds) == pytest.approx({"A": 0.45, "B": 0.85, "C": 0.15})
    assert all(text in run.stdout for text in ("takes 80 normal patients", "takes 32 abnormal patients"))
    assert Bundle.open(Path("bundle")).manifest == MANIFEST
    card = (copy.folder / "MODEL_CARD.md").read_text()
    assert all(text in card for text in ("A new  0.450", "no longer in use: A 0.500", "Credits"))


def test_calibrating_a_copy_replaces_its_calibration(site, mmga):
    mmga("calibrate", "truth.csv", "--out", "first")
    Path("b.toml").write_text('[node]\ndata_dir = "data"\n[inference]\nbundle = "first"\noperating_point = 0.3\n')
    run = mmga("calibrate", "truth.csv", "--out", "second", "--config", "b.toml")
    assert "0.3, overrides any bundle" in run.stdout
    card = Path("second/MODEL_CARD.md").read_text()
    assert [card.count(text) for text in ("A new", "A old  0.450", "# The card from training", "Credits")] == [1] * 4


def test_the_console_shows_the_new_curve_of_a_bundle_that_learnt_from_reads(site, mmga):
    held_out = Bundle.open().manifest.held_out.model_copy(update={"source": "site data"})
    Path("bundle/manifest.json").write_text(MANIFEST.model_copy(update={"held_out": held_out}).model_dump_json())

    mmga("calibrate", "truth.csv")

    copy = Bundle.open(Path("mmga-calibrated"))
    assert (shown_curve(copy.manifest), copy.auc) == (copy.manifest.curve, held_out.auc.value)


@pytest.mark.parametrize("out", ["bundle", SHIPPED_BUNDLE, "truth.csv"])
def test_nothing_is_overwritten(site, mmga, out):
    run = mmga("calibrate", "truth.csv", "--out", out)
    assert run.returncode == 1
    assert "exists already" in run.stderr


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        (CASES[:-1], "too few cases: 19 abnormal and 50 normal"),
        ([(0, "?"), *CASES[1:]], "too few cases: 20 abnormal and 49 normal"),
        ([(0, int(n < 20)) for n in range(70)], "score no higher"),
    ],
)
def test_cases_that_mean_nothing_are_refused(site, mmga, cases, cause):
    write_truth(cases=cases)
    run = mmga("calibrate", "truth.csv")
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert cause in run.stderr
    assert run.stdout.startswith("Rows left out")
    assert not Path("mmga-calibrated").exists()


def test_damaged_weights_are_not_copied(site, mmga):
    Path("bundle/graph.safetensors").write_bytes(b"other")
    assert "is damaged" in mmga("calibrate", "truth.csv").stderr
    assert not Path("mmga-calibrated").exists()


def test_only_current_scores_of_this_bundle_count(site, mmga):
    with site.begin() as tx:
        enter(tx, "OTHER", (OURS, 0.1, 0.2), (OTHER, 0.3, 0.4))
        enter(tx, "CARRIED", (OTHER, 0.9, 0.2), (OURS, 0.9, 0.1))
        tx.execute(update(SideRow).filter_by(side="left", score=0.9).values(scored_by=OTHER))
        enter(tx, "OWED", (OURS, 0.9, 0.1), state=StudyState.WAITING)
        enter(tx, "FAILED", state=StudyState.FAILED)
        enter(tx, "AGAIN", (OTHER, 0.95, 0.2), (OURS, 0.95, None))
    write_truth("OTHER,1", "CARRIED,1", "OWED,1", "FAILED,1", "AGAIN,1")
    out = mmga("calibrate", "truth.csv").stdout
    for text in ("rows 2-3: other weights", "row 4: the node has not", "row 5: the study failed", "(17/21)"):
        assert text in out


def test_on_what_a_real_node_did(site, mmga, tmp_path):
    rig = Rig(tmp_path, []).start()
    try:
        rig.send(scan(1, left=20, AccessionNumber="FLAG"))
        rig.send(scan(2, AccessionNumber="HALF")[:5])
        rig.send(scan(3, AccessionNumber="SKIP", ImageOrientationPatient=[0, 1, 0, 0, 0, -1]))
        rig.send(scan(4, AccessionNumber="WRONG"), then_s=61)
        rig.send(scan(4, AccessionNumber="RIGHT", PatientID="SECRET-OTHER"), then_s=61)
        write_truth("FLAG,1", "HALF,1", "SKIP,0", "WRONG,1", "RIGHT,0")
        assert "other weights" in mmga("calibrate", "truth.csv", "--out", "first").stdout
        with site.begin() as tx:
            tx.execute(update(AnalysisRow).values(bundle_hash=OURS))  # No bundle has the toy's hash.
        out = mmga("calibrate", "truth.csv").stdout
    finally:
        rig.close()
    causes = ("row 3: the study was not assessed", "row 4: the node skipped", "row 5: the study's images are")
    for text in (*causes, "21 abnormal, 51 normal"):
        assert text in out
    assert "secret" not in (out + Path("mmga-calibrated/MODEL_CARD.md").read_text()).lower()
    Path("truth.csv").write_text(f"study_uid,truth\n{ROOT}.4,0\n")
    assert "0 abnormal and 1 normal" in mmga("calibrate", "truth.csv").stderr


def read(ledger, number, agrees, *, side=Side.RIGHT, reader="one"):
    """Each study here has one analysis, under its own number."""
    record_read(ledger, ledger.get(StudyRow, number), side, analysis_id=number, agrees=agrees, reader=reader)


def read_cases(site, numbers, cases):
    with site.begin() as tx:
        for number in numbers:
            score, abnormal = cases[number - 1]
            read(tx, number, (score >= 0.5) == abnormal)


def test_reads_alone_calibrate_and_allow_for_flags_being_read_more(site, mmga):
    cases = CASES * 3
    with site.begin() as tx:
        for n, (score, _) in enumerate(cases[70:], 70):
            enter(tx, f"N{n}", (OURS, 0.01, score))
    assert "no study has a read" in mmga("calibrate").stderr
    read_cases(site, [n for n, (score, _) in enumerate(cases, 1) if score >= 0.5], cases)
    assert "none of the 141 studies that were not flagged is read" in mmga("calibrate").stderr
    read_cases(site, range(1, 30), cases)
    assert (
        "54 abnormal and 44 normal studies can be used, which once weighted are worth 54 and 34"
        in mmga("calibrate").stderr
    )
    read_cases(site, range(30, 71), cases)

    run = mmga("calibrate")

    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert "Of 141 studies not flagged, 47 are read: each counts 3.0 times." in lines
    assert "A old 0.500 0.900 (54/56) 0.900 (45/60)" in lines  # The rates of all 210 studies.
    copy = Bundle.open(Path("mmga-calibrated")).manifest
    assert dict(copy.thresholds) == pytest.approx({"A": 0.45, "B": 0.85, "C": 0.15})
    assert (0.5, 0.9, 0.9) in copy.curve.points
    assert "(18/20)" in mmga("calibrate", "truth.csv", "--no-reads", "--out", "table").stdout


@pytest.mark.parametrize("read_are_backfill", [False, True])
def test_reads_of_live_studies_and_of_backfill_do_not_stand_for_each_other(site, mmga, read_are_backfill):
    with site.begin() as tx:
        for n in range(30):
            enter(tx, f"OTHER{n}", (OURS, 0.01, 0.9 if n < 2 else 0.1))
        tx.execute(update(StudyRow).values(backfill=(StudyRow.id <= 70) == read_are_backfill))
        read(tx, 71, True)
    read_cases(site, range(1, 71), CASES)
    out = mmga("calibrate").stdout
    for text in ("another rate: 1 left out", "Of 47 studies not flagged, 47 are read", "the prevalence is 0.286"):
        assert text in out


def test_a_number_that_was_set_is_named_since_it_outlasts_the_calibration(site, mmga):
    mmga("operating-point", "0.37")
    assert mmga("calibrate", "truth.csv").stdout.splitlines()[-1].startswith("Run `mmga operating-point A`, B or C too")


def test_disputed_and_half_read_studies_are_left_out_and_the_table_wins(site, mmga):
    with site.begin() as tx:
        for name in ("DISPUTED", "HALF", "READ"):
            enter(tx, name, (OURS, 0.1, 0.9))
        read(tx, 71, True)
        read(tx, 71, False, reader="two")
        read(tx, 72, True, side=Side.LEFT)
        read(tx, 73, True)
        read(tx, 70, False)
    run = mmga("calibrate", "truth.csv")
    out = run.stdout + run.stderr
    for text in (
        "1 used, 2 left out",
        "1: readers disagree",
        "1: a flagged side is not read",
        "21 abnormal and 50 normal",
    ):
        assert text in out


def test_a_target_that_no_threshold_meets_is_named():
    cases = Cases(normal=[0.1, 1], abnormal=[0.9, 1])
    assert list(cases.missed_targets(cases.thresholds())) == ["No threshold gives B its specificity of 0.98."]


def test_torch_is_not_loaded(site):
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("mmga"), "calibrate", "truth.csv"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
