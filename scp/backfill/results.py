"""What the ledger has of a study that a backfill found, and what is still to do about it."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import func, select

from mmga.conf.destinations import Destination
from mmga.scp.backfill.csv_report import BackfillOutcome, CsvRow, bare_row, study_row
from mmga.scp.backfill.study_query import StudyMatch
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import latest_analysis
from mmga.scp.ledger.tables import (
    PENDING_STATES,
    BackfillClaimRow,
    BackfillClaimState,
    DeliveryRow,
    DeliveryState,
    ReportRow,
    ReportState,
    StudyRow,
    StudyState,
)
from mmga.scp.workflow import backfill_claims, report_routing, study_state
from mmga.scp.workflow.finalise_report import queue_delivery

_QUEUED_OR_SENT = (DeliveryState.PENDING, DeliveryState.DELIVERED)


def busy(tx: Transaction, uids: Collection[str]) -> dict[str, str | None]:
    """The UIDs for which the node has work left, each with the error of a delivery that keeps failing, or None."""
    ours = (StudyRow.uid.in_(uids), StudyRow.backfill)
    due = select(StudyRow.uid).where(*ours, StudyRow.state.in_(PENDING_STATES), StudyRow.due_at.is_not(None))
    error = func.max(DeliveryRow.destination + ": " + DeliveryRow.error).filter(DeliveryRow.failures > 0)
    unsent = select(StudyRow.uid, error).join(StudyRow.reports).join(ReportRow.deliveries).group_by(StudyRow.uid)
    pending = tx.execute(unsent.where(*ours, DeliveryRow.state == DeliveryState.PENDING))
    return dict.fromkeys(tx.scalars(due)) | {row[0]: row[1] for row in pending}


def live_and_unfinished(tx: Transaction) -> set[str]:
    """The UIDs of the live studies that the node has yet to analyse or report."""
    return set(tx.scalars(select(StudyRow.uid).where(StudyRow.state.in_(PENDING_STATES), ~StudyRow.backfill)))


def is_seen_whole(tx: Transaction, claim: BackfillClaimRow, *, in_series: Collection[str]) -> bool:
    """Whether these series showed both glands whole. An earlier backfill's do not count: its images are gone."""
    analyses = [latest_analysis(tx, study) for study in backfill_claims.studies_of(tx, claim.uid)]
    sides = [side for analysis in analyses if analysis for side in analysis.sides]
    return bool(sides) and all(side.seen_whole and side.series_uid in in_series for side in sides)


def unsent(found: Sequence[StudyRow], destinations: Sequence[Destination]) -> Iterator[tuple[ReportRow, Destination]]:
    """The current reports that these destinations would take, and have not been given."""
    for study in found:
        report = study.issued
        if not (study.backfill and report and report.state is ReportState.CURRENT):
            continue
        served = {each.destination for each in report.deliveries if each.state in _QUEUED_OR_SENT}
        for destination in destinations:
            is_wanted = destination.name not in served and report_routing.wants(destination, report)
            if is_wanted and not report_routing.obstacle(destination, study):
                yield report, destination


def send_kept(tx: Transaction, claim: BackfillClaimRow, destinations: Sequence[Destination], *, actor: str) -> bool:
    """Queue the reports of a finished study. False if their files are gone, so that it must be fetched again."""
    missing = list(unsent(backfill_claims.studies_of(tx, claim.uid), destinations))
    if not all(report.folder for report, _ in missing):
        return False
    claim.send_to = sorted({*claim.send_to, *(destination.name for destination in destinations)})
    for report, destination in missing:
        for old in report.deliveries:
            if old.destination == destination.name and old.state is DeliveryState.EXPIRED:
                old.state = DeliveryState.CANCELLED
        queue_delivery(tx, report, destination)
        tx.record("backfill sent", report.study, f"report {report.id} to {destination.name}", actor=actor)
        study_state.settle(tx, report.study)
    return True


def rows(tx: Transaction, found: StudyMatch, destinations: Sequence[Destination]) -> list[CsvRow]:
    """The study's rows for the CSV: one, unless patients share the UID."""
    claim = backfill_claims.find(tx, found.uid)
    held = backfill_claims.studies_of(tx, found.uid)
    note = claim.note if claim else ""
    has_failed = claim is not None and claim.state is BackfillClaimState.FAILED
    if not held:
        return [bare_row(found, "failed" if has_failed else "skipped", note)]
    notes = [note]
    if len(held) > 1:
        notes.append("another patient's study has the same UID")
    return [
        study_row(tx, found, study, _outcome(study, has_failed), [*notes, *_delivery_notes(study, destinations)])
        for study in held
    ]


def _outcome(study: StudyRow, has_failed: bool) -> BackfillOutcome:
    if not study.backfill:
        return "live"
    if has_failed:
        return "failed"
    return "skipped" if study.state is StudyState.SKIPPED else "analysed"


def _delivery_notes(study: StudyRow, destinations: Sequence[Destination]) -> Iterator[str]:
    if not (study.backfill and study.issued):
        return
    for destination in destinations:
        obstacle = report_routing.obstacle(destination, study)
        if obstacle and report_routing.wants(destination, study.issued):
            yield f"not sent to {destination.name}: {obstacle}"
    for _, destination in unsent([study], destinations):
        yield f"not sent to {destination.name}"
