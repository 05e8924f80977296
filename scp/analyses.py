"""A study's analysis in the ledger: the job that it needs, and what its answer changes."""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select

from mmga.conf.rules import Rule
from mmga.conf.settings import Settings
from mmga.inference.findings import OperatingPoint, Verdict
from mmga.scp import logs, policy, recipients, studies
from mmga.scp.folders import DataFolder
from mmga.scp.job import Draft, Failure, Job, Outcome
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.records import analysis_row, standings
from mmga.scp.ledger.tables import (
    Edition,
    InstanceRow,
    ReportRow,
    ReportState,
    SeriesRow,
    StudyRow,
    StudyState,
    joint_verdict,
)
from mmga.scp.priors import earlier_sizes
from mmga.scp.revision import Reported
from mmga.scp.routing import Routing

RETRY_S = 30


@dataclass(frozen=True)
class Ticket:
    """A job, and the state of the study that it was made from."""

    job: Job
    study_id: int
    revision: int
    series_ids: tuple[int, ...]
    replaces_id: int | None
    held_ids: Mapping[str, int | None]
    """The latest report that each destination may hold."""


def make_ticket(ledger: Transaction, study: StudyRow, settings: Settings, operating_point: OperatingPoint) -> Ticket:
    folder, outlets = DataFolder(settings.node.data_dir).study(study.id), settings.outlets
    sent = {outlet.name: recipients.held_by(study, outlet, outlets) for outlet in outlets}
    held_ids = {name: deliveries[0].report_id if deliveries else None for name, deliveries in sent.items()}
    cited = {name: recipients.citation(deliveries) for name, deliveries in sent.items()}
    foremost = max(held_ids, key=lambda name: held_ids[name] or 0)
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
        replaces=cited[foremost],
        folder=folder / f"report-{secrets.token_hex(8)}" if len(tried) == len(sound) else None,
        operating_point=operating_point,
        other_editions={name: each for name, each in cited.items() if each != cited[foremost]},
        extras=recipients.extras_wanted(outlets),
        routing=_routing(study, settings.rules),
        earlier_sizes=earlier_sizes(ledger, study),
    )
    return Ticket(job, study.id, study.revision, tuple(tried), held_ids[foremost], held_ids)


def _reported(study: StudyRow) -> Reported | None:
    if not (report := study.issued):
        return None
    owed = report.state is ReportState.MISFILED or study.reissue
    sides, purged = standings(report.analysis), study.purged_at is not None
    undrawn = any(side.is_flagged for side in sides.values()) and report.analysis.verdict != str(Verdict.FLAGGED)
    return Reported(sides, purged=purged, misfiled=owed, undrawn=undrawn)


def _routing(study: StudyRow, rules: tuple[Rule, ...]) -> Routing | None:
    """A correction that is owed is never skipped, or the report under the wrong details would be the last word."""
    reported = study.issued or study.published
    if not rules or (reported and reported.state is ReportState.MISFILED):
        return None
    if study.backfill:  # Its sender and its age are left unknown, so only its headers can skip it.
        return Routing(rules, None, {})
    senders = {series.uid: tuple(series.senders) for series in study.series}
    return Routing(rules, datetime.fromtimestamp(study.first_arrival_at).astimezone().date(), senders)


def take_outcome(ledger: Transaction, study: StudyRow, ticket: Ticket, outcome: Outcome) -> None:
    for series in _tried(study, ticket):
        series.failures = 0
    if not ticket.job.folder:
        return
    analysis = analysis_row(outcome, study_id=study.id, now=ledger.now)
    ledger.add(analysis)
    for (series_uid, rule), count in outcome.ruled_out.items():
        ledger.record("skipped by rule", study, f"{rule!r}: {count} instances of series {series_uid}")
    ledger.record("analysed", study, f"{outcome.verdict} in {outcome.seconds:.2f} s")
    study.failures, study.overtaken = 0, False
    skipped = outcome.verdict is Verdict.SKIPPED and not study.issued
    score = max((side.score for side in analysis.sides if side.score is not None), default=None)
    study.stand(str(Verdict.SKIPPED) if skipped else joint_verdict(side.verdict for side in analysis.sides), score)
    stands = study.issued and study.issued.state is ReportState.CURRENT
    if outcome.draft is None or (study.reissue and stands and outcome.verdict is Verdict.SKIPPED):
        studies.conclude(ledger, study)
        return
    editions = {name: _edition(each, ticket.held_ids[name]) for name, each in outcome.other_editions.items()}
    drafts = (outcome.draft, *outcome.other_editions.values())
    draft = ReportRow(
        analysis=analysis,
        state=ReportState.DRAFT,
        folder=ticket.job.folder.name,
        editions=editions,
        kinds={name: kind for each in drafts for name, kind in each.files.items()},
        **_edition(outcome.draft, ticket.replaces_id),
    )
    study.reports.append(draft)
    study.state = StudyState.ANALYSED


def _edition(draft: Draft, replaces_id: int | None) -> dict[str, Any]:
    return Edition(list(draft.files), asdict(draft.citation), list(draft.sentences), replaces_id)._asdict()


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
        ledger.record("report failed", study, "not even a not_assessed report could be made", alert=not study.backfill)
        if not study.issued:
            study.stand(str(Verdict.NOT_ASSESSED))
        studies.conclude(ledger, study, StudyState.FAILED)


def _tried(study: StudyRow, ticket: Ticket) -> list[SeriesRow]:
    return [series for series in study.series if series.id in ticket.series_ids]
