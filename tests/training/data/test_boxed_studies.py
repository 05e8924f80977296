"""DICOM folders with CVAT exports, and lesion masks, as ``mmga train`` reads them."""

import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.boxed_studies import read_boxed_study
from mmga.training.data.boxes_to_masks import paint_boxes
from mmga.training.data.cvat import read_marks
from mmga.training.data.dataset import Source, find_sources
from mmga.training.data.dicom_export import export_series
from mmga.training.learning.preparation import claim
from mmga.training.learning.workspace import Workspace
from mmga.training.simulation.cases import cases_of, make_case
from mmga.training.simulation.lesions import Kind
from support.commands import save_series
from support.scans import block, phantom
from support.volumes import cvat_export, save_boxed, save_nifti

BOX = 'xtl="10" ytl="9" xbr="20" ybr="18"'


def one_image(shape, name="1.dcm"):
    return f'<annotations><image id="0" name="{name}" width="40" height="36">{shape}</image></annotations>'


def test_boxes_become_a_real_lesion_on_its_side_and_a_whole_gland_from_one_box(tmp_path):
    body = phantom(left=25)
    save_boxed(body, tmp_path, "one")
    (source,), workspace = find_sources(tmp_path), Workspace(tmp_path / "work")
    workspace.prepare(source)
    subject = workspace.subject(source)
    assert subject.real_lesions == {Side.LEFT}
    lesion_mm, true_mm = subject.body.points_mm(LESION[Side.LEFT]), body.points_mm(LESION[Side.LEFT])
    assert lesion_mm.mean(axis=0) == pytest.approx(true_mm.mean(axis=0) - body.origin_mm, abs=1.5)
    assert np.ptp(lesion_mm, axis=0) == pytest.approx(np.ptp(true_mm, axis=0), abs=3)
    assert np.ptp(subject.gland_mm[Side.RIGHT][:, 2]) > 0.6 * np.ptp(body.points_mm(GLAND[Side.RIGHT])[:, 2])

    (real,) = cases_of(subject, "one", 4, seed=0)
    assert (real.as_scanned, real.truth[Side.LEFT].lesion.kind, real.truth[Side.RIGHT].lesion) == (
        True,
        Kind.REAL,
        None,
    )
    assert {make_case(subject, "one", number, seed=0).truth[Side.LEFT].lesion.kind for number in (0, 2)} == {Kind.REAL}


def test_mended_boxes_are_read_again_and_never_mixed_with_what_was_learnt(tmp_path):
    workspace = Workspace(tmp_path / "work")
    sources = [Source(name, tmp_path, None, boxes=tmp_path / f"{name}.xml") for name in ("one", "two", "three")]
    for source in sources:
        source.boxes.write_text("first")
        workspace.subject_path(source).touch()
    claim(workspace, {"seed": 0}, sources)

    sources.pop()
    sources[0].boxes.write_text("mended")
    claim(workspace, {"seed": 0}, sources)
    assert [workspace.subject_path(source).exists() for source in sources] == [False, True]

    workspace.checkpoint("trunk").touch()
    claim(workspace, {"seed": 0}, sources)
    sources[1].boxes.write_text("mended")
    with pytest.raises(MmgaError, match="other volumes or options"):
        claim(workspace, {"seed": 0}, sources)


def test_a_box_labelled_for_the_other_side_is_refused(tmp_path):
    body = phantom(left=25)
    export = save_boxed(body, tmp_path, "one") / "annotations.xml"
    export.write_text(cvat_export(body).replace("abnormal", "Right abnormal"))
    study = read_boxed_study(export.parent, export)
    with pytest.raises(MmgaError, match="labelled right that lies on the patient's left"):
        paint_boxes(study, study.body, None, export)


def test_lesion_masks_go_to_their_sides(tmp_path):
    body = phantom(left=25, right=15)
    lesions = np.isin(body.labels, list(LESION.values()))
    save_nifti(body, tmp_path, "one")
    save_nifti(replace(body, labels=lesions), tmp_path / "masks", "one")
    nibabel.load(tmp_path / "masks/labelled/one/organs.nii.gz").to_filename(tmp_path / "labelled/one/lesions.nii.gz")
    (source,) = find_sources(tmp_path)
    assert np.array_equal(source.load().labels[lesions], body.labels[lesions])


def test_studies_of_one_patient_share_a_role_whatever_their_folders(tmp_path):
    for name, patient_id in (("a", "P1"), ("b", "P1"), ("c", "P2"), ("d", "")):
        save_series(export_series(block(), patient_id=patient_id), tmp_path / "boxed" / name)
        (tmp_path / "boxed" / name / "annotations.xml").write_text(one_image(""))
    a, b, c, d = (source.patient for source in find_sources(tmp_path))
    assert (a == b != c, d, "P1" in a) == (True, "d", False)


@pytest.mark.parametrize(
    ("label", "lesion", "side"),
    [
        ("normal", False, None),
        ("Abnormal", True, None),
        ("abnormal_adrenal_L", True, Side.LEFT),
        ("RightGland", False, Side.RIGHT),
        (" left adrenal nodule ", True, Side.LEFT),
    ],
)
def test_labels_as_people_type_them_in_a_zipped_export(tmp_path, label, lesion, side):
    with zipfile.ZipFile(path := tmp_path / "task.zip", "w") as archive:
        archive.writestr("annotations.xml", "\ufeff" + one_image(f'<box label="{label}" {BOX}/>'))
    (mark,) = read_marks(path)
    assert (mark.lesion, mark.side, mark.shares) == (lesion, side, (0.25, 0.25, 0.5, 0.5))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (one_image(f'<box label="kidney lesion" {BOX}/>'), "the label 'kidney lesion'"),
        (one_image(f'<box label="not normal" {BOX}/>'), "the label 'not normal'"),
        (one_image(f'<box label="left" {BOX}/>'), "the label 'left'"),
        (one_image(f'<box label="normal" rotation="30" {BOX}/>'), "no upright box"),
        (one_image('<polygon label="abnormal" points="1,1;2,2;1,3"/>'), "no upright box"),
        (one_image('<box label="normal"/>'), "lacks 'xtl'"),
        (one_image(f'<box label="normal" {BOX}/>', name="9.png"), "names 0 axial slices"),
        ('<annotations><track id="0" label="normal"/></annotations>', "CVAT for images 1.1"),
        ("<annotations>", "no element found"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, content, cause):
    folder = save_series(export_series(block()), tmp_path / "one")
    (export := folder / "annotations.xml").write_text(content)
    with pytest.raises(MmgaError, match=cause):
        read_boxed_study(folder, export)


def test_an_image_is_found_by_its_file_or_its_uid_with_any_suffix(tmp_path):
    folder = save_series(images := export_series(block()), tmp_path / "one")
    number, uid = images[2].InstanceNumber, images[2].SOPInstanceUID
    for name in (f"{number}.dcm", f"one\\{number}.png", f"images/{number}.dcm.jpg", f"{uid}.png", uid):
        (export := folder / "annotations.xml").write_text(one_image(f'<box label="normal" {BOX}/>', name))
        (box,) = read_boxed_study(folder, export).boxes
        assert (box.z_mm, box.box_mm.width, box.box_mm.height) == pytest.approx((5, 8, 11.25))
