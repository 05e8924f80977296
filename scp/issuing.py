"""A draft becomes the study's one current report."""

from collections.abc import Sequence

from mmga.conf.schema import Destination
from mmga.scp import studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow, ReportState, StudyRow


def issue(ledger: Transaction, study: StudyRow, outlets: Sequence[Destination]) -> None:
    draft, published = study.draft, study.published
    assert draft, "an analysed study has a draft"
    if published and published.id > (draft.replaces_id or 0):
        studies.reopen(ledger, study)  # A report left after the draft was built, so the draft fails to cite it.
        return
    if (current := study.issued) and current.state is ReportState.CURRENT:
        studies.supersede(ledger, current, ReportState.REPLACED)
    draft.state, draft.issued_at = ReportState.CURRENT, ledger.now
    for outlet in outlets:
        queue_delivery(ledger, draft, outlet.name)
    replacing = f", replacing report {draft.replaces_id}" if draft.replaces_id else ""
    ledger.record("reported", study, f"report {draft.id}, SR {draft.citation['sop_instance_uid']}{replacing}")
    studies.conclude(ledger, study)


def queue_delivery(ledger: Transaction, report: ReportRow, destination: str) -> None:
    now, pending = ledger.now, DeliveryState.PENDING
    report.deliveries.append(DeliveryRow(destination=destination, state=pending, owed_since=now, due_at=now))
