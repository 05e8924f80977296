"""NIfTI and zip files in; CSV, masks and resumed runs out."""

import csv
import shutil
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest

from mmga.inference.data.findings import Side
from mmga.inference.pipeline import Pipeline
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.dicom_export import export_series
from support.commands import records, save_series
from support.scans import phantom


@pytest.fixture(scope="module")
def truth():
    """The phantom's HU and labels as NIfTI images, with the slices along the first axis."""
    body = phantom(left=25)
    affine = np.diag([*body.spacing_mm, 1])
    affine[:3, 3] = body.origin_mm
    affine[:2] *= -1
    images = (nibabel.Nifti1Image(array.T.astype(np.int16), affine) for array in (body.hu, body.labels))
    return [image.as_reoriented([[2, -1], [1, 1], [0, -1]]) for image in images]


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def assert_outlines(path, truth):
    masks = nibabel.as_closest_canonical(nibabel.load(path))
    labels = nibabel.as_closest_canonical(truth)
    assert masks.affine == pytest.approx(labels.affine, abs=1e-3)
    masks = masks.get_fdata()
    labels = labels.get_fdata()
    assert set(np.unique(masks)) == {0, 1, 2, 3}
    assert dice(masks == 3, labels == LESION[Side.LEFT]) > 0.7
    assert dice(masks == 2, labels == GLAND[Side.RIGHT]) > 0.4


def test_nifti_and_zip_agree_and_give_masks_and_rows(mmga, phantom_folder, truth):
    truth[0].to_filename("=case.nii.gz")
    shutil.make_archive("scan", "zip", phantom_folder.parent)

    run = mmga("analyze", "scan.zip", "=case.nii.gz", "--json", "--csv", "all.csv", "--out", "out", "--masks", "nifti")

    packed, volume = records(run.stdout)
    assert (run.returncode, run.stderr) == (0, "")
    assert (packed["folder"], packed["source"], volume["source"]) == ("scan.zip/scan", "scan.zip", "=case.nii.gz")
    for side, verdict in (("left", "flagged"), ("right", "not_flagged")):
        assert packed["sides"][side]["verdict"] == volume["sides"][side]["verdict"] == verdict
        assert packed["sides"][side]["score"] == pytest.approx(volume["sides"][side]["score"], abs=0.05)
    left = volume["sides"]["left"]
    x0, y0, x1, y1 = left["box"]
    assert truth[1].dataobj[left["frame"] - 1, int((x0 + x1) / 2), int((y0 + y1) / 2)] == LESION[Side.LEFT]

    assert volume["files"] == ["out/study-2/masks-1.nii.gz"]
    assert nibabel.load(volume["files"][0]).shape == truth[0].shape
    assert_outlines(volume["files"][0], truth[1])
    assert_outlines(packed["files"][-1], truth[1])

    first, second = csv.DictReader(Path("all.csv").read_text("utf-8-sig").splitlines())
    assert (first["accession"], first["patient_id"], second["accession"]) == ("PHANTOM1", "MMGA-PHANTOM", "'=case")
    assert (float(second["left_x0"]), float(second["left_score"]), second["right_x0"]) == (x0, left["score"], "")


def test_masks_as_dicom_segmentations(mmga, phantom_folder):
    (study,) = records(mmga("analyze", phantom_folder, "--json", "--out", "out", "--masks", "SEG").stdout)

    objects = [highdicom.seg.segread(path) for path in study["files"] if "seg-" in path]
    lesion, left, right = objects
    assert [each.SegmentSequence[0].SegmentLabel for each in (left, right)] == [
        "Left adrenal gland",
        "Right adrenal gland",
    ]
    assert {each.PatientID for each in objects} == {"MMGA-PHANTOM"}
    assert len({each.SeriesNumber for each in objects}) == 3
    images = sorted(map(pydicom.dcmread, phantom_folder.iterdir()), key=lambda image: image.InstanceNumber)
    uids = [image.SOPInstanceUID for image in images]
    mask = right.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)[..., 0] > 0
    assert dice(mask, phantom(left=25).labels == GLAND[Side.RIGHT]) > 0.4
    assert lesion.pixel_array.any()


def test_a_rerun_does_only_what_is_owed(mmga, tmp_path, monkeypatch):
    Path("mmga.toml").write_text("[inference]\nthreads = 1\n")
    for number in (1, 2, 3):
        images = export_series(phantom(left=25), study_uid=f"1.{number}")[:3]
        for image in images if number == 3 else ():
            image.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
        save_series(images, tmp_path / f"in/{number}")
    failing = {"1.2"}
    analysed = []
    analyze = Pipeline.analyze

    def watched(self, study, *arguments, **options):
        analysed.append(study.uid)
        return {}["fault"] if study.uid in failing else analyze(self, study, *arguments, **options)

    monkeypatch.setattr(Pipeline, "analyze", watched)

    def run():
        analysed.clear()
        return records(mmga("analyze", "in", "--json", "--out", "in/out", "--csv", "all.csv").stdout)

    def folders():
        return sorted(path.name for path in Path("in/out").glob("study-*"))

    run()
    failing.clear()
    second = run()
    assert (analysed, folders()) == (["1.2"], ["study-1", "study-2"])
    assert (run(), analysed) == (second, [])
    assert len(Path("all.csv").read_text().splitlines()) == 4

    Path("in/out/study-1/report.dcm").unlink()
    assert (run(), analysed, folders()) == (second, ["1.1"], ["study-1", "study-2"])
    Path("in/2/1.dcm").touch()
    assert (run()[1]["files"], analysed) == (["in/out/study-3/report.dcm"], ["1.2"])
    Path("mmga.toml").write_text('[inference]\nthreads = 1\noperating_point = "B"\n')
    assert ({study["operating_point"] for study in run()}, len(analysed)) == ({"B"}, 3)


def test_a_volume_with_no_orientation_and_another_kind_of_csv_are_refused(mmga, truth, phantom_folder):
    nibabel.Nifti1Image(np.asarray(truth[0].dataobj)[:4], None).to_filename("lost.nii")
    run = mmga("analyze", "lost.nii", "--json")
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("mmga: lost.nii has no orientation")

    Path("truth.csv").write_text("accession,truth\n")
    assert "left as it is" in mmga("analyze", phantom_folder, "--csv", "truth.csv").stderr
    assert mmga("analyze", phantom_folder, "--masks", "nifti").returncode == 2
