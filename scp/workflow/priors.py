"""The patient's other studies, for the change in a lesion's size."""

from sqlalchemy import ColumnElement, select

from mmga.inference.data.findings import Side
from mmga.inference.data.measurements import Change
from mmga.inference.dicom.demographics import true_date
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import current_analysis, stored_sides
from mmga.scp.ledger.tables import ReportState, SeriesRow, StudyRow, StudyState
from mmga.scp.policy.routing_rules import parse_date


def earlier_sizes(tx: Transaction, study: StudyRow) -> dict[Side, Change]:
    """For each side, the latest earlier study that measured a lesion there from its outline."""
    sizes: dict[Side, Change] = {}
    for prior in _same_patient(tx, study, StudyRow.study_date < study.study_date):
        analysis = current_analysis(tx, prior)
        if analysis is None:
            continue
        for side, stored in stored_sides(analysis).items():
            measured = stored.place.measurement if stored.place else None
            if measured and not stored.finding.orientation_conflict:
                sizes.setdefault(side, Change(prior.uid, prior.study_date, measured.long_axis_mm))
    return sizes


def later_studies(tx: Transaction, study: StudyRow) -> list[StudyRow]:
    """The patient's studies with a later Study Date that have a report, the newest first.

    There are none while it is in doubt whose ``study`` is.
    """
    later = [each for each in _same_patient(tx, study, StudyRow.study_date > study.study_date) if each.issued]
    return [] if later and _is_in_doubt(tx, study) else later


def _same_patient(tx: Transaction, study: StudyRow, when: ColumnElement[bool]) -> list[StudyRow]:
    """The other studies that are surely this patient's, the newest first."""
    patient = study.patient
    if not (patient.id and patient.name_key and parse_date(study.study_date)):
        return []
    query = select(StudyRow).where(
        StudyRow.patient == patient, StudyRow.uid != study.uid, when, StudyRow.state != StudyState.CORRECTED
    )
    return [
        other
        for other in tx.scalars(query.order_by(StudyRow.study_date.desc(), StudyRow.id.desc())).all()
        if parse_date(other.study_date) and _born_alike(study, other) and not _is_in_doubt(tx, other)
    ]


def _born_alike(study: StudyRow, prior: StudyRow) -> bool:
    """With no issuer, two hospitals may have given out one ID, so a true birth date must vouch for the match."""
    if study.birth_date and prior.birth_date and study.birth_date != prior.birth_date:
        return False
    return bool(study.patient.issuer or (true_date(study.birth_date) and prior.birth_date))


def _is_in_doubt(tx: Transaction, prior: StudyRow) -> bool:
    """It was misfiled, or its images have since come in another study, which may be another patient's."""
    if prior.issued and prior.issued.state is ReportState.MISFILED:
        return True
    elsewhere = select(SeriesRow.id).where(SeriesRow.uid.in_([series.uid for series in prior.series]))
    others = elsewhere.join(StudyRow).where(StudyRow.id != prior.id, StudyRow.state != StudyState.CORRECTED)
    return tx.scalar(others.limit(1)) is not None
