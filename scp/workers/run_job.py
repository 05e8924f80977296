"""Inside a worker process: files in, a draft report on disk out."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from multiprocessing.connection import Connection
from pathlib import Path

from pydicom import Dataset

from mmga.common import logs
from mmga.common.errors import MmgaError
from mmga.common.files import make_folder, sync
from mmga.conf.settings import Settings
from mmga.inference.data.findings import SeriesNote, Side, StudyFindings
from mmga.inference.data.measurements import Change
from mmga.inference.data.study import ImageRef, Study
from mmga.inference.dicom.reader import read_studies
from mmga.scp.policy.revision import Revision, revise
from mmga.scp.policy.routing_rules import route
from mmga.scp.storage.identifiers import HeaderError
from mmga.scp.storage.spool import Instance, read_instance
from mmga.scp.workers.job import Analyser, AnalyserFactory, Draft, Failure, Job, JobResult
from mmga.scp.workers.point_job import run_point_job
from mmga.scp.workers.signed_report import revise_with_signature
from mmga.sr_writer import wording
from mmga.sr_writer.predecessor import PredecessorDocument
from mmga.sr_writer.report import build_report, warm_up
from mmga.sr_writer.report_sentence import report_sentence
from mmga.sr_writer.sop_classes import KIND


class _WriteError(Exception):
    """The disk took no report, which is no fault of the study's."""


def serve_jobs(pipe: Connection, settings: Settings, factory: AnalyserFactory) -> None:
    """Say None when warm, or why that failed. Then answer each job, until the node ends."""
    logs.silence_libraries()
    try:
        analyser = factory(settings)
        warm_up()
    except Exception as error:
        known = isinstance(error, MmgaError)
        pipe.send(str(error) if known else f"a worker cannot start: {error!r}")
        return
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send(None)
        while True:
            pipe.send(_attempt(pipe.recv(), analyser))


def _attempt(job: Job, analyser: Analyser) -> JobResult | Failure:
    try:
        return run_point_job(job, job.point, analyser) if job.point else run_job(job, analyser)
    except _WriteError as error:
        return Failure(f"the report cannot be written ({error})", by_study=False)
    except Exception as error:
        return Failure(f"the analysis failed ({logs.describe(error)})")


def run_job(job: Job, analyser: Analyser) -> JobResult:
    """Analyse the job's files, and write a draft report into its folder if one is needed."""
    started = time.monotonic()
    if job.operating_point != analyser.algorithm.operating_point:
        analyser.use(job.operating_point)
    files, ruled_out = route(job.files, job.routing) if job.routing else (job.files, {})
    findings = _analyze(job, files, analyser)
    findings = _with_rules(findings, ruled_out)
    findings = _with_changes(findings, job.earlier_sizes)
    findings = _with_sentences(findings)
    if job.signature and job.reported:
        revision = revise_with_signature(findings, job, job.reported, job.signature)
    else:
        revision = revise(findings, job.reported, job.accessions)
    details = {**job.patient, "AccessionNumber": revision.accession}
    draft, other_variants = _write_report(revision, job, details)
    return JobResult(
        findings.verdict,
        findings.algorithm,
        revision.sides,
        draft,
        time.monotonic() - started,
        other_variants=other_variants,
        reason=findings.reason,
        series=findings.series,
        assumptions=findings.assumptions,
        ruled_out=ruled_out,
        details=details,
        verified=revision.report is not None and revision.report.is_verified,
        model_sides=revision.model_sides,
    )


def _analyze(job: Job, files: Sequence[Path], analyser: Analyser) -> StudyFindings:
    instance = read_instance(job.reference)
    reference = _image_of(instance)
    empty_study = Study(instance.header.study_uid, reference, stacks=())
    studies, problems = read_studies(files)
    if len(studies) > 1:
        reason = "the images differ in their patient details"
        return StudyFindings.unassessed(empty_study, analyser.algorithm, reason=reason)

    why_incomplete = job.set_aside or next((f"an image {problem.reason}" for problem in problems), None)
    if studies:
        findings = analyser.analyze(studies[0])
        # The images that are missing may be those that would have kept the study from being skipped.
        if not (why_incomplete and findings.skipped):
            left_out = [f"Images were left out, as {job.set_aside}."] if job.set_aside else []
            return replace(findings, reference=reference, assumptions=(*findings.assumptions, *left_out))
    if job.files and not files and not why_incomplete:
        return StudyFindings.unassessed(empty_study, analyser.algorithm, reason="no image is left", skipped=True)
    return StudyFindings.unassessed(empty_study, analyser.algorithm, reason=why_incomplete or "no image could be read")


def _image_of(instance: Instance) -> ImageRef:
    return ImageRef(instance.path, instance.header.series_uid, instance.sop_class_uid, instance.sop_uid)


def _reference_for(details: Mapping[str, str], job: Job) -> Instance:
    """The newest readable image that came with these details, so that its other attributes are of the same order."""
    for path in reversed(job.files):
        with contextlib.suppress(OSError, ValueError, HeaderError):
            instance = read_instance(path)
            if not _lacking(details, instance):
                return instance
    return read_instance(job.reference)


def _lacking(details: Mapping[str, str], instance: Instance) -> dict[str, str]:
    """Those of ``details`` that the instance does not bear. Any spelling of the name will do."""
    header = instance.header
    borne = {"IssuerOfPatientID": header.patient.issuer, "AccessionNumber": header.accession}
    if not header.patient.name_key:
        borne["PatientName"] = header.patient_name
    return {keyword: value for keyword, value in details.items() if borne.get(keyword, value) != value}


def _with_rules(findings: StudyFindings, ruled_out: Mapping[tuple[str, str], int]) -> StudyFindings:
    """Name each rule that left images out."""
    notes = [
        SeriesNote(series_uid, count, "unknown", f"not analysed: rule {rule!r} skips it")
        for (series_uid, rule), count in ruled_out.items()
    ]
    if ruled_out and findings.skipped:
        rules = " and ".join(dict.fromkeys(f"rule {rule!r}" for _, rule in ruled_out))
        side = replace(findings.left, reason=f"after {rules}, {findings.reason}")
        findings = replace(findings, left=side, right=side)
    return replace(findings, series=(*findings.series, *notes))


def _with_changes(findings: StudyFindings, earlier: Mapping[Side, Change]) -> StudyFindings:
    """Only an outline's measurement is compared with another: a box gives a mere estimate."""
    sides = findings.sides
    for side, change in earlier.items():
        lesion = sides[side].lesion
        if lesion and lesion.measurement and not sides[side].orientation_conflict:
            sides[side] = replace(sides[side], lesion=replace(lesion, change=change))
    return replace(findings, left=sides[Side.LEFT], right=sides[Side.RIGHT])


def _with_sentences(findings: StudyFindings) -> StudyFindings:
    """They cite the numbers of images, so they are made while the files are at hand."""
    left = replace(findings.left, report_sentence=report_sentence(Side.LEFT, findings.left))
    right = replace(findings.right, report_sentence=report_sentence(Side.RIGHT, findings.right))
    return replace(findings, left=left, right=right)


def _write_report(revision: Revision, job: Job, details: Mapping[str, str]) -> tuple[Draft | None, dict[str, Draft]]:
    """One variant for each earlier report that it replaces somewhere."""
    report = revision.report
    folder = job.folder
    if not (report and folder):
        return None, {}
    reference = _reference_for(details, job)
    report = replace(report, reference=_image_of(reference))

    def write(replaces: PredecessorDocument | None) -> Draft:
        objects = build_report(report, replaces=replaces, extras=job.extras, details=_lacking(details, reference))
        named = {f"{result.SOPInstanceUID}.dcm": result for result in objects}
        _save({name: _encode(result) for name, result in named.items()}, folder)
        document = PredecessorDocument.of(report, objects, replaces=replaces)
        corrections = wording.replacement(report, replaces) if replaces else []
        sentences = (wording.impression(report), *wording.signature(report), *corrections, report.algorithm.notice)
        return Draft({name: KIND[result.SOPClassUID] for name, result in named.items()}, document, sentences)

    predecessors = [job.replaces]  # A list, since they cannot be hashed.
    for predecessor in job.other_variants.values():
        if predecessor not in predecessors:
            predecessors.append(predecessor)
    drafts = [write(predecessor) for predecessor in predecessors]
    other_variants = {name: drafts[predecessors.index(each)] for name, each in job.other_variants.items()}
    return drafts[0], other_variants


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
