"""Scans that contradict their headers, and what spine protocols send: through ``mmga analyze`` and through a node."""

import json
from contextlib import closing
from functools import cache, partial
from io import BytesIO
from typing import NamedTuple

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pynetdicom import _config

from mmga.admin.console.studies.images import draw
from mmga.inference.data.findings import Side
from mmga.scp.node import Node
from mmga.scp.policy.revision import StoredSideFinding
from mmga.sr_writer.canvas import YELLOW
from mmga.sr_writer.wording import measurement_lines
from mmga.training.data.body import GLAND, LESION
from mmga.training.data.dicom_export import export_series
from support import odd_inputs, results, scans
from support.node import Rig
from support.node_peers import Pacs, association, store, text_of
from support.odd_inputs import CORONAL, SAGITTAL, revalued, tipped, window, write
from support.scans import changed, renewed

LEFT_FLAGGED = ("flagged", "not_flagged")
UNASSESSED = ("not_assessed", "not_assessed")
CODES = {"flagged": "Present", "not_flagged": "Absent", "not_assessed": "Undetermined"}
SIEMENS_NON_IMAGE = "1.3.12.2.1107.5.9.1"
LATIN_NAME = "Prüfling^Jörg".encode("latin-1")


def body():
    return scans.phantom(left=25)


@cache
def nodule_mm():
    return body().points_mm(LESION[Side.LEFT]).mean(axis=0)


def axial():
    """A short, narrow scan, to keep the tests quick."""
    images = [image for image in export_series(body()) if abs(scans.z_of(image) - nodule_mm()[2]) < 65]
    return scans.cropped(images, x_mm=(-120, 120), y_mm=(-90, 150))


def blocks(degrees=(-3, -8, -12, -15), **options):
    return odd_inputs.disc_blocks(body(), degrees, hinge_mm=nodule_mm() * (0, 1, 1), **options)


def in_one_series(parts):
    return [image for part in parts for image in part]


def with_copy(description):
    images = axial()
    copy = renewed(revalued(images, lambda hu: hu - 30), SeriesInstanceUID="1.1", SeriesDescription=description)
    return copy + images


class Case(NamedTuple):
    make: object
    verdicts: tuple = LEFT_FLAGGED
    says: str = ""
    write: object = write


CASES = {
    "windowed": Case(lambda: revalued(axial(), window(40, 400)), UNASSESSED, "series 1 has values that are not HU"),
    "intercept lost": Case(lambda: revalued(axial(), lambda hu: hu + 1024), UNASSESSED, "not HU"),
    "intercept doubled": Case(lambda: revalued(axial(), lambda hu: hu - 1024), UNASSESSED, "not HU"),
    "clipped": Case(lambda: revalued(axial(), lambda hu: hu.clip(-160, 240))),
    "wrapped": Case(lambda: odd_inputs.wrapped(axial()), says="read as signed"),
    "commas and padding": Case(lambda: odd_inputs.with_commas(odd_inputs.with_padding(axial(), bytes(2048)))),
    "philips": Case(axial, write=partial(write, syntax=odd_inputs.PHILIPS)),
    "labelled jpeg": Case(axial, write=partial(write, syntax=uid.JPEGLosslessSV1)),
    "unknown sequences": Case(axial, write=odd_inputs.write_with_unknown_sequences),
    "latin name": Case(lambda: changed(axial(), PatientName=LATIN_NAME)),
    "a series each": Case(lambda: odd_inputs.series_for_each(axial()), says="series UID of its own"),
    "one position": Case(lambda: changed(axial(), ImagePositionPatient=[0, 0, 0]), UNASSESSED, "the same position"),
    "spectral copy": Case(lambda: with_copy("Calcium Suppression 50 Index[HU*]")),
    "blocks": Case(lambda: in_one_series(blocks())),
    "sagittal": Case(lambda: odd_inputs.reformat(body(), SAGITTAL), says="computed from a reformat"),
    "coarse coronal": Case(lambda: odd_inputs.reformat(body(), CORONAL, step_mm=8), UNASSESSED, "too coarse"),
}


def assert_on_the_nodule(images, sop_instance_uid, box_px):
    """Where a viewer draws the box, by the source's own header."""
    (image,) = [each for each in images if each.SOPInstanceUID == sop_instance_uid]
    position, cosines, spacing = (
        np.array(image.get_item(keyword).value.replace(b",", b".").split(b"\\"), float)
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    corners_px = np.reshape(box_px, (2, 2))
    centre_mm = position + (corners_px.mean(axis=0) - 0.5) @ (cosines.reshape(2, 3) * spacing[::-1, None])
    assert np.linalg.norm(centre_mm - nodule_mm()) < 8
    assert np.ptp(corners_px, axis=0) * spacing[::-1] == pytest.approx([25, 25], abs=10)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Sends files as they are to a node with the real pipeline, and gives what its PACS gets."""
    pacs = Pacs()
    rig = Rig(tmp_path_factory.mktemp("node"), [pacs.destination])
    rig.node = Node(rig.configure(), clock=rig.clock)

    def send(paths):
        pacs.stored.clear()
        metas = [pydicom.filereader.read_file_meta_info(path) for path in paths]
        contexts = {
            "classes": {meta.MediaStorageSOPClassUID for meta in metas},
            "syntaxes": [metas[0].TransferSyntaxUID],
        }
        with pytest.MonkeyPatch.context() as patch, association(rig.node.port, **contexts) as sender:
            patch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
            assert store(sender, paths) == [0] * len(paths)
        rig.advance(0)
        rig.advance(61)
        return pacs

    with closing(rig):
        yield send
    pacs.stop()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_command_and_the_node_give_the_right_outcome(mmga, node, tmp_path, name):
    case = CASES[name]
    images = case.make()
    paths = case.write(images, tmp_path / "ct")
    headers = list(map(pydicom.dcmread, write(images, tmp_path / "plain")))

    line = json.loads(mmga("analyze", "ct", "--json", "--out", "out").stdout)
    pacs = node(paths)

    (report,) = pacs.reports
    left = line["sides"]["left"]
    assert (left["verdict"], line["sides"]["right"]["verdict"]) == case.verdicts
    assert list(results.flags(report).values()) == [CODES[verdict] for verdict in case.verdicts]
    written = [pydicom.dcmread(path) for path in (tmp_path / "out").rglob("*.dcm")]
    names = {result.get_item("PatientName").value for result in written + pacs.stored}
    assert written
    assert names == {headers[0].get_item("PatientName").value}
    assert case.says in text_of(report)
    if case.verdicts == UNASSESSED:
        assert case.says in line["reason"]
        assert "not found" not in line["reason"]
        return
    cited, box_px = results.boxes(report)["left"]
    assert_on_the_nodule(headers, left["sop_instance_uid"], left["box"])
    assert_on_the_nodule(headers, cited.ReferencedSOPInstanceUID, box_px)
    key_image = next(result for result in pacs.stored if result.Modality != "SR")
    assert key_image.SourceImageSequence[0].ReferencedSOPInstanceUID == cited.ReferencedSOPInstanceUID
    assert left["long_axis_mm"] == pytest.approx(25, abs=4)
    assert left["mean_hu"] == pytest.approx(np.median(body().hu[body().labels == LESION[Side.LEFT]]), abs=6)


@pytest.mark.parametrize("feet_first", [False, True], ids=["mirrored", "feet first entered as head first"])
def test_a_scan_whose_sides_are_swapped_clears_no_side(mmga, node, tmp_path, feet_first):
    images = revalued(axial(), np.fliplr)
    if feet_first:
        positions = [image.ImagePositionPatient for image in images]
        for image in images:
            image.ImagePositionPatient = positions.pop()
    paths = write(images, tmp_path / "ct")

    sides = json.loads(mmga("analyze", "ct", "--json", "--out", "out").stdout)["sides"]
    (report,) = node(paths).reports

    assert sides["left"]["verdict"] == "not_assessed"
    assert "orientation" in sides["left"]["reason"]
    assert sides["right"]["verdict"] != "not_flagged"
    assert "left and right" in sides["right"]["orientation_conflict"]
    assert set(results.flags(report).values()) == {"Undetermined"}
    assert "orientation" in text_of(report)


def test_a_conventional_series_that_comes_late_replaces_the_density_of_a_spectral_one(node, tmp_path):
    images = changed(axial(), ContrastBolusAgent="iohexol", ContrastBolusVolume=80)
    copy = renewed(revalued(images, lambda hu: hu - 10), SeriesInstanceUID="1.1", SeriesDescription="VNC")

    (first,) = node(write(copy, tmp_path / "spectral")).reports
    (second,) = node(write(images, tmp_path / "conventional")).reports

    assert "virtual non-contrast" in text_of(first)
    assert "virtual non-contrast" not in text_of(second)
    assert results.boxes(second)["left"][0].ReferencedSOPInstanceUID in scans.uids_of(images)


def test_one_instance_uid_for_all(mmga, node, tmp_path):
    paths = write(changed(axial(), SOPInstanceUID="1.2.3"), tmp_path / "ct")

    (report,) = node(paths).reports

    assert json.loads(mmga("analyze", "ct", "--json").stdout)["sides"]["left"]["verdict"] == "flagged"
    assert "share one SOP Instance UID" in text_of(report)
    assert set(results.flags(report).values()) == {"Undetermined"}


def test_other_objects_among_the_slices(node, tmp_path):
    images = axial()
    standard = (
        uid.SpatialRegistrationStorage,
        uid.RTStructureSetStorage,
        uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    )
    others = [
        renewed(images[:1], SOPClassUID=sop_class, SeriesInstanceUID="1.1", PixelData=None)[0]
        for sop_class in (*standard, SIEMENS_NON_IMAGE)
    ]

    (report,) = node(write(images[:5] + others + images[5:], tmp_path)).reports

    assert results.flags(report) == {"left": "Present", "right": "Absent"}


@pytest.fixture
def analyze(pipeline, tmp_path):
    return partial(scans.analyze, pipeline, folder=tmp_path)


def test_a_conflict_holds_for_a_stack_that_is_too_short_to_show_it(analyze):
    images = [image for image in revalued(axial(), np.fliplr) if scans.z_of(image) < nodule_mm()[2] + 5]
    slab = renewed([image for image in images if scans.z_of(image) > nodule_mm()[2] - 5], SeriesInstanceUID="1.1")

    findings = analyze(slab + changed(images, ConvolutionKernel="BONE"))

    assert findings.right.side_uncertain
    assert "orientation" in findings.left.reason


@pytest.mark.parametrize(
    "make",
    [lambda: in_one_series(blocks()), lambda: odd_inputs.reformat(body(), CORONAL)],
    ids=["blocks", "coronal"],
)
def test_a_conflict_is_found_in_joined_blocks_and_in_a_reformat(analyze, make):
    findings = analyze(revalued(make(), np.fliplr))

    assert findings.right.side_uncertain
    assert "orientation" in findings.left.reason


def test_a_conflict_on_a_damaged_scan_that_is_labelled_as_the_neck(analyze):
    images = sorted(changed(revalued(axial(), np.fliplr), BodyPartExamined="CSPINE"), key=scans.z_of)

    findings = analyze(scans.blanked(images[:4]) + images[4:])

    assert findings.right.side_uncertain
    assert findings.left.verdict == "not_assessed"
    assert "orientation" in findings.left.reason


def test_a_copy_that_is_not_hu_gives_way_to_a_sound_series(analyze):
    images = axial()
    copy = renewed(revalued(images, window(50, 350)), SeriesInstanceUID="1.1")

    findings = analyze(copy + images)

    assert scans.verdicts(findings) == LEFT_FLAGGED
    assert findings.left.series_uid == images[0].SeriesInstanceUID


def test_a_conventional_bone_kernel_comes_before_a_soft_spectral_result(analyze):
    images = axial()
    copy = renewed(images, SeriesInstanceUID="1.1", SeriesDescription="VNC")

    assert analyze(copy + changed(images, ConvolutionKernel="BONE")).left.series_uid == images[0].SeriesInstanceUID


def test_a_calcium_suppressed_series_alone_gives_a_size_and_no_density(analyze):
    images = changed(revalued(axial(), lambda hu: hu - 10), SeriesDescription="Calcium Suppression 25 Index[HU*]")

    lesion = analyze(images).left.lesion

    assert lesion.measurement.density is None
    assert list(measurement_lines(lesion))[-1] == "Scan: material map, so no density"
    assert "Too small to give a density" not in measurement_lines(lesion)


def test_a_flag_at_the_edge_of_a_scan_labelled_as_the_neck_is_kept(analyze):
    images = [image for image in axial() if scans.z_of(image) > nodule_mm()[2] - 5]

    assert analyze(changed(images, BodyPartExamined="CSPINE")).left.verdict == "flagged"


def test_blocks_that_are_a_series_each_and_share_an_angle(analyze):
    parts = blocks((9, 0, 9, -6), count=12, apart_mm=-4)
    images = in_one_series(changed(part, SeriesInstanceUID=f"1.{index}") for index, part in enumerate(parts, start=1))

    findings = analyze(images)

    assert scans.verdicts(findings) == LEFT_FLAGGED
    assert findings.left.series_uid == findings.left.lesion.key_slice.image.series_uid


def test_blocks_of_thick_slices_that_open_a_little_at_the_glands(analyze):
    hinge_mm = nodule_mm() * (0, 1, 1) + (0, 30, 0)
    parts = odd_inputs.disc_blocks(body(), (10, 5, 0, -5), hinge_mm=hinge_mm, count=7, step_mm=5)

    assert scans.verdicts(analyze(changed(in_one_series(parts), SliceThickness=5))) == LEFT_FLAGGED


def test_a_gland_between_blocks_that_do_not_touch_is_not_clear(analyze):
    normal = scans.phantom()
    hinge_mm = normal.points_mm(GLAND[Side.RIGHT]).mean(axis=0) * (0, 1, 1)

    findings = analyze(in_one_series(odd_inputs.disc_blocks(normal, (-10, 5), hinge_mm=hinge_mm, count=24, apart_mm=7)))

    assert findings.right.verdict == "not_assessed"
    assert "between angled blocks" in findings.right.reason


@pytest.mark.parametrize("axes", [tipped(CORONAL, 12), tipped(SAGITTAL, -10)[::-1]], ids=["coronal", "transposed"])
def test_an_angled_reformat_is_used_when_the_axial_stack_misses_the_glands(analyze, axes):
    whole = export_series(body())
    images = odd_inputs.reformat(body(), axes, like=whole[0], shape=(170, 170), SeriesInstanceUID="1.1")

    findings = analyze(whole[:10] + images)

    assert scans.verdicts(findings) == LEFT_FLAGGED
    key = findings.left.lesion.key_slice
    assert key.image.sop_instance_uid in scans.uids_of(images)
    assert np.linalg.norm(key.plane.to_patient(findings.left.lesion.box_px.centre) - nodule_mm()) < 8


def test_the_console_draws_both_sides_of_a_reformat(analyze, tmp_path):
    findings = analyze(odd_inputs.reformat(body(), SAGITTAL))

    for finding in findings.sides.values():
        png = draw(tuple(tmp_path.iterdir()), StoredSideFinding.of(finding), 2, boxes=True)
        pixels = np.asarray(Image.open(BytesIO(png)))
        assert (pixels == YELLOW).all(axis=2).any() == (finding is findings.left)
        assert np.median(pixels[200:300, 200:300]) > 0


def test_an_axial_bone_stack_comes_before_a_soft_reformat(analyze):
    images = changed(axial(), ConvolutionKernel="BONE")
    reformat = odd_inputs.reformat(body(), SAGITTAL, like=images[0], SeriesInstanceUID="1.1", ConvolutionKernel="SOFT")

    assert analyze(reformat + images).left.series_uid == images[0].SeriesInstanceUID


@pytest.mark.parametrize("spoil", [scans.blanked, lambda images: []], ids=["blank", "missing"])
def test_a_reformat_with_a_hole_at_one_gland_clears_only_the_other(analyze, spoil):
    normal = scans.phantom()
    x_mm = normal.points_mm(GLAND[Side.LEFT])[:, 0].mean()
    images = sorted(odd_inputs.reformat(normal, SAGITTAL), key=lambda image: abs(image.ImagePositionPatient[0] - x_mm))

    findings = analyze(spoil(images[:1]) + images[1:])

    assert scans.verdicts(findings) == ("not_assessed", "not_flagged")
    assert ("blank image" if spoil(images[:1]) else "gap of 6.0 mm") in findings.reason


def test_a_sagittal_reformat_of_the_spine_alone_clears_neither_gland(analyze):
    images = odd_inputs.reformat(scans.phantom(), SAGITTAL)

    findings = analyze([image for image in images if abs(image.ImagePositionPatient[0]) < 30])

    assert scans.verdicts(findings) == UNASSESSED


@pytest.mark.parametrize("degrees", [4, -30])
def test_a_reformat_that_is_blank_above_the_middle_of_the_glands_clears_neither(analyze, degrees):
    normal = scans.phantom()
    z_mm = max(normal.points_mm(GLAND[side])[:, 2].min() for side in Side) + 18
    count = round((z_mm - normal.origin_mm[2]) / normal.spacing_mm[2])
    short = type(normal)(normal.hu[:count], normal.labels[:count], normal.spacing_mm, normal.origin_mm)

    assert scans.verdicts(analyze(odd_inputs.reformat(short, tipped(SAGITTAL, degrees)))) == UNASSESSED
