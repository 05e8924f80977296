"""Inside a worker process: files in, a draft report on disk out."""

import contextlib
import time
from dataclasses import replace
from io import BytesIO
from multiprocessing.connection import Connection
from pathlib import Path

from pydicom import Dataset

from mmga.conf.errors import MmgaError
from mmga.conf.settings import Settings
from mmga.inference.dicom.reader import read_studies
from mmga.inference.findings import Side, StudyFindings
from mmga.inference.study import ImageRef, Study
from mmga.scp import logs
from mmga.scp.folders import make_folder, sync
from mmga.scp.job import Analyser, AnalyserFactory, Draft, Failure, Job, Outcome
from mmga.scp.revision import Revision, revise
from mmga.scp.spool import read_instance
from mmga.sr_writer.earlier import EarlierReport
from mmga.sr_writer.report import build_report, warm_up
from mmga.weights.manifest import BundleError


class _WriteError(Exception):
    """The disk took no report, which is no fault of the study's."""


def serve_jobs(pipe: Connection, settings: Settings, factory: AnalyserFactory) -> None:
    """Say None when warm, or why that failed. Then answer each job, until the node ends."""
    logs.silence_libraries()
    try:
        analyser = factory(settings)
        warm_up()
    except Exception as error:
        known = isinstance(error, MmgaError | BundleError)
        pipe.send(str(error) if known else f"a worker cannot start: {error!r}")
        return
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send(None)
        while True:
            pipe.send(_attempt(pipe.recv(), analyser))


def _attempt(job: Job, analyser: Analyser) -> Outcome | Failure:
    try:
        return run_job(job, analyser)
    except _WriteError as error:
        return Failure(f"the report cannot be written ({error})", by_study=False)
    except Exception as error:
        return Failure(f"the analysis failed ({logs.describe(error)})")


def run_job(job: Job, analyser: Analyser) -> Outcome:
    started = time.monotonic()
    findings = _analyze(job, analyser)
    revision = revise(findings, job.reported)
    draft = _write_report(revision, job)
    return Outcome(findings.verdict, findings.algorithm, revision.sides, draft, time.monotonic() - started)


def _analyze(job: Job, analyser: Analyser) -> StudyFindings:
    filed = read_instance(job.reference)
    reference = ImageRef(filed.path, filed.header.series_uid, filed.sop_class_uid, filed.sop_uid)
    studies, problems = read_studies(job.files)
    if len(studies) > 1:
        trouble: str | None = "the images differ in their patient details"
    else:
        trouble = job.set_aside or next((f"an image {problem.reason}" for problem in problems), None)
        findings = analyser.analyze(studies[0]) if studies else None
        if findings and not (trouble and findings.skipped):
            left_out = [f"Images were left out, as {job.set_aside}."] if job.set_aside else []
            return replace(findings, reference=reference, assumptions=(*findings.assumptions, *left_out))
    study = Study(filed.header.study_uid, reference, stacks=())
    return StudyFindings.unassessed(study, analyser.algorithm, reason=trouble or "no image could be read")


def _write_report(revision: Revision, job: Job) -> Draft | None:
    if not (revision.report and job.folder):
        return None
    objects = build_report(revision.report, replaces=job.replaces)
    files = {f"{result.SOPInstanceUID}.dcm": _encode(result) for result in objects}
    _save(files, job.folder)
    left, right = (revision.sides[side].finding.verdict for side in (Side.LEFT, Side.RIGHT))
    citation = replace(EarlierReport.of(revision.report, objects), left=left, right=right)
    return Draft(tuple(files), citation)


def _encode(result: Dataset) -> bytes:
    """In memory, since pydicom raises a disk's error and a bad value's alike."""
    buffer = BytesIO()
    result.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def _save(files: dict[str, bytes], folder: Path) -> None:
    try:
        make_folder(folder)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for path in (*folder.iterdir(), folder):
            sync(path)
    except OSError as error:
        raise _WriteError(logs.describe(error)) from None
