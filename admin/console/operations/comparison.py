"""The shadow bundle against the served one, on the same studies, and against what radiologists said of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Select, select

from mmga.admin.console.studies.listing import scanner_name
from mmga.admin.console.studies.reads import BY_PERSON
from mmga.scp.ledger.bundle_tables import ShadowResultRow
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signatures import signed_lesions
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import AnalysisRow, SideRow, StudyRow, StudyState
from mmga.scp.operations.bundles import Bundles

_SIDES = ("left", "right")
_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class GlandVerdict:
    verdict: str
    score: float | None
    reason: str | None


@dataclass(frozen=True)
class ComparedGland:
    served: GlandVerdict
    shadow: GlandVerdict
    """It is not assessed if the shadow's analysis failed."""
    lesion: bool | None
    """By the signature, or else by reads that agree with each other. None if nobody has said."""

    @property
    def differs(self) -> bool:
        return self.served.verdict != self.shadow.verdict

    def is_wrong(self, given: GlandVerdict) -> bool:
        """A lesion that is not flagged is an error, even where the gland was not assessed."""
        return self.lesion is not None and self.lesion != (given.verdict == "flagged")


@dataclass(frozen=True)
class ComparedStudy:
    id: int
    arrived_at: float
    scanner: str
    is_new: bool
    """It arrived after the shadow started, so the shadow bundle was not trained on it."""
    differs: bool
    sides: dict[str, ComparedGland]


@dataclass
class Tally:
    """Of one bundle, in glands. Errors are counted only where a radiologist has said what is there."""

    flagged: int = 0
    not_assessed: int = 0
    missed: int = 0
    false_flags: int = 0

    def add(self, gland: ComparedGland, given: GlandVerdict) -> None:
        self.flagged += given.verdict == "flagged"
        self.not_assessed += given.verdict == "not_assessed"
        self.missed += gland.is_wrong(given) and bool(gland.lesion)
        self.false_flags += gland.is_wrong(given) and not gland.lesion


@dataclass
class ComparedGroup:
    studies: int = 0
    disagreements: int = 0
    """Studies in which a gland's verdicts differ."""
    unread_disagreements: int = 0
    """Those in which nobody has said what is in such a gland."""
    lesions: int = 0
    normal_glands: int = 0
    served: Tally = field(default_factory=Tally)
    shadow: Tally = field(default_factory=Tally)
    shadow_better: int = 0
    """Patients in whom the shadow makes fewer errors."""
    served_better: int = 0
    p_value: float = 1
    """Of the exact two-sided sign test on those two counts."""

    @property
    def conclusion(self) -> str:
        """In words."""
        if not (self.lesions or self.normal_glands):
            return "None of these studies is read or signed, so their errors are not known"
        counts = f"Patients with fewer errors: {self.shadow_better} by the shadow, {self.served_better} by the served"
        if self.p_value >= _SIGNIFICANT:
            return f"{counts} bundle. That may be chance (p = {self.p_value:.2g})"
        better = "shadow" if self.shadow_better > self.served_better else "served bundle"
        return f"{counts} bundle. The {better} makes fewer errors, beyond chance (p = {self.p_value:.2g})"


@dataclass(frozen=True)
class Comparison:
    new: ComparedGroup
    """The studies that arrived after the shadow started."""
    earlier: ComparedGroup
    """The shadow bundle may have been trained on these."""
    studies: list[ComparedStudy]
    """First those in which one bundle alone flags a gland, then other disagreements. In each part, newest first."""


def compare(tx: Transaction, bundles: Bundles) -> Comparison:
    """Compare on every study that both bundles have analysed. It is empty if there is no shadow."""
    shadow = bundles.shadow
    if not (shadow and bundles.served):
        return Comparison(ComparedGroup(), ComparedGroup(), [])
    results = select(ShadowResultRow.study_id).join_from(ShadowResultRow, AnalysisRow)
    results = results.join_from(ShadowResultRow, StudyRow).where(
        ShadowResultRow.digest == shadow.digest,
        AnalysisRow.bundle_hash == bundles.served.hash,
        StudyRow.state != StudyState.CORRECTED,
    )
    lesions = _lesions(tx, results)
    of_sides = results.join_from(AnalysisRow, SideRow)
    sides = tx.execute(of_sides.add_columns(SideRow.side, SideRow.verdict, SideRow.score, SideRow.reason))
    served = {(row.study_id, row.side): GlandVerdict(row.verdict, row.score, row.reason) for row in sides}
    names = "first_arrival_at", "manufacturer", "model", "station", "patient_id", "issuer"
    columns = [ShadowResultRow.sides, ShadowResultRow.error, *(StudyRow.__table__.columns[name] for name in names)]
    studies = []
    patients: dict[int, Hashable] = {}
    for row in tx.execute(results.add_columns(*columns)):
        failed = {"verdict": "not_assessed", "score": None, "reason": row.error}
        glands = {
            side: ComparedGland(
                served[row.study_id, side],
                GlandVerdict(**row.sides.get(side, failed)),
                lesions.get((row.study_id, side)),
            )
            for side in _SIDES
        }
        scanner = scanner_name(row.manufacturer, row.model, row.station)
        is_new = row.first_arrival_at >= shadow.started_at
        differs = any(gland.differs for gland in glands.values())
        studies.append(ComparedStudy(row.study_id, row.first_arrival_at, scanner, is_new, differs, glands))
        patients[row.study_id] = (row.patient_id, row.issuer) if row.patient_id else row.study_id
    return Comparison(
        new=_group([study for study in studies if study.is_new], patients),
        earlier=_group([study for study in studies if not study.is_new], patients),
        studies=sorted(studies, key=_rank, reverse=True),
    )


def _rank(study: ComparedStudy) -> tuple[bool, bool, float, int]:
    disputed = [(gland.served.verdict, gland.shadow.verdict) for gland in study.sides.values() if gland.differs]
    return any("flagged" in pair for pair in disputed), study.differs, study.arrived_at, study.id


def _lesions(tx: Transaction, study_ids: Select[Any]) -> dict[tuple[int, str], bool]:
    """By study and side, whether a radiologist saw a lesion. A signature overrules the reads."""
    answers: dict[tuple[int, str], set[bool]] = defaultdict(set)
    for read in tx.scalars(select(ReadRow).where(ReadRow.study_id.in_(study_ids), BY_PERSON)):
        if read.lesion is not None:
            answers[read.study_id, read.side].add(read.lesion)
    lesions = {key: True in said for key, said in answers.items() if len(said) == 1}
    signed = select(SignatureRow.study_id, SignatureRow.sides).where(SignatureRow.study_id.in_(study_ids))
    for study_id, sides in tx.execute(signed.where(~SignatureRow.is_void).order_by(SignatureRow.id)):
        lesions |= {(study_id, side): lesion for side, lesion in signed_lesions(sides).items()}
    return lesions


def _group(studies: Sequence[ComparedStudy], patients: dict[int, Hashable]) -> ComparedGroup:
    group = ComparedGroup(studies=len(studies))
    errors_saved = Counter[Hashable]()
    for study in studies:
        group.disagreements += study.differs
        group.unread_disagreements += any(gland.differs and gland.lesion is None for gland in study.sides.values())
        for gland in study.sides.values():
            group.lesions += gland.lesion is True
            group.normal_glands += gland.lesion is False
            group.served.add(gland, gland.served)
            group.shadow.add(gland, gland.shadow)
            errors_saved[patients[study.id]] += gland.is_wrong(gland.served) - gland.is_wrong(gland.shadow)
    group.shadow_better = sum(saved > 0 for saved in errors_saved.values())
    group.served_better = sum(saved < 0 for saved in errors_saved.values())
    group.p_value = sign_test(group.shadow_better, group.served_better)
    return group


def sign_test(wins: int, losses: int) -> float:
    """The two-sided chance of a split as uneven as this, if a win is as likely as a loss.

    >>> sign_test(6, 0), sign_test(3, 3), sign_test(0, 0)
    (0.03125, 1.0, 1.0)
    """
    count = wins + losses
    tail = sum(math.comb(count, fewer) for fewer in range(min(wins, losses) + 1))
    return min(2 * tail / (1 << count), 1.0)
