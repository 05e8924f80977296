import json
import subprocess
import sys
from dataclasses import asdict, replace

import highdicom
import pytest
from pydicom.uid import (
    Comprehensive3DSRStorage,
    EnhancedCTImageStorage,
    SecondaryCaptureImageStorage,
)

from mmga.inference.data.findings import SideFinding, Verdict
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.report import build_report
from support.findings import ALGORITHM, CLEAR, CUT_OFF, STUDY_UID, flagged, study_findings
from support.peers import dciodvfy, dcmtk
from support.results import boxes, code, descendants, flags, named, stored, texts

FAILED = SideFinding(Verdict.NOT_ASSESSED, "the analysis failed")
LEFT_LESION = "possible left adrenal lesion flagged for review, about 24 mm (estimated from its box)"
RIGHT_LESION = LEFT_LESION.replace("left", "right")
CASES = {
    "left": (
        lambda path: (flagged(path), CLEAR),
        f"{LEFT_LESION.capitalize()}; right adrenal gland not flagged, which does not exclude a lesion.",
        ("Present", "Absent", "MMGA adrenal FLAGGED", 4),
    ),
    "right, left unseen": (
        lambda path: (CUT_OFF, flagged(path, x_mm=-40)),
        f"{RIGHT_LESION.capitalize()}; left adrenal gland not assessed: {CUT_OFF.reason}.",
        ("Undetermined", "Present", "MMGA adrenal FLAGGED", 4),
    ),
    "bilateral": (
        lambda path: (flagged(path), flagged(path, x_mm=-40)),
        f"{LEFT_LESION.capitalize()}; {RIGHT_LESION}.",
        ("Present", "Present", "MMGA adrenal FLAGGED", 8),
    ),
    "clear": (
        lambda path: (CLEAR, CLEAR),
        "Neither adrenal gland is flagged, which does not exclude a lesion.",
        ("Absent", "Absent", "MMGA adrenal no flag", 0),
    ),
    "right unseen": (
        lambda path: (CLEAR, CUT_OFF),
        f"Right adrenal gland not assessed: {CUT_OFF.reason}; "
        "left adrenal gland not flagged, which does not exclude a lesion.",
        ("Absent", "Undetermined", "MMGA adrenal not assessed", 0),
    ),
    "failed": (
        lambda path: (FAILED, FAILED),
        "The adrenal glands were not assessed: the analysis failed.",
        ("Undetermined", "Undetermined", "MMGA adrenal not assessed", 0),
    ),
}


def report_of(source, *sides, **options):
    return [stored(result) for result in build_report(study_findings(source, *sides), **options)]


def earlier(source, *sides):
    findings = study_findings(source, *sides)
    return PredecessorDocument.of(findings, build_report(findings))


@pytest.mark.parametrize("case", CASES)
def test_each_outcome_is_worded_coded_and_described(source, case):
    sides, impression, (left, right, description, image_count) = CASES[case]

    report, *images = report_of(source, *sides(source))

    assert report.ContentSequence[0].TextValue == impression
    assert flags(report) == {"left": left, "right": right}
    assert {result.SeriesDescription for result in (report, *images)} == {description}
    assert report.SOPClassUID == Comprehensive3DSRStorage
    assert (report.CompletionFlag, report.VerificationFlag) == ("COMPLETE", "UNVERIFIED")
    assert texts(report, "Comment") == [ALGORITHM.notice]
    assert texts(report, "Algorithm Parameters") == ["Operating point A, threshold 0.410", f"Weights {'ab' * 32}"]
    assert [image.SOPClassUID for image in images] == [SecondaryCaptureImageStorage] * image_count
    assert all(image.ImageComments == f"{impression} {ALGORITHM.notice}" for image in images)
    assert len({result.SOPInstanceUID for result in (report, *images)}) == 1 + image_count
    assert {result.StudyInstanceUID for result in (report, *images)} == {STUDY_UID}


@pytest.mark.parametrize("case", CASES)
def test_other_toolkits_find_no_error(source, tmp_path, case):
    report, *images = report_of(source, *CASES[case][0](source), replaces=earlier(source, CLEAR, CUT_OFF))
    report.save_as(tmp_path / "report.dcm")

    assert [error for result in (report, *images[:2]) for error in dciodvfy(result)] == []
    dump = subprocess.run([dcmtk("dsrdump"), tmp_path / "report.dcm"], capture_output=True, text=True)
    assert (dump.returncode, dump.stderr) == (0, "")


def test_highdicom_reads_the_box_and_the_numbers_back(source):
    left = flagged(source)
    content = highdicom.sr.Comprehensive3DSR.from_dataset(report_of(source, left)[0]).content

    (box,) = content.get_planar_roi_measurement_groups()
    (numbers,) = content.get_image_measurement_groups()

    assert box.roi.value.tolist() == [[156, 136], [180, 136], [180, 160], [156, 160], [156, 136]]
    assert box.roi.ContentSequence[0].referenced_sop_instance_uid == left.lesion.key_slice.image.sop_instance_uid
    assert {each.name.value: (each.value, each.unit.value) for each in numbers.get_measurements()} == {
        "111012": (93, "%"),
        "103339001": (24, "mm"),
    }


def test_groups_are_laid_out_for_viewers(source):
    groups = named(report_of(source, flagged(source), flagged(source, x_mm=-40))[0], "Measurement Group")

    assert [code(named(group, "Finding Site")[0]) for group in groups] == ["12003004"] * 2 + ["29392005"] * 2
    assert [code(named(group, "Laterality")[0]) for group in groups] == ["7771000"] * 2 + ["24028007"] * 2
    assert [code(item) for group in groups for item in named(group, "Geometric purpose of region")] == ["75958009"] * 2
    left_box, left_numbers, right_box, right_numbers = (
        named(group, "Tracking Unique Identifier")[0].UID for group in groups
    )
    assert left_box == left_numbers != right_box == right_numbers
    numbers = [item for group in groups for item in descendants(group) if item.ValueType == "NUM"]
    assert [number.ContentSequence[-1].ValueType for number in numbers] == ["SCOORD"] * 4


def test_a_report_without_a_box_has_no_group_and_another_title(source):
    (report,) = report_of(source, CLEAR, CUT_OFF)

    assert named(report, "Measurement Group") + named(report, "Image Library") == []
    assert report.ConceptNameCodeSequence[0].CodeMeaning == "Adrenal Screening Report"
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"


def test_a_lesion_that_is_cut_off_gets_no_size(source):
    left = flagged(source)

    report = report_of(source, replace(left, lesion=replace(left.lesion, long_axis_mm=None)))[0]

    assert named(report, "Long axis") == []
    assert "size not estimated, as it is cut off" in texts(report, "Impression")[0]


def test_frames_of_an_enhanced_ct_are_cited(source):
    def in_frame(finding, frame):
        key = finding.lesion.key_slice
        key = replace(key, image=replace(key.image, sop_class_uid=EnhancedCTImageStorage, frame=frame))
        return replace(finding, lesion=replace(finding.lesion, key_slice=key, above=(), below=()))

    report, left, right = report_of(source, in_frame(flagged(source), 7), in_frame(flagged(source, x_mm=-40), 9))

    assert {side: image.ReferencedFrameNumber for side, (image, _) in boxes(report).items()} == {"left": 7, "right": 9}
    cited = [item.ReferencedSOPSequence[0] for item in descendants(report) if item.ValueType == "IMAGE"]
    assert [image.ReferencedFrameNumber for image in cited] == [7, 9, 7, 7, 7, 9, 9, 9]
    assert [image.SourceImageSequence[0].ReferencedFrameNumber for image in (left, right)] == [7, 9]
    assert left.DerivationDescription == "Key image, series 2, image 34, frame 7 (left adrenal gland)"
    assert dciodvfy(report) + dciodvfy(left) == []


def test_assumptions_are_stated(source):
    (report,) = build_report(study_findings(source, assumptions=("No rescale was given, so HU were assumed.",)))

    assert texts(report, "Comment")[0] == "No rescale was given, so HU were assumed."


def test_a_skipped_study_gets_nothing(source):
    assert build_report(study_findings(source, FAILED, FAILED, skipped=True)) == []


@pytest.mark.parametrize(
    ("now", "change"),
    [
        (CLEAR, "The earlier flag on the left adrenal gland is withdrawn."),
        (CUT_OFF, "The earlier flag on the left adrenal gland is withdrawn, but the gland is not assessed."),
    ],
)
def test_a_replacement_without_a_flag_cites_the_old_report_and_has_an_image(source, now, change):
    old = earlier(source, flagged(source), CUT_OFF)

    report, notice = report_of(source, now, CLEAR, replaces=old)

    series = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.SeriesInstanceUID == old.series_uid != report.SeriesInstanceUID
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.sop_instance_uid
    assert (old.series_number, report.SeriesNumber, notice.SeriesNumber) == (9001, 9003, 9004)
    assert texts(report, "Comment")[0] == (
        f"This report replaces all earlier MMGA reports and images of this study. {change} "
        "The right adrenal gland was not assessed and is now not flagged."
    )
    assert notice.DerivationDescription == "Earlier MMGA results are replaced"
    assert notice.pixel_array[80:300].max() > 200


def test_a_correction_of_identity_is_said_first_and_survives_json(source):
    old = replace(earlier(source, flagged(source)), identity_corrected=True)

    report, *images = report_of(
        source, flagged(source), replaces=PredecessorDocument(**json.loads(json.dumps(asdict(old))))
    )

    assert texts(report, "Comment")[0].endswith("were corrected: earlier results may be filed under the old ones.")
    assert [image.DerivationDescription.split(",")[0] for image in images[:2]] == [
        "Earlier MMGA results are replaced",
        "Key image",
    ]


def test_it_imports_no_torch():
    program = "import sys, mmga.sr_writer.report as r; r.warm_up(); sys.exit('torch' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
