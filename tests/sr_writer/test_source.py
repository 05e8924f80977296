import random
from dataclasses import replace

import pydicom
import pytest
from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian

from mmga.sr_writer.report import build_report
from support.findings import CUT_OFF, STUDY_UID, flagged, study_findings, write_source
from support.peers import dciodvfy
from support.results import stored, texts
from support.shared import dicom_archive

CHARSETS = ["Arab", "Fren", "Germ", "Greek", "H31", "H32", "Hbrw", "I2", "Russ", "X1", "X2"]


def results_for(path, right=CUT_OFF):
    """An SR and one image."""
    return [stored(result) for result in build_report(study_findings(path, flagged(path, neighbours_mm=()), right))]


@pytest.mark.parametrize("charset", CHARSETS)
def test_the_name_keeps_its_bytes_and_its_character_set(charset):
    path = dicom_archive("single-files") / f"charsets/chr{charset}.dcm"
    original = pydicom.dcmread(path)
    name = original.get_item("PatientName").value.rstrip(b"= ")  # Trailing delimiters carry no meaning.

    for result in results_for(path):
        assert result.get_item("PatientName").value.rstrip(b"= ") == name
        assert result.SpecificCharacterSet == original.SpecificCharacterSet
        assert result.PatientID == original.PatientID
        assert set(dciodvfy(result)) <= set(dciodvfy(pydicom.dcmread(path)))


def test_issuers_and_the_order_are_copied(tmp_path):
    issuer = Dataset()
    qualifier = Dataset()
    issuer.LocalNamespaceEntityID = "Рентген"
    qualifier.update({"UniversalEntityID": "1.2.3", "UniversalEntityIDType": "ISO"})
    attributes = {
        "SpecificCharacterSet": "ISO_IR 144",
        "PatientID": "Ж-17",
        "IssuerOfPatientID": "Больница",
        "IssuerOfPatientIDQualifiersSequence": [qualifier],
        "PatientBirthDate": "19500704",
        "PatientSex": "F",
        "AccessionNumber": "A1",
        "IssuerOfAccessionNumberSequence": [issuer],
        "StudyDate": "20240229",
        "StudyTime": "0815",
    }

    for result in results_for(write_source(tmp_path / "source.dcm", **attributes)):
        assert {keyword: result.get(keyword) for keyword in attributes} == attributes
        assert dciodvfy(result) == []


@pytest.mark.parametrize("attributes", [{}, {"PatientName": "", "PatientID": "", "StudyInstanceUID": ""}])
def test_absent_and_empty_attributes_stay_empty(tmp_path, attributes):
    for result in results_for(write_source(tmp_path / "source.dcm", **attributes)):
        assert all(result[keyword].is_empty for keyword in ("PatientName", "PatientID", "PatientSex", "StudyTime"))
        assert result.StudyInstanceUID == STUDY_UID
        assert dciodvfy(result) == []


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_values_outside_the_standard_are_kept_and_stop_nothing(tmp_path):
    odd = {
        "SpecificCharacterSet": "ISO IR 100",
        "PatientSex": "U",
        "PatientBirthDate": "00000000",
        "PatientName": "Zoë",
    }

    for result in results_for(write_source(tmp_path / "source.dcm", **odd)):
        assert {keyword: result.get(keyword) for keyword in odd} == odd


@pytest.mark.parametrize("syntax", [ImplicitVRLittleEndian, ExplicitVRBigEndian, DeflatedExplicitVRLittleEndian])
def test_a_truncated_source_in_any_encoding_still_names_the_patient(tmp_path, syntax):
    path = tmp_path / "source.dcm"
    image = pydicom.examples.ct
    image.file_meta.TransferSyntaxUID = syntax
    encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
    pydicom.dcmwrite(path, image, **encoding, force_encoding=True)
    path.write_bytes(path.read_bytes()[:-2000])

    (report,) = build_report(study_findings(path, CUT_OFF, CUT_OFF))

    assert (stored(report).PatientID, stored(report).PatientName) == (image.PatientID, image.PatientName)


def test_a_reason_fits_any_character_set(source):
    report = results_for(source, replace(CUT_OFF, reason="tilted by 40°"))[0]

    assert texts(report, "Impression")[0].endswith("tilted by 40?.")
    assert dciodvfy(report) == []


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_no_damaged_byte_in_a_header_costs_the_report(tmp_path):
    qualifier = Dataset()
    qualifier.UniversalEntityIDType = "ISO"
    attributes = {"SpecificCharacterSet": "ISO_IR 100", "IssuerOfPatientIDQualifiersSequence": [qualifier]}
    path = write_source(tmp_path / "source.dcm", PatientID="P1", AccessionNumber="A1", **attributes)
    sound = path.read_bytes()
    rng = random.Random(0)

    for offset in range(sound.index(b"\x08\x00\x05\x00"), len(sound), 2):
        path.write_bytes(sound[:offset] + rng.randbytes(1) + sound[offset + 1 :])
        (report,) = build_report(study_findings(path))
        assert stored(report).StudyInstanceUID == STUDY_UID, offset

    path.write_bytes(sound.replace(b"LO\x02\x00P1", b"LX\x02\x00P1"))
    assert [result.PatientID for result in results_for(path)] == ["P1", "P1"]
