"""Inside a worker process: the report of a signed study, drawn on the images that are held."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mmga.inference.data.findings import Lesion, Side, StudyFindings
from mmga.inference.data.study import Stack
from mmga.inference.data.volume import Volume
from mmga.inference.dicom.reader import read_studies
from mmga.inference.measuring.coronal import coronal_section
from mmga.scp.policy.revision import Reported, Revision
from mmga.scp.policy.signature import Signature, revise_signed
from mmga.scp.workers.job import Job
from mmga.sr_writer.report_sentence import report_sentence


def revise_with_signature(findings: StudyFindings, job: Job, reported: Reported, signature: Signature) -> Revision:
    """Give :func:`revise_signed`'s answer. In a new report, a signed lesion has its coronal view and sentence."""
    studies, _ = read_studies(job.files)
    axial = [stack for study in studies for stack in study.stacks]
    reformats = [stack for study in studies for stack in study.reformats]
    slices = [each for stack in axial + reformats for each in stack.slices]
    revision = revise_signed(findings, reported, job.accessions, signature, slices)
    if revision.report is None:
        return revision
    sides = dict(revision.sides)
    shown = revision.report.sides
    for side, finding in revision.report.sides.items():
        if finding.decision and finding.lesion:
            shown[side] = replace(finding, lesion=_with_coronal(finding.lesion, axial))
            sentence = report_sentence(side, finding)
            sides[side] = replace(sides[side], finding=replace(sides[side].finding, report_sentence=sentence))
    report = replace(revision.report, left=shown[Side.LEFT], right=shown[Side.RIGHT])
    return replace(revision, sides=sides, report=report)


def _with_coronal(lesion: Lesion, axial: list[Stack]) -> Lesion:
    """A lesion that was found on a reformat gets none."""
    stack = next((stack for stack in axial if any(each is lesion.key_slice for each in stack.slices)), None)
    if stack is None or len(stack.slices) < 2:
        return lesion
    with ThreadPoolExecutor(1) as threads:
        coronal = coronal_section(lesion, Volume(stack, threads=threads))
    return replace(lesion, coronal=coronal, second=lesion.second and _with_coronal(lesion.second, axial))
