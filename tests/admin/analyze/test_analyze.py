import os
import shutil
from pathlib import Path

import pydicom
import pytest

from mmga.inference.data.findings import Side
from mmga.inference.pipeline import Pipeline
from mmga.training.data.body import LESION
from mmga.training.phantom import make_phantom
from mmga.weights.manifest import Bundle
from support.commands import records, save_series
from support.results import boxes

STUDY_KEYS = ["study_uid", "verdict", "reason", "score", "operating_point", "threshold", "files", "sides", "folder"]
STUDY_KEYS += ["source"]
SIDE_KEYS = ["verdict", "score", "reason", "series_uid", "sop_instance_uid", "box", "long_axis_mm", "mean_hu"]
SIDE_KEYS += ["deviation_hu", "fat_share", "short_axis_mm", "craniocaudal_mm", "at_least_mm", "volume_ml"]
SIDE_KEYS += ["thickening", "unmeasured", "contrast", "suggestion"]
SIDE_KEYS += ["gland_ml", "second_opinions", "seen_share", "orientation_conflict", "second_lesion"]


def copy_of(phantom_folder, folder, *, count=None, **attributes):
    """The lowest ``count`` slices, with other header values."""
    images = sorted(map(pydicom.dcmread, phantom_folder.iterdir()), key=lambda image: image.InstanceNumber)[:count]
    for image in images:
        image.update(attributes)
    return save_series(images, folder)


def test_json_has_the_documented_keys_and_a_box_on_the_nodule(mmga, phantom_folder):
    run = mmga("analyze", phantom_folder, "--json", "--out", "out")

    (study,) = records(run.stdout)
    left = study["sides"]["left"]
    right = study["sides"]["right"]
    assert (run.returncode, run.stderr) == (0, "")
    assert (list(study), list(left), list(right)) == (STUDY_KEYS, SIDE_KEYS, SIDE_KEYS)
    assert (study["verdict"], left["verdict"], right["verdict"]) == ("flagged", "flagged", "not_flagged")
    assert (study["operating_point"], study["threshold"]) == ("A", Bundle.open().manifest.thresholds.A)
    assert right["score"] < study["threshold"] <= left["score"] == study["score"]
    assert {right[key] for key in SIDE_KEYS[4:-5]} | {study["reason"]} == {None}
    assert (-30 < left["mean_hu"] < 40, 2 < right["gland_ml"] < left["gland_ml"]) == (True, True)
    assert left["long_axis_mm"] == pytest.approx(25, abs=8)

    key = next(
        image
        for image in map(pydicom.dcmread, phantom_folder.iterdir())
        if image.SOPInstanceUID == left["sop_instance_uid"]
    )
    x0, y0, x1, y1 = left["box"]
    labels = make_phantom(nodules={Side.LEFT: 25}).labels[key.InstanceNumber - 1]
    assert labels[int((y0 + y1) / 2), int((x0 + x1) / 2)] == LESION[Side.LEFT]
    assert study["files"][:2] == ["out/study-1/report.dcm", "out/study-1/image-1.dcm"]
    assert sorted(study["files"]) == sorted(map(str, Path("out").rglob("*.dcm")))
    assert boxes(pydicom.dcmread(study["files"][0]))["left"][1] == pytest.approx(left["box"], abs=0.01)


def test_plain_output_gives_the_impression_and_writes_nothing(mmga, phantom_folder, tmp_path):
    first, impression, *_, notice = mmga("analyze", phantom_folder).stdout.splitlines()

    assert first.startswith(f"{phantom_folder}: flagged, score ")
    assert impression.startswith("  Possible left adrenal lesion flagged for review")
    assert notice.startswith("Research software, not a medical device.")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("cores", [1, 2])
def test_bad_studies_stop_no_other(mmga, phantom_folder, tmp_path, monkeypatch, cores):
    (tmp_path / "mmga.toml").write_text(f"[inference]\nthreads = {cores}\n")
    copy_of(phantom_folder, tmp_path / "in/1", count=5, StudyInstanceUID="1.1")
    copy_of(
        phantom_folder, tmp_path / "in/2", count=1, StudyInstanceUID="1.2", ImageOrientationPatient=[1, 0, 0, 0, 0, -1]
    )
    for path in copy_of(phantom_folder, tmp_path / "in/3", count=5, StudyInstanceUID="1.3").iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    shutil.copytree(phantom_folder, tmp_path / "in/4")
    analyze = Pipeline.analyze
    monkeypatch.setattr(
        Pipeline,
        "analyze",
        lambda self, study, *more, **options: {}["Doe"] if study.uid == "1.1" else analyze(self, study, *more),
    )

    run = mmga("analyze", "in", "--json", "--out", "out")

    studies = records(run.stdout)
    assert [study["verdict"] for study in studies] == ["not_assessed", "skipped", "not_assessed", "flagged"]
    assert [study["folder"] for study in studies] == ["in/1", "in/2", "in/3", "in/4"]
    folders = [[str(Path(path).parent) for path in study["files"][:1]] for study in studies]
    assert folders == [["out/study-1"], [], ["out/study-2"], ["out/study-3"]]
    assert [pydicom.dcmread(f"out/study-{n}/report.dcm").StudyInstanceUID for n in (1, 2)] == ["1.1", "1.3"]
    assert [bool(study["reason"]) for study in studies] == [True, True, True, False]
    assert run.returncode == 1
    *truncated, failure = run.stderr.splitlines()
    assert [line.split()[1] for line in truncated] == [f"in/3/{number}.dcm" for number in range(1, 6)]
    assert failure.startswith("mmga: study 1.1: the analysis failed (KeyError")
    assert "Doe" not in run.stdout + run.stderr


def test_a_study_that_crashes_its_process_stops_no_other(mmga, phantom_folder, tmp_path, monkeypatch):
    (tmp_path / "mmga.toml").write_text('[inference]\nthreads = 2\ndevice = "cpu"\n')
    for number in (1, 2, 3):
        copy_of(phantom_folder, tmp_path / f"in/{number}", count=5, StudyInstanceUID=f"1.{number}")
    analyze = Pipeline.analyze
    monkeypatch.setattr("mmga.admin.analyze.batch._BYTES_EACH", 1)
    monkeypatch.setattr(
        Pipeline,
        "analyze",
        lambda self, study, *more, **options: os._exit(1) if study.uid == "1.2" else analyze(self, study, *more),
    )

    run = mmga("analyze", "in", "--json")

    assert ["crashed" in study["reason"] for study in records(run.stdout)] == [False, True, False]
    assert (run.returncode, run.stderr) == (1, "mmga: study 1.2: the analysis crashed, or was killed for its memory\n")


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_headers_steer_no_path_and_no_terminal_and_results_are_not_overwritten(mmga, phantom_folder, tmp_path):
    odd = {"StudyInstanceUID": "../../up\n\x1b[2J", "SeriesInstanceUID": "../s", "PatientID": "../p"}
    copy_of(phantom_folder, tmp_path / "in", count=5, **odd)
    (tmp_path / "a/b/out/study-1").mkdir(parents=True)

    run = mmga("analyze", "in", "--out", "a/b/out")

    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent != tmp_path / "in"]
    assert sorted(written) == [tmp_path / "a/b/out/study-2" / name for name in (".result.json", "report.dcm")]
    assert r"  Study ../../up\n\x1b[2J" in run.stdout.splitlines()


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["absent"], "absent cannot be read: No such file or directory"),
        (["notes.txt"], "no DICOM study in notes.txt"),
        (["scan.ZIP"], "scan.ZIP is damaged, or is no zip file"),
        (["scan.tar"], "no DICOM study in scan.tar: unpack the archive first"),
        (["notes.dcm"], "notes.dcm is not a DICOM file"),
        (["scan", "--out", "notes.txt"], "notes.txt: File exists"),
    ],
)
def test_a_wrong_path_gets_one_line(mmga, phantom_folder, tmp_path, arguments, line):
    for name in ("notes.txt", "notes.dcm", "scan.ZIP", "scan.tar"):
        (tmp_path / name).write_text("words")
    (tmp_path / "scan").symlink_to(phantom_folder)

    run = mmga("analyze", *arguments, "--json")

    assert (run.returncode, run.stdout, run.stderr) == (1, "", f"mmga: {line}\n")


def test_progress_bars_stay_off_standard_output(mmga, phantom_folder, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")

    run = mmga("analyze", phantom_folder, "--json")

    assert [study["verdict"] for study in records(run.stdout)] == ["flagged"]
    assert "Analysing" in run.stderr
