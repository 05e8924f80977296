import subprocess
import sys

import pytest
from pydicom.uid import Comprehensive3DSRStorage, ComprehensiveSRStorage

from mmga.sr_writer.comprehensive_sr import as_comprehensive
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.report import build_report
from support.findings import CUT_OFF, flagged, measured, study_findings
from support.peers import dciodvfy, dcmtk
from support.results import descendants, stored


@pytest.fixture
def findings(source):
    return study_findings(source, measured(flagged(source, neighbours_mm=())), CUT_OFF)


def test_it_is_a_valid_comprehensive_sr_with_the_same_content(findings, tmp_path):
    report = stored(build_report(findings)[0])

    plain = as_comprehensive(report)

    assert (report.SOPClassUID, stored(plain).SOPClassUID) == (Comprehensive3DSRStorage, ComprehensiveSRStorage)
    assert plain.file_meta.MediaStorageSOPInstanceUID == plain.SOPInstanceUID != report.SOPInstanceUID
    assert plain.ContentSequence == report.ContentSequence
    assert "SCOORD3D" not in {item.ValueType for item in descendants(plain)}
    assert plain == as_comprehensive(stored(report))
    assert dciodvfy(plain) == []
    plain.save_as(tmp_path / "plain.dcm")
    dump = subprocess.run([dcmtk("dsrdump"), tmp_path / "plain.dcm"], capture_output=True, text=True)
    assert (dump.returncode, dump.stderr) == (0, "")


def test_a_replacement_cites_the_plain_copy_of_its_predecessor(findings):
    first = build_report(findings)
    held = as_comprehensive(first[0])

    plain = stored(as_comprehensive(build_report(findings, replaces=PredecessorDocument.of(findings, first))[0]))

    (series,) = plain.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    (instance,) = series.ReferencedSOPSequence
    assert series.SeriesInstanceUID == held.SeriesInstanceUID
    assert (instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID) == (
        held.SOPClassUID,
        held.SOPInstanceUID,
    )


def test_an_image_is_refused(findings):
    with pytest.raises(ValueError, match="not a Comprehensive 3D SR"):
        as_comprehensive(build_report(findings)[1])


def test_it_imports_no_highdicom():
    program = "import sys, mmga.sr_writer.comprehensive_sr; sys.exit('highdicom' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
