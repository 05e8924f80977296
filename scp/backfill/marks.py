"""The mark that makes a study backfill. It is in the ledger before the first image is asked for.

While it is open the command paces the study, so the node makes one report however many series it takes.
"""

from collections.abc import Sequence
from datetime import date, datetime

from sqlalchemy import select

from mmga.conf.backfill import Backfill
from mmga.conf.schema import Timing
from mmga.conf.values import WILDCARD
from mmga.inference.findings import Verdict
from mmga.scp import studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import OPEN, OWED, MarkRow, MarkState, StudyRow, StudyState
from mmga.scp.policy import DAY_S
from mmga.scp.routing import parse_date

SENDER = "MMGA-BACKFILL"
"""Under this title the command hands in what it got by C-GET or WADO-RS."""


def find(ledger: Transaction, study_uid: str) -> MarkRow | None:
    return ledger.scalar(select(MarkRow).filter_by(uid=study_uid))


def studies_of(ledger: Transaction, study_uid: str) -> list[StudyRow]:
    """More than one only where patients share the UID."""
    query = select(StudyRow).where(StudyRow.uid == study_uid, StudyRow.state != StudyState.CORRECTED)
    return list(ledger.scalars(query.order_by(StudyRow.id)))


def is_taken_live(found: Sequence[StudyRow]) -> bool:
    """One that the live route skipped, as a rule does with a prefetched prior, has yet to be screened."""
    return any(not (study.backfill or _was_skipped(study)) for study in found)


def _was_skipped(study: StudyRow) -> bool:
    if study.reissue:  # Its report is still the one that a backfill made.
        return study.state not in OWED
    return study.state is StudyState.SKIPPED and not study.published


def is_recent(settings: Backfill, day: date, *, now: float) -> bool:
    """Its images may yet come by the live route."""
    return (datetime.fromtimestamp(now).date() - day).days < settings.recent_days


def place(ledger: Transaction, study_uid: str, *, senders: list[str], send_to: list[str], actor: str) -> MarkRow | None:
    """Open a study's mark, or go on with the one that is open. None if the study is live."""
    if is_taken_live(found := studies_of(ledger, study_uid)):
        return None
    mark = find(ledger, study_uid) or MarkRow(uid=study_uid, senders=[], awaited=[])
    if mark.state not in OPEN:
        mark.state, mark.fetched, mark.note = MarkState.FETCHING, [], ""
        for study in found:
            study.backfill, study.reissue = True, False
    mark.senders, mark.send_to, mark.updated_at = sorted({*mark.senders, *senders}), send_to, ledger.now
    ledger.add(mark)
    detail = f"study {study_uid}, to be sent {'to ' + ', '.join(send_to) if send_to else 'nowhere'}"
    ledger.record("marked as backfill", found[0] if found else None, detail, actor=actor)
    return mark


def claims(mark: MarkRow, *, sender: str, series_uid: str, now: float) -> bool:
    """Whether images are the backfill's. An archive may answer a C-MOVE under a title that is not in the config."""
    if mark.state is MarkState.LIVE:
        return False
    if sender == SENDER or sender in mark.senders:
        return True
    if now >= mark.updated_at + DAY_S:
        return False
    if series_uid in mark.awaited:
        mark.senders = [*mark.senders, sender]
        return True
    return WILDCARD in mark.senders


def expect_echo(ledger: Transaction, study: StudyRow, settings: Backfill) -> None:
    """A PACS that is given a report may forward its whole study, under a title that the node has never seen."""
    day = parse_date(study.study_date)
    if study.backfill and (mark := study.mark) and day and not is_recent(settings, day, now=ledger.now):
        mark.senders, mark.updated_at = sorted({*mark.senders, WILDCARD}), ledger.now


def go_live(ledger: Transaction, mark: MarkRow, study: StudyRow, *, sender: str) -> None:
    """Live images came for a marked study, which is now owed a report as though no backfill had run."""
    if mark.state is not MarkState.LIVE:
        ledger.record("backfill taken over", study, "its images came live", actor=sender)
    if study.backfill:
        study.backfill, study.reissue = False, study.issued is not None
        study.sender, study.first_arrival_at, study.owed_since = sender, ledger.now, None
        for series in study.series:  # Or what the backfill brought would pass a rule that skips this sender.
            series.senders = [sender]
    close(ledger, mark, MarkState.LIVE)


def pace(ledger: Transaction, mark: MarkRow, state: MarkState, timing: Timing) -> None:
    """Hold the study's analysis while a series comes, or let it go ahead."""
    mark.state, mark.updated_at = state, ledger.now
    for study in _own(ledger, mark):
        study.released, study.overtaken = state is MarkState.ANALYSING, False
        studies.schedule(study, timing)
        study.due_at = study.due_at and ledger.now  # Behind those that are being analysed, which hold its places.


def close(ledger: Transaction, mark: MarkRow, state: MarkState, note: str = "") -> None:
    """Let the report go. A study that failed is fetched again by the next run, so only a flag is reported of it."""
    mark.state, mark.note, mark.updated_at = state, note, ledger.now
    for study in _own(ledger, mark):
        if study.state not in OWED:
            continue
        if state is MarkState.FAILED and not (study.draft and study.flagged):
            studies.drop_draft(study)
            study.revision += 1
            study.stand(study.verdict or str(Verdict.NOT_ASSESSED), study.score)
            studies.conclude(ledger, study, StudyState.FAILED)
        else:
            study.due_at = ledger.now


def close_abandoned(ledger: Transaction) -> None:
    """Those of a command that was killed and not run again, whose images would stay for ever."""
    query = select(MarkRow).where(MarkRow.state.in_(OPEN), MarkRow.updated_at < ledger.now - DAY_S)
    for mark in ledger.scalars(query).all():
        close(ledger, mark, MarkState.FAILED, "it was left unfinished for a day")
        ledger.record("backfill abandoned", None, f"study {mark.uid}")


def _own(ledger: Transaction, mark: MarkRow) -> list[StudyRow]:
    return [study for study in studies_of(ledger, mark.uid) if study.backfill]
