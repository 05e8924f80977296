"""What radiologists say of the verdicts that they were shown, and what that makes a study's truth."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Side, Verdict
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signatures import signed_lesions
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import AnalysisRow, SideRow, StudyRow, StudyState

MEANINGS: dict[str, dict[bool, str]] = {
    Verdict.FLAGGED: {True: "there is a lesion", False: "there is no lesion"},
    Verdict.NOT_FLAGGED: {True: "there is no lesion", False: "a lesion was missed"},
    Verdict.NOT_ASSESSED: {True: "it cannot be judged here", False: "it can be judged here"},
}
"""Of agreeing and of disagreeing with each verdict."""
BY_PERSON = ~ReadRow.reader.startswith("token ")
"""Of a read. A ledger of 0.3.0 may hold reads by tokens, which count for nothing."""
ReadState = Literal["conflicting", "flag_unread", "disagreed", "verdict_changed", "agreed"]


def read_state(
    reads: Sequence[ReadRow], verdicts: Mapping[str, str], *, decided: Collection[str] = ()
) -> ReadState | None:
    """Return what a study's reads say of the ``verdicts`` that its sides have now, or None if it has no read.

    On a side that a radiologist has ``decided``, the verdict follows from her read, so it outdates no read.
    """
    if not reads:
        return None
    current = [read for read in reads if read.side in decided or read.verdict == verdicts.get(read.side)]
    answers = {(read.side, read.agrees if read.lesion is None else read.lesion) for read in current}
    read_sides = {read.side for read in current}
    if len(answers) > len(read_sides):
        return "conflicting"
    if any(verdict == Verdict.FLAGGED and side not in read_sides for side, verdict in verdicts.items()):
        return "flag_unread"
    if not all(read.agrees for read in current):
        return "disagreed"
    return "verdict_changed" if {read.side for read in reads} - read_sides else "agreed"


def record_read(
    tx: Transaction, study: StudyRow, side: Side, *, analysis_id: int, agrees: bool | None, reader: str
) -> None:
    """Record whether ``reader`` agrees with a side's verdict. ``agrees=None`` withdraws the read.

    The read belongs to the analysis that the reader saw, even if a newer one has come since. Raises
    :class:`MmgaError` if the study was corrected to another patient, or has no such analysis.
    """
    if study.state is StudyState.CORRECTED:
        raise MmgaError("these images are filed under other patient details: read the study that has those")
    of_study = select(SideRow).join(AnalysisRow).where(AnalysisRow.id == analysis_id, AnalysisRow.study_id == study.id)
    seen = tx.scalar(of_study.where(SideRow.side == side))
    if not seen:
        raise MmgaError(f"study {study.id} has no analysis {analysis_id}")
    key = {"study_id": study.id, "side": str(side), "reader": reader}
    read = tx.scalar(select(ReadRow).filter_by(**key))
    if agrees is not None:
        read = read or ReadRow(**key)
        read.analysis_id = analysis_id
        read.verdict = seen.verdict
        read.agrees = agrees
        read.at = tx.now
        tx.add(read)
        answer = "agrees" if agrees else "disagrees"
        tx.record("read", study, f"{answer} with {side} {seen.verdict} of analysis {analysis_id}", actor=reader)
    elif read:
        tx.delete(read)
        tx.record("read withdrawn", study, str(side), actor=reader)


@dataclass
class ReadTruths:
    abnormal: dict[int, bool] = field(default_factory=dict)
    """By study."""
    lesion_sides: dict[int, frozenset[Side]] = field(default_factory=dict)
    seen_flagged: dict[int, bool] = field(default_factory=dict)
    """Whether the study was flagged when it was first read, which is what made it likely to be read."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many studies, for each reason."""


def read_truths(tx: Transaction) -> ReadTruths:
    """Return the truth of each study that the reads and signatures decide, and why the others are left out.

    A signature is a read of both sides, and settles the reads before it. A study counts once each of its flagged sides
    is read. An unread side that was not flagged counts as normal.

    Asking for that side too, but only where no lesion was confirmed, would keep true flags and drop false ones.
    """
    by_study: dict[int, list[ReadRow]] = defaultdict(list)
    labelling = select(ReadRow).where(ReadRow.verdict != Verdict.NOT_ASSESSED, BY_PERSON)
    for read in tx.scalars(labelling.order_by(ReadRow.at)):
        by_study[read.study_id].append(read)
    flags: dict[int, set[str]] = defaultdict(set)
    seen = select(SideRow.analysis_id, SideRow.side).where(SideRow.analysis_id.in_(select(ReadRow.analysis_id)))
    for analysis_id, side in tx.execute(seen.where(SideRow.verdict == Verdict.FLAGGED)):
        flags[analysis_id].add(side)
    signed = _signed(tx)
    truths = ReadTruths()
    for study_id in sorted(by_study.keys() | signed.keys()):
        reads = by_study[study_id]
        signed_at, lesions = signed.get(study_id, (0, {}))
        unsettled = (read for read in reads if read.side not in lesions or read.at > signed_at)
        answers = {*lesions.items(), *((read.side, bool(read.lesion)) for read in unsettled)}
        reason = _objection(answers, flagged_sides=flags[reads[-1].analysis_id] if reads else set())
        if reason:
            truths.left_out[reason] += 1
        elif answers:
            truths.lesion_sides[study_id] = frozenset(Side(side) for side, lesion in answers if lesion)
            truths.abnormal[study_id] = bool(truths.lesion_sides[study_id])
            truths.seen_flagged[study_id] = bool(reads and flags[reads[0].analysis_id])  # To sign a flag is to read it.
    return truths


def _signed(tx: Transaction) -> dict[int, tuple[float, dict[str, bool]]]:
    """By study, the time of the signature that holds, and what it says of each side."""
    query = select(SignatureRow.study_id, SignatureRow.at, SignatureRow.sides).where(~SignatureRow.is_void)
    return {row.study_id: (row.at, signed_lesions(row.sides)) for row in tx.execute(query.order_by(SignatureRow.id))}


def _objection(answers: set[tuple[str, bool]], *, flagged_sides: set[str]) -> str | None:
    """Each answer is a side, and whether someone saw a lesion there."""
    read_sides = {side for side, _ in answers}
    if len(answers) > len(read_sides):
        return "readers disagree on a side"
    return "a flagged side is not read" if flagged_sides - read_sides else None
