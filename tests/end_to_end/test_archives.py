"""Each published archive gets the outcome in the table of ../shared/ct/README.md."""

import pydicom
import pytest

from mmga.inference.data.findings import Verdict
from mmga.inference.dicom.reader import find_files, read_studies
from support.commands import records
from support.peers import dciodvfy
from support.shared import dicom_archive


@pytest.fixture
def analyze(mmga):
    """The records of an archive. No study may fail, and no object may have an error."""

    def run(name):
        done = mmga("analyze", dicom_archive(name), "--json", "--out", "out")
        studies = records(done.stdout)
        assert "mmga: study" not in done.stderr
        assert [
            error for study in studies for path in study["files"] for error in dciodvfy(pydicom.dcmread(path))
        ] == []
        return studies

    return run


@pytest.mark.parametrize("name", ["kits-00000-plain", "crlm-1004-contrast"])
def test_both_glands_are_assessed(analyze, name):
    (study,) = analyze(name)

    assert {side["verdict"] for side in study["sides"].values()} <= {"flagged", "not_flagged"}
    assert study["files"]


def test_glands_that_a_thin_slab_cuts_off_are_not_called_clear(analyze):
    (study,) = analyze("adrenal-slab-j2k")

    assert {side["verdict"] for side in study["sides"].values()} <= {"flagged", "not_assessed"}
    assert study["files"]


def test_a_head_is_neither_flagged_nor_called_clear(analyze):
    (study,) = analyze("head-tilted")

    assert {side["verdict"] for side in study["sides"].values()} == {"not_assessed"}
    assert study["reason"]


def test_single_files_together_are_declined_with_reasons(analyze):
    studies = analyze("single-files")

    assert {study["verdict"] for study in studies} <= {"skipped", "not_assessed"}
    assert len(studies) >= 11
    assert all(study["reason"] for study in studies)


def test_each_single_file_alone_is_read_or_declined_with_its_reason(pipeline):
    files = list(find_files([dicom_archive("single-files")]))

    assert len(files) == 32
    for path in files:
        studies, problems = read_studies([path])
        results = [pipeline.analyze(study, "A") for study in studies]
        assert {findings.verdict for findings in results} <= {Verdict.SKIPPED, Verdict.NOT_ASSESSED}, path
        reasons = [each.reason for each in (*results, *problems)]
        assert reasons, path
        assert all(reasons), path
