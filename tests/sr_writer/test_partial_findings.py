"""Findings that are not one whole nodule on a known side, in every object and in HL7."""

from dataclasses import replace

import hl7
import numpy as np
import pytest

from mmga.conf.destinations import Hl7Destination
from mmga.inference.data.findings import Evidence, Side
from mmga.inference.data.geometry import Box
from mmga.inference.data.measurements import CoronalSection
from mmga.scp.policy.report_variant import ReportVariant
from mmga.scp.send import hl7_oru
from mmga.sr_writer import wording
from mmga.sr_writer.report import build_report
from mmga.sr_writer.report_sentence import report_sentence
from support import scans
from support.findings import (
    CUT_OFF,
    ball_scan,
    findings_on,
    flagged,
    flagged_on,
    measured,
    study_findings,
    with_lesion,
)
from support.peers import dciodvfy
from support.results import code, descendants, named, stored, texts

CONFLICT = "the anatomy looks mirrored"
TABLE_0125 = {"CE", "NM", "ST", "TX"}


def observations(findings):
    """The fields of each OBX of the findings' message, by its code and sub-ID."""
    report = stored(build_report(findings)[0])
    citation = {side: str(finding.verdict) for side, finding in findings.sides.items()}
    variant = ReportVariant([], citation, [wording.impression(findings)], None)
    to = Hl7Destination(name="ris", kind="hl7", host="127.0.0.1", port=2575)
    segments = hl7.parse(hl7_oru.message(report, variant, sender="MMGA", to=to, issued_at=0)).segments("OBX")
    assert {str(obx[2]) for obx in segments} <= TABLE_0125
    found = {f"{obx[3][0][0]} {obx[4]}".strip(): str(obx[5]).split("^")[0] for obx in segments}
    assert len(found) == len(segments)
    return found


def seen_in_part(share, score=0.1, **fields):
    return replace(CUT_OFF, seen_share=share, evidence=Evidence(score, False, (), ()), **fields)


@pytest.mark.parametrize(("share", "amount"), [(0.6, "about 60%"), (0.9, "about 90%"), (0.1, "about 10%")])
def test_a_gland_seen_in_part_says_how_much_and_is_not_called_clear(source, share, amount):
    findings = study_findings(source, seen_in_part(share), CUT_OFF)
    words = f"{amount} of it was seen and nothing was flagged in that part, which does not exclude a lesion"

    sent = observations(findings)

    assert words in texts(build_report(findings)[0], "Impression")[0]
    assert words in sent["MMGA-IMPRESSION"]
    assert (sent["MMGA-LEFT"], sent["MMGA-LEFT-SEEN"]) == ("not_assessed", f"{100 * share:.0f}")


@pytest.mark.parametrize(
    "left",
    [
        seen_in_part(0),
        seen_in_part(None),
        seen_in_part(0.6, score=0.9),
        seen_in_part(1, seen_whole=True),
        seen_in_part(0.6, orientation_conflict=CONFLICT),
        replace(CUT_OFF, seen_share=0.6),
    ],
)
def test_nothing_is_said_of_a_part_that_was_not_seen_or_not_judged(source, left):
    assert "nothing was flagged" not in wording.impression(study_findings(source, left))


def test_a_mass_that_is_cut_off_has_a_least_size_and_no_long_axis(source):
    left = with_lesion(flagged(source), long_axis_mm=None, at_least_mm=62.0, unmeasured="the lesion is cut off")

    sent = observations(study_findings(source, left))

    assert "at least 62 mm (the lesion is cut off)" in sent["MMGA-LEFT-SENTENCE 1"]
    assert (sent["MMGA-LEFT-AT-LEAST 1"], "MMGA-LEFT-LONG 1" in sent) == ("62", False)


def test_thickening_is_worded_and_coded_as_such(source):
    left = with_lesion(flagged(source), long_axis_mm=None, thickening=True, unmeasured="it is no nodule")

    report = build_report(study_findings(source, left))[0]

    assert texts(report, "Impression")[0].startswith("Possible left adrenal thickening flagged for review, with thick")
    assert {code(item) for item in named(report, "Finding") if item.ValueType == "CODE"} == {"THICKENING"}
    assert not named(report, "Long axis")


def test_one_sentence_serves_the_sr_and_hl7(source):
    left = measured(flagged(source))
    left = with_lesion(left, measurement=replace(left.lesion.measurement, craniocaudal_mm=21.2))
    findings = study_findings(source, left)

    sentence = report_sentence(Side.LEFT, left)
    sent = observations(findings)

    assert sentence.startswith(
        "Possible left adrenal lesion, 24 x 18 mm, 21 mm craniocaudal, 32 HU (unenhanced), series 2, image 34,"
        " long axis was 20 mm on 2024-01-05. Suggestion (ACR 2017): If there is"
    )
    assert texts(build_report(findings)[0], "Sentence for the report") == [sentence] == [sent["MMGA-LEFT-SENTENCE 1"]]
    details = [sent[f"MMGA-LEFT-{name} 1"] for name in ("LONG", "SHORT", "CC", "HU", "CONTRAST", "CATEGORY")]
    assert details == ["24.3", "17.8", "21.2", "31.6", "UNENHANCED", left.lesion.suggestion.category]


@pytest.fixture(scope="module")
def two_lesions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("balls")
    scans.save(ball_scan(), folder)
    study = scans.read_study(folder)
    coronal = CoronalSection(np.zeros((64, 64), np.float32), 2, Box(26, 26, 38, 38))
    second = measured(flagged_on(study.stacks[0], x_mm=-40), suggestion=None, change=None).lesion
    second = replace(second, measurement=replace(second.measurement, long_axis_mm=12))
    return findings_on(study, measured(flagged_on(study.stacks[0]), second=second, coronal=coronal))


def test_a_second_lesion_has_its_own_box_numbers_and_tracking_uid(two_lesions):
    report, *others = map(stored, build_report(two_lesions, extras=("seg",)))

    uids = [named(group, "Tracking Unique Identifier")[0].UID for group in named(report, "Measurement Group")]
    assert uids[0] == uids[1] != uids[2] == uids[3]
    assert [each.SegmentSequence[0].TrackingUID for each in others if each.Modality == "SEG"] == uids[::2]
    assert [(each.DerivationDescription.split(",")[0], each.PatientOrientation[1]) for each in others[:3]] == [
        ("Key image", "P"),
        ("Key image", "P"),
        ("Coronal view (left adrenal gland)", "F"),
    ]
    sent = observations(two_lesions)
    assert (sent["MMGA-LEFT-LONG 1"], sent["MMGA-LEFT-LONG 2"]) == ("24.3", "12")
    assert "MMGA-LEFT-CATEGORY 1" in sent and "MMGA-LEFT-CATEGORY 2" not in sent


def test_a_flag_of_uncertain_side_has_no_side_in_any_code(two_lesions):
    findings = replace(two_lesions, left=replace(two_lesions.left, orientation_conflict=CONFLICT), right=CUT_OFF)

    objects = [stored(each) for each in build_report(findings, extras=("gsps", "kos", "seg"))]

    by_modality = {each.Modality: each for each in objects}
    report = by_modality["SR"]
    for group in named(report, "Measurement Group"):
        assert ([code(site) for site in named(group, "Finding Site")], named(group, "Laterality")) == (["23451007"], [])
    flags = {
        item.ConceptNameCodeSequence[0].CodeValue: item.ConceptCodeSequence[0].CodeMeaning
        for item in descendants(report)
        if item.ConceptNameCodeSequence[0].CodeValue.startswith("FLAG-")
    }
    assert flags == {"FLAG-LEFT": "Undetermined", "FLAG-UNCERTAIN": "Present", "FLAG-RIGHT": "Undetermined"}
    assert f"UNCERTAIN SIDE (left by the header, but {CONFLICT})" in texts(report, "Impression")[0]
    assert "uncertain side" in by_modality["OT"].DerivationDescription
    assert CONFLICT in by_modality["PR"].GraphicAnnotationSequence[0].TextObjectSequence[0].UnformattedTextValue
    assert by_modality["SEG"].SegmentSequence[0].AnatomicRegionSequence[0].CodeValue == "23451007"
    sent = observations(findings)
    assert [sent[f"MMGA-{name}"] for name in ("ADRENAL", "UNCERTAIN", "LEFT")] == ["flagged", "flagged", "not_assessed"]
    assert not [name for name in sent if name.startswith("MMGA-LEFT-")]
    assert [dciodvfy(each) for each in (*by_modality.values(), objects[3])] == [[]] * 6
