"""The CSV of findings: a row for each study, whatever became of it."""

from collections.abc import Sequence
from typing import Literal

from mmga.common.csv_files import PrivateCsv
from mmga.scp.backfill.study_query import StudyMatch
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import current_analysis
from mmga.scp.ledger.tables import PENDING_STATES, DeliveryState, SideRow, StudyRow

BackfillOutcome = Literal["analysed", "live", "skipped", "failed"]
CsvRow = dict[str, str]

_OF_A_SIDE = ("verdict", "score", "long_axis_mm", "mean_hu", "reason")
_DETAILS = ("at_least_mm", "craniocaudal_mm", "second_lesion_mm", "thickening", "seen_share", "orientation_conflict")
_FIRST_COLUMNS = (
    *("study_date", "patient_id", "issuer", "patient_name", "accession", "description", "study_uid"),
    *("outcome", "verdict", "score", "reason"),
    *(f"{side}_{name}" for side in ("left", "right") for name in _OF_A_SIDE),
    *("operating_point", "threshold", "bundle", "sent_to"),
)
"""All that 0.3.0 wrote. They keep their places."""
COLUMNS = (*_FIRST_COLUMNS, *(f"{side}_{name}" for side in ("left", "right") for name in _DETAILS))
_NUMBERS = ("score", "_share", "_mm", "_hu", "threshold")
FINDINGS = PrivateCsv(COLUMNS, "backfill's CSV", _NUMBERS, _FIRST_COLUMNS)


def bare_row(found: StudyMatch, outcome: BackfillOutcome, reason: str) -> CsvRow:
    """The row of a study that the node has no image of."""
    patient = {"patient_id": found.patient_id, "patient_name": found.patient_name, "accession": found.accession}
    study = {"study_date": found.day.isoformat(), "description": found.description, "study_uid": found.uid}
    return patient | study | {"outcome": outcome, "reason": reason}


def study_row(
    tx: Transaction, found: StudyMatch, study: StudyRow, outcome: BackfillOutcome, notes: Sequence[str]
) -> CsvRow:
    """The row of a study that the ledger has. The patient is the one in the images that were analysed."""
    if study.state in PENDING_STATES:
        analysis = None
        notes = [*notes, "the node has not finished it"]
    else:
        analysis = current_analysis(tx, study)
        if analysis and analysis.reason:
            notes = [*notes, analysis.reason]
    row = bare_row(found, outcome, "; ".join(filter(None, notes)))
    row |= {"patient_id": study.patient.id, "issuer": study.patient.issuer, "patient_name": study.patient_name}
    deliveries = study.issued.deliveries if study.issued else ()
    reached = {each.destination for each in deliveries if each.state is DeliveryState.DELIVERED and not each.retracts}
    row |= {"accession": study.accession, "sent_to": ", ".join(sorted(reached))}
    if analysis:
        row |= {"verdict": study.verdict or "", "score": _number(study.score, 3), "bundle": analysis.bundle_hash}
        row |= {"operating_point": analysis.operating_point, "threshold": _number(analysis.threshold, 3)}
        for side in analysis.sides:
            row |= {f"{side.side}_{name}": cell for name, cell in zip(_OF_A_SIDE, _cells(side), strict=True)}
            row |= {f"{side.side}_{name}": cell for name, cell in zip(_DETAILS, _details(side), strict=True)}
    return row


def _cells(side: SideRow) -> tuple[str, ...]:
    mean_hu = ((side.measurement or {}).get("density") or {}).get("mean_hu")
    return side.verdict, _number(side.score, 3), _number(side.long_axis_mm, 1), _number(mean_hu, 0), side.reason or ""


def _details(side: SideRow) -> tuple[str, ...]:
    return (
        _number(side.at_least_mm, 0),
        _number((side.measurement or {}).get("craniocaudal_mm"), 1),
        _number((side.second or {}).get("long_axis_mm"), 1),
        str(side.thickening),
        _number(side.seen_share, 2),
        side.orientation_conflict or "",
    )


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"
