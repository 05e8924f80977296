"""CSV files, written a page of rows at a time. No cell can pass for a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import select

from mmga.admin.console.studies.listing import StudySearch, StudySummary, find_studies
from mmga.admin.console.studies.reads import BY_PERSON
from mmga.admin.console.web.wording import person
from mmga.common.csv_safety import as_text
from mmga.common.logs import timestamp
from mmga.inference.data.findings import Side
from mmga.scp.ledger.console_tables import ReadRow
from mmga.scp.ledger.database import Ledger
from mmga.scp.ledger.tables import SideRow, StudyRow, StudyState

_PAGE = 1000
_DECIMALS = 4
_PATIENT = ("patient_name", "patient_id", "accession")
_STUDY = ("id", "study_uid", *_PATIENT, "study_date", "sender", "scanner", "backfill", "state")
_SIDE = ("verdict", "score", "long_axis_mm")
_SIDE_DETAILS = (
    "at_least_mm",
    "craniocaudal_mm",
    "second_lesion_mm",
    "thickening",
    "seen_share",
    "orientation_conflict",
    "decision",
)
"""They come last, so that the columns of 0.3.0 keep their places."""


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """Return rows as CSV text."""
    buffer = io.StringIO()
    safe = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(buffer).writerows(safe)
    return buffer.getvalue()


def csv_header(*names: str) -> str:
    """Return the first line, with the mark by which Excel knows UTF-8."""
    return f"\ufeff{csv_lines([names])}"


def studies_csv(ledger: Ledger, search: StudySearch) -> Iterator[str]:
    """Yield the CSV text for every study that matches the search, whatever its page and limit."""
    sides = (f"{side}_{key}" for side in Side for key in _SIDE)
    details = (f"{side}_{key}" for side in Side for key in _SIDE_DETAILS)
    yield csv_header(*_STUDY, "arrived", "verdict", "score", *sides, "read", *details)
    after = None
    while True:
        with ledger.begin() as tx:
            found = find_studies(tx, search.model_copy(update={"after": after, "limit": _PAGE}))
        yield csv_lines(map(_study_cells, found.studies))
        after = found.next
        if not after:
            return


def _study_cells(study: StudySummary) -> list[object]:
    sides = (getattr(study.sides.get(side), key, None) for side in Side for key in _SIDE)
    details = (getattr(study.sides.get(side), key, None) for side in Side for key in _SIDE_DETAILS)
    about = (person(study.patient_name) if key == "patient_name" else getattr(study, key) for key in _STUDY)
    cells = [*about, timestamp(study.arrived_at), study.verdict, study.score, *sides, study.read, *details]
    return [round(cell, _DECIMALS) if isinstance(cell, float) else cell for cell in cells]


def labels_csv(ledger: Ledger) -> Iterator[str]:
    """Yield CSV text with a row for each read that says whether there is a lesion, and the box that its reader saw.

    No heading is one that ``mmga calibrate`` takes for a truth: a side's label would pass there for its study's.
    """
    place = ("series_uid", "sop_instance_uid", "frame")
    about = ("study_uid", "accession", "side", "side_label", "verdict", "score")
    yield csv_header(*about, *place, "x0", "y0", "x1", "y1", "reader", "time")
    seen = (SideRow.analysis_id == ReadRow.analysis_id) & (SideRow.side == ReadRow.side)
    query = select(ReadRow, StudyRow, SideRow).join(StudyRow, StudyRow.id == ReadRow.study_id).join(SideRow, seen)
    query = query.where(StudyRow.state != StudyState.CORRECTED, ReadRow.verdict != "not_assessed", BY_PERSON)
    last = 0
    while True:
        with ledger.begin() as tx:
            rows = tx.execute(query.where(ReadRow.id > last).order_by(ReadRow.id).limit(_PAGE)).all()
        if not rows:
            return
        last = rows[-1][0].id
        yield csv_lines(_label_cells(read, study, side) for read, study, side in rows)


def _label_cells(read: ReadRow, study: StudyRow, side: SideRow) -> list[object]:
    label = "abnormal" if read.lesion else "normal"
    about = (study.uid, study.accession, read.side, label, read.verdict, side.score)
    place = (side.series_uid, side.sop_instance_uid, side.frame)
    box_px = side.box_px or (None, None, None, None)
    return [*about, *place, *box_px, read.reader, timestamp(read.at)]
