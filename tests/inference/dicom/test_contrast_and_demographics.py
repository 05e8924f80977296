"""What the headers say about contrast, age and sex."""

import pytest
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from mmga.inference.data.study import ContrastTags
from mmga.inference.dicom.contrast import classify_contrast
from mmga.inference.dicom.demographics import age_years, read_age
from mmga.inference.dicom.tags import Tags
from support import scans

PLAIN, SILENT, UNCLEAR, NAMED, ENHANCED, SPECTRAL, VIRTUAL, _ = ContrastTags
DESCRIPTIONS = {
    PLAIN: "L-SPINE WO|Abd w/o contrast|noncontrast|Pre-Contrast 5mm|LWS nativ|ohne KM|sans injection|sin contraste"
    "|senza mdc|sem contraste|Abdomen C-|без контраста|腹部 単純|腰椎平扫|unenhanced|no IV contrast|pre con|non-con",
    SILENT: "|L-spine 2mm bone|T + C-spine|columna de rutina|Spine w/o MAR|CT myelogram with contrast"
    "|oral contrast only",
    UNCLEAR: "Abd w/wo|with and without contrast|nativ + KM|sans et avec injection|pre and post contrast",
    ENHANCED: "Abd with contrast|ABD +C|portal venous|artérielle|mit KM|con contraste|15 min delayed|CTA"
    "|造影|oral and IV|контраст",
    SPECTRAL: "MonoE 70keV|70 keV|DE Abdomen nativ|GSI plain",
    VIRTUAL: "VNC|Abd VUE 2.5|Virtual non-contrast|virtual unenhanced|virtuell nativ|Iodine Removed|MSI 70keV",
}


@pytest.mark.parametrize("expected", DESCRIPTIONS, ids=lambda each: each.name)
def test_descriptions(expected):
    assert [text for text in DESCRIPTIONS[expected].split("|") if classify_contrast(text) is not expected] == []


def item(**values):
    made = Dataset()
    made.update(values)
    return made


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, SILENT),
        ({"ContrastBolusAgent": "NONE", "ContrastBolusVolume": 0}, SILENT),
        ({"ContrastBolusAgent": "Omnipaque"}, NAMED),
        ({"StudyDescription": "CT abdomen with contrast", "ContrastBolusAgent": "Omnipaque"}, NAMED),
        ({"ContrastBolusAgent": "Omnipaque", "SeriesDescription": "non contrast"}, PLAIN),
        ({"ContrastBolusAgent": "Omnipaque", "ContrastBolusVolume": 90}, ENHANCED),
        ({"ContrastBolusVolume": 90, "SeriesDescription": "non contrast"}, UNCLEAR),
        ({"ContrastBolusAgent": "Omnipaque", "ContrastBolusVolume": 12, "ContrastBolusRoute": "intrathecal"}, SILENT),
        ({"ContrastBolusAgent": "Barium", "ContrastBolusVolume": 900}, SILENT),
        ({"ContrastBolusAgent": "Barium & Isovue"}, UNCLEAR),
        ({"ContrastBolusVolume": 90, "ContrastBolusRoute": "Oral & IV"}, ENHANCED),
        ({"ContrastBolusAgentSequence": [item(CodeMeaning="Iohexol", ContrastBolusVolume=80)]}, ENHANCED),
        ({"StudyDescription": "CT abdomen with contrast"}, UNCLEAR),
        ({"StudyDescription": "CT abdomen w/wo contrast", "SeriesDescription": "plain"}, PLAIN),
        ({"StudyDescription": "CT spine without contrast", "ContrastBolusAgent": "Omnipaque"}, NAMED),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]}, SPECTRAL),
        ({"MultienergyCTAcquisition": "YES", "SeriesDescription": "plain"}, SPECTRAL),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_REMOVED"]}, VIRTUAL),
        ({"ImageComments": "40 keV", "SeriesDescription": "non contrast"}, UNCLEAR),
        ({"ProtocolName": "Abdomen_VNC", "SeriesDescription": "non contrast"}, UNCLEAR),
        ({"ImageComments": "VNC", "SeriesDescription": "non contrast"}, VIRTUAL),
    ],
    ids=lambda each: " ".join(each) if isinstance(each, dict) else each.name,
)
def test_headers(read, images, values, expected):
    (stack,) = read(scans.changed(images, **{"SeriesDescription": None, "StudyDescription": None} | values)).stacks
    assert stack.contrast is expected


@pytest.mark.parametrize(
    ("route", "administered", "expected"),
    [("Intravenous route", "YES", ENHANCED), ("Intravenous route", "NO", SILENT), ("Oral route", "YES", SILENT)],
)
def test_an_enhanced_ct_says_so_for_each_frame(read, images, route, administered, expected):
    (whole,) = scans.enhanced(scans.changed(images, SeriesDescription=None, StudyDescription=None))
    agent = item(CodeMeaning="Iohexol", ContrastBolusAdministrationRouteSequence=[item(CodeMeaning=route)])
    whole.ContrastBolusAgentSequence = [agent]
    for groups in whole.PerFrameFunctionalGroupsSequence:
        groups.ContrastBolusUsageSequence = [item(ContrastBolusAgentAdministered=administered)]

    assert read([whole]).stacks[0].contrast is expected


@pytest.mark.parametrize(
    ("age", "born", "scanned", "years"),
    [
        ("064Y", "20000102", "20050101", 64),
        ("64", "", "", 64),
        ("006M", "", "", 0.5),
        ("026W", "", "", 0.5),
        ("183D", "", "", 0.5),
        ("", "20060315", "20240315", 18),
        ("000Y", "1960.06.01", "20200601", 60),
        ("999Y", "", "", None),
        ("", "19000101", "20050601", None),
        ("", "19600601", "19000101", None),
        ("", "20240315", "20240315", None),
        ("", "20250101", "20240315", None),
        ("old", "00000000", "20240315", None),
    ],
)
def test_age(age, born, scanned, years):
    assert age_years(age, born=born, scanned=scanned) == pytest.approx(years, abs=0.01)


def test_a_damaged_age_gives_way_to_the_dates():
    values = {"PatientAge": ("FD", b"071Y"), "PatientBirthDate": ("DA", b"20100601"), "StudyDate": ("DA", b"20200601")}
    elements = (RawDataElement(Tag(key), vr, len(raw), raw, 0, False, True) for key, (vr, raw) in values.items())
    assert read_age(Tags.of(elements)) == 10


def test_the_day_before_the_eighteenth_birthday_is_a_child():
    assert age_years("", born="20060301", scanned="20240229") < 18


@pytest.mark.parametrize(("written", "sex"), [("F", "F"), ("M", "M"), ("O", None)])
def test_a_stack_has_its_patients_age_and_sex(read, images, written, sex):
    (stack,) = read(scans.changed(images, PatientAge="071Y", PatientSex=written)).stacks
    assert (stack.age_years, stack.sex, stack.thickness_mm) == (71, sex, 2.5)
