import json
import subprocess
from dataclasses import asdict, replace

import highdicom
import numpy as np
import pytest
from PIL import Image
from pydicom.uid import EnhancedCTImageStorage

from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.report import build_report
from support import scans
from support.findings import ALGORITHM, CLEAR, CUT_OFF, ball_scan, findings_on, flagged_on, measured, with_lesion
from support.peers import dciodvfy, dcmtk
from support.results import named, stored

EXTRAS = ("gsps", "kos", "seg")
ABSENT = ("FrameOfReferenceUID", "SliceThickness", "PatientSex", "StudyID", "StudyTime", "SpecificCharacterSet")
SOURCES = {
    "plain": lambda images: images,
    "feet first": scans.feet_first,
    "jittered": scans.jittered,
    "enhanced": lambda images: scans.enhanced(images[::-1]),
    "a rescale for each slice": scans.rescaled,
    "tilted": lambda images: scans.changed(images, ImageOrientationPatient=[1, 0, 0, 0, 0.939693, 0.34202]),
    "odd size": lambda images: scans.cropped(images, x_mm=(-75, 66), y_mm=(-30, 55)),
    "bare": lambda images: scans.changed(images, **dict.fromkeys(ABSENT)),
    "cyrillic": lambda images: scans.changed(images, SpecificCharacterSet="ISO_IR 144", PatientName="Жук^Яна"),
}


def read(images, folder):
    scans.save(images, folder)
    return scans.read_study(folder)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return read(ball_scan(), tmp_path_factory.mktemp("balls"))


def by_modality(findings, **options):
    found = {"PR": [], "KO": [], "SEG": []}
    for result in build_report(findings, extras=EXTRAS, **options):
        found.setdefault(result.Modality, []).append(stored(result))
    return found


def cited(item):
    return item.ReferencedSOPInstanceUID, item.get("ReferencedFrameNumber")


def name_of(source):
    return source.image.sop_instance_uid, source.image.frame


def annotations(states):
    """For each cited slice, its boxes and its texts."""
    return {
        cited(each.ReferencedImageSequence[0]): (
            [np.reshape(box.GraphicData, (5, 2))[[0, 2]].ravel() for box in each.get("GraphicObjectSequence", [])],
            [text.UnformattedTextValue for text in each.TextObjectSequence],
        )
        for state in states
        for each in state.GraphicAnnotationSequence
    }


def selected(document):
    return [cited(item.ReferencedSOPSequence[0]) for item in document.ContentSequence if item.ValueType == "IMAGE"]


def complaints(tool, result, folder):
    result.save_as(folder / "result")
    done = subprocess.run([dcmtk(tool), folder / "result"], capture_output=True, text=True, errors="replace")
    if tool == "dcmpschk":
        return [] if "Test passed" in done.stdout + done.stderr else [done.stdout + done.stderr]
    own_limits = ("not yet supported", "does not support")
    return [line for line in done.stderr.splitlines() if not any(words in line for words in own_limits)]


@pytest.mark.parametrize("kind", SOURCES)
def test_extras_are_valid_and_lie_on_the_source(tmp_path, kind):
    images = SOURCES[kind](ball_scan())
    study = read(images, tmp_path / "ct")
    left = measured(flagged_on(study.stacks[0]))
    right = flagged_on(study.stacks[0], x_mm=-40, offset=1)

    found = by_modality(findings_on(study, left, right))

    states = found["PR"]
    (document,) = found["KO"]
    segmentations = found["SEG"]
    for result in (*states, document, segmentations[0]):
        assert dciodvfy(result) == []
        assert (result.PatientName, result.StudyInstanceUID) == (images[0].PatientName, study.uid)
        uids = {each.value for each in result.iterall() if each.keyword == "ReferencedSOPInstanceUID"}
        assert uids <= set(scans.uids_of(images))
    assert complaints("dcmpschk", states[0], tmp_path) + complaints("dsrdump", document, tmp_path) == []
    assert selected(document) == [name_of(left.lesion.key_slice), name_of(right.lesion.key_slice)]
    drawn = annotations(states)
    assert len(drawn) == 3
    assert np.allclose(drawn[name_of(left.lesion.key_slice)][0], [left.lesion.box_px])
    assert np.allclose(drawn[name_of(right.lesion.key_slice)][0], [left.lesion.box_px, right.lesion.box_px])
    slices = {name_of(each): each for each in study.stacks[0].slices}
    for state in states:
        rescales = {(slices[name].rescale.slope, slices[name].rescale.intercept) for name in annotations([state])}
        assert rescales == {(state.RescaleSlope, state.RescaleIntercept)}
    for segmentation, finding in zip(segmentations, (left, right), strict=True):
        masks = {name_of(each.slice): each.mask for each in finding.lesion.outline if each.mask.any()}
        assert segmentation.NumberOfFrames == len(masks) == 5
        for frame, groups in zip(segmentation.pixel_array, segmentation.PerFrameFunctionalGroupsSequence, strict=True):
            name = cited(groups.DerivationImageSequence[0].SourceImageSequence[0])
            assert np.array_equal(frame, masks[name])
            assert np.allclose(groups.PlanePositionSequence[0].ImagePositionPatient, slices[name].plane.origin_mm)
        shared = segmentation.SharedFunctionalGroupsSequence[0]
        axes = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
        steps_mm = axes * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[::-1, None]
        plane = finding.lesion.key_slice.plane
        assert np.allclose(steps_mm, [plane.column_step_mm, plane.row_step_mm], atol=1e-3)
        assert shared.PixelMeasuresSequence[0].SliceThickness == 5


def test_an_enhanced_ct_is_listed_once_under_its_own_class(tmp_path):
    study = read(scans.enhanced(ball_scan()), tmp_path)

    found = by_modality(findings_on(study, flagged_on(study.stacks[0])))

    (shown,) = found["PR"][0].ReferencedSeriesSequence[0].ReferencedImageSequence
    (outlined,) = found["SEG"][0].ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert (shown.ReferencedSOPClassUID, shown.ReferencedFrameNumber) == (EnhancedCTImageStorage, [5, 6])
    assert cited(outlined) == (study.reference.sop_instance_uid, None)


def test_dcmtk_shows_the_ct_in_the_soft_tissue_window(study, tmp_path):
    left = flagged_on(study.stacks[0])
    (state,) = by_modality(findings_on(study, left))["PR"]
    state.save_as(tmp_path / "state")

    command = [dcmtk("dcmp2pgm"), "-p", tmp_path / "state", left.lesion.key_slice.image.path, tmp_path / "shown.pgm"]
    subprocess.run(command, check=True, capture_output=True)

    expected = np.clip((left.lesion.key_slice.hu() + 160) * 255 / 400, 0, 255)
    assert np.abs(np.asarray(Image.open(tmp_path / "shown.pgm")) - expected).max() < 2
    assert state.DisplayedAreaSelectionSequence[0].PresentationPixelSpacing == [1.5, 1.25]


def test_sides_from_two_series_each_cite_their_own(tmp_path):
    first = ball_scan()
    second = scans.prone(ball_scan(study_uid=first[0].StudyInstanceUID, series_number=2))
    study = read([*first, *scans.rescaled(second, slopes=[0.5], intercepts=[0])], tmp_path)
    series_uids = [stack.series_uid for stack in study.stacks]

    found = by_modality(findings_on(study, flagged_on(study.stacks[0]), flagged_on(study.stacks[1], x_mm=-40)))

    for modality in ("PR", "SEG"):
        assert [each.ReferencedSeriesSequence[0].SeriesInstanceUID for each in found[modality]] == series_uids
    evidence = found["KO"][0].CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert [series.SeriesInstanceUID for series in evidence] == series_uids
    assert [each.SeriesNumber for each in (*found["PR"], *found["KO"], *found["SEG"])] == [9101, 9101, 9201, 9301, 9302]


def test_highdicom_reads_the_segment_as_the_lesion_of_the_sr(study):
    left = flagged_on(study.stacks[0])
    found = by_modality(findings_on(study, left))

    segmentation = highdicom.seg.Segmentation.from_dataset(found["SEG"][0])

    segment = segmentation.get_segment_description(1)
    assert segment.tracking_uid == named(found["SR"][0], "Tracking Unique Identifier")[0].UID
    assert segment.anatomic_regions[0].value == "12003004"
    volume = segmentation.get_volume(combine_segments=True)
    centre = volume.map_indices_to_reference(np.argwhere(volume.array)).mean(axis=0)
    assert centre == pytest.approx((40, 20, 0), abs=0.5)


def test_only_extras_that_were_asked_for_and_apply_are_made(study):
    left = flagged_on(study.stacks[0])

    def modalities(finding, extras):
        return [result.Modality for result in build_report(findings_on(study, finding), extras=extras)]

    assert modalities(left, ()) == ["SR", "OT", "OT", "OT"]
    assert modalities(left, ["seg", "gsps"])[4:] == ["PR", "SEG"]
    assert modalities(with_lesion(left, outline=left.lesion.outline[:1]), EXTRAS)[4:] == ["PR", "KO"]
    assert modalities(CLEAR, EXTRAS) == modalities(CUT_OFF, EXTRAS) == ["SR"]


def test_the_fate_of_a_flag_is_shown_where_it_was_drawn(study):
    def cite(findings, replaces=None):
        citation = PredecessorDocument.of(findings, build_report(findings, replaces=replaces), replaces=replaces)
        assert PredecessorDocument(**json.loads(json.dumps(asdict(citation)))) == citation
        return PredecessorDocument(**json.loads(json.dumps(asdict(citation))))

    left = flagged_on(study.stacks[0], offset=1)
    key = name_of(left.lesion.key_slice)
    earlier = cite(findings_on(study, left))

    standing = replace(left, lesion=None, reason="its images are gone")
    for now, fate, number in (
        (standing, "STANDS: it could not be assessed again", 9103),
        (CLEAR, "is withdrawn", 9105),
    ):
        found = by_modality(findings_on(study, now), replaces=earlier)
        (state,) = found["PR"]
        (document,) = found["KO"]
        sentence = f"The earlier flag on the left adrenal gland {fate}."
        assert annotations([state]) == {key: ([], [sentence, ALGORITHM.notice])}
        assert (selected(document), found["SEG"]) == ([key], [])
        assert (state.SeriesNumber, document.SeriesNumber) == (number, number + 100)
        assert dciodvfy(state) + dciodvfy(document) == []
        earlier = cite(findings_on(study, now), earlier)
    assert earlier.key_slices == {}


def test_a_citation_of_the_first_ledger_version_loads(study):
    uids = {"study_uid": study.uid, "series_uid": "1.2.3", "sop_instance_uid": "1.2.4", "series_number": 9001}
    earlier = PredecessorDocument(**uids, left="flagged", right="not_flagged", identity_corrected=False)

    results = build_report(findings_on(study), replaces=earlier, extras=EXTRAS)

    assert [(result.Modality, result.SeriesNumber) for result in results] == [("SR", 9003), ("OT", 9004)]
