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

_SERVED = (DeliveryState.PENDING, DeliveryState.DELIVERED)


def busy(tx: Transaction, uids: Collection[str]) -> dict[str, str | None]:
    """Those for which the node has something to do, with the error of a delivery that keeps failing."""
    ours = (StudyRow.uid.in_(uids), StudyRow.backfill)
    due = select(StudyRow.uid).where(*ours, StudyRow.state.in_(PENDING_STATES), StudyRow.due_at.is_not(None))
    error = func.max(DeliveryRow.destination + ": " + DeliveryRow.error).filter(DeliveryRow.failures > 0)
    unsent = select(StudyRow.uid, error).join(StudyRow.reports).join(ReportRow.deliveries).group_by(StudyRow.uid)
    pending = tx.execute(unsent.where(*ours, DeliveryRow.state == DeliveryState.PENDING))
    return dict.fromkeys(tx.scalars(due)) | {row[0]: row[1] for row in pending}


def is_seen_whole(tx: Transaction, mark: BackfillClaimRow, *, in_series: Collection[str]) -> bool:
    """Both glands. A view that an earlier backfill left does not count, since its images are gone."""
    analyses = [latest_analysis(tx, study) for study in backfill_claims.studies_of(tx, mark.uid)]
    sides = [side for analysis in analyses if analysis for side in analysis.sides]
    return bool(sides) and all(side.seen_whole and side.series_uid in in_series for side in sides)


def unsent(found: Sequence[StudyRow], destinations: Sequence[Destination]) -> Iterator[tuple[ReportRow, Destination]]:
    """The current reports that these destinations would take, and have not been given."""
    for report in filter(None, (study.issued for study in found if study.backfill)):
        for destination in destinations if report.state is ReportState.CURRENT else ():
            is_served = any(
                each.destination == destination.name and each.state in _SERVED for each in report.deliveries
            )
            if report_routing.wants(destination, report) and not (
                is_served or report_routing.obstacle(destination, report.study)
            ):
                yield report, destination


def send_kept(tx: Transaction, mark: BackfillClaimRow, destinations: Sequence[Destination], *, actor: str) -> bool:
    """Queue the reports of a finished study. False if their files are gone, so that it must be fetched again."""
    owed = list(unsent(backfill_claims.studies_of(tx, mark.uid), destinations))
    if not all(report.folder for report, _ in owed):
        return False
    mark.send_to = sorted({*mark.send_to, *(destination.name for destination in destinations)})
    for report, destination in owed:
        for old in report.deliveries:
            if old.destination == destination.name and old.state is DeliveryState.EXPIRED:
                old.state = DeliveryState.CANCELLED
        queue_delivery(tx, report, destination)
        tx.record("backfill sent", report.study, f"report {report.id} to {destination.name}", actor=actor)
        study_state.settle(tx, report.study)
    return True


def rows(tx: Transaction, found: StudyMatch, destinations: Sequence[Destination]) -> list[CsvRow]:
    """One, unless patients share the UID."""
    mark, held = backfill_claims.find(tx, found.uid), backfill_claims.studies_of(tx, found.uid)
    note, has_failed = (mark.note, mark.state is BackfillClaimState.FAILED) if mark else ("", False)
    if not held:
        return [bare_row(found, "failed" if has_failed else "skipped", note)]
    made = []
    for study in held:
        outcome: BackfillOutcome = (
            "failed" if has_failed else "skipped" if study.state is StudyState.SKIPPED else "analysed"
        )
        notes = [note, "another patient's study has the same UID" * (len(held) > 1)]
        if not study.backfill:
            outcome = "live"
        elif study.issued:
            wanted = (destination for destination in destinations if report_routing.wants(destination, study.issued))
            notes += [
                f"not sent to {each.name}: {why}" for each in wanted if (why := report_routing.obstacle(each, study))
            ]
            notes += [f"not sent to {destination.name}" for _, destination in unsent([study], destinations)]
        made.append(study_row(tx, found, study, outcome, notes))
    return made
