"""A study's analysis in the ledger: the job that it needs, and what its answer changes."""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import select

from mmga.common import logs
from mmga.common.plural import counted
from mmga.conf.rules import Rule
from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.inference.data.findings import Side, Signer, Verdict
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.signatures import signature_of, signed_sides
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import (
    AnalysisRow,
    InstanceRow,
    ReportRow,
    ReportState,
    SeriesRow,
    SideRow,
    StudyRow,
    StudyState,
)
from mmga.scp.policy import timing
from mmga.scp.policy.report_variant import ReportVariant
from mmga.scp.policy.revision import Reported, StoredSideFinding
from mmga.scp.policy.routing_rules import Routing
from mmga.scp.policy.signature import Signature
from mmga.scp.policy.timing import RETRY_S
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.storage.identifiers import HeaderError
from mmga.scp.storage.spool import read_instance
from mmga.scp.workers.job import Draft, Failure, Job, JobResult
from mmga.scp.workflow import corrections, report_routing, study_state
from mmga.scp.workflow.priors import earlier_sizes


@dataclass(frozen=True)
class JobContext:
    """A job, and the state of the study that it was made from."""

    job: Job
    study_id: int
    revision: int
    series_ids: tuple[int, ...]
    replaces_id: int | None
    held_ids: Mapping[str, int | None]
    """The latest report that each destination may hold."""
    signature_id: int | None = None


def make_job_context(
    tx: Transaction, study: StudyRow, settings: Settings, operating_point: OperatingPoint
) -> JobContext:
    """The next job for a study whose images are held. After failures it is a trial of one series, with no report."""
    folder = DataFolder(settings.node.data_dir).study(study.id)
    destinations = settings.effective_destinations

    sent = {destination.name: report_routing.held_by(study, destination, destinations) for destination in destinations}
    held_ids = {name: deliveries[0].report_id if deliveries else None for name, deliveries in sent.items()}
    predecessors = {name: report_routing.predecessor(deliveries) for name, deliveries in sent.items()}
    most_up_to_date = max(held_ids, key=lambda name: held_ids[name] or 0)
    replaces = predecessors[most_up_to_date]

    held = {series.id: series for series in study.series if series.instance_count}
    sound = {series.id: series.failures for series in held.values() if not series.set_aside}
    tried = timing.series_to_try(sound)
    is_trial = len(tried) != len(sound)
    query = select(InstanceRow.file, InstanceRow.series_id).where(InstanceRow.series_id.in_(held))
    series_of = {row.file: held[row.series_id] for row in tx.execute(query.order_by(InstanceRow.file))}

    signature = signature_of(tx, study)
    signature_id = signature.id if signature else None
    job = Job(
        files=tuple(folder / file for file, series in series_of.items() if series.id in tried),
        reference=_newest_readable([folder / file for file in series_of]),
        set_aside=next((series.set_aside for series in held.values() if series.set_aside), None),
        reported=_reported(tx, study, settings, signature_id),
        replaces=replaces,
        folder=None if is_trial else folder / f"report-{secrets.token_hex(8)}",
        operating_point=operating_point,
        other_variants={name: each for name, each in predecessors.items() if each != replaces},
        extras=report_routing.extras_wanted(destinations),
        routing=_routing(study, settings.rules),
        earlier_sizes=earlier_sizes(tx, study),
        patient={"PatientName": study.patient_name, "IssuerOfPatientID": study.patient.issuer},
        accessions=corrections.accessions_of(study),
        signature=_signature(signature, settings) if signature else None,
    )
    return JobContext(job, study.id, study.revision, tuple(tried), held_ids[most_up_to_date], held_ids, signature_id)


def _signature(row: SignatureRow, settings: Settings) -> Signature:
    return Signature(Signer(row.name, f"mmga node {settings.node.ae_title}", row.at), signed_sides(row))


def _newest_readable(paths: Sequence[Path]) -> Path:
    """The last of ``paths`` whose header can be read, or the last of all."""
    for path in reversed(paths):
        with suppress(OSError, ValueError, HeaderError):
            return read_instance(path).path
    return paths[-1]


def _reported(tx: Transaction, study: StudyRow, settings: Settings, signature_id: int | None) -> Reported | None:
    report = study.issued
    if not report:
        return None
    analysis = report.analysis
    sides = stored_sides(analysis)
    if analysis.verdict != str(Verdict.FLAGGED):  # It drew no flag, which 0.3.0 did not note by side.
        sides = {side: stored.without_images() for side, stored in sides.items()}
    whole = (series for series in study.series if not series.is_remnant)
    is_outdated = report.state is ReportState.MISFILED or report.signature_id != signature_id
    resent = _resent_series(tx, report, settings)
    is_resent = not set(resent).isdisjoint(corrections.reported_series(study))
    by_model = latest_analysis(tx, study) if signature_id else None
    return Reported(
        sides,
        purged=study.purged_at is not None,
        owed=is_outdated or study.reissue or is_resent,
        resent_series=() if report.folder is None else resent,
        lost=report.folder is None and not (report.may_have_left or study.backfill),
        accession=study.accession,
        judged_by=(analysis.bundle_hash, analysis.threshold),
        whole_series=tuple(series.uid for series in whole if not series.set_aside),
        model_sides=stored_sides(by_model) if by_model else {},
    )


def _resent_series(tx: Transaction, report: ReportRow, settings: Settings) -> tuple[str, ...]:
    """The series that came whole since a report that never left lost its files, or since silent mode withheld it."""
    study = report.study
    if report.may_have_left or study.backfill:
        return ()
    whole = [series for series in study.series if not series.is_remnant]
    if report.folder is None:
        return tuple(series.uid for series in whole)
    is_wanted = any(
        report_routing.takes(destination, report) and not report_routing.obstacle(destination, study)
        for destination in settings.effective_destinations
    )
    if report.deliveries or study.rerun or settings.node.silent or not is_wanted:
        return ()
    came_silent = select(InstanceRow.id).filter_by(came_live=False).limit(1)
    return tuple(series.uid for series in whole if not tx.scalar(came_silent.filter_by(series_id=series.id)))


def _routing(study: StudyRow, rules: tuple[Rule, ...]) -> Routing | None:
    """A correction that is owed is never skipped, or the report under the wrong details would be the last word."""
    reported = study.issued or study.published
    if not rules or (reported and reported.state is ReportState.MISFILED):
        return None
    if study.backfill:  # Its sender and its age are left unknown, so only its headers can skip it.
        return Routing(rules, None, {})
    senders = {series.uid: tuple(series.senders) for series in study.series}
    return Routing(rules, datetime.fromtimestamp(study.first_arrival_at).astimezone().date(), senders)


def take_result(tx: Transaction, study: StudyRow, context: JobContext, result: JobResult) -> None:
    """Store a job's analysis, and its draft report if it made one. A trial only clears the failures of its series."""
    for series in _tried(study, context):
        series.failures = 0
    if not context.job.folder:
        return
    analysis = analysis_row(result, study_id=study.id, now=tx.now)
    tx.add(analysis)
    if result.model_sides:  # The latest analysis is always the model's own.
        tx.flush()
        tx.add(analysis_row(replace(result, sides=result.model_sides), study_id=study.id, now=tx.now))
    for (series_uid, rule), count in result.ruled_out.items():
        tx.record("skipped by rule", study, f"{rule!r}: {counted(count, 'instance')} of series {series_uid}")
    tx.record("analysed", study, f"{result.verdict} in {result.seconds:.2f} s")
    study.failures = 0
    study.overtaken = False
    has_current_report = study.issued and study.issued.state is ReportState.CURRENT
    if not has_current_report:
        study_state.show_verdict(study, analysis)
    is_skipped = result.verdict is Verdict.SKIPPED and not context.signature_id
    if result.draft is None or (has_current_report and is_skipped):
        study_state.conclude(tx, study)
        return
    variants = {name: _variant(each, context.held_ids[name]) for name, each in result.other_variants.items()}
    drafts = (result.draft, *result.other_variants.values())
    draft = ReportRow(
        analysis=analysis,
        state=ReportState.DRAFT,
        folder=context.job.folder.name,
        editions=variants,
        details=dict(result.details),
        signature_id=context.signature_id,
        verified=result.verified,
        kinds={name: kind for each in drafts for name, kind in each.files.items()},
        **_variant(result.draft, context.replaces_id),
    )
    study.reports.append(draft)
    study.state = StudyState.ANALYSED


def _variant(draft: Draft, replaces_id: int | None) -> dict[str, Any]:
    return ReportVariant(list(draft.files), asdict(draft.citation), list(draft.sentences), replaces_id)._asdict()


def take_failure(tx: Transaction, study: StudyRow, context: JobContext, failure: Failure) -> None:
    """The study goes to the back of the queue, without any series that has failed too often."""
    if not failure.by_study:
        logs.warning("analysis put off", study=study.id, reason=failure.reason)
        study.due_at = tx.now + RETRY_S
        return
    tx.record("analysis failed", study, failure.reason)
    study.due_at = tx.now
    if context.job.folder:
        study.failures += 1
    for series in _tried(study, context):
        series.failures += 1
        if series.failures >= timing.SERIES_TRIES or study.failures >= timing.STUDY_TRIES:
            study_state.set_aside(tx, series, failure.reason)
    if not context.series_ids and study.failures > timing.STUDY_TRIES:
        tx.record("report failed", study, "not even a not_assessed report could be made", alert=not study.backfill)
        if not study.issued:
            study.set_verdict(str(Verdict.NOT_ASSESSED))
        study_state.conclude(tx, study, StudyState.FAILED)


def _tried(study: StudyRow, context: JobContext) -> list[SeriesRow]:
    return [series for series in study.series if series.id in context.series_ids]


def analysis_row(result: JobResult, *, study_id: int, now: float) -> AnalysisRow:
    """The rows for a job's result, not yet added to a transaction."""
    algorithm = result.algorithm
    return AnalysisRow(
        study_id=study_id,
        finished_at=now,
        seconds=result.seconds,
        verdict=str(result.verdict),
        version=algorithm.version,
        bundle_hash=algorithm.bundle_hash,
        operating_point=str(algorithm.operating_point),
        threshold=algorithm.threshold,
        reason=result.reason,
        series=_plain(result.series),
        assumptions=list(result.assumptions),
        sides=[_side_row(side, stored) for side, stored in result.sides.items()],
    )


def _plain(value: Any) -> Any:
    """Data classes as dictionaries, and NumPy's numbers as Python's."""

    def convert(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else asdict(item)

    return json.loads(json.dumps(value, default=convert))


def _side_row(side: Side, stored: StoredSideFinding) -> SideRow:
    finding = stored.finding
    return SideRow(
        side=str(side),
        verdict=str(finding.verdict),
        reason=finding.reason,
        score=finding.score,
        series_uid=finding.series_uid,
        kernel=finding.kernel.name.lower(),
        seen_whole=finding.seen_whole,
        gland_ml=_plain(finding.gland_ml),
        opinions=_plain(dict(finding.opinions)),
        evidence=_plain(finding.evidence),
        seen_share=_plain(finding.seen_share),
        orientation_conflict=finding.orientation_conflict,
        report_sentence=finding.report_sentence,
        decision=finding.decision and str(finding.decision),
        scored_by=stored.scored_by,
        **(_plain(stored.place) or {}),
    )
