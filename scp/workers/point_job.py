"""Inside a worker process: measure the lesion at a point that a radiologist marked. No report is made."""

import time
from dataclasses import replace

from mmga.inference.data.findings import Verdict
from mmga.inference.dicom.reader import read_studies
from mmga.scp.policy.revision import StoredSideFinding
from mmga.scp.workers.job import Analyser, Failure, Job, JobResult, MarkedPoint, WrongSideError
from mmga.sr_writer.report_sentence import report_sentence


def run_point_job(job: Job, point: MarkedPoint, analyser: Analyser) -> JobResult | Failure:
    """Give the point's side with its lesion, or why no lesion can be added there."""
    started = time.monotonic()
    studies, _ = read_studies(job.files)
    places = (
        (stack, index)
        for study in studies
        for stack in study.stacks
        for index, each in enumerate(stack.slices)
        if (each.image.sop_instance_uid, each.image.frame) == (point.sop_instance_uid, point.frame)
    )
    stack, index = next(places, (None, 0))
    if stack is None:
        return Failure("the image is not an axial CT slice that the node holds")
    if stack.flaw:
        return Failure(f"its series {stack.flaw}")
    plane = stack.slices[index].plane
    if not (point.xy_px[0] <= plane.columns and point.xy_px[1] <= plane.rows):
        return Failure("the point lies outside the image")
    try:
        finding = analyser.measure_at(stack, point.side, index=index, xy_px=point.xy_px)
    except WrongSideError as error:
        return Failure(str(error))
    lesion = finding.lesion
    if lesion and lesion.measurement and not finding.orientation_conflict:
        finding = replace(finding, lesion=replace(lesion, change=job.earlier_sizes.get(point.side)))
    finding = replace(finding, report_sentence=report_sentence(point.side, finding))
    sides = {point.side: StoredSideFinding.of(finding)}
    return JobResult(Verdict.FLAGGED, analyser.algorithm, sides, None, time.monotonic() - started)
