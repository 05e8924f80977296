"""The claim that makes a study backfill. It is in the ledger before the first image is asked for.

While it is open the command paces the study, so the node makes one report however many series it takes.
"""

from collections.abc import Sequence
from datetime import date, datetime

from sqlalchemy import select

from mmga.conf.backfill import Backfill
from mmga.conf.schema import Timing
from mmga.conf.values import WILDCARD
from mmga.inference.data.findings import Verdict
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import (
    OPEN_CLAIM_STATES,
    PENDING_STATES,
    BackfillClaimRow,
    BackfillClaimState,
    StudyRow,
    StudyState,
)
from mmga.scp.policy.routing_rules import parse_date
from mmga.scp.policy.timing import DAY_S
from mmga.scp.workflow import study_state

SENDER = "MMGA-BACKFILL"
"""Under this title the command imports what it got by C-GET or WADO-RS."""


def find(tx: Transaction, study_uid: str) -> BackfillClaimRow | None:
    """The claim on a Study Instance UID, in any state, or None."""
    return tx.scalar(select(BackfillClaimRow).filter_by(uid=study_uid))


def studies_of(tx: Transaction, study_uid: str) -> list[StudyRow]:
    """The uncorrected studies with this UID. There is more than one only where patients share the UID."""
    query = select(StudyRow).where(StudyRow.uid == study_uid, StudyRow.state != StudyState.CORRECTED)
    return list(tx.scalars(query.order_by(StudyRow.id)))


def is_taken_live(found: Sequence[StudyRow]) -> bool:
    """Whether the live route has one of these studies. One that it skipped, such as a prior, does not count."""
    return any(not (study.backfill or _was_skipped(study)) for study in found)


def _was_skipped(study: StudyRow) -> bool:
    if study.reissue:  # Its report is still the one that a backfill made.
        return study.state not in PENDING_STATES
    return study.state is StudyState.SKIPPED and not study.published


def is_recent(settings: Backfill, day: date, *, now: float) -> bool:
    """Whether a study of this ``day`` is so new that its images may yet come by the live route."""
    return (datetime.fromtimestamp(now).date() - day).days < settings.recent_days


def place(
    tx: Transaction, study_uid: str, *, senders: list[str], send_to: list[str], actor: str
) -> BackfillClaimRow | None:
    """Open a study's claim, or go on with the one that is open. None if the study is live."""
    found = studies_of(tx, study_uid)
    if is_taken_live(found):
        return None
    claim = find(tx, study_uid) or BackfillClaimRow(uid=study_uid, senders=[], awaited=[])
    if claim.state not in OPEN_CLAIM_STATES:
        claim.state = BackfillClaimState.FETCHING
        claim.fetched = []
        claim.note = ""
        for study in found:
            study.backfill = True
            study.reissue = False
    claim.senders = sorted({*claim.senders, *senders})
    claim.send_to = send_to
    claim.updated_at = tx.now
    tx.add(claim)
    where = f"to {', '.join(send_to)}" if send_to else "nowhere"
    detail = f"study {study_uid}, to be sent {where}"
    tx.record("marked as backfill", found[0] if found else None, detail, actor=actor)
    return claim


def claims(claim: BackfillClaimRow, *, sender: str, series_uid: str, now: float) -> bool:
    """Whether images are the backfill's. An archive may answer a C-MOVE under a title that is not in the config."""
    if claim.state is BackfillClaimState.LIVE:
        return False
    if sender == SENDER or sender in claim.senders:
        return True
    if now >= claim.updated_at + DAY_S:
        return False
    if series_uid in claim.awaited:
        claim.senders = [*claim.senders, sender]
        return True
    return WILDCARD in claim.senders


def expect_echo(tx: Transaction, study: StudyRow, settings: Backfill) -> None:
    """A PACS that is given a report may forward its whole study, under a title that the node has never seen."""
    day = parse_date(study.study_date)
    claim = study.claim
    if study.backfill and claim and day and not is_recent(settings, day, now=tx.now):
        claim.senders = sorted({*claim.senders, WILDCARD})
        claim.updated_at = tx.now


def go_live(tx: Transaction, claim: BackfillClaimRow, study: StudyRow, *, sender: str) -> None:
    """Live images came for a claimed study, which is now owed a report as though no backfill had run."""
    if claim.state is not BackfillClaimState.LIVE:
        tx.record("backfill taken over", study, "its images came live", actor=sender)
    if study.backfill:
        study.backfill = False
        study.reissue = study.issued is not None
        study.sender = sender
        study.first_arrival_at = tx.now
        study.owed_since = None
        for series in study.series:  # Or what the backfill brought would pass a rule that skips this sender.
            series.senders = [sender]
    close(tx, claim, BackfillClaimState.LIVE)


def pace(tx: Transaction, claim: BackfillClaimRow, state: BackfillClaimState, timing: Timing) -> None:
    """Hold the study's analysis while a series comes, or let it go ahead."""
    claim.state = state
    claim.updated_at = tx.now
    for study in _own(tx, claim):
        study.released = state is BackfillClaimState.ANALYSING
        study.overtaken = False
        study_state.schedule(study, timing)
        if study.due_at:
            study.due_at = tx.now  # Behind those that are being analysed, which hold its places.


def close(tx: Transaction, claim: BackfillClaimRow, state: BackfillClaimState, note: str = "") -> None:
    """Let the report go. A study that failed is fetched again by the next run, so only a flag is reported of it."""
    claim.state = state
    claim.note = note
    claim.updated_at = tx.now
    for study in _own(tx, claim):
        if study.state not in PENDING_STATES:
            continue
        has_flag = study.draft and any(side.verdict == Verdict.FLAGGED for side in study.draft.analysis.sides)
        if state is BackfillClaimState.FAILED and not has_flag:
            study_state.drop_draft(study)
            study.revision += 1
            study.set_verdict(study.verdict or str(Verdict.NOT_ASSESSED), study.score)
            study_state.conclude(tx, study, StudyState.FAILED)
        else:
            study.due_at = tx.now


def close_abandoned(tx: Transaction) -> None:
    """Fail the claims of a command that was killed and not run again. Their images would otherwise stay for ever."""
    query = select(BackfillClaimRow).where(
        BackfillClaimRow.state.in_(OPEN_CLAIM_STATES), BackfillClaimRow.updated_at < tx.now - DAY_S
    )
    for claim in tx.scalars(query).all():
        close(tx, claim, BackfillClaimState.FAILED, "it was left unfinished for a day")
        tx.record("backfill abandoned", None, f"study {claim.uid}")


def _own(tx: Transaction, claim: BackfillClaimRow) -> list[StudyRow]:
    return [study for study in studies_of(tx, claim.uid) if study.backfill]
