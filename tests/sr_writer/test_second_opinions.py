"""A second opinion never stands without its AUC."""

import re
from dataclasses import replace

from mmga.admin.analyze.summary import as_lines
from mmga.inference.data.findings import Algorithm, Side, StudyFindings
from mmga.inference.dicom.reader import read_studies
from mmga.sr_writer import wording
from mmga.sr_writer.report import build_report
from mmga.weights.manifest import Bundle
from support.node_peers import text_of
from support.node_toy import assess, scan


def test_the_report_its_image_and_the_summary_give_the_auc_of_a_second_opinion(tmp_path):
    for index, image in enumerate(scan(left=20)):
        image.save_as(tmp_path / f"{index}.dcm", enforce_file_format=True)
    (study,), _ = read_studies(sorted(tmp_path.iterdir()))
    left, right = (assess(study.stacks[0], side) for side in Side)
    left = replace(left, opinions={"forest": 0.81})
    algorithm = Algorithm.of(Bundle.open(), "A")
    findings = StudyFindings(study.uid, study.reference, algorithm, left, right)
    auc = rf"(test|tuning) AUC {Bundle.open(scorer='forest').auc:.2f} on simulated lesions"

    (report,) = [each for each in build_report(findings) if each.Modality == "SR"]

    assert re.search(f"Second opinion forest: {auc}", text_of(report)) and "opinion fusion" not in text_of(report)
    assert re.search(rf"forest 0.810 \({auc}\)", wording.basis(left, algorithm))
    assert re.search(rf"forest 0.810 \({auc}\)", " ".join(as_lines(findings)))
