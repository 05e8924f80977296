import pytest

from mmga.inference.data.findings import Verdict
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.reader import find_files, read_studies
from mmga.training.simulation.misorientation import MISTAKES, misorient
from support.scans import phantom
from support.shared import dicom_archive
from support.volumes import THREADS, stack_of, study_of

SAYS = {
    "mirrored": ": left and right seem",
    "feet first entered as head first": "left and right, and head and feet seem",
    "slices in the wrong order": ": head and feet seem",
    "prone entered as supine": "front and back",
    "rows in the wrong order": "front and back",
    "on the left side entered as supine": "on one side",
    "on the right side entered as supine": "on one side",
}


@pytest.mark.parametrize("archive", ["kits-00000-plain", "crlm-1004-contrast"])
def test_each_wrong_header_on_a_real_scan_is_named(pipeline, archive):
    (study,), _ = read_studies(find_files([dicom_archive(archive)]))
    stack = study.stacks[0]
    assert pipeline.check_orientation(Volume(stack, threads=THREADS)) is None
    for mistake in MISTAKES:
        assert SAYS[mistake] in pipeline.check_orientation(Volume(misorient(stack, mistake), threads=THREADS))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_with_a_wrong_header_no_side_is_clear_and_no_flag_is_sure_of_its_side(pipeline, mistake):
    findings = pipeline.analyze(study_of(misorient(stack_of(phantom(left=25)), mistake)), "A")
    for finding in findings.sides.values():
        assert finding.verdict is not Verdict.NOT_FLAGGED
        assert "orientation" in finding.orientation_conflict
        assert finding.lesion or finding.reason == finding.orientation_conflict
