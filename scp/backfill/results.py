"""What the ledger has of a study that a backfill found, and what is still to do about it."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import func, select

from mmga.conf.destinations import Destination
from mmga.scp import recipients, studies
from mmga.scp.backfill import marks
from mmga.scp.backfill.listing import Found
from mmga.scp.backfill.sheet import Outcome, Row, bare_row, study_row
from mmga.scp.issuing import queue_delivery
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.records import latest_analysis
from mmga.scp.ledger.tables import (
    OWED,
    DeliveryRow,
    DeliveryState,
    MarkRow,
    MarkState,
    ReportRow,
    ReportState,
    StudyRow,
    StudyState,
)

_SERVED = (DeliveryState.PENDING, DeliveryState.DELIVERED)


def busy(ledger: Transaction, uids: Collection[str]) -> dict[str, str | None]:
    """Those for which the node has something to do, with the error of a delivery that keeps failing."""
    ours = (StudyRow.uid.in_(uids), StudyRow.backfill)
    due = select(StudyRow.uid).where(*ours, StudyRow.state.in_(OWED), StudyRow.due_at.is_not(None))
    error = func.max(DeliveryRow.destination + ": " + DeliveryRow.error).filter(DeliveryRow.failures > 0)
    unsent = select(StudyRow.uid, error).join(StudyRow.reports).join(ReportRow.deliveries).group_by(StudyRow.uid)
    pending = ledger.execute(unsent.where(*ours, DeliveryRow.state == DeliveryState.PENDING))
    return dict.fromkeys(ledger.scalars(due)) | {row[0]: row[1] for row in pending}


def is_seen_whole(ledger: Transaction, mark: MarkRow, *, in_series: Collection[str]) -> bool:
    """Both glands. A view that an earlier backfill left does not count, since its images are gone."""
    analyses = [latest_analysis(ledger, study) for study in marks.studies_of(ledger, mark.uid)]
    sides = [side for analysis in analyses if analysis for side in analysis.sides]
    return bool(sides) and all(side.seen_whole and side.series_uid in in_series for side in sides)


def unsent(found: Sequence[StudyRow], outlets: Sequence[Destination]) -> Iterator[tuple[ReportRow, Destination]]:
    """The current reports that these destinations would take, and have not been given."""
    for report in filter(None, (study.issued for study in found if study.backfill)):
        for outlet in outlets if report.state is ReportState.CURRENT else ():
            is_served = any(each.destination == outlet.name and each.state in _SERVED for each in report.deliveries)
            if recipients.wants(outlet, report) and not (is_served or recipients.obstacle(outlet, report.study)):
                yield report, outlet


def send_kept(ledger: Transaction, mark: MarkRow, outlets: Sequence[Destination], *, actor: str) -> bool:
    """Queue the reports of a finished study. False if their files are gone, so that it must be fetched again."""
    owed = list(unsent(marks.studies_of(ledger, mark.uid), outlets))
    if not all(report.folder for report, _ in owed):
        return False
    mark.send_to = sorted({*mark.send_to, *(outlet.name for outlet in outlets)})
    for report, outlet in owed:
        for old in report.deliveries:
            if old.destination == outlet.name and old.state is DeliveryState.EXPIRED:
                old.state = DeliveryState.CANCELLED
        queue_delivery(ledger, report, outlet)
        ledger.record("backfill sent", report.study, f"report {report.id} to {outlet.name}", actor=actor)
        studies.settle(ledger, report.study)
    return True


def rows(ledger: Transaction, found: Found, outlets: Sequence[Destination]) -> list[Row]:
    """One, unless patients share the UID."""
    mark, held = marks.find(ledger, found.uid), marks.studies_of(ledger, found.uid)
    note, has_failed = (mark.note, mark.state is MarkState.FAILED) if mark else ("", False)
    if not held:
        return [bare_row(found, "failed" if has_failed else "skipped", note)]
    made = []
    for study in held:
        outcome: Outcome = "failed" if has_failed else "skipped" if study.state is StudyState.SKIPPED else "analysed"
        notes = [note, "another patient's study has the same UID" * (len(held) > 1)]
        if not study.backfill:
            outcome = "live"
        elif study.issued:
            wanted = (outlet for outlet in outlets if recipients.wants(outlet, study.issued))
            notes += [f"not sent to {each.name}: {why}" for each in wanted if (why := recipients.obstacle(each, study))]
            notes += [f"not sent to {outlet.name}" for _, outlet in unsent([study], outlets)]
        made.append(study_row(ledger, found, study, outcome, notes))
    return made
