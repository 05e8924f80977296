"""The changes of a study's state that several parts of the node share."""

from sqlalchemy import func, select

from mmga.common.verdict import joint_verdict
from mmga.conf.schema import Timing
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.mapping import stored_sides
from mmga.scp.ledger.tables import (
    PENDING_STATES,
    UNSENT_STATES,
    AnalysisRow,
    BackfillClaimState,
    DeliveryState,
    EventRow,
    ReportRow,
    ReportState,
    SeriesRow,
    StudyRow,
    StudyState,
)
from mmga.scp.policy.timing import analysis_delay_s, report_delay_s
from mmga.scp.workflow import flag_queue

_PARTIAL = "correction may be partial"


def due(ledger: Ledger, state: StudyState, *, count: int | None = None) -> list[int]:
    """The studies in ``state`` whose time has come: the live ones, the longest waiting first, and then the old.

    Of ``count`` places, old studies leave one for each live study in that state, even one whose images are still
    coming, and one more unless there is only one.
    """
    with ledger.begin_logging_errors("find due studies") as tx:
        query = select(StudyRow.id).where(StudyRow.state == state, StudyRow.due_at <= tx.now)
        query = query.order_by(StudyRow.due_at, StudyRow.id)
        live = list(tx.scalars(query.where(~StudyRow.backfill).limit(count)))
        old = list(tx.scalars(query.where(StudyRow.backfill).limit(count)))
        if old and count is not None:
            waiting = tx.scalar(select(func.count()).where(StudyRow.state == state, ~StudyRow.backfill)) or 0
            places = max(count - 1, 1) - waiting
            old = old[: max(places, 0)]
        return live + old
    return []


def reopen(tx: Transaction, study: StudyRow) -> None:
    """Queue the study for a new analysis. Its draft is dropped, and an analysis that is under way becomes stale."""
    drop_draft(study)
    study.state = StudyState.WAITING
    study.settled_at = None
    study.revision += 1
    study.owed_since = study.owed_since or tx.now


def schedule(study: StudyRow, timing: Timing) -> None:
    """Set when the study's analysis, or its report, is due."""
    pace = study.claim.state if study.backfill and study.claim else None
    if pace is BackfillClaimState.FETCHING or (pace is BackfillClaimState.ANALYSING and study.draft):
        study.due_at = None
        return
    if study.state is StudyState.WAITING:
        delay_s = analysis_delay_s(timing, released=study.released, overtaken=study.overtaken)
    elif study.draft:
        seen_well = all(side.is_seen_well for side in stored_sides(study.draft.analysis).values())
        delay_s = report_delay_s(timing, released=study.released, seen_well=seen_well)
    else:
        return
    study.due_at = study.quiet_since + delay_s


def conclude(tx: Transaction, study: StudyRow, state: StudyState | None = None) -> None:
    """End the study's work: no analysis and no report is pending. Without a ``state``, it gets the one that fits."""
    if any(series.set_aside for series in study.series):
        study.state = state or StudyState.FAILED
    else:
        study.state = state or (StudyState.REPORTED if study.issued else StudyState.SKIPPED)
    study.owed_since = None
    study.due_at = None
    study.rerun = False
    if study.corrects and study.state is not StudyState.CORRECTED:
        _warn_of_partial_correction(tx, study)
    flag_queue.refresh(tx, study)
    settle(tx, study)


def _warn_of_partial_correction(tx: Transaction, study: StudyRow) -> None:
    """Only what came again under the right patient was analysed, so a flag on the rest would vanish unseen.

    The admin is alerted once, and the alert ends when the rest has come.
    """
    warning = tx.scalar(select(EventRow).filter_by(study_id=study.id, action=_PARTIAL).limit(1))
    has = sum(series.image_count for series in study.series)
    for wrong in study.lineage[1:]:
        had = sum(series.image_count for series in wrong.series)
        was_flagged = wrong.issued and "flagged" in (wrong.issued.citation[side] for side in ("left", "right"))
        if had > has or (was_flagged and not study.flagged):
            lost = f"had {had} images, and {has} came again" if had > has else "was flagged, and this one is not"
            advice = f"study {wrong.id}, which it corrects, {lost}: send the whole study again"
            if not warning:
                tx.record(_PARTIAL, study, advice, alert=not study.backfill or wrong.published is not None)
            return
    if warning:
        warning.alert = False


def settle(tx: Transaction, study: StudyRow) -> None:
    """Start the time for which its files are kept, or stop it if something is owed."""
    deliveries = (delivery for report in study.reports for delivery in report.deliveries)
    owed = study.state in PENDING_STATES or any(delivery.state is DeliveryState.PENDING for delivery in deliveries)
    study.settled_at = None if owed else tx.now


def show_verdict(study: StudyRow, analysis: AnalysisRow) -> None:
    """Give the study the verdict and the score of an analysis."""
    score = max((side.score for side in analysis.sides if side.score is not None), default=None)
    is_skipped = analysis.verdict == "skipped" and not study.issued
    study.set_verdict(analysis.verdict if is_skipped else joint_verdict(side.verdict for side in analysis.sides), score)


def drop_draft(study: StudyRow) -> None:
    """Remove the study's draft report, if it has one."""
    draft = study.draft
    if draft:
        study.reports.remove(draft)


def supersede(tx: Transaction, report: ReportRow, state: ReportState) -> None:
    """Give ``report`` its final ``state``, and cancel its deliveries that are pending or were given up."""
    report.state = state
    for delivery in report.deliveries:
        if delivery.state in UNSENT_STATES:
            delivery.state = DeliveryState.CANCELLED
            tx.record("delivery cancelled", report.study, f"report {report.id} to {delivery.destination}: {state}")


def set_aside(tx: Transaction, series: SeriesRow, reason: str) -> None:
    """Leave ``series`` out of later analyses, and alert the admin unless its study is backfill."""
    series.set_aside = reason
    tx.record("series set aside", series.study, f"{series.uid}: {reason}", alert=not series.study.backfill)
