"""A study's analysis in the ledger: the job that it needs, and what its answer changes."""

import secrets
from dataclasses import asdict, dataclass, replace

from sqlalchemy import select

from mmga.inference.findings import Side, Verdict
from mmga.scp import logs, policy, studies
from mmga.scp.folders import DataFolder
from mmga.scp.job import Failure, Job, Outcome
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.records import analysis_row, standings
from mmga.scp.ledger.tables import DeliveryState, InstanceRow, ReportRow, ReportState, SeriesRow, StudyRow, StudyState
from mmga.scp.revision import Reported
from mmga.sr_writer.earlier import EarlierReport

RETRY_S = 30


@dataclass(frozen=True)
class Ticket:
    """A job, and the state of the study that it was made from."""

    job: Job
    study_id: int
    revision: int
    series_ids: tuple[int, ...]
    replaces_id: int | None


def make_ticket(ledger: Transaction, study: StudyRow, data: DataFolder) -> Ticket:
    folder, published = data.study(study.id), study.published
    held = {series.id: series for series in study.series if series.instance_count}
    sound = {series.id: series.failures for series in held.values() if not series.set_aside}
    tried = policy.series_to_try(sound)
    query = select(InstanceRow.file, InstanceRow.series_id).where(InstanceRow.series_id.in_(held))
    files = {row.file: row.series_id for row in ledger.execute(query.order_by(InstanceRow.file))}
    bears_accession = {series.id: series.accession == study.accession for series in held.values()}
    job = Job(
        files=tuple(folder / file for file, series in files.items() if series in tried),
        reference=folder / max(files, key=lambda file: (bears_accession[files[file]], files[file] in sound, file)),
        set_aside=next((series.set_aside for series in held.values() if series.set_aside), None),
        reported=_reported(study),
        replaces=_citation(ledger, published) if published else None,
        folder=folder / f"report-{secrets.token_hex(8)}" if len(tried) == len(sound) else None,
    )
    return Ticket(job, study.id, study.revision, tuple(tried), published.id if published else None)


def _reported(study: StudyRow) -> Reported | None:
    if not (report := study.issued):
        return None
    misfiled = report.state is ReportState.MISFILED
    return Reported(standings(report.analysis), purged=study.purged_at is not None, misfiled=misfiled)


def _citation(ledger: Transaction, report: ReportRow) -> EarlierReport:
    """Where ``report`` did not arrive, the one before it still shows, so its flags must be withdrawn again."""
    cited = replace(EarlierReport(**report.citation), identity_corrected=report.state is ReportState.MISFILED)
    if not report.replaces_id or all(delivery.state is DeliveryState.DELIVERED for delivery in report.deliveries):
        return cited
    older = _citation(ledger, ledger.get_one(ReportRow, report.replaces_id))
    left, right = (
        Verdict.FLAGGED if older.verdicts[side] is Verdict.FLAGGED else cited.verdicts[side]
        for side in (Side.LEFT, Side.RIGHT)
    )
    corrected = cited.identity_corrected or older.identity_corrected
    return replace(cited, left=left, right=right, identity_corrected=corrected)


def take_outcome(ledger: Transaction, study: StudyRow, ticket: Ticket, outcome: Outcome) -> None:
    for series in _tried(study, ticket):
        series.failures = 0
    if not ticket.job.folder:
        return
    analysis = analysis_row(outcome, study_id=study.id, now=ledger.now)
    ledger.add(analysis)
    ledger.record("analysed", study, f"{outcome.verdict} in {outcome.seconds:.2f} s")
    study.failures, study.overtaken = 0, False
    if outcome.draft is None:
        studies.conclude(ledger, study)
        return
    draft = ReportRow(
        analysis=analysis,
        state=ReportState.DRAFT,
        folder=ticket.job.folder.name,
        files=list(outcome.draft.files),
        citation=asdict(outcome.draft.citation),
        replaces_id=ticket.replaces_id,
    )
    study.reports.append(draft)
    study.state = StudyState.ANALYSED


def take_failure(ledger: Transaction, study: StudyRow, ticket: Ticket, failure: Failure) -> None:
    """The study goes to the back of the queue, without any series that has failed too often."""
    if not failure.by_study:
        logs.warning("analysis put off", study=study.id, reason=failure.reason)
        study.due_at = ledger.now + RETRY_S
        return
    ledger.record("analysis failed", study, failure.reason)
    study.due_at = ledger.now
    study.failures += bool(ticket.job.folder)
    for series in _tried(study, ticket):
        series.failures += 1
        if series.failures >= policy.SERIES_TRIES or study.failures >= policy.STUDY_TRIES:
            studies.set_aside(ledger, series, failure.reason)
    if not ticket.series_ids and study.failures > policy.STUDY_TRIES:
        ledger.record("report failed", study, "not even a not_assessed report could be made", alert=True)
        studies.conclude(ledger, study, StudyState.FAILED)


def _tried(study: StudyRow, ticket: Ticket) -> list[SeriesRow]:
    return [series for series in study.series if series.id in ticket.series_ids]
