"""A draft becomes the study's one current report."""

from collections.abc import Sequence

from mmga.conf.destinations import Destination
from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.scp import recipients, studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow, ReportState, StudyRow


def issue(ledger: Transaction, study: StudyRow, settings: Settings, operating_point: OperatingPoint) -> None:
    draft, outlets = study.draft, settings.outlets
    assert draft, "an analysed study has a draft"
    if draft.analysis.operating_point != str(operating_point) or _fails_to_cite(draft, outlets):
        studies.reopen(ledger, study)
        return
    if (current := study.issued) and current.state is ReportState.CURRENT:
        studies.supersede(ledger, current, ReportState.REPLACED)
    draft.state, draft.issued_at, study.reissue = ReportState.CURRENT, ledger.now, False
    replacing = f", replacing report {draft.replaces_id}" if draft.replaces_id else ""
    ledger.record("reported", study, f"report {draft.id}, SR {draft.citation['sop_instance_uid']}{replacing}")
    if settings.node.silent:
        advice = ". It replaces one that was sent: resend this study after going live" * bool(draft.replaces_id)
        ledger.record("withheld", study, f"report {draft.id}, in silent mode{advice}", alert=bool(advice))
    else:
        for outlet in outlets:
            if recipients.takes(outlet, draft):
                queue_delivery(ledger, draft, outlet)
    studies.conclude(ledger, study)


def _fails_to_cite(draft: ReportRow, outlets: Sequence[Destination]) -> bool:
    """A report left after the draft was built."""
    return any(
        held.report_id > (draft.edition(outlet.name).replaces_id or 0)
        for outlet in outlets
        for held in recipients.held_by(draft.study, outlet, outlets)
    )


def queue_delivery(ledger: Transaction, report: ReportRow, outlet: Destination) -> bool:
    """What can never be delivered is not queued, and the admin is told."""
    if obstacle := recipients.obstacle(outlet, report.study):
        study = report.study
        ledger.record("not sent", study, f"report {report.id} to {outlet.name}: {obstacle}", alert=not study.backfill)
        return False
    now, pending = ledger.now, DeliveryState.PENDING
    report.deliveries.append(DeliveryRow(destination=outlet.name, state=pending, owed_since=now, due_at=now))
    return True
