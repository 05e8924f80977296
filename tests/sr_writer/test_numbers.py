from dataclasses import replace

import highdicom
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from mmga.inference.data.measurements import Contrast
from mmga.sr_writer.report import build_report
from mmga.sr_writer.wording import comparison, impression, measurement_lines
from support.findings import CHANGE, CLEAR, flagged, measured, study_findings, with_lesion
from support.peers import dciodvfy
from support.results import code, descendants, named, stored, texts

LEAD = "Possible left adrenal lesion flagged for review, "


@pytest.fixture
def left(source):
    return measured(flagged(source, neighbours_mm=()))


def report_of(source, *sides):
    return stored(build_report(study_findings(source, *sides))[0])


def numbers(item):
    return [
        (each.ConceptNameCodeSequence[0].CodeValue, float(each.MeasuredValueSequence[0].NumericValue))
        for each in descendants(item)
        if each.ValueType == "NUM"
    ]


def test_highdicom_reads_each_measurement_with_its_code_and_unit(source, left):
    content = highdicom.sr.Comprehensive3DSR.from_dataset(report_of(source, left)).content

    (group,) = content.get_image_measurement_groups()

    found = group.get_measurements()
    assert [(each.name, each.derivation, each.value, each.unit.value) for each in found] == [
        (codes.DCM.CertaintyOfFinding, None, 93, "%"),
        (codes.SCT.LongAxis, None, 24.3, "mm"),
        (codes.SCT.ShortAxis, None, 17.8, "mm"),
        (codes.SCT.Volume, None, 5.27, "ml"),
        (codes.DCM.AttenuationCoefficient, codes.SCT.Mean, 31.6, "[hnsf'U]"),
        (codes.DCM.StandardDeviationOfAttenuationCoefficient, None, 14.2, "[hnsf'U]"),
        (codes.DCM.FatFraction, None, 3, "%"),
    ]
    calipers = [np.reshape(each[0].ContentSequence[-1].GraphicData, (2, 2)) for each in found[1:3]]
    assert np.allclose(calipers, [left.lesion.measurement.long_axis_px, left.lesion.measurement.short_axis_px])


def test_what_has_no_coordinates_stands_with_its_side(source, left):
    report = report_of(source, left, replace(CLEAR, gland_ml=3.96, opinions={"forest": 0.0}))

    (evaluations,) = named(report, "Qualitative Evaluations")
    assert numbers(evaluations) == [
        ("118565006", 9.1),
        ("SCORE-FOREST", 0.81),
        ("SCORE-FUSION", 0.774),
        ("129806009", 4.7),
        ("EARLIER-LONG", 19.6),
        ("118565006", 4.0),
        ("SCORE-FOREST", 0),
    ]
    assert [code(named(item, "Finding Site")[0]) for item in named(evaluations, "Volume")] == ["12003004", "29392005"]
    assert code(named(report, "Contrast enhancement of the scan")[0]) == "UNENHANCED"
    assert named(report, "Study Date")[0].Date == CHANGE.study_date
    assert CHANGE.study_uid == named(report, "Study Instance UID")[0].UID
    category = named(report, "Suggested guideline category")[0].ConceptCodeSequence[0]
    assert category.LongCodeValue == left.lesion.suggestion.category
    (advice,) = texts(report, "Recommendation")
    assert advice.startswith("Suggestion (ACR 2017): If there is no history")
    assert ">= 1 year" in advice
    assert dciodvfy(report) == []


@pytest.mark.parametrize(
    ("contrast", "words"),
    [
        (Contrast.UNENHANCED, "unenhanced"),
        (Contrast.ENHANCED, "with contrast"),
        (Contrast.VIRTUAL, "virtual non-contrast"),
        (Contrast.DOUBTFUL, "contrast uncertain"),
        (None, "contrast not judged"),
    ],
)
def test_a_density_never_stands_without_the_contrast(source, left, contrast, words):
    left = with_lesion(left, contrast=contrast)

    sentence = impression(study_findings(source, left))

    assert sentence.startswith(f"{LEAD}24 x 18 mm, 32 HU ({words}), was 20 mm on 2024-01-05; right")
    assert list(measurement_lines(left.lesion)) == [
        "24 x 18 mm, 5.3 ml",
        "Mean 32 HU, SD 14 HU, 3% fat",
        f"Scan: {words}",
    ]


def test_a_lesion_without_a_density_gets_none(source, left):
    report = report_of(source, with_lesion(left, measurement=replace(left.lesion.measurement, density=None)))

    assert [name for name, _ in numbers(named(report, "Imaging Measurements")[0])][-1] == codes.SCT.Volume.value
    assert "HU" not in texts(report, "Impression")[0]


@pytest.mark.parametrize("long_axis_mm", [None, 24])
def test_an_unmeasured_lesion_gets_its_reason_and_no_size(source, left, long_axis_mm):
    why = "its outline is too uncertain"

    report = report_of(source, with_lesion(left, measurement=None, long_axis_mm=long_axis_mm, unmeasured=why))

    assert texts(report, "Impression")[0].startswith(f"{LEAD}not measured, as {why}, was 20 mm on 2024-01-05;")
    assert numbers(named(report, "Imaging Measurements")[0]) == [("111012", 93)]
    assert named(report, "Difference in size") == []


@pytest.mark.parametrize(
    ("earlier_mm", "date", "words"),
    [
        (19.6, "20240105", "20 mm on 2024-01-05, and is now 4 mm longer"),
        (23.6, "", "24 mm in an earlier study, and is now the same"),
        (30, "20241345", "30 mm in an earlier study, and is now 6 mm shorter"),
    ],
)
def test_a_change_is_worded_and_needs_no_sound_date(source, left, earlier_mm, date, words):
    left = with_lesion(left, change=replace(CHANGE, earlier_long_axis_mm=earlier_mm, study_date=date))

    assert comparison(left.lesion) == f"The long axis was {words}, if it is the same lesion."
    assert len(named(report_of(source, left), "Study Date")) == (" on " in words)


def test_a_page_grows_to_hold_its_words_and_a_series_keeps_one_size(source, left):
    wordy = with_lesion(left, suggestion=replace(left.lesion.suggestion, text="Consider the history. " * 30))

    _, *images = build_report(study_findings(source, wordy, flagged(source, x_mm=-40, neighbours_mm=())))

    assert images[0].Rows == images[1].Rows > 740
    written = images[0].pixel_array[566:].any(axis=(1, 2))
    assert np.count_nonzero(np.diff(written.astype(int)) == 1) >= 9  # Lines of text, each clear of the next.
