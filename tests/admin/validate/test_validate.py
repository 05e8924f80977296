import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from scipy.stats import binomtest
from sqlalchemy import event, update
from sqlalchemy.engine import Engine

from mmga.admin.console.studies.reads import record_read
from mmga.common.patient import Patient
from mmga.common.verdict import joint_verdict
from mmga.inference.data.findings import Evidence, SeriesNote, Side, SideFinding, Verdict, decide
from mmga.scp.ledger.database import open_ledger
from mmga.scp.ledger.mapping import stored_sides
from mmga.scp.ledger.signatures import side_as_json
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import AnalysisRow, StudyRow, StudyState
from mmga.scp.policy import signature as policy
from mmga.scp.policy.revision import StoredSideFinding
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import JobResult
from mmga.scp.workflow.analyses import analysis_row
from mmga.training.data.dicom_export import export_series
from mmga.weights.manifest import Bundle, Manifest, SiteLearning, Thresholds
from support.commands import save_series
from support.node import Rig
from support.node_toy import ToyAnalyser, scan
from support.scans import phantom

MANIFEST = Manifest(
    format_version=2,
    recipe="default",
    simulated_lesions=True,
    sha256={},
    thresholds=Thresholds(A=0.5, B=0.8, C=0.2),
    validation={},
)
OURS = Bundle(Path(), MANIFEST).hash
OTHER_WEIGHTS = "other weights scored the study. Send all of it to the node again"
CUT = "the gland is cut off, and instance 1.2.840.99.7 is truncated"


def enter(tx, name, left, right=0.01, *, whole=True, sex="F", patient=None, bundle=OURS, model="One"):
    """A study whose left gland may be seen only in part, as the node stores it at a threshold of 0.5."""
    study = StudyRow(uid=f"1.{name}", accession=name, state=StudyState.REPORTED, first_arrival_at=0, quiet_since=0)
    study.patient = Patient(f"SECRET-{patient or name}", "", "secret")
    study.patient_name = "Secret^Name"
    study.birth_date = "19500301"
    study.study_date = "20240101"
    study.sender = ""
    study.model = model
    tx.add(study)
    tx.flush()
    sides = {}
    for side, score, clearable in ((Side.LEFT, left, whole), (Side.RIGHT, right, True)):
        verdict = decide(score, clearable=clearable, threshold=0.5)
        reason, reported = (CUT, None) if verdict is Verdict.NOT_ASSESSED else (None, score)
        evidence = Evidence(score, clearable, (0,), ((0,),))
        sides[side] = StoredSideFinding(SideFinding(verdict, reason, reported, "1", evidence=evidence))
    verdict = Verdict(joint_verdict(side.finding.verdict for side in sides.values()))
    result = JobResult(verdict, replace(ToyAnalyser.algorithm, bundle_hash=bundle), sides, None, 0)
    note = SeriesNote("1", 9, "soft", "used", sex=sex, contrast="none stated")
    analysis = analysis_row(replace(result, series=(note,)), study_id=study.id, now=0)
    tx.add(analysis)
    study.set_verdict(analysis.verdict)


def sign(tx, number, action=None):
    """As the API does: a decision on the left gland is a read too, and a side with no decision is not."""
    sides = stored_sides(tx.get(AnalysisRow, number))
    if action:
        marked = StoredSideFinding(SideFinding(Verdict.FLAGGED))
        decided = {"confirm": policy.confirmed, "dismiss": policy.dismissed, "add": lambda it: policy.added(marked, it)}
        sides[Side.LEFT] = decided[action](sides[Side.LEFT])
        study = tx.get(StudyRow, number)
        record_read(tx, study, Side.LEFT, analysis_id=number, agrees=action == "confirm", reader="anna")
    signed = {str(side): side_as_json(stored) for side, stored in sides.items()}
    tx.add(SignatureRow(study_id=number, at=tx.now, actor="anna", name="Anna", sides=signed, flags_seen_mm={}))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A config, a bundle and an empty ledger, which it gives."""
    monkeypatch.chdir(tmp_path)
    Path("mmga.toml").write_text('[node]\ndata_dir = "data"\n[inference]\nbundle = "bundle"\n')
    for folder in ("bundle", "data"):
        Path(folder).mkdir(mode=0o700)
    Path("bundle/manifest.json").write_text(MANIFEST.model_dump_json())
    with open_ledger(DataFolder(tmp_path / "data").ledger) as ledger:
        yield ledger


def validate(mmga, rows, *options):
    if rows:
        Path("truth.csv").write_text("\n".join(["accession,truth,side,Size (cm)", *rows]))
    run = mmga("validate", *(["truth.csv"] if rows else []), *options)
    assert (run.returncode, run.stderr) == (0, "")
    folder = Path("mmga-validation")
    return json.loads((folder / "validation.json").read_text()), (folder / "validation.html").read_text()


def exact(hits, count):
    interval = binomtest(hits, count).proportion_ci()
    return pytest.approx({"value": hits / count, "low": interval.low, "high": interval.high, "count": count})


def counts(performance):
    return [performance[key] for key in ("true_flags", "misses", "false_flags", "true_clears", "not_assessed")]


def test_the_figures_of_a_small_site(site, mmga):
    with site.begin() as tx:
        for number in range(8):
            enter(tx, f"SECRET{number}", 0.9)
        for number in range(8, 28):
            enter(tx, f"SECRET{number}", 0.1, sex="M", model="<b>Two")
        enter(tx, "MISS", 0.3)
        enter(tx, "FALSE", 0.1, 0.6)
        enter(tx, "CROSSED", 0.1, 0.95)
        enter(tx, "PART", 0.7, whole=False)
        enter(tx, "UNSEEN", 0.3, whole=False)
        enter(tx, "OLD", 0.9, bundle="ab" * 32)
    rows = ["MISS,1,L,0.8", "FALSE,0", "CROSSED,1,left,2", "PART,1,,big", "UNSEEN,1,left", "OLD,1", "ABSENT,0"]
    rows += [f"SECRET{number},1,left,2.5" for number in range(8)] + [f"SECRET{number},0" for number in range(8, 28)]
    before = {path: path.read_bytes() for path in Path("data").iterdir() if not path.name.endswith("-shm")}

    found, page = validate(mmga, rows)

    assert (found["sensitivity"], found["specificity"]) == (exact(10, 11), exact(20, 21))
    assert found["auc"]["low"] < found["auc"]["value"] == pytest.approx(1 - 1 / (11 * 21))
    point = found["points"]["A"]
    assert (point["ppv"], point["npv"], point["sensitivity_of_all"]) == (exact(10, 11), exact(20, 21), exact(10, 12))
    # A gland that was seen in part is flagged at a threshold below its score, and never cleared above it.
    assert [counts(found["points"][name]) for name in "BC"] == [[9, 1, 0, 21, 2], [12, 0, 1, 20, 0]]
    assert [counts(found["sides"][side]) for side in Side] == [[8, 2, 0, 21, 1], [0, 0, 2, 30, 0]]
    groups = found["groups"]
    assert {name: counts(each)[:2] for name, each in groups["size"].items()} == {
        "under 10 mm": [0, 1],
        "20 to 39 mm": [9, 0],
        "unknown": [1, 0],
    }
    assert groups["sex"]["male"]["specificity"] == groups["scanner"]["<b>Two"]["specificity"] == exact(20, 20)
    assert (list(groups["age"]), list(groups["contrast"])) == (["70 or more"], ["none stated"])
    assert [(error["kind"], error["row"]) for error in found["errors"]] == [
        ("miss", 2),
        ("wrong side", 4),
        ("false flag", 3),
    ]
    reason = "the gland is cut off, and an image is truncated"
    assert found["not_assessed"] == [{"reason": reason, "count": 1, "abnormal": 1, "rows": [6]}]
    assert (list(found["left_out"].values()), "size in row 5" in found["notes"][0]) == ([[7], [8]], True)
    assert {each["figure"] for each in found["more_cases"]} == {"sensitivity", "specificity"}

    words = re.sub(r'base64,[^"]*', "", page) + json.dumps(found)
    assert not re.search("SECRET|MISS|1.2.840", words)
    assert "<b>Two" not in page
    assert before == {path: path.read_bytes() for path in before}
    assert "SECRET-MISS" in validate(mmga, rows, "--identify")[1]


@pytest.mark.parametrize("row", ["ONE,1", "ONE,0"])
def test_one_study_is_enough(site, mmga, row):
    with site.begin() as tx:
        enter(tx, "ONE", 0.1)
    found, page = validate(mmga, [row])
    assert found["auc"] == {"value": None, "low": None, "high": None, "count": 1}
    assert found["sensitivity"]["count"] + found["specificity"]["count"] == 1
    assert "<b>1 study</b>" in page


def test_no_usable_row_is_an_error_with_its_causes(site, mmga):
    Path("truth.csv").write_text("accession,truth\nABSENT,1\n")
    run = mmga("validate", "truth.csv")
    assert (run.returncode, Path("mmga-validation").exists()) == (1, False)
    assert "row 2: the ledger has no study" in run.stdout


def test_no_assessed_study_is_refused_and_the_earlier_page_stays(site, mmga):
    with site.begin() as tx:
        enter(tx, "ONE", 0.9)
        enter(tx, "CUT", 0.1, whole=False)
        enter(tx, "OLD", 0.9, bundle="ab" * 32)
        record_read(tx, tx.get(StudyRow, 3), Side.LEFT, analysis_id=3, agrees=True, reader="one")
    found, page = validate(mmga, ["ONE,1"])
    Path("truth.csv").write_text("accession,truth\nCUT,1\nOLD,1\n")

    of_table, of_reads = mmga("validate", "truth.csv"), mmga("validate")

    assert of_table.stdout.splitlines() == [
        f"row 3: {OTHER_WEIGHTS}",
        "row 2: not assessed: the gland is cut off, and an image is truncated",
    ]
    assert of_reads.stdout == f"1 study: {OTHER_WEIGHTS}\n"
    for run in (of_table, of_reads):
        assert (run.returncode, "`mmga validate TRUTH.csv FILES`" in run.stderr) == (1, True)
    assert Path("mmga-validation/validation.html").read_text() == page
    assert found["reads"]["notes"] == [
        "The reads give no figures.",
        f"Left out of the reads, 1 study: {OTHER_WEIGHTS}.",
    ]


def test_reads_that_are_left_out_are_counted(site, mmga):
    with site.begin() as tx:
        for number, bundle in enumerate([OURS, OURS, "ab" * 32, "ab" * 32], 1):
            enter(tx, f"N{number}", 0.9, bundle=bundle)
            record_read(tx, tx.get(StudyRow, number), Side.LEFT, analysis_id=number, agrees=True, reader="one")
        record_read(tx, tx.get(StudyRow, 2), Side.LEFT, analysis_id=2, agrees=False, reader="two")

    found, page = validate(mmga, [])

    assert (found["studies"], found["reads_left_out"]) == (1, {OTHER_WEIGHTS: 2, "readers disagree on a side": 1})
    for text in (page, mmga("validate").stdout):
        assert "with a read that are left out: 3" in text and f"2 studies: {OTHER_WEIGHTS}" in text


def test_studies_of_one_patient_do_not_narrow_the_interval(site, mmga):
    with site.begin() as tx:
        for number in range(20):
            enter(tx, f"N{number}", 0.9, patient=f"P{number // 10}")
    found, _ = validate(mmga, [f"N{number},1" for number in range(20)])
    assert (found["patients"], found["sensitivity"]["low"]) == (2, pytest.approx(binomtest(2, 2).proportion_ci().low))


def test_reads_are_weighted_and_never_mixed_with_the_table(site, mmga):
    with site.begin() as tx:
        for number in range(1, 51):
            enter(tx, f"N{number}", 0.9 if number <= 10 else 0.1)
        for number in range(1, 21):
            record_read(tx, tx.get(StudyRow, number), Side.LEFT, analysis_id=number, agrees=number != 20, reader="one")

    found, _ = validate(mmga, [])
    beside, _ = validate(mmga, ["N1,1", "N20,0"])

    assert found["sensitivity"]["value"] == pytest.approx(10 / 14)
    assert found["sensitivity"]["low"] < binomtest(10, 14).proportion_ci().low
    assert [(error["kind"], error["study"]) for error in found["errors"]] == [("miss", 20)]
    assert (beside["studies"], beside["sensitivity"]["value"], beside["reads"]["rows_disputed"]) == (2, 1, [3])
    assert beside["reads"]["performance"]["sensitivity"] == found["sensitivity"]


def test_a_study_that_is_signed_as_normal_counts_as_much_as_one_with_an_added_lesion(site, mmga):
    with site.begin() as tx:
        for number in range(1, 31):
            enter(tx, f"N{number}", 0.9 if number <= 10 else 0.1)
        record_read(tx, tx.get(StudyRow, 10), Side.LEFT, analysis_id=10, agrees=True, reader="before the signature")
    with site.begin() as tx:
        for number, action in enumerate([*["confirm"] * 9, "dismiss", "add", *[None] * 19], 1):
            sign(tx, number, action)

    found, _ = validate(mmga, [])
    with site.begin() as tx:
        record_read(tx, tx.get(StudyRow, 30), Side.LEFT, analysis_id=30, agrees=False, reader="after the signature")
        tx.execute(update(SignatureRow).filter_by(study_id=29).values(is_void=True))

    assert (found["sensitivity"], found["specificity"]) == (exact(9, 10), exact(19, 20))
    assert validate(mmga, [])[0]["studies"] == 28


def test_reads_say_which_side_has_the_lesion(site, mmga):
    with site.begin() as tx:
        enter(tx, "CROSSED", 0.9)
        enter(tx, "MISS", 0.1)
        for number, side in ((1, Side.LEFT), (1, Side.RIGHT), (2, Side.RIGHT)):
            record_read(tx, tx.get(StudyRow, number), side, analysis_id=number, agrees=False, reader="one")

    found, _ = validate(mmga, [])

    assert [(error["kind"], error["sides"]) for error in found["errors"]] == [
        ("miss", ["right"]),
        ("wrong side", ["left"]),
    ]
    assert [counts(found["sides"][side]) for side in Side] == [[0, 0, 1, 1, 0], [0, 2, 0, 0, 0]]


def test_a_wrong_gland_is_shown_even_where_its_study_is_no_error(site, mmga):
    with site.begin() as tx:
        enter(tx, "ONE_OF_TWO", 0.9)
        enter(tx, "ONE_TOO_MANY", 0.9, 0.9)
        enter(tx, "CLEARED", 0.1, whole=False)
        enter(tx, "NO_SIDE", 0.9, 0.9)

    found, page = validate(mmga, ["ONE_OF_TWO,1,both", "ONE_TOO_MANY,1,right", "CLEARED,1,right", "NO_SIDE,1"])

    assert (found["errors"], "There is none" in page, "<b>Missed side</b>, row 4" in page) == ([], False, True)
    assert [(error["kind"], error["row"], error["sides"]) for error in found["side_errors"]] == [
        ("missed side", 2, ["right"]),
        ("missed side", 4, ["right"]),
        ("falsely flagged side", 3, ["left"]),
    ]


def test_a_flag_on_the_wrong_side_is_in_the_summary_the_opening_the_method_and_its_caption(site, mmga):
    with site.begin() as tx:
        enter(tx, "CROSSED", 0.9)
        enter(tx, "ONE_OF_TWO", 0.9)

    found, page = validate(mmga, ["CROSSED,1,right", "ONE_OF_TWO,1,both"])
    printed = mmga("validate", "truth.csv").stdout

    assert "C      0.200 " in printed and "<td>0.200</td>" in page
    assert "At A: 0 missed, 0 falsely flagged, 1 flagged on the wrong side." in printed
    opening, method = page.partition("<h2>")[0], page.partition("<h2>Method")[2]
    assert "It flagged 1 of them on the wrong side" in opening
    assert all("Glands in the other studies: 1 missed, 0 falsely flagged." in text for text in (printed, opening))
    assert all("wrong side counts as right for the study" in text for text in (printed, method))
    assert "Flagged left. The table gives right." in page and "Missed right. The table gives left and right." in page
    assert found["errors"][0]["lesion_sides"] == ["right"]


def test_the_page_warns_that_a_bundle_learnt_from_the_site_and_was_not_recommended(site, mmga):
    with site.begin() as tx:
        enter(tx, "ONE", 0.9)
    assert "learnt from the reads" not in validate(mmga, ["ONE,1"])[1]
    learning = SiteLearning(start="ab", patients=7, lesions=4, outlined=4, normal=9, objections=("it has forgotten",))
    Path("bundle/manifest.json").write_text(MANIFEST.model_copy(update={"site_learning": learning}).model_dump_json())

    _, page = validate(mmga, ["ONE,1"])

    assert "learnt from the reads of 7 patients" in page and "not recommended, since it has forgotten" in page


def test_the_queries_do_not_grow_with_each_study(site, mmga):
    with site.begin() as tx:
        for number in range(120):
            enter(tx, f"N{number}", 0.1)
    statements = []

    def count(*arguments):
        statements.append(arguments[2])

    event.listen(Engine, "before_cursor_execute", count)
    try:
        found, _ = validate(mmga, [f"N{number},{number % 2}" for number in range(120)])
    finally:
        event.remove(Engine, "before_cursor_execute", count)
    assert (len(found["errors"]), len(statements) < 30) == (60, True)


def test_a_real_node_s_false_flag_has_its_picture(site, mmga, tmp_path):
    rig = Rig(tmp_path, []).start()
    try:
        rig.send(scan(1, left=20, AccessionNumber="FLAG"))
        rig.send(scan(2, AccessionNumber="SKIP", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), then_s=61)
        with site.begin() as tx:
            tx.execute(update(AnalysisRow).values(bundle_hash=OURS))  # No bundle has the toy's hash.
        found, page = validate(mmga, ["FLAG,0", "SKIP,1"])
    finally:
        rig.close()
    assert (counts(found["points"]["A"]), page.count("data:image/jpeg")) == ([0, 0, 1, 0, 1], 1)


def test_files_are_analysed_and_every_error_has_its_picture(mmga, tmp_path):
    for name, body in (("LESION", phantom(left=25)), ("CLEAN", phantom()), ("UNLISTED", phantom())):
        images = export_series(body, accession_number=name, patient_id=name)[: 1 if name == "UNLISTED" else None]
        for image in images:
            image.update({"PatientSex": "F", "PatientAge": "061Y", "ContrastBolusAgent": "Omnipaque"})
        save_series(images, tmp_path / "in" / name)

    found, page = validate(mmga, ["LESION,0", "CLEAN,1,right"], "in")

    assert [(error["kind"], error["sides"]) for error in found["errors"]] == [
        ("miss", ["right"]),
        ("false flag", ["left"]),
    ]
    assert page.count("data:image/jpeg") == 2
    assert [list(found["groups"][trait]) for trait in ("scanner", "kernel", "contrast", "age", "sex")] == [
        ["mmga"],
        ["soft"],
        ["agent named"],
        ["50 to 69"],
        ["female"],
    ]
    assert "“Agent named”: the headers name an agent but no dose" in page
    assert "not analysed: 1" in found["notes"][0]


def test_files_are_judged_at_the_operating_point_that_the_node_uses(site, mmga, tmp_path):
    Path("mmga.toml").write_text('[node]\ndata_dir = "data"\n')
    save_series(export_series(phantom(), accession_number="ONE"), tmp_path / "in")
    assert mmga("operating-point", "C").returncode == 0

    found, _ = validate(mmga, ["ONE,1"], "in")

    assert (found["operating_point"], found["threshold"]) == ("C", Bundle.open().manifest.thresholds.C)
