"""What radiologists now say of a study's sides. A teaching case's file holds no truth: it always comes from here."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import CompoundSelect, select, union

from mmga.admin.console.studies.reads import BY_PERSON
from mmga.inference.data.findings import Side, Verdict
from mmga.inference.data.geometry import Point
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import stored_sides
from mmga.scp.ledger.signatures import signature_of, signed_sides
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import AnalysisRow, StudyRow, StudyState
from mmga.scp.policy.revision import StoredSideFinding


@dataclass(frozen=True)
class JudgedSide:
    """A side as it was shown or signed, and whether it has a lesion."""

    side: Side
    shown: StoredSideFinding
    lesion: bool

    @property
    def gland_mm(self) -> Point | None:
        """Where the detectors placed the gland."""
        evidence = self.shown.finding.evidence
        return evidence.gland_centre_mm if evidence else None

    @property
    def is_placed(self) -> bool:
        """It is known where the gland lies, and on which side."""
        return bool(self.gland_mm or self.shown.place) and not self.shown.finding.orientation_conflict

    @property
    def file_name(self) -> str:
        """That of its case. It changes with the images or the outline, and not with the truth."""
        marks = [(each.box_px, each.outline) for each in self.shown.lesions]
        source = repr((self.shown.finding.series_uid, self.gland_mm, marks))
        return f"{self.side}-{hashlib.sha256(source.encode()).hexdigest()[:8]}.npz"


def judged_studies() -> CompoundSelect[int]:
    """Return the SQL for the numbers of the studies that have a read or a signature."""
    return union(select(ReadRow.study_id), select(SignatureRow.study_id))


def judgements(tx: Transaction, study: StudyRow) -> list[JudgedSide]:
    """Return what the signature and each read say of a side. A signature settles the reads before it.

    A study with no Patient ID has none: it could neither be erased with its patient, nor be held out with them.
    """
    if study.state is StudyState.CORRECTED or not study.patient.id:
        return []
    signature = signature_of(tx, study)
    found = []
    settled_at = {}
    if signature:
        for side, signed in signed_sides(signature).items():
            if signed.finding.decision or signed.finding.verdict is Verdict.NOT_FLAGGED:
                found.append(JudgedSide(side, signed, signed.is_flagged))
                settled_at[side] = signature.at
    for read in tx.scalars(select(ReadRow).filter_by(study_id=study.id).where(BY_PERSON).order_by(ReadRow.at)):
        side = Side(read.side)
        if read.lesion is not None and read.at > settled_at.get(side, 0):
            found.append(JudgedSide(side, stored_sides(tx.get_one(AnalysisRow, read.analysis_id))[side], read.lesion))
    return found


def agreed_sides(tx: Transaction, study: StudyRow) -> list[JudgedSide]:
    """Return the sides that can teach: those that are placed, and on which all judgements agree."""
    every = judgements(tx, study)
    agreed = []
    for side in Side:
        own = [each for each in every if each.side is side]
        if len({each.lesion for each in own}) == 1:
            agreed += [each for each in own if each.is_placed][:1]
    return agreed
