"""A job and its answer come back from JSON as they went in, wherever the folder is mounted."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from mmga.conf.rules import Rule
from mmga.inference.data.findings import Decision, Evidence, SeriesNote, Side, SideFinding, Signer, Verdict
from mmga.inference.data.measurements import Change, Contrast, Density, Measurement, Suggestion
from mmga.inference.data.study import Kernel
from mmga.inference.dicom.reader import read_studies
from mmga.scp.cluster.job_folder import JobFolder, JobReply
from mmga.scp.policy.revision import Reported, SliceReference, StoredLesion, StoredSideFinding
from mmga.scp.policy.routing_rules import Routing
from mmga.scp.policy.signature import Signature
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workers.job import Draft, Failure, Job, JobResult, MarkedPoint
from mmga.sr_writer.predecessor import PredecessorDocument
from support.node_toy import ToyAnalyser

LINE = ((1.0, 2.0), (3.0, 4.0))
CHANGE = Change("1.2", "20200101", 12.5)
LESION = StoredLesion(
    "1.2.3",
    2,
    (1.0, 2.0, 3.0, 4.0),
    (0.1, 0.2, 0.3),
    np.float32(20),
    slices=(SliceReference("1.2.3", None, None),),
    measurement=Measurement(20, 10, 3, LINE, LINE, Density(8, 2, 0.5)),
    contrast=Contrast.VIRTUAL,
    suggestion=Suggestion("ACR 2017", "benign", "No follow-up."),
    change=CHANGE,
)
EVIDENCE = Evidence(np.float32(0.5), np.True_, (1.0,), ((0.5,),))
FLAG = SideFinding(Verdict.FLAGGED, None, 0.9, "1.2", Kernel.BONE, opinions={"forest": 0.3}, evidence=EVIDENCE)
SIDES = {
    Side.LEFT: StoredSideFinding(FLAG, LESION),
    Side.RIGHT: StoredSideFinding(SideFinding(Verdict.NOT_ASSESSED, "cut off")),
}
CONFIRMED = StoredSideFinding(replace(FLAG, decision=Decision.CONFIRMED), LESION)
KEY_SLICE = {"series_uid": "1.2", "sop_class_uid": "1", "sop_instance_uid": "1.2.3", "frame": None, "rows": 512}
KEY_SLICE |= {"columns": 512, "row_spacing_mm": 0.7, "column_spacing_mm": 0.7, "slope": 1.5, "intercept": -1024}
EARLIER = PredecessorDocument(
    study_uid="1",
    series_uid="2",
    series_number=3,
    sop_instance_uid="4",
    left=Verdict.FLAGGED,
    right=Verdict.NOT_FLAGGED,
    key_slices={"left": KEY_SLICE},
)
DRAFT = Draft({"b.dcm": "sr", "a.dcm": "sc"}, EARLIER, ("One.", "Two."))
RESULT = JobResult(
    Verdict.FLAGGED,
    ToyAnalyser.algorithm,
    SIDES,
    DRAFT,
    1.5,
    other_variants={"cloud": DRAFT},
    series=(SeriesNote("1.2", 8, "soft", "used"),),
    ruled_out={("1.3", "odd, or old"): 8},
)


def job_in(root):
    rule = Rule(name="old", action="skip", older_than_days=3, header={"StudyDescription": "*"})
    return Job(
        (root / "studies/1/a.dcm",),
        root / "studies/1/a.dcm",
        "it crashed",
        Reported(SIDES, purged=True),
        EARLIER,
        root / "jobs/a/report",
        0.25,
        other_variants={"cloud": None, "archive": EARLIER},
        extras=("gsps",),
        routing=Routing((rule,), date(2024, 2, 29), {"1.2": ["CT"]}),
        earlier_sizes={Side.LEFT: CHANGE},
        signature=Signature(Signer("Röntgen^Anna", "mmga node MMGA", 1.5), SIDES | {Side.LEFT: CONFIRMED}),
        point=MarkedPoint(Side.RIGHT, "1.2.3", None, (4.5, 6.5)),
    )


@pytest.fixture
def folder(tmp_path):
    folder = JobFolder(DataFolder(tmp_path / "node"), "a")
    folder.write_job(job_in(tmp_path / "node"))
    return folder


def test_a_job_is_read_at_another_path(folder, tmp_path):
    mount = (tmp_path / "node").rename(tmp_path / "mount")
    assert JobFolder(DataFolder(mount), "a").read_job() == job_in(mount)


@pytest.mark.parametrize(
    "answer", [RESULT, replace(RESULT, draft=None, reason="cut off"), Failure("full", by_study=False)]
)
def test_an_answer_comes_back_whole(folder, answer):
    folder.write_reply(JobReply(answer=answer, build={"release": "1"}, unread=()))
    assert folder.read_reply().answer == answer
    assert not getattr(answer, "draft", None) or list(folder.read_reply().answer.draft.files) == ["b.dcm", "a.dcm"]


def test_the_real_pipelines_answer_comes_back_whole(folder, pipeline, phantom_folder):
    (study,), _ = read_studies(sorted(phantom_folder.iterdir()))
    findings = pipeline.analyze(study, "A")
    sides = {side: StoredSideFinding.of(finding) for side, finding in findings.sides.items()}
    assert sides[Side.LEFT].place.measurement
    answer = JobResult(findings.verdict, findings.algorithm, sides, None, 1.0, series=findings.series)
    folder.write_reply(JobReply(answer=answer, build={}, unread=()))
    assert folder.read_reply().answer == answer


def test_no_path_leaves_the_data_folder_and_no_report_moves_in_part(folder, tmp_path):
    path = folder.path / "job.json"
    path.write_text(path.read_text().replace("studies/1", "../elsewhere"))
    with pytest.raises(ValueError, match="leaves the data folder"):
        folder.read_job()
    (folder.path / "report").mkdir()
    (folder.path / "report/a.dcm").touch()
    with pytest.raises(ValueError, match="lacks a file"):
        folder.move_report(RESULT, to=tmp_path / "moved")
